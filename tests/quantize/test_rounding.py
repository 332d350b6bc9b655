import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule.codegen import Target
from ferrule.codegen.dot import byte_dots
from ferrule.codegen.fitting import fit
from ferrule.quantizer.rounding import ANY_BYTE, Budget, by_block, by_channel
from tests.quantize.nets import error, noise

seeds = st.integers(0, 1000)


@settings(max_examples=40)
@given(seeds, st.integers(1, 120), st.sampled_from([2, 4]), st.floats(-3, 3), st.booleans())
def test_weights_need_no_extra_steps_on_pmaddubsw(seed, eighths, members, offset, has_rows):
    w = noise(1, 8 * eighths, 16, seed=seed) + np.float32(offset)
    rows = noise(1, 20, 8 * eighths, seed=seed) if has_rows else None
    rounded = by_channel(w, rows, Budget(members, 128))
    [dot] = (x for x in byte_dots(Target.named("x86-64-v3")) if x.burst == members // 2)
    assert not len(fit(dot, dot.panels(rounded.codes, 16)).repeats)
    assert error(rounded.decoded(), w) < 0.04


@settings(max_examples=40)
@given(seeds, st.integers(1, 3), st.integers(1, 100), st.sampled_from([4, 8]), st.integers(-9, 9))
def test_blocks_fit_their_bits_and_beat_plain_rounding(seed, groups, depth, bits, power):
    w = noise(groups, depth, 5, seed=seed, scale=10.0**power)
    rounded, top = by_block(w, None, bits), 2**bits - 1
    stored = rounded.codes + rounded.zero.repeat(32, 1)[:, :depth]
    assert stored.min() >= 0 and stored.max() <= top
    plain = []
    for block in np.split(w, range(32, depth, 32), 1):
        low, high = (f(block, 1, keepdims=True, initial=0) for f in (np.min, np.max))
        zero = np.rint(-low / (step := (high - low) / top))
        plain.append(np.rint(block / step).clip(-zero, top - zero) * step)
    assert error(rounded.decoded(), w) <= error(np.concatenate(plain, 1), w) + 1e-6


@pytest.mark.parametrize("depth", [64, 1000])
def test_later_weights_make_up_for_errors_on_correlated_inputs(depth):
    w = noise(1, depth, 32)
    rows, unseen = (noise(1, 2000, 16, seed=n) @ noise(16, depth) for n in (1, 2))
    alone, together = (by_block(w, x, 4).decoded() for x in (None, rows))
    assert error(unseen @ together, unseen @ w) < 0.6 * error(unseen @ alone, unseen @ w)


def test_gains_favour_the_weights_of_large_inputs():
    w, gains = noise(1, 64, 200), np.where(np.arange(64) % 32, 1, np.float32(10))
    plain, hinted = (by_block(w, None, 4, x).decoded()[:, ::32] for x in (None, gains))
    assert error(hinted, w[:, ::32]) < 0.6 * error(plain, w[:, ::32])


@pytest.mark.filterwarnings("error")
def test_zeros_stay_zeros():
    w, rows = np.zeros((1, 40, 3), "f4"), np.zeros((1, 5, 40), "f4")
    for rounded in (by_channel(w, rows, ANY_BYTE), by_block(w, rows, 4)):
        assert not rounded.decoded().any() and (rounded.scale > 0).all()
