"""Saving a fault as a zip file that Python runs: a script that builds the graph, and .npy data."""

import dataclasses
import math
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ferrule.compiler.steps import views_of
from ferrule.errors import FerruleError
from ferrule.formats.custom import Function
from ferrule.graph import Graph, Node, Sym, Value, hint
from ferrule.ops.custom import Custom
from ferrule.validate.report import Report

SCRIPT = '''\
"""Written by `ferrule check`. It exits with status 1 for as long as the fault remains.

Its arguments are any files that register custom operators.
"""

import runpy
import sys

import numpy as np

from ferrule.formats.custom import REGISTERED
from ferrule.graph import Graph, apply_many, constant, placeholder
{imports}
from ferrule.validate.replay import replay_pass, replay_step

for file in sys.argv[1:]:
    runpy.run_path(file)
data = np.load(sys.argv[0], allow_pickle=False)

{lines}

fault = {call}
print(fault or "The fault is gone.")
sys.exit(bool(fault))
'''


def write_reproducer(path: Path, report: Report, target: str | None) -> None:
    """Of the first wrong step, with its true strides, or else of the pass that is to blame."""
    script = Script()
    arguments: tuple[object, ...]
    if step := report.first_wrong:
        strides = [view.layout.strides for view in views_of(step.launch)]
        function, arguments = "replay_step", (step.launch.op.body, report.evidence, strides)
    elif (culprit := report.culprit) and culprit.graph:
        function, arguments = "replay_pass", (culprit.name, culprit.graph, culprit.arrays)
    else:
        raise FerruleError("only a step or a pass can be reproduced apart from its model")
    call = f"{function}({script.listed([*arguments, target])})"
    imports, lines = "\n".join(sorted(script.imports)), "\n".join(script.lines)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__main__.py", SCRIPT.format(imports=imports, lines=lines, call=call))
        for i, array in enumerate(script.arrays):
            with archive.open(f"{i}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


class Script:
    """Python source for graphs and their attributes. Text enters it only through `repr`."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.lines: list[str] = []
        self.arrays: list[Any] = []
        self._names: dict[Value, str] = {}

    def listed(self, items: Iterable[object]) -> str:
        return ", ".join(map(self.source, items))

    def source(self, item: Any) -> str:
        match item:
            case Graph():
                inputs = self.source(item.inputs)
                for node in item.nodes:
                    self._node(node)
                return f"Graph({inputs}, {self.source(item.outputs)})"
            case Value():
                return self._value(item)
            case Sym():
                return str(hint(item))
            case np.ndarray():
                self.arrays.append(item)
                return f"data['{len(self.arrays) - 1}']"
            case np.generic():
                return self.source(item.item())
            case np.dtype():
                return f"np.dtype({item.name!r})"
            case tuple():
                return f"({self.listed(item)}{',' * (len(item) == 1)})"
            case list():
                return f"[{self.listed(item)}]"
            case dict():
                return f"dict({self.source(list(item.items()))})"
            case float() if not math.isfinite(item):
                return f"float('{item}')"
        if not dataclasses.is_dataclass(item):
            return repr(item)
        self.imports.add(f"from {type(item).__module__} import {type(item).__name__}")
        fields = (
            f"{f.name}={self.source(getattr(item, f.name))}" for f in dataclasses.fields(item)
        )
        return f"{type(item).__name__}({', '.join(fields)})"

    def _value(self, x: Value) -> str:
        if x not in self._names:
            if x.is_input:
                made = f"placeholder({x.dtype.name!r}, {self.source(x.shape)})"
            else:
                made = f"constant({self.source(Graph((), [x]).evaluate([])[0])})"
            self.lines.append(f"{self._name(x)} = {made}")
        return self._names[x]

    def _node(self, node: Node) -> None:
        if isinstance(op := node.op, Custom):
            assert isinstance(op.reference, Function)
            arguments, i = (
                self.listed([node.inputs, op.reference.attributes]),
                op.reference.index or 0,
            )
            made = f"REGISTERED[{op.label!r}]({arguments})[{i}:{i + 1}]"
        else:
            made = f"apply_many({self.listed([op, *node.inputs])})"
        self.lines.append(f"[{', '.join(map(self._name, node.outputs))}] = {made}")

    def _name(self, x: Value) -> str:
        return self._names.setdefault(x, f"v{len(self._names)}")
