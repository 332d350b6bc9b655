"""The outline of a TFLite file."""

from collections import Counter

import tflite

from ferrule.formats.outline.records import Declared, Outline
from ferrule.formats.snapshot import Snapshot
from ferrule.formats.source import TensorInfo
from ferrule.formats.tflite.flatten import flatten
from ferrule.formats.tflite.plan import reached
from ferrule.formats.tflite.reader import Operator, Subgraph, read_file
from ferrule.formats.tflite.source import _entry, _info
from ferrule.formats.tflite.specs import TYPES
from ferrule.formats.tflite.table import find_importer
from ferrule.formats.tflite.tensors import Spec


def outline_tflite(data: bytes, snapshot: Snapshot, signature: str | None) -> Outline:
    file = read_file(data, snapshot)
    subgraph, inputs, outputs = _entry(file, signature)
    table = tflite.Model.GetRootAs(data, 0).Subgraphs(file.subgraphs.index(subgraph))

    def tensor(name: str, spec: Spec) -> TensorInfo | Declared:
        if not spec.defect:
            return _info(name, spec)
        code = table.Tensors(subgraph.tensors.index(spec)).Type()
        return Declared(name, TYPES.get(code, f"type {code}").lower(), _info(name, spec).shape)

    tensors = ([tensor(*each) for each in named.items()] for named in (inputs, outputs))
    operators = list(map(_operator, _needed(subgraph, [*outputs.values()], file.subgraphs)))
    missing = {name for name, is_supported in operators if not is_supported}
    counts = dict(Counter(name for name, _ in operators))
    return Outline("tflite", next(tensors), next(tensors), counts, missing)


def _needed(graph: Subgraph, outputs: list[Spec], subgraphs: list[Subgraph]) -> list[Operator]:
    body = graph._replace(outputs=outputs, operators=flatten(graph, subgraphs)[0])
    _, *needed = reached([Operator("call", "", [], [], bodies=[body])])
    return needed


def _operator(operator: Operator) -> tuple[str, bool]:
    """Its name, and whether Ferrule has it."""
    if (importer := find_importer(operator)) and (unread := importer.unread(operator)):
        return f"{operator.kind} with the option {', '.join(unread)}", False
    return operator.kind, importer is not None
