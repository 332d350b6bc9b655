"""The results of a race as Markdown."""

import os
import platform
import re
import statistics
import textwrap
from importlib.metadata import version
from pathlib import Path

from benchmarks.cases import SETS
from benchmarks.engines import BASELINE, Engine
from benchmarks.race import Result
from ferrule.codegen import Target


def header(engines: list[Engine]) -> str:
    names = [f"{engine.name}, ms" for engine in engines]
    return row("Model", "Set", *names, "Speed") + "\n|---|---|" + "---:|" * (len(names) + 1)


def line(result: Result, engines: list[Engine]) -> str:
    speed = "-" if result.speed is None else f"{result.speed:.2f}x"
    times = [cell(result, engine.name) for engine in engines]
    return row(f"`{result.case.name}`", result.case.group, *times, speed)


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def cell(result: Result, engine: str) -> str:
    if engine not in result.rounds:
        return result.faults.get(engine, "-").split(":")[0]
    count = result.seconds(engine) * 1e3
    milliseconds = f"{count:#.3g}" if count < 99.95 else f"{count:,.0f}"
    return f"**{milliseconds}**" if engine == result.fastest_peer else milliseconds


def means(results: list[Result]) -> list[str]:
    lines = []
    for group in SETS:
        members = [result for result in results if result.case.group == group]
        lines += mean(group, [result.speed for result in members], 2)
        over = [result.speed_over(BASELINE) for result in members]
        lines += mean(f"{group}, of the speed over the baseline's", over, 3)
    return lines


def mean(subject: str, speeds: list[float | None], digits: int) -> list[str]:
    if not (known := sorted(speed for speed in speeds if speed is not None)):
        return []
    figure, rest = (statistics.geometric_mean(x) for x in (known, known[:-1] or known))
    details = f"{rest:.{digits}f}x without the best; {len(known)} of {len(speeds)} counted"
    return [f"- Geometric mean, {subject}: **{figure:.{digits}f}x** ({details})"]


def faults(results: list[Result]) -> list[str]:
    return [
        f"- {engine} on `{result.case.name}` {textwrap.shorten(why, 300)}"
        for result in results
        for engine, why in result.faults.items()
    ]


def conditions(engines: list[Engine], threads: int, rounds: int) -> str:
    versions = ", ".join(f"{e.name} {version(e.package)}" for e in engines if e.package)
    return (
        "Speed is the time of the fastest peer (bold) over Ferrule's: above 1, Ferrule is faster.\n"
        f"Threads: {threads}. Rounds: {rounds}. Hardware: {hardware()}.\n"
        f"Python {platform.python_version()}, {versions}."
    )


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    notable = ("avx2", "avx_vnni", "avx512f", "avx512_vnni", "amx_int8", "asimd", "asimddp", "i8mm")
    features = " ".join(flag for flag in notable if flag in text.split())
    processor = name[1] if name else platform.processor() or platform.machine()
    return ", ".join(
        filter(None, [f"{processor} ({Target.host().cpu})", f"{os.cpu_count()} CPUs", features])
    )
