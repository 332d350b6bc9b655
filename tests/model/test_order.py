"""A call's bytes never depend on earlier calls, in this process or in those that filled a cache."""

import tempfile
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrule
from ferrule.kernels import winograd
from tests.onnx_format.helpers import noise, parse
from tests.onnx_format.random_models import random_model
from tests.support import compilations

CALLS = 4


def convolution():
    """Winograd pays at the larger of these sizes, and would not at the smaller."""
    text = "g (float[n, 32, h, w] x) => (float[n, 32, h, w] y) {y = Conv<pads=[1,1,1,1]>(x, k)}"
    sizes = [(1, 1, 1), (1, 56, 56), (2, 3, 5), (3, 17, 30)]
    calls = [{"x": noise(n, 32, h, w)} for n, h, w in sizes]
    return parse(text, k=noise(32, 32, 3, 3)).SerializeToString(), calls


def answer(model, feeds):
    return [(y.shape, y.tobytes()) for y in model.run(feeds).values()]


@cache
def case(seed):
    """A model, its calls, and what each gives as a new model's first."""
    data, calls = convolution() if seed == "convolution" else random_model(seed, CALLS)
    return data, calls, [answer(ferrule.load(data), feeds) for feeds in calls]


@pytest.mark.parametrize("seed", ["convolution", 1, 7, 24])
@settings(max_examples=3)
@given(cold=st.permutations(range(CALLS)), warm=st.permutations(range(CALLS)))
def test_any_order_of_calls_gives_equal_bytes(seed, cold, warm):
    data, calls, expected = case(seed)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for order in (cold, warm):
            model = ferrule.load(data, cache=folder)
            with compilations() as seen:
                assert [answer(model, calls[i]) for i in order] == [expected[i] for i in order]
    assert not seen


def test_the_convolution_takes_winograd_even_if_its_first_call_is_tiny(monkeypatch):
    def choose(*arguments):
        chosen.append(choose_scheme(*arguments))
        return chosen[-1]

    choose_scheme, chosen, (data, calls) = winograd.choose_scheme, [], convolution()
    monkeypatch.setattr(winograd, "choose_scheme", choose)
    ferrule.load(data).run(calls[0])
    assert chosen and all(chosen)
