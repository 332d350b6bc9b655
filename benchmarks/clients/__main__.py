"""Run popular clients on their own engines and on the stand-ins: python -m benchmarks.clients.

It installs them in the cache folder the first time, PyTorch too. It fails if any result differs.
"""

import argparse
import sys
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks.clients.running import ClientError, installed, run
from benchmarks.clients.table import CLIENTS, Client
from benchmarks.report import hardware, row

SECONDS = 1.0  # of later jobs


def measure(client: Client) -> tuple[float, float, float, float]:
    """The distance, and the speeds: cold, warm and steady."""
    environment = installed(client.group)
    with tempfile.TemporaryDirectory() as name:
        on = partial(run, client, environment, Path(name))
        on(False)  # it downloads and copies files, so it is not timed
        cold, warm, theirs = on(True), on(True, SECONDS), on(False, SECONDS)
    distance = np.max([client.distance(x.results, theirs.results) for x in (cold, warm)])
    return (
        distance,
        theirs.first / cold.first,
        theirs.first / warm.first,
        theirs.steady / warm.steady,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROGRAM", help="the default is all of them")
    names = parser.parse_args().names
    if unknown := set(names) - {client.program for client in CLIENTS}:
        parser.error(f"{sorted(unknown)} are not among {[client.program for client in CLIENTS]}")

    print(row("Client", "Job", "Difference", "First, cold", "First, warm", "Steady"))
    print("|---|---|" + "---:|" * 4)
    faults = []
    for client in (x for x in CLIENTS if x.program in names or not names):
        try:
            distance, *speeds = measure(client)
        except ClientError as error:
            faults.append(f"{client.program}: {error}")
            continue
        title = "`{}` {}".format(*client.package.split("=="))
        print(row(title, client.job, f"{distance:.2g}", *(f"{x:.2f}x" for x in speeds)), flush=True)
        if not distance <= client.limit:
            faults.append(f"{client.program}: the difference is over {client.limit}")
    engines = ", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "ai-edge-litert"))
    print(f"\nAbove 1, Ferrule is faster. Hardware: {hardware()}. Peers: {engines}.")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
