"""What `importlib.metadata` says of an engine that is not installed, but has a stand-in."""

import os
from importlib.metadata import Distribution
from pathlib import Path


class StandIn(Distribution):
    def __init__(self, package: str, version: str) -> None:
        name = package.replace("_", "-")
        self._metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"

    def read_text(self, filename: str) -> str | None:
        return self._metadata if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path
