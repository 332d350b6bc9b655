"""Builds small TFLite files, and runs them in Ferrule and in LiteRT's reference kernels."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import ferrule


@dataclass(eq=False)
class T:
    """A tensor. With `data` it is a constant, and with `feed` an input that is given this array."""

    dtype: object = np.float32
    scale: object = None
    zero: object = 0
    axis: int = 0
    shape: tuple = ()
    data: object = None
    feed: object = None
    name: str | None = None
    fields: dict = field(default_factory=dict)  # set on the schema's tensor, last of all


def fed(array, scale=None, zero=0, **more):
    array = _array(array)
    return T(array.dtype, scale, zero, shape=array.shape, feed=array, **more)


def const(array, scale=None, zero=0, **more):
    array = _array(array)
    return T(array.dtype, scale, zero, shape=array.shape, data=array, **more)


def variable(shape, dtype=np.float32, scale=None, zero=0):
    return T(dtype, scale, zero, shape=shape, fields={"isVariable": True})


def _array(values):
    """Python's numbers become the 32-bit types that TFLite prefers."""
    array = np.asarray(values)
    if isinstance(values, np.ndarray | np.generic) or array.dtype == bool:
        return array
    return array.astype(np.float32 if array.dtype.kind == "f" else np.int32)


def options(name, **fields):
    table = getattr(schema, f"{name}OptionsT")()
    for key, value in fields.items():
        assert hasattr(table, key), key
        setattr(table, key, value)
    return table


class Op:
    """An operator. An input that is not a `T` or None is a constant."""

    def __init__(self, kind, inputs, outputs, options=None, intermediates=()):
        self.kind, self.options, self.intermediates = kind, options, list(intermediates)
        self.inputs = [x if x is None or isinstance(x, T) else const(x) for x in inputs]
        self.outputs = outputs if isinstance(outputs, list) else [outputs]


class Net:
    """A subgraph. By default it takes the fed tensors and gives the last operator's outputs."""

    def __init__(self, *operators, inputs=None, outputs=None):
        self.operators = operators
        used = [x for op in operators for x in (*op.inputs, *op.outputs, *op.intermediates) if x]
        self.tensors = list(dict.fromkeys([*used, *(inputs or ()), *(outputs or ())]))
        self.inputs = inputs or [x for x in self.tensors if x.feed is not None]
        self.outputs = operators[-1].outputs if outputs is None else outputs

    @property
    def arrays(self):
        return [x.feed for x in self.inputs]


def serialize(*nets, edit=None):
    model = schema.ModelT()
    model.version, model.buffers, model.operatorCodes = 3, [schema.BufferT()], []
    model.subgraphs = [_subgraph(net, model) for net in nets]
    if edit:
        edit(model)
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _subgraph(net, model):
    def indices(tensors):
        return [net.tensors.index(x) if x else -1 for x in tensors]

    graph = schema.SubGraphT()
    graph.tensors = [_tensor(x, i, model) for i, x in enumerate(net.tensors)]
    graph.inputs, graph.outputs, graph.operators = indices(net.inputs), indices(net.outputs), []
    for op in net.operators:
        operator = _operator(op, model)
        operator.inputs, operator.outputs = indices(op.inputs), indices(op.outputs)
        operator.intermediates = indices(op.intermediates)
        graph.operators.append(operator)
    return graph


def _operator(op, model):
    code, operator = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = getattr(schema.BuiltinOperator, op.kind, schema.BuiltinOperator.CUSTOM)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    code.version = 2 if op.kind == "BROADCAST_TO" else 1
    if code.builtinCode == schema.BuiltinOperator.CUSTOM:
        code.customCode = op.kind
    operator.opcodeIndex = len(model.operatorCodes)
    model.operatorCodes.append(code)
    name = type(op.options).__name__.removesuffix("T")
    if isinstance(op.options, bytes):
        operator.customOptions = list(op.options)
    elif hasattr(schema.BuiltinOptions, name):
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, name)
        operator.builtinOptions = op.options
    elif op.options:
        operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, name)
        operator.builtinOptions2 = op.options
    return operator


def _tensor(x, index, model):
    tensor = schema.TensorT()
    tensor.name, tensor.shape = f"t{index}" if x.name is None else x.name, list(x.shape)
    tensor.hasRank = True
    tensor.type = getattr(schema.TensorType, np.dtype(x.dtype).name.upper())
    if x.data is not None:
        tensor.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = np.frombuffer(x.data.tobytes(), np.uint8)
    if x.scale is not None:
        quantization = tensor.quantization = schema.QuantizationParametersT()
        quantization.scale = np.atleast_1d(x.scale).astype(np.float32)
        zeros = x.zero if np.ndim(x.zero) else np.full(len(quantization.scale), x.zero)
        quantization.zeroPoint, quantization.quantizedDimension = np.int64(zeros), x.axis
    for key, value in x.fields.items():
        setattr(tensor, key, value)
    return tensor


class LiteRT:
    """LiteRT's reference kernels, called with a list of arrays."""

    def __init__(self, data, resolver=OpResolverType.BUILTIN_REF, **settings):
        self.interpreter = Interpreter(
            model_content=data, experimental_op_resolver_type=resolver, **settings
        )
        self.interpreter.allocate_tensors()

    def __call__(self, arrays):
        interpreter = self.interpreter
        for details, array in zip(interpreter.get_input_details(), arrays, strict=True):
            if tuple(details["shape"]) != array.shape:
                interpreter.resize_tensor_input(details["index"], array.shape)
                interpreter.allocate_tensors()
        for details, array in zip(interpreter.get_input_details(), arrays, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()]

    def tensor(self, name):
        (found,) = [x for x in self.interpreter.get_tensor_details() if x["name"] == name]
        return self.interpreter.get_tensor(found["index"])


def call(model, arrays):
    feeds = {x.name: array for x, array in zip(model.inputs, arrays, strict=True)}
    return list(model.run(feeds).values())


def run(engine, *operators):
    """The first output of a net of these operators."""
    net = Net(*operators)
    return call(ferrule.load(serialize(net), engine=engine), net.arrays)[0]


def assert_same(actual, expected, tolerance=1e-5):
    """Integers are exact. Floats agree within `tolerance` of the largest finite one."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind == "f":
            reach = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * reach)
        else:
            np.testing.assert_array_equal(ours, theirs)


def check(engine, *operators, calls=1, tolerance=1e-5):
    """Compare a net with LiteRT. Later calls roll the inputs, so that state shows."""
    net = Net(*operators, outputs=[y for op in operators for y in op.outputs])
    data = serialize(net)
    model, peer = ferrule.load(data, engine=engine), LiteRT(data)
    for shift in range(calls):
        arrays = [np.roll(array, shift) for array in net.arrays]
        assert_same(call(model, arrays), peer(arrays), tolerance)
