"""Writing TensorFlow files for tests."""

import numpy as np

import ferrule
from ferrule.formats.tensorflow.checkpoint import MAGIC, checksum
from ferrule.formats.tensorflow.messages import TYPE_NAMES, new

RENAMED = {"float16": "half", "float32": "float", "float64": "double"}


class Type(str):
    """A type attribute, by TensorFlow's name."""


class Shape(tuple):
    """A shape attribute."""


class Call(str):
    """A function attribute."""


FLOAT, INT32 = Type("float"), Type("int32")


def f32(values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)


def type_of(array):
    return Type("string" if array.dtype.kind == "S" else RENAMED.get(*[array.dtype.name] * 2))


def set_shape(message, shape):
    message.SetInParent()
    for size in shape:
        message.dim.add(size=size)


def set_attribute(attribute, value):
    match value:
        case Type():
            attribute.type = TYPE_NAMES.index(value)
        case Shape():
            set_shape(attribute.shape, value)
        case Call():
            attribute.func.name = value
        case str():
            attribute.s = value.encode()
        case bool():
            attribute.b = value
        case int():
            attribute.i = value
        case float():
            attribute.f = value
        case list([Type(), *_]):
            attribute.list.type.extend(map(TYPE_NAMES.index, value))
        case list([Call(), *_]):
            for name in value:
                attribute.list.func.add(name=name)
        case list([float(), *_]):
            attribute.list.f.extend(value)
        case list():
            attribute.list.i.extend(value)
        case _:
            attribute.tensor.dtype = TYPE_NAMES.index(type_of(value))
            set_shape(attribute.tensor.tensor_shape, value.shape)
            if value.dtype.kind == "S":
                attribute.tensor.string_val.extend(value.ravel().tolist())
            else:
                attribute.tensor.tensor_content = value.tobytes()


class Nodes:
    """`g.Add(x, y)` adds a node and gives its name. An array among the inputs becomes a Const."""

    def __init__(self, messages):
        self.messages = messages

    def __getattr__(self, op):
        def add(*inputs, name=None, **attributes):
            names = [x if isinstance(x, str) else self.const(x) for x in inputs]
            node = self.messages.add(name=name or f"{op}_{len(self.messages)}", op=op, input=names)
            for key, value in attributes.items():
                set_attribute(node.attr.add(key=key).value, value)
            return node.name

        return add

    def const(self, array, name=None):
        return self.Const(name=name, value=np.asarray(array), dtype=type_of(np.asarray(array)))

    def input(self, name, dtype=FLOAT, shape=None):
        declared = {} if shape is None else {"shape": Shape(shape)}
        return self.Placeholder(name=name, dtype=Type(dtype), **declared)


class Graph(Nodes):
    def __init__(self):
        self.graph = new("GraphDef")
        self.graph.versions.producer = 1000
        super().__init__(self.graph.node)

    def function(self, name, inputs, body):
        """`body(nodes, *inputs)` gives the outputs, with "^node" for each that it must also run."""
        function = self.graph.library.function.add()
        function.signature.name = name
        for argument in inputs.split():
            function.signature.input_arg.add(name=argument)
        for i, result in enumerate(body(Nodes(function.node_def), *inputs.split())):
            if result.startswith("^"):
                function.control_ret.add(key=result[1:], value=result[1:])
            else:
                function.signature.output_arg.add(name=f"out{i}")
                function.ret.add(key=f"out{i}", value=result)
        return Call(name)

    @property
    def data(self):
        return self.graph.SerializeToString()

    def load(self, engine="reference", **options):
        return ferrule.load(self.data, engine=engine, threads=1, **options)

    def run(self, engine, outputs, **feeds):
        model = self.load(engine, inputs=list(feeds), outputs=outputs)
        return list(model.run(feeds).values())


def run_op(engine, op, *inputs, count=1, **attributes):
    """One node, whose first input is fed at run time."""
    g = Graph()
    node = getattr(g, op)(g.input("x", type_of(inputs[0])), *inputs[1:], **attributes)
    results = g.run(engine, [f"{node}:{i}" for i in range(count)], x=inputs[0])
    return results[0] if count == 1 else results


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def table_block(entries):
    """With the seek table of a block whose first key alone is whole, and a trailer."""
    data, previous = b"", b""
    for key, value in entries:
        shared = next((i for i, (a, b) in enumerate(zip(key, previous, strict=False)) if a != b), 0)
        data += varint(shared) + varint(len(key) - shared) + varint(len(value))
        data, previous = data + key[shared:] + value, key
    data += i32([0, 1]).tobytes() + bytes(1)
    return data + checksum(data).to_bytes(4, "little")


def write_checkpoint(folder, arrays):
    header, data = new("BundleHeader"), b""
    header.num_shards = 1
    entries = [(b"", header.SerializeToString())]
    for key, array in sorted(arrays.items()):
        entry = new("BundleEntry")
        entry.dtype, entry.offset = TYPE_NAMES.index(type_of(array)), len(data)
        entry.size, data = array.nbytes, data + array.tobytes()
        entry.crc32c = checksum(array.tobytes())
        set_shape(entry.shape, array.shape)
        entries.append((key.encode(), entry.SerializeToString()))
    table, pointers = b"", []
    for part in (entries[:2], entries[2:]):
        pointers.append((b"last", varint(len(table)) + varint(len(table_block(part)) - 5)))
        table += table_block(part)
    index = table_block(pointers)
    footer = (bytes(2) + varint(len(table)) + varint(len(index) - 5)).ljust(40, b"\0")
    (folder / "variables").mkdir(exist_ok=True)
    (folder / "variables/variables.index").write_bytes(table + index + footer + MAGIC)
    (folder / "variables/variables.data-00000-of-00001").write_bytes(data)


def save(folder, g, signatures, variables, assign="AssignVariableOp"):
    """`signatures` has each one's inputs and outputs, as dicts from key to float tensor."""
    keys = {f"layer/{name}/VALUE": array for name, array in variables.items()}
    names = np.array([key.encode() for key in keys])
    restored = g.RestoreV2(np.array(b"prefix"), names, np.array([b""] * len(keys)))
    assigned = [getattr(g, assign)(name, f"{restored}:{i}") for i, name in enumerate(variables)]
    model = new("SavedModel")
    model.saved_model_schema_version = 1
    meta = model.meta_graphs.add()
    meta.meta_info_def.tags.append("serve")
    meta.saver_def.restore_op_name = g.NoOp(*(f"^{name}" for name in assigned))
    meta.graph_def.CopyFrom(g.graph)
    for name, sides in signatures.items():
        signature = meta.signature_def.add(key=name).value
        for entries, side in zip((signature.inputs, signature.outputs), sides, strict=True):
            for key, tensor in side.items():
                info = entries.add(key=key).value
                info.name, info.dtype = tensor, TYPE_NAMES.index("float")
                info.tensor_shape.unknown_rank = True
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    write_checkpoint(folder, keys)
    return folder
