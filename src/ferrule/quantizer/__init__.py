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
SIZES = "samples (--data), or an example of inputs that it accepts (--shape)"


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
    which the result is judged when there are no samples. By default it is made up.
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
    network = original.network
    bound = _bound(max_error, bits, given is not None)
    samples = None if given is None else Samples(given, network.interface)
    feeds = _example(original, samples, example)
    file, notes = _as_onnx(original, feeds)
    with blame(network.name):
        expect(not network.interface.state, "it draws random numbers, so errors cannot be measured")
        search = _search(file, samples, bits, original.threads)
        is_bounded = bool(samples) or (feeds is not None and (search.has_convolutions or not bits))
        if samples:
            trial, errors = search.within(bound, original, samples)
        elif feeds is not None and is_bounded:
            trial, errors = search.within_on_example(bound, original, feeds)
        else:
            # Rounding alone ruins many convolutional networks, and their weights do not show which.
            expect(not search.has_convolutions, f"judging its convolutions needs {SIZES}")
            trial, errors = search.trial(), Errors()
            if feeds is not None:
                errors.add(trial.model.run(feeds), original.run(feeds))
    return Quantized(
        trial.data,
        (_size(original), len(trial.data)),
        None if feeds is None else seconds(original, trial.model, feeds),
        errors.by_output() or None,
        bound if is_bounded else None,
        (samples.calibrating, samples.held) if samples else (0, 0),
        search.reports(trial),
        notes,
    )


def _bound(max_error: float | None, bits: int | None, has_samples: bool) -> float:
    expect(bits in (None, 4, 8), f"weights take 4 or 8 bits, not {bits!r}")
    if max_error is not None:
        is_valid = isinstance(max_error, Real) and 0 < float(max_error) < math.inf
        expect(is_valid, f"the bound on the error must be a positive number, not {max_error!r}")
        expect(has_samples, "a bound on the error needs samples to measure it on")
    return float(max_error or MAX_ERROR[bits])


def _example(
    model: Model, samples: Samples | None, given: Mapping[str, Any] | None
) -> Feeds | None:
    """One call's inputs, to trace and time the model with."""
    if samples:
        return next(samples.held_out("Reading"))
    return _made_up(model) if given is None else checked(given, model.network.interface)


def _made_up(model: Model) -> Feeds | None:
    """Only an open batch axis is guessed. None if other sizes vary, or the model refuses them."""
    feeds, random = {}, np.random.default_rng(0)
    for x in model.inputs:
        if x.shape is None or not all(isinstance(size, int) for size in x.shape[1:]):
            return None
        shape = [size if isinstance(size, int) else 1 for size in x.shape]
        values = random.random(shape) if x.dtype.kind == "f" else np.ones(shape)
        feeds[x.name] = np.asarray(values, x.dtype)
    try:
        model.run(feeds)
    except FerruleError:
        return None
    return feeds


def _size(model: Model) -> int:
    file = model.network.file
    return sum(path.stat().st_size for path in model.files) if file.path else file.size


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
    if feeds is None:
        raise FerruleError(f"{file.name}: converting it to ONNX needs {SIZES}")
    result = Converter(file, selection).convert(feeds)
    if result.renamed:
        raise FerruleError(f"{file.name}: in ONNX, {[*result.renamed]} cannot name outputs too")
    notes = [f"{size} no longer varies: it is {value}." for size, value in result.fixed.items()]
    notes += [f"It fails to run unless {condition}." for condition in result.conditions]
    return formats.fetch(result.data), notes
