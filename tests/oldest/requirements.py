"""Prints what Ferrule needs, at the lowest versions that pyproject.toml allows, for `pip -r`."""

import re
import tomllib
from pathlib import Path

EXTRAS = ("hub", "images", "text")


def floors():
    """Each dependency's lowest version, by name."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    optional = (line for extra in EXTRAS for line in project["optional-dependencies"][extra])
    return dict(map(floor, [*project["dependencies"], *optional]))


def floor(requirement):
    if not (match := re.fullmatch(r"([\w-]+)>=([\d.]+)(,<[\d.]+)?", requirement)):
        raise ValueError(f"{requirement!r} must state its lowest version, as NAME>=VERSION")
    return match[1], match[2]


if __name__ == "__main__":
    for name, version in floors().items():
        print(f"{name}=={version}")
