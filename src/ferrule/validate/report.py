"""Checking a model on one set of inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule.codegen import Target
from ferrule.errors import FerruleError, blame
from ferrule.formats import TensorInfo
from ferrule.graph import Array
from ferrule.model import Model
from ferrule.runtime import Mismatch
from ferrule.validate.blame import Culprit, disagreement, find_culprit
from ferrule.validate.distances import distance, relative_error
from ferrule.validate.steps import JudgedStep, Watch, overwrite
from ferrule.variants.reference import evaluated
from ferrule.variants.tracing import Traced


@dataclass(frozen=True)
class Report:
    steps: list[JudgedStep]
    first_wrong: JudgedStep | None
    evidence: list[Array]  # that step's inputs
    culprit: Culprit | None
    outputs: list[dict[str, Any]]  # their `differences` from the reference engine's

    @property
    def passed(self) -> bool:
        return not (self.first_wrong or self.culprit)

    @property
    def findings(self) -> list[str]:
        lines = []
        if step := self.first_wrong:
            nodes = ", ".join(step.launch.sources) or "no node"
            lines += [
                f"The first wrong step is {step.number}, {step.name}, from {nodes}: {step.fault}."
            ]
        if culprit := self.culprit:
            nodes = f", at {', '.join(culprit.sources)}" if culprit.sources else ""
            lines += [f"The pass {culprit.name} is to blame{nodes}: {culprit.fault}."]
        return lines or ["Every step is within its tolerance, and no pass is to blame."]

    def to_json(self) -> dict[str, Any]:
        culprit = self.culprit
        return {
            "passed": self.passed,
            "findings": self.findings,
            "first_wrong_step": self.first_wrong and self.first_wrong.number,
            "pass": culprit
            and {"name": culprit.name, "sources": culprit.sources, "fault": culprit.fault},
            "steps": [_step_json(step) for step in self.steps],
            "outputs": self.outputs,
        }


def _step_json(step: JudgedStep) -> dict[str, Any]:
    return {
        "number": step.number,
        "name": step.name,
        "output": str(step.launch.output.type),
        "sources": list(step.launch.sources),
        "launches": step.launches,
        "own": step.own,
        "of_tolerance": step.of_tolerance,
        "inherited": step.inherited,
        "fault": step.fault,
    }


def differences(actual: Mapping[str, Array], expected: Mapping[str, Array]) -> list[dict[str, Any]]:
    def row(name: str, a: Array, b: Array) -> dict[str, Any]:
        if a.dtype.kind == "U":  # strings are equal, or else 1 apart
            a, b = (np.asarray(a != b), np.zeros(a.shape, bool)) if a.shape == b.shape else (a, b)
        elif TensorInfo(name, a.dtype, None).is_small_float:
            a, b = a.astype(np.float32), b.astype(np.float32)
        differing = int((distance(a, b) > 0).sum()) if a.shape == b.shape else a.size
        return {"name": name, "error": relative_error(a, b), "differing": differing, "size": a.size}

    return [row(name, a, expected[name]) for name, a in actual.items()]


def check(model: Model, feeds: Mapping[str, Array], target: Target) -> Report:
    """Every run starts from the model's present state, and leaves that as it is."""
    with blame(model.network.name):
        arrays = model.arguments(feeds)
        traced, expected = evaluated(model.network.tracer, arrays)
    watch = Watch()
    try:
        actual, ideal = _run(model, arrays, watch)
    except Exception as error:  # the reference engine had no trouble with these inputs
        if culprit := _culprit(traced, arrays, target, None):
            return Report(watch.steps, watch.first_wrong, watch.evidence, culprit, [])
        if isinstance(error, Mismatch):
            cause = "a size computed from these inputs depends on rounding: check with others"
            raise FerruleError(f"{model.network.name}: {cause}") from None
        raise
    culprit = _culprit(traced, arrays, target, ideal) if disagreement(ideal, expected) else None
    outputs = differences(_named(model, actual), _named(model, expected))
    return Report(watch.steps, watch.first_wrong, watch.evidence, culprit, outputs)


def _named(model: Model, results: list[Array]) -> dict[str, Array]:
    """A program's outputs, without the next state that follows them."""
    pairs = zip(model.outputs, results, strict=False)
    return {y.name: x.view(y.dtype) if y.is_small_float else x for y, x in pairs}


def _culprit(
    traced: Traced, arrays: list[Array], target: Target, ideal: list[Array] | None
) -> Culprit | None:
    with traced.scope.evaluating():
        return find_culprit(traced.graph, arrays, target, ideal)


def _run(model: Model, arrays: list[Array], watch: Watch) -> tuple[list[Array], list[Array]]:
    """The program's outputs, if it gets that far, and its outputs when every step is exact."""
    call = model.network.probed(arrays, watch, model.threads)
    try:
        actual = watch.run(call, watch.measure)
    except (Mismatch, FerruleError):  # an error has changed a count, or an index
        for step in watch.steps:
            step.launches = 0
            step.expected.clear()
        return [], watch.run(call, watch.measure, overwrite)
    is_exact = not any(step.own for step in watch.steps)
    return actual, actual if is_exact else watch.run(call, overwrite)
