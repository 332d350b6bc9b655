"""Writes docs/operators.md from the importers' tables: `python -m tools.operators`."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from onnx import NodeProto, defs

from ferrule.formats.onnx import schemas
from ferrule.formats.onnx.registry import IMPORTERS as ONNX
from ferrule.formats.tensorflow import IMPORTERS as TENSORFLOW
from ferrule.formats.tflite.table import ON_TENSORS, ON_VALUES

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
INTRODUCTION = """\
# Operators

`python -m tools.operators` writes this page from the importers' tables. Limits on types and
attributes are on each format's page: [TFLite](tflite.md), [ONNX](onnx.md) and
[TensorFlow](tensorflow.md).
"""

# These only shape the graph, so they are dealt with while it is read and have no importer.
TFLITE_STRUCTURE = {"CALL_ONCE", "VAR_HANDLE"}
TENSORFLOW_STRUCTURE = {"Exit", "LoopCond", "Merge", "NextIteration"}


def onnx_sections() -> dict[str, Iterable[str]]:
    domains = defaultdict(list)
    for operator in ONNX:
        domain, _, name = operator.rpartition(":")
        domains[domain].append(name)
    standard = domains.pop("")
    rest = {schema.name for schema in defs.get_all_schemas() if not schema.domain} - {*standard}
    newest = defs.onnx_opset_version()
    by_body = [name for name in rest if schemas.schema_with_body(NodeProto(op_type=name), newest)]
    sections: dict[str, Iterable[str]] = {"ONNX": standard, "ONNX, by function body": by_body}
    return sections | {f"ONNX, domain `{name}`": domains[name] for name in sorted(domains)}


def section(title: str, operators: Iterable[str]) -> str:
    names = sorted(set(operators), key=str.casefold)
    return f"## {title} ({len(names)})\n\n{textwrap.fill(', '.join(names), 100)}\n"


def page() -> str:
    sections = {
        "TFLite": {*ON_VALUES, *ON_TENSORS, *TFLITE_STRUCTURE},
        **onnx_sections(),
        "TensorFlow": {*TENSORFLOW, *TENSORFLOW_STRUCTURE},
    }
    return "\n".join([INTRODUCTION, *(section(*item) for item in sections.items())])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
