"""What each layer reads on the samples, kept in a fixed amount of memory."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ferrule.errors import expect
from ferrule.graph import Array
from ferrule.quantizer.draft import Draft, attributes
from ferrule.quantizer.layers import Layer
from ferrule.quantizer.measuring import compiled
from ferrule.quantizer.samples import Samples

ROWS = 2048  # kept for each layer, and drawn evenly from the samples
FOLDS = 16  # of the samples, each of which keeps its own extremes


@dataclass(frozen=True)
class Seen:
    """The input of a layer."""

    rows: Array  # [rows, taps, channels], in random order: what one output position reads
    extremes: Array  # [folds, 2, channels]: the least and the greatest of all elements
    positions: float  # in a sample's output, on average

    @property
    def bounds(self) -> Array:
        """[2, channels]"""
        return np.stack([self.extremes[:, 0].min(0), self.extremes[:, 1].max(0)])

    @property
    def varies(self) -> bool:
        return bool(np.ptp(self.bounds, axis=0).any())


@dataclass
class Watcher:
    layer: Layer
    parts: list[Array] = field(default_factory=list)
    extremes: dict[int, Array] = field(default_factory=dict)
    positions: int = 0

    def see(self, x: Array, fold: int, quota: int, random: np.random.Generator) -> None:
        if not x.size:
            return
        name, axis = self.layer.input
        others = tuple(i for i in range(x.ndim) if i != axis % x.ndim)
        ends = np.stack([x.min(others), x.max(others), *self.extremes.get(fold, ())])
        expect(np.isfinite(ends).all(), f"a sample makes {name!r} not finite")
        self.extremes[fold] = np.stack([ends.min(0), ends.max(0)])
        windows = _windows(self.layer, x) if self.layer.is_conv else x.reshape(-1, 1, x.shape[-1])
        places = windows.shape[: x.ndim - 1 if self.layer.is_conv else 1]
        self.positions += (count := int(np.prod(places)))
        if quota:
            picked = np.unravel_index(random.choice(count, min(quota, count), False), places)
            self.parts.append(windows[picked].reshape(len(picked[0]), self.layer.taps, -1))

    def seen(self, samples: int, random: np.random.Generator) -> Seen:
        rows = random.permutation(np.concatenate(self.parts))
        self.parts.clear()
        return Seen(rows, np.stack([*self.extremes.values()]), self.positions / samples)


def calibrate(
    draft: Draft, layers: Sequence[Layer], samples: Samples, threads: int
) -> dict[Layer, Seen]:
    """For each product whose input varies. One that never does, as a zero state, has no range."""
    keys = {layer: _view(layer) for layer in layers if layer.is_product}
    watchers = {key: Watcher(layer) for layer, key in keys.items()}
    if not watchers:
        return {}
    names = list(dict.fromkeys(layer.input[0] for layer in keys))
    model, random = compiled(draft.model(draft.nodes, {}, names), threads), np.random.default_rng(0)
    count = samples.calibrating
    for number, feeds in enumerate(samples.calibration("Calibrating")):
        tensors, quota = model.run(feeds), (number + 1) * ROWS // count - number * ROWS // count
        for watcher in watchers.values():
            watcher.see(tensors[watcher.layer.input[0]], number % FOLDS, quota, random)
    seen = {key: each.seen(count, random) for key, each in watchers.items() if each.parts}
    return {layer: seen[key] for layer, key in keys.items() if key in seen and seen[key].varies}


def _view(layer: Layer) -> Hashable:
    """Equal for layers that read the same rows."""
    return layer.input, layer.weights.shape[2:], str(attributes(layer.node))


def _windows(layer: Layer, x: Array) -> Array:
    """A convolution's input as a view of [batch, *positions, *taps, channels]."""
    options, kernel = attributes(layer.node), layer.weights.shape[2:]
    strides, dilations = (options.get(name, [1] * len(kernel)) for name in ("strides", "dilations"))
    if any(pads := layer.pads):
        x = np.pad(x, [(0, 0), (0, 0), *np.reshape(pads, (2, -1)).T])
    spans = tuple((size - 1) * gap + 1 for size, gap in zip(kernel, dilations, strict=True))
    windows = sliding_window_view(x, (1, 1, *spans))
    steps = (slice(None, None, step) for step in (*strides, 1, 1, *dilations))
    return np.moveaxis(windows[:, :, *steps].squeeze((x.ndim, x.ndim + 1)), 1, -1)
