"""The StableHLO operators, against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrule
from ferrule import FerruleError
from tests.tflite_format.models import LiteRT, Net, Op, T, assert_same, call, check, fed, serialize

X = np.random.default_rng(0).normal(size=(4, 5, 3)).astype(np.float32)


def hlo(name, inputs, table, **fields):
    settings = getattr(schema, f"Stablehlo{table}OptionsT")(**fields)
    return Op(f"STABLEHLO_{name}", inputs, T(shape=(1, 1, 1)), settings)  # LiteRT needs the rank


def body(kind):
    old, new = T(), T()
    return (
        Net(Op(kind, [old, new], T()), inputs=[old, new])
        if kind
        else Net(inputs=[old, new], outputs=[new])
    )


def ours(engine, op, kind):
    return call(ferrule.load(serialize(Net(op), body(kind)), engine=engine), Net(op).arrays)


def compare(engine, op, kind):
    assert_same(ours(engine, op, kind), LiteRT(serialize(Net(op), body(kind)))(Net(op).arrays))


def window(start, sizes, strides, spacing, dilations, padding):
    return hlo(
        *("REDUCE_WINDOW", [fed(X), start], "ReduceWindow"),
        windowDimensions=sizes,
        windowStrides=strides,
        baseDilations=spacing,
        windowDilations=dilations,
        padding=padding,
        bodySubgraphIndex=1,
    )


def scatter(indices, updates):
    return hlo(
        *("SCATTER", [fed(X), fed(indices), fed(updates)], "Scatter"),
        updateWindowDims=[0, 2],
        insertedWindowDims=[1],
        scatterDimsToOperandDims=[1, 2],
        indexVectorDim=1,
        updateComputationSubgraphIndex=1,
    )


def test_pad_gather_and_arithmetic(engine):
    edges = {"edgePaddingLow": [1, -2, 0], "edgePaddingHigh": [-1, 3, 0]}
    check(
        engine,
        hlo("PAD", [fed(X), 7.0], "Pad", **edges, interiorPadding=[0, 2, 1]),
        hlo(
            *("GATHER", [fed(X), fed([[4, 0], [1, 9], [2, 2]])], "Gather"),
            offsetDims=[1, 2],
            collapsedSliceDims=[0],
            startIndexMap=[1, 0],
            indexVectorDim=1,
            sliceSizes=[1, 2, 3],
        ),
        *(
            Op(f"STABLEHLO_{name}", [fed(X), fed(-X[::-1])], T())
            for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM")
        ),
    )


@pytest.mark.parametrize(("kind", "start"), [("ADD", 0.5), ("MAXIMUM", -np.inf)])
def test_a_window(engine, kind, start):
    op = window(start, [2, 3, 1], [1, 2, 2], [2, 1, 1], [1, 2, 1], [0, 1, 2, 1, -1, 0])
    compare(engine, op, f"STABLEHLO_{kind}")


def triples(low, high):
    return st.lists(st.integers(low, high), min_size=3, max_size=3)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(triples(1, 2), triples(1, 3), triples(1, 2), triples(1, 2), triples(0, 2), triples(0, 2))
def test_any_window(sizes, strides, spacing, dilations, before, after):
    padding = [n for pair in zip(before, after, strict=True) for n in pair]
    compare(
        "reference", window(1.0, sizes, strides, spacing, dilations, padding), "STABLEHLO_MULTIPLY"
    )


@pytest.mark.parametrize("kind", [None, "STABLEHLO_ADD"])
def test_a_scatter_drops_what_falls_outside(engine, kind):
    compare(engine, scatter([[1, 0], [5, 0], [1, 1], [3, 2]], X[:, :4, :2] + 9), kind)


def test_bodies_of_builtin_operators():
    op = scatter([[1, 0], [1, 1]], X[:, 3:, :2].copy())
    assert_same(ours("reference", op, "MINIMUM"), ours("reference", op, "STABLEHLO_MINIMUM"))
    with pytest.raises(FerruleError, match="its body must be a sum"):
        ours("reference", op, "SUB")
