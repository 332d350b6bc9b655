"""Models of one operator, for the race. TFLite's operators work only along the last axis."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.cases import Case, Draw
from benchmarks.models import CACHE

Shape = tuple[int, ...]

ONNX = {
    "softmax": "y = Softmax<axis={axis}>(x)",
    "log_softmax": "y = LogSoftmax<axis={axis}>(x)",
    "lrn": "y = LRN<size=5, alpha=0.1, beta=0.75, bias=1.0>(x)",
    "rsqrt": "r = Sqrt(x) y = Reciprocal(r)",
}


def onnx_model(operator: str, shape: Shape, axis: int) -> bytes:
    import onnx

    tensor = f"float{list(shape)}"
    text = f"g ({tensor} x) => ({tensor} y) {{ {ONNX[operator].format(axis=axis)} }}"
    header = '<ir_version: 8, opset_import: ["": 17]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


def tflite_model(operator: str, shape: Shape, axis: int) -> bytes:
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    node = schema.OperatorT(inputs=[0], outputs=[1])
    if operator == "softmax":
        node.builtinOptions = schema.SoftmaxOptionsT(beta=1.0)
        node.builtinOptionsType = schema.BuiltinOptions.SoftmaxOptions
    elif operator == "lrn":
        node.builtinOptions = schema.LocalResponseNormalizationOptionsT(2, 1.0, 0.02, 0.75)
        node.builtinOptionsType = schema.BuiltinOptions.LocalResponseNormalizationOptions
    kind = operator.replace("lrn", "local_response_normalization").upper()
    number = getattr(schema.BuiltinOperator, kind)
    tensors = [schema.TensorT(shape=list(shape), name=name) for name in "xy"]
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=number, builtinCode=number)],
        subgraphs=[schema.SubGraphT(tensors, [0], [1], [node], "main")],
        buffers=[schema.BufferT()],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def written(name: str, operator: str, shape: Shape, axis: int) -> Path:
    write = onnx_model if name.endswith(".onnx") else tflite_model
    CACHE.mkdir(parents=True, exist_ok=True)
    (path := CACHE / name).write_bytes(write(operator, shape, axis))
    return path


def positive(shape: Shape) -> Draw:
    return lambda random: random.uniform(0.1, 8, shape).astype(np.float32)


def case(operator: str, shape: Shape, axis: int, suffix: str) -> Case:
    name = f"{operator}_{'x'.join(map(str, shape))}{f'_axis{axis}' * (axis >= 0)}.{suffix}"
    path = partial(written, name, operator, shape, axis)
    exact = (operator, suffix) != ("lrn", "tflite")  # that reference kernel's window is one short
    return Case(name, "operators", path, {"x": positive(shape)}, exact)


BOTH = ("onnx", "tflite")
SOFTMAXES = [
    *((shape, -1, suffix) for shape in [(1, 10), (1536, 128), (8, 32000)] for suffix in BOTH),
    ((16, 8), 0, "onnx"),
    ((1, 21, 128, 128), 1, "onnx"),
]
OPERATORS = [
    *(case(operator, *rest) for operator in ("softmax", "log_softmax") for rest in SOFTMAXES),
    *(case("lrn", shape, 1, "onnx") for shape in [(1, 16, 4, 4), (1, 96, 55, 55)]),
    *(case("lrn", shape, -1, "tflite") for shape in [(1, 4, 4, 16), (1, 55, 55, 96)]),
    *(case("rsqrt", (1, n), -1, suffix) for n in (64, 16384, 1 << 20) for suffix in BOTH),
]
