"""Changes that know a format: other constants, input types, attributes and operators."""

import struct
from contextlib import suppress
from functools import cache

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

from ferrule.formats.onnx.registry import IMPORTERS as ONNX_IMPORTERS
from ferrule.formats.tensorflow.messages import TYPE_NAMES, new
from ferrule.formats.tensorflow.registry import IMPORTERS as TENSORFLOW_IMPORTERS
from ferrule.formats.tensorflow.tensors import TYPES
from tests.fuzz import onnx_seeds, tensorflow_seeds, tflite_seeds
from tests.fuzz.mutations import (
    DTYPES,
    FLOATS,
    change_bytes,
    change_field,
    declared_shape,
    integer,
    other_array,
    tables,
)
from tests.tensorflow_format.graphs import set_attribute, set_shape, type_of

WORDS = "SAME_LOWER VALID NCHW EXPLICIT edge nearest cubic reverse bidirectional max align_corners"


def attribute_like(rng, parameter):
    """A value of the type that an importer's parameter takes, where that is a simple one."""
    kind, count = str(parameter.annotation), rng.choice([1, 2, 2, 4])
    makers = {
        "bool": lambda: rng.random() < 0.5,
        "int": lambda: integer(rng),
        "float": lambda: float(rng.choice(FLOATS)),
        "str": lambda: rng.choice(WORDS.split()),
    }
    make = next((make for name, make in makers.items() if name in kind), makers["int"])
    return [make() for _ in range(count)] if "Sequence" in kind else make()


class Format:
    def mutate(self, rng, data):
        """One to three changes, to the bytes or to what they stand for."""
        count = rng.choice([1, 1, 1, 2, 2, 3])
        if rng.random() < 0.25:
            for _ in range(count):
                data = data and change_bytes(rng, data)
            return data
        kinds = [self.constant, self.input, self.attribute, self.operator]
        while True:
            model = self.decode(data)
            blind = sum(rng.random() < 0.35 for _ in range(count))
            # Blind changes come last, so that the others see a sound file.
            for change in (
                rng.choices(kinds, [3, 2, 3, 1], k=count - blind) + [change_field] * blind
            ):
                change(rng, model)
            # A number may not fit its field, and then the draw is repeated.
            with suppress(TypeError, OverflowError, struct.error):
                if (mutant := self.encode(model)) != data:
                    return mutant

    def encode(self, model):
        return model.SerializeToString()


class Onnx(Format):
    models = staticmethod(cache(onnx_seeds.models))
    decode = staticmethod(onnx.ModelProto.FromString)

    def constant(self, rng, model):
        if not (tensors := tables(model, "TensorProto")):
            return self.input(rng, model)
        tensor = rng.choice(tensors)
        array = other_array(rng, numpy_helper.to_array(tensor))
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))

    def input(self, rng, model):
        graph = model.graph
        if graph.initializer and (rng.random() < 0.2 or not graph.input):
            fed = graph.initializer.pop(rng.randrange(len(graph.initializer)))
            graph.input.append(helper.make_tensor_value_info(fed.name, fed.data_type, fed.dims))
            return
        declared = rng.choice(graph.input).type.tensor_type
        if rng.random() < 0.3:
            declared.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(rng.choice(DTYPES)))
            return
        shape = declared_shape(rng, [dim.dim_value for dim in declared.shape.dim])
        shape = ["n" if rng.random() < 0.1 else size for size in shape]
        declared.CopyFrom(helper.make_tensor_type_proto(declared.elem_type, shape).tensor_type)

    def attribute(self, rng, model):
        node = rng.choice(tables(model, "NodeProto"))
        importers = ONNX_IMPORTERS.get(f"{node.domain}:{node.op_type}".lstrip(":"), [])
        if known := [p for x in importers for p in x.attributes.values() if p.name != "outputs"]:
            parameter = rng.choice(known)
            self.keep_attributes(node, {a.name for a in node.attribute} - {parameter.name})
            node.attribute.append(
                helper.make_attribute(parameter.name, attribute_like(rng, parameter))
            )

    def operator(self, rng, model):
        node = rng.choice(tables(model, "NodeProto"))
        fitting = [n for n, xs in ONNX_IMPORTERS.items() if len(xs[-1].inputs) >= len(node.input)]
        name = rng.choice(sorted(fitting))
        node.domain, _, node.op_type = name.rpartition(":")
        self.keep_attributes(node, ONNX_IMPORTERS[name][-1].attributes)

    def keep_attributes(self, node, names):
        for attribute in [a for a in node.attribute if a.name not in names]:
            node.attribute.remove(attribute)


class TensorFlow(Format):
    models = staticmethod(cache(tensorflow_seeds.models))
    decode = staticmethod(new("GraphDef").FromString)

    def mutate(self, rng, data):
        if rng.random() < 0.03:
            return change_bytes(rng, str(self.decode(data)).encode())  # the text form
        return super().mutate(rng, data)

    def constant(self, rng, model):
        if not (found := [x for x in tables(model, "Attribute") if x.HasField("tensor")]):
            return self.input(rng, model)
        attribute = rng.choice(found)
        dtype = TYPES[TYPE_NAMES[attribute.tensor.dtype]][0]
        shape = [dim.size for dim in attribute.tensor.tensor_shape.dim]
        array = np.frombuffer(attribute.tensor.tensor_content, dtype)
        if array.size and rng.random() > 0.15:
            attribute.Clear()
            set_attribute(attribute, other_array(rng, array.reshape(shape)))
        else:  # a constant with no data is all zeros
            attribute.tensor.ClearField("tensor_content")
            attribute.tensor.ClearField("tensor_shape")
            set_shape(attribute.tensor.tensor_shape, declared_shape(rng, shape))

    def input(self, rng, model):
        if not (inputs := [node for node in model.node if node.op == "Placeholder"]):
            return
        declared = {entry.key: entry.value for entry in rng.choice(inputs).attr}
        if "dtype" in declared and rng.random() < 0.3:
            set_attribute(declared["dtype"], type_of(np.zeros((), rng.choice(DTYPES))))
        elif "shape" in declared:
            shape = declared_shape(rng, [dim.size for dim in declared["shape"].shape.dim])
            declared["shape"].Clear()
            set_shape(declared["shape"].shape, [-1 if rng.random() < 0.1 else n for n in shape])

    def attribute(self, rng, model):
        node = self.some_node(rng, model)
        importer = TENSORFLOW_IMPORTERS.get(node.op)
        if importer and (known := [p for p in importer.attributes.values() if p.name != "trace"]):
            parameter = rng.choice(known)  # the last entry with a key is the one that counts
            set_attribute(node.attr.add(key=parameter.name).value, attribute_like(rng, parameter))

    def operator(self, rng, model):
        node, importers = self.some_node(rng, model), TENSORFLOW_IMPORTERS
        fitting = [name for name, x in importers.items() if len(x.inputs) == len(node.input)]
        node.op = rng.choice(sorted(fitting or importers))
        for entry in [x for x in node.attr if x.key not in {"T", *importers[node.op].attributes}]:
            node.attr.remove(entry)

    def some_node(self, rng, model):
        nodes = tables(model, "Node")
        return rng.choice([x for x in nodes if x.op not in ("Const", "Placeholder")] or nodes)


class TFLite(Format):
    models = staticmethod(cache(tflite_seeds.models))

    def decode(self, data):
        return schema.ModelT.InitFromPackedBuf(data)

    def encode(self, model):
        builder = flatbuffers.Builder(1024)
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def constant(self, rng, model):
        types = {getattr(schema.TensorType, name.upper()): name for name in DTYPES}
        if not (found := [x for x in tables(model, "TensorT") if x.buffer and x.type in types]):
            return self.input(rng, model)
        tensor = rng.choice(found)
        buffer = model.buffers[tensor.buffer]
        array = other_array(rng, np.resize(buffer.data.view(types[tensor.type]), tensor.shape))
        buffer.data, tensor.shape = np.frombuffer(array.tobytes(), np.uint8), list(array.shape)
        tensor.type = getattr(schema.TensorType, array.dtype.name.upper())

    def input(self, rng, model):
        computed = [x for x in tables(model, "TensorT") if not x.buffer]
        graph = rng.choice(model.subgraphs)
        tensor = (
            graph.tensors[rng.choice(graph.inputs)] if len(graph.inputs) else rng.choice(computed)
        )
        if rng.random() < 0.3:  # its results are declared too, and so must change with it
            before, after = tensor.type, getattr(schema.TensorType, rng.choice(DTYPES).upper())
            for other in computed:
                other.type = after if other.type == before else other.type
        else:
            tensor.shape = declared_shape(rng, tensor.shape)
            tensor.shapeSignature = [-1 if rng.random() < 0.1 else n for n in tensor.shape]

    def attribute(self, rng, model):
        operator = rng.choice(tables(model, "OperatorT"))
        parameters = [operator.builtinOptions, *tables(model, "QuantizationParametersT")[:1]]
        if found := [table for table in parameters if table and vars(table)]:
            change_field(rng, rng.choice(found))

    def operator(self, rng, model):
        code, operator = rng.choice(model.operatorCodes), rng.choice(tables(model, "OperatorT"))
        code.builtinCode = rng.randrange(162)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.builtinOptions = None


FORMATS = {"onnx": Onnx(), "tensorflow": TensorFlow(), "tflite": TFLite()}
