"""A model as an object file that needs no runtime, with its C header and an example."""

import re
from collections.abc import Collection, Mapping

from ferrule.errors import blame
from ferrule.export.authorship import sealed
from ferrule.export.build import build
from ferrule.export.example import example, pattern
from ferrule.export.header import header
from ferrule.export.targets import choose_target
from ferrule.graph import Array
from ferrule.model import Model
from ferrule.ops import expect

__all__ = ["EXAMPLE", "export", "file_names"]

EXAMPLE = "main.c"


def file_names(name: str) -> list[str]:
    """Of the object, the header and the example."""
    is_identifier = re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)
    expect(is_identifier, f"the name {name!r} must be a C identifier that starts with a letter")
    return [f"{name}.o", f"{name}.h", EXAMPLE]


def export(
    model: Model,
    feeds: Mapping[str, Array],
    name: str = "net",
    triple: str | None = None,
    cpu: str | None = None,
    made_up: Collection[str] = (),
) -> tuple[dict[str, bytes], dict[str, object]]:
    """The files by name, and a summary. `feeds` fix the shapes and are the example's inputs.

    The example computes those in `made_up` by a formula, which keeps it small.
    """
    names, target = file_names(name), choose_target(triple, cpu)
    with blame(model.network.name):
        made_up = [x.name for x in model.inputs if x.name in made_up and not x.is_small_float]
        feeds = {key: pattern(x) if key in made_up else x for key, x in feeds.items()}
        net = build(model.network, model.network.interface.check(feeds), name, target)
    texts = (sealed(text.encode()) for text in (header(net), example(net, made_up)))
    files = dict(zip(names, [net.code, *texts], strict=True))
    summary = {"target": target.triple, "cpu": target.cpu, "object_bytes": len(net.code)}
    return files, summary | {"weight_bytes": net.weight_bytes, "workspace_bytes": net.workspace}
