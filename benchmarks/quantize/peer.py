"""ONNX Runtime's static quantizer. Its errors are measured once, and kept."""

import json
import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from benchmarks.cases import Array, Feeds
from benchmarks.engines import Job, Run, judge
from benchmarks.quantize.subjects import FOLDER, Subject, error
from benchmarks.text.models import made

PRODUCTS = ["Conv", "Gemm", "MatMul"]
# Each calibration method, and the operators to quantize. By default that is all that it can.
METHODS = {name: (name, None) for name in ("MinMax", "Percentile", "Entropy")}
METHODS |= {f"{name}, products": (name, PRODUCTS) for name in ("MinMax", "Percentile")}


class Reader(quantization.CalibrationDataReader):
    """Read in ranges, or the calibrators would hold every tensor of every sample at once."""

    def __init__(self, samples: list[Feeds]) -> None:
        self.samples = samples
        self.left: Iterator[Feeds] = iter(samples)

    def __len__(self) -> int:
        return len(self.samples)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.left = iter(self.samples[start_index:end_index])

    def get_next(self) -> Feeds | None:
        return next(self.left, None)


def expected(subject: Subject) -> Array:
    """The float model's answers."""

    def write(path: Path) -> None:
        np.save(path, subject.answers(judge(Job(subject.path(), {}, 1))))

    return np.load(made(FOLDER / subject.name / "expected.npy", write))


def errors(subject: Subject) -> dict[str, float]:
    folder = FOLDER / subject.name
    paths = {x: made(folder / f"{x}.json", partial(measure, subject, x)) for x in METHODS}
    return {method: json.loads(path.read_text()) for method, path in paths.items()}


def measure(subject: Subject, method: str, path: Path) -> None:
    logging.disable(logging.WARNING)
    model, file = onnx.load(subject.path()), path.with_name("model.onnx")
    run = quantized(model, subject.samples(0), method, file)
    path.write_text(json.dumps(error(subject.answers(run), expected(subject))))


def quantized(model: onnx.ModelProto, samples: list[Feeds], method: str, file: Path) -> Run:
    """QDQ with a scale for each channel, and otherwise the quantizer's defaults."""
    calibration, operators = METHODS[method]
    if model.opset_import[0].version < 13:  # which brought scales for each channel
        model = onnx.version_converter.convert_version(model, 13)
    onnx.save(model, file)
    quantization.quant_pre_process(file, file, skip_symbolic_shape=True)
    quantization.quantize_static(
        file,
        file,
        Reader(samples),
        per_channel=True,
        calibrate_method=quantization.CalibrationMethod[calibration],
        op_types_to_quantize=operators,
        extra_options={"CalibStridedMinMax": 1},
    )
    return as_written(file)


def as_written(path: Path) -> Run:
    """With no fusing, since the fused kernels would saturate on these weights without VNNI."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda feeds: dict(enumerate(session.run(None, feeds)))
