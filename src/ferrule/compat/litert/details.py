"""A tensor's details, as LiteRT words them.

They come from the file's own table, because the reader renames tensors whose names clash, and drops
the scales that no kernel needs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule.formats.tflite.specs import DTYPES, TYPES

OTHER_TYPES = {"STRING": np.bytes_, "COMPLEX64": np.complex64, "COMPLEX128": np.complex128}


def details(table: Any, index: int, shape: Sequence[int], compress: bool) -> dict[str, Any]:
    """With `compress`, zero points that are all alike are listed once."""
    kind, quantization = TYPES.get(table.Type(), ""), table.Quantization()
    signature = table.ShapeSignatureAsNumpy() if table.ShapeSignatureLength() else shape
    is_scaled = quantization and quantization.ScaleLength() and quantization.ZeroPointLength()
    scales = np.array(quantization.ScaleAsNumpy() if is_scaled else [], np.float32)
    zeros = np.resize(quantization.ZeroPointAsNumpy() if is_scaled else [], scales.size)
    zeros = zeros[:1] if compress and (zeros == zeros[:1]).all() else zeros
    return {
        "name": (table.Name() or b"").decode(errors="replace"),
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(signature, np.int32),
        "dtype": DTYPES[kind].type if kind in DTYPES else OTHER_TYPES.get(kind, np.object_),
        "quantization": (float(scales[0]), int(zeros[0])) if scales.size == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": scales,
            "zero_points": zeros.astype(np.int32),
            "quantized_dimension": quantization.QuantizedDimension() if is_scaled else 0,
            "block_size": 0,
        },
        "sparsity_parameters": {},
    }
