"""How a layer's input becomes bytes.

One scale serves all channels, so an outlier channel would leave few steps for the others. Each
channel is therefore first shifted and multiplied, and the layer's weights and bias undo that, as in
SmoothQuant (Xiao et al., 2022). The candidates are judged by the noise that they add to the output.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ferrule.graph import Array
from ferrule.quantizer.calibration import Seen
from ferrule.quantizer.layers import Layer
from ferrule.quantizer.rounding import TINY

TRIAL_ROWS = 256
WEIGHT_STEPS = 100  # about as many lie between zero and a channel's largest weight
SHARES = (1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4)  # of the range, tried as the one to keep
MOST_HEADROOM = 2
EXTRA_NODE = 1.15  # a shift or a gain must cut the noise by this factor


@dataclass(frozen=True, eq=False)
class Encoding:
    """bytes = round((x - shift) x gain / step) + zero. With no step, each row finds its own."""

    shift: Array | None = None
    gain: Array | None = None
    step: np.float32 | None = None
    zero: int = 0
    noise: float = 0  # the expected square of the error in a row of the outputs

    def moved(self, x: Array) -> Array:
        x = x if self.shift is None else x - self.shift
        return x if self.gain is None else x * self.gain

    def rounded(self, moved: Array) -> Array:
        """What the layer gets for these numbers."""
        if self.step is not None:
            steps = np.rint(moved / self.step).clip(-self.zero, 255 - self.zero)
            return np.asarray(steps * self.step)
        low = moved.min(-1, keepdims=True)
        step = np.maximum((moved.max(-1, keepdims=True) - low) / 255, TINY)
        return np.asarray(np.rint((moved - low) / step) * step + low)


class Reader:
    """A layer, with what is needed to estimate its noise quickly."""

    def __init__(self, layer: Layer, seen: Seen) -> None:
        self.layer, self.seen, self.rows = layer, seen, seen.rows[:TRIAL_ROWS]
        w = layer.matrix().reshape(layer.groups, layer.taps, layer.depth, -1)
        self.peaks = abs(w).max(1)  # [groups, depth, channels]
        self.energy = np.square(w).sum((1, 3), np.float64).ravel()  # for each input channel
        self.variance = self.rows.var((0, 1), np.float64)

    def input_noise(self, encoding: Encoding) -> float:
        def squared_error(moved: Array) -> Array:
            return np.asarray(encoding.rounded(moved) - moved, np.float64) ** 2

        errors = squared_error(encoding.moved(self.rows)).mean((0, 1))
        if encoding.step is not None:
            # The rows can miss rare outliers, so assume that each sample has the worst ones.
            worst = squared_error(_foreseen(encoding, self.seen)).sum(0)
            errors += worst / max(self.seen.positions, 16)
        return float(
            errors @ (self.energy / np.square(1.0 if encoding.gain is None else encoding.gain))
        )

    def weight_noise(self, gain: Array | None) -> float:
        by_group = self.layer.groups, self.layer.depth
        gain = np.ones(by_group, np.float32) if gain is None else gain.reshape(by_group)
        steps = (self.peaks / gain[..., None]).max(1) / WEIGHT_STEPS
        power = (self.variance.reshape(by_group) * gain**2).sum(1) * self.layer.taps
        return float(np.square(steps, dtype=np.float64).sum(1) @ power / 12)


def best_encoding(layers: Mapping[Layer, Seen], is_static: bool) -> Encoding:
    """For the layers that read one tensor, so that it is quantized once."""
    readers = [Reader(layer, seen) for layer, seen in layers.items()]
    seen = readers[0].seen

    def judged(encoding: Encoding, weight_noise: float, share: float = 1) -> Encoding:
        encoding = _with_range(encoding, seen, share) if is_static else encoding
        noise = sum(reader.input_noise(encoding) for reader in readers)
        return replace(encoding, noise=noise + weight_noise)

    def price(encoding: Encoding) -> float:
        return encoding.noise * EXTRA_NODE ** sum(
            x is not None for x in (encoding.shift, encoding.gain)
        )

    in_weights = {x: sum(r.weight_noise(x.gain) for r in readers) for x in _candidates(readers)}
    best = min(in_weights, key=lambda x: price(judged(x, in_weights[x])))
    shares = SHARES if is_static else (1,)
    return min((judged(best, in_weights[best], share) for share in shares), key=price)


def _candidates(readers: list[Reader]) -> Iterator[Encoding]:
    seen = readers[0].seen
    norms = np.sqrt(sum(reader.energy for reader in readers))
    # Padding is zeros after the shift, which no bias could undo at the edges alone.
    may_shift = seen.bounds[0].any() and not any(any(reader.layer.pads) for reader in readers)
    for shift in [None, seen.rows.mean((0, 1))][: 1 + may_shift]:
        yield Encoding(shift)
        reach = abs(Encoding(shift).moved(seen.bounds)).max(0)
        for of_reach, of_norm in ((0.25, 0.25), (0.5, 0), (0.5, 0.5), (0.75, 0.25), (1, 0)):
            gain = _floored(norms) ** of_norm / _floored(reach) ** of_reach
            yield Encoding(shift, np.asarray(gain / np.median(gain), np.float32))


def _floored(x: Array) -> Array:
    """A channel that the samples hardly stir may yet be as lively as the others."""
    return np.asarray(x / (x.mean(dtype=np.float64) + 1e-300) + 0.1)


def _foreseen(encoding: Encoding, seen: Seen) -> Array:
    """The bounds of the moved channels, with headroom for inputs that are yet to come.

    Where the samples' peaks differ, others will pass them all. Where they agree, as after a clip,
    none will.
    """
    peaks = abs(encoding.moved(seen.extremes)).max((1, 2))
    headroom = np.clip(peaks.max() / max(np.quantile(peaks, 0.25), TINY), 1, MOST_HEADROOM)
    return np.asarray(encoding.moved(seen.bounds) * headroom, np.float32)


def _with_range(encoding: Encoding, seen: Seen, share: float) -> Encoding:
    """The longer side of the range is cut to `share` of its length, and the other to no more."""
    ends = _foreseen(encoding, seen)
    low, high = ends.min(initial=0), ends.max(initial=0)
    reach = share * max(-low, high)
    low, high = max(low, -reach), min(high, reach)
    step = np.float32((high - low) / 255 if high - low > TINY else 1)
    return replace(encoding, step=step, zero=round(-low / step))
