"""Reading graphs and SavedModels: names, types, checkpoints, and bad files."""

import random
from contextlib import suppress

import numpy as np
import pytest
from google.protobuf import text_format

import ferrule
from ferrule import formats
from ferrule.errors import FerruleError
from ferrule.formats.tensorflow import checkpoint
from ferrule.formats.tensorflow.messages import new
from ferrule.graph import placeholder
from tests.tensorflow_format import graphs
from tests.tensorflow_format.graphs import (
    FLOAT,
    INT32,
    Graph,
    Type,
    f32,
    i32,
    save,
    write_checkpoint,
)
from tests.tensorflow_format.test_control import frame, running_sums, switch_merge

TEXT = """\ufeff# A comment\r
node { name: "x" op: "Placeholder" device: "/cpu:0"
  attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "shape" value { shape { dim { size: -1 } dim { size: 3 } } } } }
node { name: "w" op: "Const"
  attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "value" value { tensor {
    dtype: DT_FLOAT tensor_shape { dim { size: 3 } } float_val: [2, 5] } } } }
node { name: "y" op: "Mul" input: "x" input: "w:0" attr { key: "T" value { type: DT_FLOAT } }
  experimental_debug_info { original_node_names: "z" } }
"""


def interface(infos):
    return [(x.name, x.dtype.name, x.shape) for x in infos]


def test_a_text_graph(engine):
    model = ferrule.load(TEXT.encode(), engine=engine)
    assert (model.format, model.operators["Mul"]) == ("tensorflow", 1)
    assert interface(model.inputs) == [("x", "float32", ("?", 3))]
    assert model.run({"x": f32([[1, 2, 3]])})["y"].tolist() == [[2, 10, 15]]  # the last repeats


def test_any_tensor_can_be_fed_or_fetched(engine):
    g = Graph()
    doubled = g.Mul(g.Unknown(g.input("wav", "string"), name="decoded"), g.const(f32([2]), "two"))
    g.TopKV2(doubled, i32(1), name="top")
    model = g.load(engine, inputs=["decoded:0", "two"], outputs=["top:1", "top"])
    assert interface(model.inputs) == [("decoded:0", "float32", None), ("two", "float32", (1,))]
    results = model.run({"decoded:0": f32([1, 4, 2]), "two": f32([-1])})
    assert {name: y.tolist() for name, y in results.items()} == {"top:1": [0], "top": [-1]}


def test_default_inputs_and_outputs():
    g = Graph()
    g.input("unused")
    scale = g.PlaceholderWithDefault(f32(2), dtype=FLOAT)
    g.ArgMax(g.Mul(g.input("x", shape=[4, 3]), scale), i32(1), name="best")
    model = g.load()
    assert interface(model.inputs + model.outputs) == [
        ("x", "float32", (4, 3)),
        ("best", "int64", (4,)),
    ]


def test_an_old_placeholder_without_a_shape_takes_any(engine):
    g = Graph()
    g.graph.versions.producer = 21
    y = g.Rank(g.input("x", shape=[]))
    model = g.load(engine)
    assert [model.run({"x": np.ones([2] * n, np.float32)})[y] for n in (0, 3, 1)] == [0, 3, 1]


def test_needed_unsupported_operators_are_listed_at_once():
    g = Graph()
    x = g.input("x")
    g.Unneeded(x)
    inner = g.function("f", "x", lambda f, x: [f.ApplyAdam(x, name="step")])
    terms = [g.Svd(x, name="a"), g.Svd(x, name="b")]
    terms += [g.PartitionedCall(x, f=inner), g.Equal(x, x, T=Type("string"), name="same")]
    with pytest.raises(FerruleError) as raised:
        g.load(outputs=[g.AddN(*terms)])
    listed = "Svd (node 'a', 'b'); ApplyAdam (node 'step'); Equal on string (node 'same')"
    assert f"unsupported operators: {listed}; to add one" in str(raised.value)


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda g: g.Relu("x", leak=0.5), {}, r"'Relu_1' \(Relu\): the attribute 'leak' is not"),
        (lambda g: g.LeakyRelu("x", alpha=1), {}, "'alpha': its field is 'i', not 'f'"),
        (lambda g: g.Invert("x"), {}, "not float32"),
        (lambda g: g.Unpack("x"), {}, "the attribute 'num' is missing"),
        (lambda g: g.Add("x"), {}, "it has 1 inputs, but needs 2"),
        (lambda g: g.Relu("lost"), {}, "no node named 'lost', which node 'Relu_1' reads"),
        (lambda g: g.Relu("x:1"), {}, "placeholder 'x'"),
        (lambda g: g.Relu("x", name="x"), {}, "used twice"),
        (lambda g: g.Add("x", f32([1, 2])), {}, r"\(Add\): shapes .* do not broadcast"),
        (lambda g: g.TensorListLength("x"), {}, "its input 0 cannot be a tensor"),
        (lambda g: g.Add("x", g.VariableV2(name="w")), {}, r"not frozen: \['w'\]"),
        (lambda g: g.Complex("x", "x"), {}, "cannot be complex"),
        (lambda g: g.Relu("x"), {"inputs": []}, "placeholder 'x', which is not among the inputs"),
        (lambda g: g.Relu("x"), {"inputs": ["x", "x:0"]}, "name a tensor twice"),
        (lambda g: g.Relu("x"), {"outputs": ["z"]}, "no tensor named 'z'"),
        (lambda g: g.Relu("x"), {"signature": "s"}, "has no signatures"),
    ],
)
def test_a_bad_graph_is_refused_when_it_loads(build, options, message):
    g = Graph()
    g.input("x", shape=[3])
    build(g)
    with pytest.raises(FerruleError, match=message):
        g.load(**options)


def test_a_graph_deeper_than_the_stack():
    g = Graph()
    y = g.input("x")
    for _ in range(3001):
        y = g.Neg(y)
    assert g.run("reference", [y], x=f32(2)) == [-2]


def test_calls_that_double_are_refused_quickly():
    g = Graph()
    g.function("f0", "x", lambda f, x: [f.Neg(x)])
    for i in range(20):
        g.function(f"f{i + 1}", "x", lambda f, x, n=f"f{i}": [getattr(f, n)(getattr(f, n)(x))])
    g.f20(g.input("x"))
    with pytest.raises(FerruleError, match="more than 1000000 nodes"):
        g.load()


def counter(folder):
    """`serving_default` scales its input, and `add` adds it to a total, twice, in a loop."""
    g = Graph()
    x, scale, total = g.input("x_in"), g.VarHandleOp(name="scale"), g.VarHandleOp(name="total")
    scaled = g.Mul(x, g.ReadVariableOp(scale))
    test = g.function("test", "i v x", lambda f, i, v, x: [f.Less(i, i32(2))])
    body = g.function(
        "body",
        "i v x",
        lambda f, i, v, x: [f.Add(i, i32(1)), v, x, "^" + f.AssignAddVariableOp(v, x)],
    )
    add = g.function(
        "add",
        "v x",
        lambda f, v, x: [f.ReadVariableOp(v, "^" + f.While(i32(0), v, x, cond=test, body=body))],
    )
    added = g.StatefulPartitionedCall(total, x, f=add, Tout=[FLOAT])
    signatures = {
        "serving_default": ({"x": "x_in:0"}, {"y": f"{scaled}:0", "text": g.AsString(x)}),
        "add": ({"x": "x_in:0"}, {"total": f"{added}:0"}),
    }
    return save(folder, g, signatures, {"scale": f32([2, 3]), "total": f32(100)})


def scaled(path, engine="reference"):
    return ferrule.load(path, engine=engine, outputs=["y"]).run({"x": f32(10)})["y"].tolist()


def test_a_saved_model_by_its_folder_its_file_or_its_text(engine, tmp_path):
    file = counter(tmp_path) / "saved_model.pb"
    assert scaled(tmp_path, engine) == scaled(file, engine) == [20, 30]
    model = new("SavedModel").FromString(file.read_bytes())
    file.rename(file.with_suffix(".pbtxt")).write_text(text_format.MessageToString(model))
    assert scaled(tmp_path, engine) == [20, 30]


def test_new_weights_are_not_served_from_the_cache(tmp_path):
    assert scaled(counter(tmp_path), "native") == [20, 30]
    write_checkpoint(tmp_path, {"layer/scale/VALUE": f32([4, 5])})
    assert scaled(tmp_path, "native") == [40, 50]


def test_assigned_variables_are_state(engine, tmp_path):
    model = ferrule.load(counter(tmp_path), engine=engine, signature="add")
    assert [model.run({"x": f32(x)})["total"] for x in (1, 5)] == [102, 112]
    model.reset()
    assert model.run({"x": f32(2)})["total"] == 104


def test_a_tensorflow_1_saved_model(engine, tmp_path):
    g = Graph()
    y = g.Add(g.input("x"), g.Identity(g.VariableV2(name="w", dtype=FLOAT)))
    save(tmp_path, g, {"serving_default": ({"x": "x"}, {"y": y})}, {"w": f32([1])}, "Assign")
    assert scaled(tmp_path, engine) == [11]


def test_a_bad_saved_model_is_refused(tmp_path):
    with pytest.raises(FerruleError, match=r"has no saved_model\.pb"):
        ferrule.load(tmp_path)
    counter(tmp_path)
    with pytest.raises(FerruleError, match=r"no signature is named 'z': \['add', 'serving_default"):
        ferrule.load(tmp_path, signature="z")
    with pytest.raises(FerruleError, match="AsString"):
        ferrule.load(tmp_path)
    with pytest.raises(FerruleError, match="load it by its path"):
        scaled((tmp_path / "saved_model.pb").read_bytes())
    data = tmp_path / "variables/variables.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:5])
    with pytest.raises(FerruleError, match=r"data-00000-of-00001: it is damaged or cut short"):
        scaled(tmp_path)
    (tmp_path / "variables/variables.index").unlink()
    with pytest.raises(FerruleError, match=r"variables\.index: it is missing"):
        scaled(tmp_path)


def mutated(data, seed):
    rng, data = random.Random(seed), bytearray(data)
    if seed % 8 == 0:
        return bytes(data[: rng.randrange(len(data))])
    place = rng.randrange(len(data))
    data[place] = rng.choice([rng.randrange(256), data[place] ^ 1, rng.choice(data)])
    return bytes(data)


def old_control_flow():
    g = Graph()
    x = g.input("x", shape=[2, 2])

    def body(i, y):
        halved = switch_merge(g, g.Less(i, i32(1)), y, lambda y: [g.Neg(y)], lambda y: [y])
        return [g.Add(i, i32(1)), *halved]

    _, y = frame(g, "w", [g.Cast(f32(0), DstT=INT32), x], [], lambda i, _: g.Less(i, i32(2)), body)
    g.Identity(y, T=FLOAT)
    return g


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("data", [running_sums().data, old_control_flow().data, TEXT.encode()])
def test_damaged_graphs_give_only_ferrule_errors(data):
    """They are imported but not run, as a damaged loop may be an endless one."""
    refused = 0
    for seed in range(300):
        try:
            source = formats.read(formats.fetch(mutated(data, seed)), formats.Selection())
            source.build({x.name: placeholder(x.dtype, [2, 2], x.name) for x in source.inputs})
        except FerruleError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("name", ["variables.index", "variables.data-00000-of-00001"])
def test_a_damaged_checkpoint_never_gives_a_wrong_answer(tmp_path, name):
    file = counter(tmp_path) / "variables" / name
    whole, results = file.read_bytes(), []
    for seed in range(100):
        file.write_bytes(mutated(whole, seed))
        with suppress(FerruleError):
            results.append(scaled(tmp_path))
    assert 0 < len(results) < 100 and all(y == [20, 30] for y in results)


def test_a_malformed_index_with_good_checksums(tmp_path, monkeypatch):
    for module in (checkpoint, graphs):
        monkeypatch.setattr(module, "checksum", lambda data: 0)
    index = counter(tmp_path) / "variables/variables.index"
    whole, refused = index.read_bytes(), 0
    for seed in range(300):
        index.write_bytes(mutated(whole, seed))
        try:
            scaled(tmp_path)
        except FerruleError:
            refused += 1
    assert 0 < refused < 300
