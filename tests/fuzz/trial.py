"""Loading and running one mutant, and naming the outcome."""

import itertools
import math
import random
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

import ferrule
from ferrule import FerruleError
from ferrule.ops import control
from tests.fuzz.formats import FORMATS
from tests.fuzz.mutations import FLOATS, integer

MOST_FED = 1 << 20  # elements of one input
MOST_TURNS = 500  # the seeds' loops take three at most
TOLERANCE = 0.02  # of the largest result: this looks for wrong elements, not for rounding
DISAGREEMENT = "the engines disagree"
# How the importers report a Python error in an operator, as the last resort.
UNCHECKED = re.compile("do not fit: |options are malformed")


class LongLoop(Exception):
    """The model itself asks for more turns than there is time for."""


def origin(seed):
    """The name of the format, and the place of the model, that a seed mutates."""
    name = list(FORMATS)[seed % len(FORMATS)]
    return name, seed // len(FORMATS) % len(FORMATS[name].models())


def mutant(seed):
    name, place = origin(seed)
    return FORMATS[name].mutate(random.Random(seed), FORMATS[name].models()[place])


def trial(data, seed):
    try:
        models = ferrule.load(data, engine="reference"), ferrule.load(data, threads=1)
        return compare(*models, random.Random(seed))
    except FerruleError as error:
        return refusal(error, "refused at load")
    except LongLoop:
        return "asks for a long loop"


def compare(reference, native, rng):
    """The reference engine goes first, since it can count the turns of a loop."""
    varies = any(isinstance(size, str) for x in native.inputs for size in x.shape or ())
    for free in (2, 3) if varies else (2,):  # a second size compiles code for any size
        shapes = {x: shape_of(x, free) for x in native.inputs}
        if any(math.prod(shape) > MOST_FED for shape in shapes.values()):
            return "loaded, with inputs too large to make"
        feeds = {x.name: values(rng, shape, x.dtype) for x, shape in shapes.items()}
        expected, results = answer(reference, feeds), answer(native, feeds)
        if isinstance(results, FerruleError):
            return refusal(results, "refused when run")
        if isinstance(expected, FerruleError):
            return "ran" if is_out_of_memory(expected) else DISAGREEMENT
        if not all(map(agree, results, expected)):
            return DISAGREEMENT
    return "ran"


def answer(model, feeds):
    try:
        return list(model.run(feeds).values())
    except FerruleError as error:
        return error


def agree(actual, expected):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    actual, expected = actual.ravel()[:MOST_FED], expected.ravel()[:MOST_FED]
    if actual.dtype.kind != "f":
        return np.array_equal(actual, expected)
    reach = float(abs(expected[np.isfinite(expected)]).max(initial=1e-3))
    with np.errstate(all="ignore"):
        return np.allclose(actual, expected, 0, TOLERANCE * reach, equal_nan=True)


def is_out_of_memory(error):
    return "not enough memory" in str(error) or isinstance(error.__cause__, MemoryError)


def refusal(error, usual):
    if is_out_of_memory(error):
        return "refused for lack of memory"
    return "refused, with Python's words for the cause" if UNCHECKED.search(str(error)) else usual


def shape_of(info, free):
    declared = (free, free) if info.shape is None else info.shape
    return [free if isinstance(size, str) else size for size in declared]


def values(rng, shape, dtype):
    """Mostly valid as indices, and now and then with one wild number."""
    draws = np.random.default_rng(rng.getrandbits(32)).random(shape)
    array = np.array(2 * draws).astype(dtype)
    if array.size and rng.random() < 0.4:
        wild = rng.choice(FLOATS) if dtype.kind == "f" else integer(rng)
        with np.errstate(all="ignore"):
            array.flat[rng.randrange(array.size)] = np.array(wild).astype(dtype)
    return array


def count_turns():
    """Make the reference engine's loops raise `LongLoop`. Only a worker process calls this."""

    def limited(body):
        turns = itertools.count()

        def evaluate(arrays):
            if next(turns) == MOST_TURNS:
                raise LongLoop
            return body.evaluate(arrays)

        return SimpleNamespace(evaluate=evaluate, inputs=body.inputs, outputs=body.outputs)

    def counting(evaluate):
        return lambda op, *xs: evaluate(replace(op, bodies=tuple(map(limited, op.bodies))), *xs)

    for loop in (control.While, control.Scan):
        loop.evaluate = counting(loop.evaluate)
