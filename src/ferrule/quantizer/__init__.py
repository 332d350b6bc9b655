"""Quantizing a float model, by rewriting its ONNX graph. `docs/quantize.md` has the method."""

import math
import os
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from ferrule import formats
from ferrule.convert import Converter
from ferrule.errors import FerruleError, blame, expect
from ferrule.model import Model
from ferrule.quantizer.calibration import calibrate
from ferrule.quantizer.choices import Choices
from ferrule.quantizer.draft import Draft
from ferrule.quantizer.layers import find_layers
from ferrule.quantizer.measuring import Errors, seconds
from ferrule.quantizer.report import Quantized
from ferrule.quantizer.samples import Feeds, Given, Samples, checked
from ferrule.quantizer.search import Search
from ferrule.quantizer.tidying import tidy
from ferrule.variants.network import Network
from ferrule.variants.options import Options

__all__ = ["Quantized", "open_model", "quantize", "quantize_model"]

MAX_ERROR = {None: 0.05, 8: 0.05, 4: 0.25}  # by the bits of `weights`
CHANNEL_OPSET, BLOCK_OPSET = 13, 21  # the first with scales for channels, and for blocks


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
    original = open_model(source, formats.Selection(signature=signature), threads)
    return quantize_model(original, samples, max_error, weights, example)


def open_model(
    source: str | os.PathLike[str] | bytes, selection: formats.Selection, threads: int | None
) -> Model:
    """With no cache, which would keep a copy of weights that are about to be replaced."""
    options = Options.checked(threads=threads, cache=False, **vars(selection))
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
    network, errors = original.network, Errors()
    bound = _bound(max_error, bits, given is not None)
    samples = None if given is None else Samples(given, network.interface)
    feeds = None if example is None else checked(example, network.interface)
    feeds = next(samples.held_out("Reading")) if samples else feeds
    file, notes = _as_onnx(original, feeds)
    with blame(network.name):
        expect(not network.interface.state, "it draws random numbers, so errors cannot be measured")
        search = _search(file, samples, bits, original.threads)
        if samples and bound:
            trial, errors = search.within(bound, original, samples)
        else:
            trial = search.trial()
            if feeds is not None:
                errors.add(trial.model.run(feeds), original.run(feeds))
    size = (
        sum(path.stat().st_size for path in original.files)
        if network.file.path
        else network.file.size
    )
    return Quantized(
        trial.data,
        (size, len(trial.data)),
        None if feeds is None else seconds(original, trial.model, feeds),
        errors.by_output() or None,
        bound,
        (samples.calibrating, samples.held) if samples else (0, 0),
        search.reports(trial),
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


def _search(
    file: formats.ModelFile, samples: Samples | None, bits: int | None, threads: int
) -> Search:
    draft = Draft.read(file, BLOCK_OPSET if bits else CHANNEL_OPSET)
    tidy(draft)
    layers = find_layers(draft)
    expect(layers, "it has no float32 layer that is large enough to quantize")
    seen = calibrate(draft, layers, samples, threads) if samples else {}
    return Search(draft, Choices(layers, seen, bits), threads)


def _as_onnx(original: Model, feeds: Feeds | None) -> tuple[formats.ModelFile, list[str]]:
    """With notes on what converting it has assumed."""
    file, options = original.network.file, original.network.options
    selection = formats.Selection(options.inputs, options.outputs, options.signature)
    if original.format == "onnx" and selection == formats.Selection():
        return file, []
    result = Converter(file, selection).convert(_ones(original) if feeds is None else feeds)
    if result.renamed:
        raise FerruleError(f"{file.name}: in ONNX, {[*result.renamed]} cannot name outputs too")
    notes = [f"{size} no longer varies: it is {value}." for size, value in result.fixed.items()]
    notes += [f"It fails to run unless {condition}." for condition in result.conditions]
    return formats.fetch(result.data), notes


def _ones(model: Model) -> Feeds:
    """Inputs to trace a model with. Only an open batch axis is guessed."""
    feeds = {}
    for x in model.inputs:
        is_known = x.shape is not None and all(isinstance(size, int) for size in x.shape[1:])
        expect(is_known, f"the shape of {x.name!r} varies, so converting it needs an example")
        feeds[x.name] = np.ones([n if isinstance(n, int) else 1 for n in x.shape or ()], x.dtype)
    return feeds
