"""Each engine behind one call, with its best settings for latency.

Every call takes NumPy arrays and gives back arrays that the caller owns. An engine's library is
imported only by the process that runs it.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.baseline import import_ferrule
from benchmarks.cases import Array, Feeds

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

Run = Callable[[Feeds], dict[str, Array]]


@dataclass(frozen=True)
class Job:
    path: Path
    feeds: Feeds  # an example
    threads: int = 1
    outputs: tuple[str, ...] = ()  # for the engines that must be told
    varies: bool = False  # whether calls have other shapes than the example

    @property
    def is_onnx(self) -> bool:
        return self.path.suffix == ".onnx"


def ferrule(job: Job, source: Path | None = None) -> Run:
    run: Run = import_ferrule(source).load(job.path, threads=job.threads).run
    return run


def judge(job: Job) -> Run:
    """The answers that count as right: those of the format's own engine."""
    return (onnxruntime if job.is_onnx else litert)(job, exact=True)


def onnxruntime(job: Job, exact: bool = False) -> Run:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.log_severity_level = 3
    if exact:
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = ort.InferenceSession(job.path, options, ["CPUExecutionProvider"])
    if not exact and not job.varies:  # knowing the sizes lets it fold the arithmetic on shapes
        for x in session.get_inputs():
            for dim, size in zip(x.shape, job.feeds[x.name].shape, strict=True):
                if isinstance(dim, str):
                    options.add_free_dimension_override_by_name(dim, size)
        session = ort.InferenceSession(job.path, options, ["CPUExecutionProvider"])
    names = [y.name for y in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(names, feeds), strict=True))


def litert(job: Job, exact: bool = False) -> Run:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        str(job.path),
        num_threads=job.threads,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF if exact else OpResolverType.AUTO,
        experimental_default_delegate_latest_features=not exact,  # the delegate is XNNPACK
    )
    interpreter.allocate_tensors()
    inputs = {x["name"]: x["index"] for x in interpreter.get_input_details()}
    outputs = {y["name"]: y["index"] for y in interpreter.get_output_details()}

    def run(feeds: Feeds) -> dict[str, Array]:
        for name, index in inputs.items():
            interpreter.set_tensor(index, feeds[name])
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in outputs.items()}

    return run


def openvino(job: Job) -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # even if installed
    import openvino as ov

    core = ov.Core()
    model = core.read_model(job.path)
    if not job.varies:
        model.reshape({name: list(x.shape) for name, x in job.feeds.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # else bfloat16, where the CPU has it
        "INFERENCE_NUM_THREADS": job.threads,
    }
    compiled = core.compile_model(model, "CPU", settings)
    request = compiled.create_infer_request()
    if job.varies:
        return lambda feeds: dict(zip(job.outputs, request.infer(feeds).values(), strict=True))
    # Views of its own buffers and the unwrapped `infer` save tens of microseconds a call.
    inputs = {name: request.get_tensor(name).data for name in job.feeds}
    outputs = {name: compiled.output(name) for name in job.outputs}

    def run(feeds: Feeds) -> dict[str, Array]:
        for name, view in inputs.items():
            view[...] = feeds[name]
        ov._pyopenvino.InferRequest.infer(request, {}, True, False)
        return {name: request.get_tensor(port).data.copy() for name, port in outputs.items()}

    return run


def mnn(job: Job) -> Run:
    import _tools  # the converter itself: `MNN.tools` wraps it in usage reports
    import MNN
    from MNN import expr

    settings = {"backend": "CPU", "precision": "high", "numThread": job.threads}
    runtime = MNN.nn.create_runtime_manager((settings,))
    with tempfile.TemporaryDirectory() as scratch:
        converted = str(Path(scratch, "model.mnn"))
        source = ["-f", "ONNX" if job.is_onnx else "TFLITE", "--modelFile", str(job.path)]
        with chdir(scratch):  # the converter leaves a file in the working directory
            _tools.mnnconvert(["mnnconvert", *source, "--MNNModel", converted, "--bizCode", "b"])
        names = list(job.feeds), list(job.outputs)
        module = MNN.nn.load_module_from_file(
            converted, *names, runtime_manager=runtime, shape_mutable=job.varies
        )
    layout = expr.NCHW if job.is_onnx else expr.NHWC
    dtypes = {"float32": expr.float, "int32": expr.int, "uint8": expr.uint8}

    def variable(x: Array) -> Any:
        if x.dtype == np.int8:  # its Python API makes int8 only by a cast, and has no int64
            return expr.cast(variable(x.astype(np.int32)), expr.int8)
        x = x.astype(np.int32) if x.dtype == np.int64 else x
        return expr.const(x, list(x.shape), layout, dtypes[x.dtype.name])

    def run(feeds: Feeds) -> dict[str, Array]:
        results = module.forward([variable(x) for x in feeds.values()])
        named = zip(job.outputs, results, strict=True)
        return {name: np.array(expr.convert(y, layout).read()) for name, y in named}

    return run


@dataclass(frozen=True)
class Engine:
    name: str
    package: str | None  # None for a checkout, which has no version
    load: Callable[[Job], Run]
    formats: tuple[str, ...] = (".onnx", ".tflite")


BASELINE = "Baseline"
FERRULE = Engine("Ferrule", "ferrule", ferrule)
PEERS = [
    Engine("ONNX Runtime", "onnxruntime", onnxruntime, (".onnx",)),
    Engine("LiteRT", "ai-edge-litert", litert, (".tflite",)),
    Engine("OpenVINO", "openvino", openvino),
    Engine("MNN", "MNN", mnn),
]


def baseline_engine(source: Path) -> Engine:
    """The Ferrule in another checkout. It is no peer."""
    return Engine(BASELINE, None, partial(ferrule, source=source))
