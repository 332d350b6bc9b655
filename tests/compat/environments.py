"""Other Pythons, which lack some of this one's packages."""

import os
from pathlib import Path

import pytest

import ferrule
from benchmarks.clients.running import PACKAGES, Environment

ENGINES = "onnxruntime", "ai_edge_litert"
SOURCE = Path(ferrule.__file__).parent.parent


def without(names, folder, *first):
    """It sees the folders `first`, and the packages here whose names do not start with `names`."""
    if os.name != "posix":
        pytest.skip("this needs symbolic links")
    (links := folder / "links").mkdir(parents=True)
    for package in PACKAGES.iterdir():
        if not package.name.startswith(names):
            (links / package.name).symlink_to(package)
    return Environment.over(folder / "python", [*first, links, SOURCE])
