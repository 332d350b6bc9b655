"""Making small ONNX models, and running them on Ferrule and on ONNX Runtime."""

from contextlib import contextmanager

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import ferrule
from ferrule import formats
from ferrule.graph import Graph, Scope, placeholder
from ferrule.graph.formulas import holds
from ferrule.passes.quantization import lower_quantization
from ferrule.progress import watching
from tests.support import compilations, relative_error


def f32(*values):
    return np.array(values, np.float32)


def noise(*shape, dtype=np.float32, seed=0):
    rng = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def declared(name, array):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
    )


def parse(text, opset=21, **weights):
    """A model from ONNX's text syntax, with `weights` as its initializers."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    )
    return model


def single(operator, *inputs, opset=21, fed=1, outputs=1, **attributes):
    """A model of one node, and its feeds. Inputs after the first `fed` are constants."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    arrays = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    feeds = {name: arrays.pop(name) for name in names[:fed] if name}
    domain, _, kind = operator.rpartition(":")
    results = [f"y{i}" for i in range(outputs)]
    model = parse("g () => () {}", opset, **arrays)
    model.graph.node.append(helper.make_node(kind, names, results, "n", None, domain, **attributes))
    model.graph.input.extend(declared(name, x) for name, x in feeds.items())
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, results))
    return model, feeds


def run(model, feeds, engine="reference", **options):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return list(ferrule.load(source, engine=engine, **options).run(feeds).values())


def apply(engine, operator, *inputs, **attributes):
    (result,) = run(*single(operator, *inputs, **attributes), engine)
    return result


def peer(model, feeds, optimise=True):
    """ONNX Runtime's outputs, with its exact integer products."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def assert_close(actual, expected, tolerance=1e-5):
    for a, b in zip(actual, expected, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if a.dtype.kind == "f":
            np.testing.assert_allclose(a, b, tolerance, tolerance)
        else:
            np.testing.assert_array_equal(a, b)


def assert_agree(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        # The peer's sigmoid is only good to 2e-7, which swamps scores that are all near zero.
        assert relative_error(a, b) < 1e-4 or abs(a - b).max() < 2e-7


def assert_like_peer(model, feeds, engine="reference", tolerance=1e-5):
    assert_close(run(model, feeds, engine), peer(model, feeds, optimise=False), tolerance)


@contextmanager
def compiling_nothing():
    reports = []
    with watching(lambda *report: reports.append(report)):
        yield
    assert not reports


def read(model):
    data = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model.read_bytes()
    return formats.read(formats.fetch(data), formats.Selection())


def imported(model, **shapes):
    """The graph, at the declared input shapes or at these."""
    source = read(model)
    feeds = {
        x.name: placeholder(x.dtype, shapes.get(x.name, x.shape), x.name) for x in source.inputs
    }
    return lower_quantization(Graph(feeds.values(), source.build(feeds)))


class Variant:
    """A graph built once, on symbols with these example values, to be run at other sizes."""

    def __init__(self, model, shapes, **examples):
        self.scope = Scope()
        symbols = {name: self.scope.symbol(name, size) for name, size in examples.items()}
        dims = {name: [symbols.get(dim, dim) for dim in shape] for name, shape in shapes.items()}
        self.graph = imported(model, **dims)
        self.guards = set(self.scope.guards)

    def run(self, feeds, **sizes):
        assert all(holds(guard, sizes) for guard in self.guards)
        with self.scope.evaluating():
            self.scope.examples.update(sizes)
            return self.graph.evaluate([feeds[x.name] for x in self.graph.inputs])


def photo(path):
    """As ImageNet classifiers take it: [1, 3, 224, 224], cropped from the middle, normalised."""
    from PIL import Image, ImageOps

    pixels = np.asarray(ImageOps.fit(Image.open(path).convert("RGB"), (224, 224))) / 255
    normalised = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(normalised.transpose(2, 0, 1)[None], np.float32)


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
    mask = np.ones_like(ids)
    mask[1:, length // 2 + 1 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def compiles_for(model, engine, calls, tolerance=1e-5, expected=None):
    """How many programs these calls take. Each must agree with ONNX Runtime, or `expected`."""
    loaded = ferrule.load(model.SerializeToString(), 1, engine, cache=False)
    with compilations() as compiled:
        for feeds in calls:
            feeds = {name: np.asarray(x) for name, x in feeds.items()}
            wanted = expected(**feeds) if expected else peer(model, feeds, optimise=False)
            assert_close(loaded.run(feeds).values(), wanted, tolerance)
    return len(compiled)
