"""Printing. Whatever comes from a model is shown as text, never obeyed as markup or escapes."""

import json
import math
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from ferrule import progress
from ferrule.formats import TensorInfo
from ferrule.graph import DType

WIDEST_COLUMN = 48  # a longer cell pushes its own row aside, not the whole table
MOST_SOURCES = 4  # shown for one step; --json has them all
LONGEST_SOURCE = 80  # TFLite names a fused node after all of its parts


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_table(title: str, rows: Iterable[Sequence[object]], right: Container[int] = ()) -> None:
    """`right` has the columns to align on the right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    columns = zip(*cells, strict=True)
    widths = [min(max(map(len, column)), WIDEST_COLUMN) for column in columns]
    print(printable(title))
    for row in cells:
        padded = ((x.rjust if i in right else x.ljust)(widths[i]) for i, x in enumerate(row))
        print("  " + "  ".join(padded).rstrip())


def print_json(report: object) -> None:
    print(json.dumps(finite(report), allow_nan=False))


def finite(item: object) -> object:
    """JSON has no NaN or infinity. These strings are what `float` and `Number` read as them."""
    if isinstance(item, dict):
        return {key: finite(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [finite(value) for value in item]
    return json.dumps(item) if isinstance(item, float) and not math.isfinite(item) else item


def type_name(dtype: DType | str) -> str:
    return "string" if not isinstance(dtype, str) and dtype.kind == "U" else str(dtype)


def type_text(dtype: DType | str, shape: Sequence[int | str] | None) -> str:
    return f"{type_name(dtype)}[{'...' if shape is None else ','.join(map(str, shape))}]"


def kernel_text(name: str) -> str:
    first, *others = name.split("+")  # an epilogue can be dozens of primitives long
    return name if len(others) < 3 else f"{first}+{len(others)} more"


def sources_text(sources: Sequence[str]) -> str:
    more = f" and {len(sources) - MOST_SOURCES} more" if len(sources) > MOST_SOURCES else ""
    return ", ".join(map(shortened, sources[:MOST_SOURCES])) + more


def shortened(name: str) -> str:
    half = (LONGEST_SOURCE - 3) // 2
    return name if len(name) <= LONGEST_SOURCE else f"{name[:half]}...{name[-half:]}"


def tensor_json(info: TensorInfo) -> dict[str, Any]:
    fields = {name: x for name, x in asdict(info).items() if name != "labels" or x}
    return fields | {"dtype": type_name(info.dtype)}


def quantization_text(info: TensorInfo) -> str:
    if (q := info.quantization) is None:
        return ""
    if len(q.scale) > 1:
        return f"{len(q.scale)} scales along axis {q.axis}"
    return f"scale {q.scale[0]:.6g}, zero point {q.zero_point[0]}"


@contextmanager
def showing_progress() -> Iterator[None]:
    """Draw what `ferrule.progress` reports, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    label = TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn(), label, BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task("Loading", total=None)

        def watcher(label: str, done: int, total: int) -> None:
            # Work goes on between the phases, so the bar must never count as finished.
            text = f"{printable(label)} {done}/{total}"
            display.update(task, description=text, completed=done, total=total + 1)

        with progress.watching(watcher):
            yield
