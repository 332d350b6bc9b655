"""Quantizing a float model, by rewriting its ONNX graph. `docs/quantize.md` has the method."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from ferrule import formats
from ferrule.convert import Converter
from ferrule.errors import FerruleError, blame, expect
from ferrule.formats import ModelFile
from ferrule.model import Model
from ferrule.quantizer.calibration import calibrate
from ferrule.quantizer.choices import Choices
from ferrule.quantizer.draft import Draft
from ferrule.quantizer.layers import find_layers
from ferrule.quantizer.measuring import Errors, seconds
from ferrule.quantizer.samples import Feeds, Given, Samples, checked
from ferrule.quantizer.search import Search, Trial
from ferrule.quantizer.tidying import tidy
from ferrule.variants.network import Network
from ferrule.variants.options import Options

__all__ = ["LayerReport", "Quantized", "quantize"]

MAX_ERROR = {None: 0.05, 8: 0.05, 4: 0.25}  # by the bits of `weights`
CHANNEL_OPSET, BLOCK_OPSET = 13, 21  # the first with scales for channels, and for blocks


@dataclass(frozen=True)
class LayerReport:
    name: str
    operator: str
    weights: int
    mode: str
    error: float  # relative, in its own output. With no samples, in its weights.
    harm: float | None  # the outputs' error from this layer alone, if that had to be measured


@dataclass(frozen=True)
class Quantized:
    """Pairs are before and after. What nothing was given to measure is None."""

    data: bytes = field(repr=False)  # the ONNX file
    sizes: tuple[int, int]  # bytes
    seconds: tuple[float, float] | None  # of a call
    errors: dict[str, float] | None  # relative L2, by output
    max_error: float | None
    samples: tuple[int, int]  # how many calibrated it, and how many were held out
    layers: list[LayerReport] = field(repr=False)
    notes: list[str]

    @property
    def error(self) -> float | None:
        return max(self.errors.values()) if self.errors else None


def quantize(
    source: str | os.PathLike[str] | bytes,
    samples: Given | None = None,
    *,
    max_error: float | None = None,
    weights: int | None = None,
    example: Mapping[str, Any] | None = None,
    signature: str | None = None,
    threads: int | None = None,
) -> Quantized:
    """Quantize an ONNX, TFLite or TensorFlow model. The result's `data` is a standard ONNX file.

    `samples` are real inputs: a dict of arrays with a row for each, a list of dicts, or the path of
    a .npz file or of a folder of them. A fifth are held out, and on those no output's relative L2
    error will pass `max_error`. With no samples, activations are quantized at run time.

    `weights=4` or `8` quantizes only the weights, in blocks. `example` is one call's inputs, on
    which speed and error are reported when there are no samples. It calibrates nothing.
    """
    original = open_model(source, signature, threads)
    return quantize_model(original, samples, max_error, weights, example)


def open_model(
    source: str | os.PathLike[str] | bytes, signature: str | None, threads: int | None
) -> Model:
    options = Options.checked(threads=threads, signature=signature, cache=False)
    file = formats.fetch(source)
    with blame(file.name):
        return Model(Network(file, options))


def quantize_model(
    original: Model,
    given: Given | None,
    max_error: float | None,
    bits: int | None,
    example: Mapping[str, Any] | None,
) -> Quantized:
    bound, interface = _bound(max_error, bits, given is not None), original.network.interface
    samples = None if given is None else Samples(given, interface)
    feeds = None if example is None else checked(example, interface)
    feeds = next(samples.held_out("Reading")) if samples else feeds
    file, notes = _as_onnx(original, feeds)
    with blame(original.network.name):
        expect(not interface.state, "it draws random numbers, so its error cannot be measured")
        draft = Draft.read(file, BLOCK_OPSET if bits else CHANNEL_OPSET)
        tidy(draft)
        layers, threads, seen = find_layers(draft), original.threads, {}
        expect(layers, "it has no float32 weights to quantize")
        counts = (samples.count - samples.held, samples.held) if samples else (0, 0)
        if samples:
            seen = calibrate(draft, layers, samples.calibration("Calibrating"), counts[0], threads)
        search, errors = Search(draft, Choices(layers, seen, bits), threads), Errors()
        if samples and bound:
            trial, errors = search.within(bound, original, samples)
        else:
            trial = search.trial()
            if feeds is not None:
                errors.add(trial.model.run(feeds), original.run(feeds))
    before, after = (0, 0) if feeds is None else seconds([original, trial.model], feeds)
    return Quantized(
        trial.data,
        (sum(x.stat().st_size for x in original.files) or original.network.file.size, len(trial.data)),
        None if feeds is None else (before, after),
        errors.by_output() or None,
        bound,
        counts,
        _reports(trial, search),
        notes,
    )


def _bound(max_error: float | None, bits: int | None, has_samples: bool) -> float | None:
    expect(bits in (None, 4, 8), f"weights take 4 or 8 bits, not {bits!r}")
    if max_error is None:
        return MAX_ERROR[bits] if has_samples else None
    is_valid = isinstance(max_error, Real) and 0 < float(max_error) < math.inf
    expect(is_valid, f"the bound on the error must be a positive number, not {max_error!r}")
    expect(has_samples, "a bound on the error needs samples to measure it on")
    return float(max_error)


def _as_onnx(original: Model, feeds: Feeds | None) -> tuple[ModelFile, list[str]]:
    """With notes on what converting it has assumed."""
    file = original.network.file
    if original.format == "onnx":
        return file, []
    converter = Converter(file, formats.Selection(signature=original.network.options.signature))
    result = converter.convert(_ones(original) if feeds is None else feeds)
    notes = [f"{size} no longer varies: it is {value}" for size, value in result.fixed.items()]
    notes += [f"it fails to run unless {condition}" for condition in result.conditions]
    for name in result.renamed:
        raise FerruleError(f"{file.name}: ONNX cannot name both an input and an output {name!r}")
    return formats.fetch(result.data), notes


def _ones(model: Model) -> Feeds:
    """Inputs to trace a model with. Only an open batch axis is guessed."""
    feeds = {}
    for x in model.inputs:
        is_known = x.shape is not None and all(isinstance(size, int) for size in x.shape[1:])
        expect(is_known, f"the shape of {x.name!r} varies, so converting it needs an example")
        feeds[x.name] = np.ones([n if isinstance(n, int) else 1 for n in x.shape or ()], x.dtype)
    return feeds


def _reports(trial: Trial, search: Search) -> list[LayerReport]:
    return [
        LayerReport(
            layer.name,
            layer.node.op_type,
            layer.weights.size,
            choice.mode.value,
            choice.error,
            search.gains[layer] * choice.error if search.gains else None,
        )
        for layer, choice in trial.choices.items()
    ]
