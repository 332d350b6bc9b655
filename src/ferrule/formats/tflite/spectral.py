"""The Fourier transform. A complex tensor is taken apart into two real ones."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ferrule import ops
from ferrule.formats.common.fourier import dft
from ferrule.formats.common.picks import entries_of
from ferrule.formats.tflite.reader import FLEX, Operator
from ferrule.formats.tflite.table import on_stored
from ferrule.formats.tflite.tensors import Spec
from ferrule.graph import Value, same

# These do the same to both parts.
MOVES = {"EXPAND_DIMS", "GATHER", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE"}


def split_complex(operators: Iterable[Operator]) -> Iterator[Operator]:
    """Rewrites the way from a transform back to real numbers. Other complex tensors are refused."""
    parts: dict[Spec | None, list[Spec]] = {}

    def split(outputs: list[Spec]) -> list[Spec]:
        for spec in outputs:
            parts[spec] = [replace(spec, dtype=np.dtype(np.float32), defect="") for _ in range(2)]
        return [part for spec in outputs for part in parts[spec]]

    for op in operators:
        given = parts.get(next(iter(op.inputs), None))
        if op.kind == "RFFT2D":
            yield replace(op, outputs=split(op.outputs))
        elif op.kind.startswith(FLEX):
            inputs = [
                part for x in op.inputs for part in list[Spec | None](parts.get(x, ())) or [x]
            ]
            outputs = [part for y in op.outputs for part in (split([y]) if y.is_complex else [y])]
            yield replace(op, inputs=inputs, outputs=outputs)
        elif given and op.kind in MOVES:
            for x, y in zip(given, split(op.outputs), strict=False):
                yield replace(op, inputs=[x, *op.inputs[1:]], outputs=[y])
        elif given and op.kind in ("COMPLEX_ABS", "IMAG", "REAL"):
            yield replace(op, inputs=[*given])
        elif given and op.kind == "SHAPE":
            yield replace(op, inputs=[given[0]])
        else:
            yield op


@on_stored("RFFT2D")
def rfft_2d(x: Value, lengths: Value) -> list[Value]:
    ops.expect(lengths.size == 2 <= x.rank, "it needs two axes and a length for each")
    height, width = ops.dims(lengths)
    y = dft(ops.unsqueeze(x, -1), width, onesided=True)
    if not same((height, x.shape[-2]), (1, 1)):  # a spectrogram's one row is its own transform
        y = ops.move_axis(dft(ops.move_axis(y, -3, -2), height), -2, -3)
    return entries_of(y)


on_stored("REAL")(lambda real, imaginary: real)
on_stored("IMAG")(lambda real, imaginary: imaginary)


@on_stored("COMPLEX_ABS")
def magnitude(real: Value, imaginary: Value) -> Value:
    a, b = ops.cast(real, np.float64), ops.cast(imaginary, np.float64)  # squares overflow float32
    return ops.as_type(ops.sqrt(a * a + b * b), real.dtype)
