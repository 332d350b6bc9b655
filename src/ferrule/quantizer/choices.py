"""The forms that a layer can take, with the cost and the error of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

import numpy as np

from ferrule.graph import Array
from ferrule.quantizer import rounding
from ferrule.quantizer.calibration import Seen
from ferrule.quantizer.encodings import TRIAL_ROWS, Encoding, best_encoding
from ferrule.quantizer.layers import Layer
from ferrule.quantizer.rounding import ANY_BYTE, BLOCK, Budget, Rounded


class Mode(StrEnum):
    STATIC = "static 8-bit"
    DYNAMIC = "dynamic 8-bit"
    WEIGHTS = "8-bit weights"
    BLOCKS_4 = "4-bit blocks"
    BLOCKS_8 = "8-bit blocks"
    FLOAT = "float"


BYTES = dict.fromkeys(Mode, 1.0) | {Mode.BLOCKS_4: 0.64, Mode.BLOCKS_8: 1.16, Mode.FLOAT: 4}
NEGLIGIBLE = 0.01  # of all weights. The smallest layers stay float, unless bytes are quicker.

# Times, in float multiply-adds. They are fixed, so that no timing decides what is written.
INTEGER_PRODUCT = 0.45
QUANTIZING = {Mode.STATIC: 6, Mode.DYNAMIC: 24}  # one element of the input
RESCALING = {Mode.STATIC: 2, Mode.DYNAMIC: 6}  # one element of the output
RANGING = 200  # one row of a dynamic layer
READING = 2  # one byte of weights
RISK = {Mode.STATIC: 1.5, Mode.DYNAMIC: 1}  # on noise: new inputs may pass a static range
NOISE_PER_TIME = 4  # from the start, 1% more time for a layer is worth 4% less of its noise


@dataclass(frozen=True)
class Choice:
    mode: Mode
    error: float = 0  # in the layer's own output, relative. With no rows, that of its weights.
    weights: Rounded | None = None
    encoding: Encoding | None = None
    bias: Array | None = None  # to add: it undoes the shift, and the mean of the error


class Choices:
    """Each is worked out when it is first asked for."""

    def __init__(
        self, layers: Sequence[Layer], seen: Mapping[Layer, Seen], bits: int | None
    ) -> None:
        self.layers, self._seen, self._bits = layers, seen, bits
        self.of, self._encoding = cache(self._choice), cache(self._best_encoding)
        sizes = np.sort([layer.weights.size for layer in layers])
        # The layers of fewer weights than this total less than the share.
        self._negligible = sizes[np.argmax(sizes.cumsum() > NEGLIGIBLE * sizes.sum())]

    def ladder(self, layer: Layer) -> list[Mode]:
        """The modes that suit a layer, from the first to try up to float."""
        if self._bits:
            is_whole = layer.depth % BLOCK == 0 or (layer.taps == 1 and layer.depth > BLOCK)
            # Four bits ruin uncalibrated convolutions, in ways that made-up inputs may not show.
            needs_bytes = self._bits == 8 or (layer.is_conv and layer not in self._seen)
            blocks = [Mode.BLOCKS_8] if needs_bytes else [Mode.BLOCKS_4, Mode.BLOCKS_8]
            return [*(blocks if is_whole else [Mode.WEIGHTS]), Mode.FLOAT]
        modes = self._integer_modes(layer)
        if not modes and layer.weights.size < self._negligible:
            return [Mode.FLOAT]
        return [*modes, Mode.WEIGHTS, Mode.FLOAT]

    def _integer_modes(self, layer: Layer) -> list[Mode]:
        """Those that save time. A depthwise layer has no neighbours to sum at once, so none do."""
        if not layer.is_product or layer.is_depthwise:
            return []
        modes = [Mode.STATIC] if layer in self._seen else []
        if layer.is_pointwise or not modes:
            modes.append(Mode.DYNAMIC)
        modes = [mode for mode in modes if self.time(layer, mode) < self.time(layer, Mode.WEIGHTS)]
        if len(modes) < 2:
            return modes

        def price(mode: Mode) -> float:
            noise = self._encoding(layer.input, mode).noise * RISK[mode]
            return noise * self.time(layer, mode) ** NOISE_PER_TIME

        return modes[modes.index(min(modes, key=price)) :]

    def size(self, layer: Layer, mode: Mode) -> float:
        return layer.weights.size * BYTES[mode]

    def time(self, layer: Layer, mode: Mode) -> float:
        if not layer.is_product:
            return 0
        rows = self._seen[layer].positions if layer in self._seen else 1
        row: float = layer.weights.size
        if mode in QUANTIZING:
            row = row * INTEGER_PRODUCT + QUANTIZING[mode] * layer.groups * layer.depth
            row += RESCALING[mode] * layer.channels + RANGING * (mode == Mode.DYNAMIC)
        return rows * row + READING * self.size(layer, mode)

    def _best_encoding(self, tensor: tuple[str, int], mode: Mode) -> Encoding:
        readers = {layer: seen for layer, seen in self._seen.items() if layer.input == tensor}
        return best_encoding(readers, mode == Mode.STATIC) if readers else Encoding()

    def _choice(self, layer: Layer, mode: Mode) -> Choice:
        if mode == Mode.FLOAT:
            return Choice(mode)
        w = layer.matrix()
        encoding = self._encoding(layer.input, mode) if mode in QUANTIZING else None
        if (seen := self._seen.get(layer)) is None:
            weights = _rounded(layer, mode, w, None)
            return Choice(mode, _relative(weights.decoded() - w, w), weights, encoding)
        x = fed = layer.grouped(seen.rows)
        scaled = w
        if encoding:
            fed = layer.grouped(encoding.rounded(encoding.moved(seen.rows)))
            if encoding.gain is not None:
                scaled = w / layer.grouped(encoding.gain[None, None]).swapaxes(1, 2)
        mean = fed.mean(1, keepdims=True)
        weights = _rounded(layer, mode, scaled, fed - mean)
        decoded = weights.decoded()
        bias = x.mean(1, keepdims=True) @ w - mean @ decoded
        expected = x[:, :TRIAL_ROWS] @ w
        error = _relative(fed[:, :TRIAL_ROWS] @ decoded + bias - expected, expected)
        return Choice(mode, error, weights, encoding, bias.ravel())


def _rounded(layer: Layer, mode: Mode, w: Array, rows: Array | None) -> Rounded:
    if mode in (Mode.BLOCKS_4, Mode.BLOCKS_8):
        return rounding.by_block(w, rows, 4 if mode == Mode.BLOCKS_4 else 8, layer.input_gains)
    return rounding.by_channel(w, rows, ANY_BYTE if mode == Mode.WEIGHTS else _budget(layer))


def _budget(layer: Layer) -> Budget:
    if layer.is_depthwise:  # its neighbours in memory belong to other sums
        return ANY_BYTE
    if layer.depth % 2:  # engines then differ in which weights they pair
        return Budget(1, 64)
    return Budget(2 if layer.depth % 8 else 4, 128)


def _relative(difference: Array, expected: Array) -> float:
    wrong, whole = (np.square(x, dtype=np.float64).sum() for x in (difference, expected))
    return float(np.sqrt(wrong / whole)) if whole else 0.0
