"""Installing clients, and running them on either engine."""

import hashlib
import os
import pickle
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from benchmarks.clients.distances import Results
from benchmarks.clients.table import CLIENTS, Client
from benchmarks.models import CACHE, CHECKOUT

PACKAGES = Path(sysconfig.get_path("purelib"))  # this Python's, with both real engines
EXTRAS = {"pytorch": ["torch==2.13.0"]}
QUIET = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ANONYMIZED_TELEMETRY": "False",
}


class ClientError(Exception):
    pass


class Outcome(NamedTuple):
    results: Results
    first: float  # seconds from importing the client to its first results
    steady: float  # seconds for a later job


class Environment(NamedTuple):
    folder: Path

    @staticmethod
    def over(folder: Path, others: Iterable[Path]) -> "Environment":
        """An empty one, which also sees the packages in other folders."""
        venv.create(folder, clear=True, symlinks=os.name != "nt")
        made = Environment(folder)
        (made.path("purelib") / "others.pth").write_text("".join(f"{x}\n" for x in others))
        return made

    def path(self, name: str) -> Path:
        folders = dict.fromkeys(["base", "platbase"], str(self.folder))
        return Path(sysconfig.get_path(name, "venv", folders))

    def python(self, *arguments: str, **options: object) -> None:
        command = [str(self.path("scripts") / "python"), *arguments]
        done = subprocess.run(command, capture_output=True, text=True, **options)
        if done.returncode:
            raise ClientError(f"{' '.join(arguments)} failed:\n{done.stderr[-4000:]}")


def installed(group: str) -> Environment:
    """It is kept for as long as the group's list of packages stays the same."""
    members = [client for client in CLIENTS if client.group == group]
    whole = [name for x in members for name in (x.needs or x.package).split()]
    whole, bare = whole + EXTRAS.get(group, []), [x.package for x in members if x.needs]
    key = hashlib.sha256(repr((whole, bare, PACKAGES, sys.version)).encode()).hexdigest()[:12]
    folder = CACHE / "clients" / f"{group}-{key}"
    with FileLock(f"{folder}.lock"):
        if not (folder / "ready").exists():
            environment = Environment.over(folder, [PACKAGES])
            environment.python("-m", "pip", "install", *whole)
            if bare:
                environment.python(
                    "-m", "pip", "install", "--no-deps", "--ignore-requires-python", *bare
                )
            (folder / "ready").touch()
    return Environment(folder)


def run(
    client: Client, environment: Environment, folder: Path, on_ferrule: bool, seconds: float = 0
) -> Outcome:
    """Later jobs run for that many seconds. Ferrule's cache is in `folder`."""
    cache = folder / ("cache" if on_ferrule else "unused")
    paths = os.pathsep.join(map(str, [CHECKOUT / "src", CHECKOUT]))
    variables = os.environ | QUIET | {"PYTHONPATH": paths, "FERRULE_CACHE_DIR": str(cache)}
    command = ["-m", "ferrule", "exec"] if on_ferrule else []
    command += ["-m", "benchmarks.clients.worker", client.program, str(seconds)]
    environment.python(*command, cwd=folder, env=variables, timeout=600)
    if any(cache.rglob("*program*")) != on_ferrule:
        raise ClientError(f"{client.program} ran on the wrong engine")
    return Outcome(*pickle.loads((folder / "outcome").read_bytes()))
