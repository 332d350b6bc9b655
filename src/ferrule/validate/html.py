"""A check's report as one HTML page, with no script and nothing to fetch."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import Any

Json = Mapping[str, Any]

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 960, 340, 64, 20, 16, 44
FLOOR = 28  # exact steps lie on a row of their own, this far below the logarithmic scale
LONGEST_TEXT = 60  # in a cell; a longer one opens on a click
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; background: #fff;
       max-width: 1080px; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.5em; } h2 { font-size: 1.15em; margin-top: 1.8em; }
h1, p, td.text { overflow-wrap: anywhere; }
.verdict { padding: .6em 1em; border-left: 5px solid #2b8a3e; background: #eef8f0; }
.verdict.wrong { border-color: #c92a2a; } .verdict.wrong, tr.wrong { background: #fdecec; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
td, th { padding: .25em .7em; border-bottom: 1px solid #e3e6eb; text-align: right;
         vertical-align: top; white-space: nowrap; }
.text { text-align: left; white-space: normal; min-width: 11em; }
summary { cursor: pointer; white-space: nowrap; } details[open] summary { color: #8a93a3; }
svg { width: 100%; font-size: 12px; } svg text { fill: #4a5364; } svg line { stroke: #e3e6eb; }
.own { color: #1864ab; } .inherited { color: #d9730d; } .past { color: #c92a2a; }
circle { fill: currentColor; } circle.past { fill: none; stroke: currentColor; stroke-width: 2; }
polyline { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round; }
"""
LEGEND = """<p><span class="own">&#9679; own error</span>, on the inputs that the step got &emsp;
<span class="inherited">&#9473; inherited error</span>, from those inputs &emsp;
<span class="past">&#9711; past its tolerance</span><br>
An error is the largest difference from the reference, over the largest reference value.</p>"""


def page(report: Json) -> str:
    """`report` is what `ferrule check --json` prints."""
    title, steps = f"Check of {report['model']}", report["steps"]
    verdict = "verdict" if report["passed"] else "verdict wrong"
    inputs = (
        f"{x['name']} {x['dtype']}{list(x['shape'])} ({x['values']})" for x in report["inputs"]
    )
    setting = f"Compiled for {report['target']}. Inputs: {', '.join(inputs) or 'none'}."
    parts = [
        head(title),
        *(f'<p class="{verdict}">{escape(line)}</p>' for line in report["findings"]),
        f"<p>{escape(setting)}</p><h2>Error by step</h2>{LEGEND}",
        *_plot([step for step in steps if step["launches"]]),
        *_outputs("the reference engine", report["outputs"]),
        *(_outputs(peer["name"], peer["outputs"]) if (peer := report["peer"]) else ()),
        *([f"<p>{escape(peer['note'])}</p>"] if peer and peer["note"] else ()),
        "<h2>Steps</h2><table>",
        row(["step", "own", "of tolerance", "inherited"], ["kernel", "output", "sources"], "th"),
        *map(_step_row, steps),
        "</table></html>",
    ]
    return "\n".join(parts)


def head(title: str) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title><style>{STYLE}</style><h1>{escape(title)}</h1>"
    )


def figure(number: float) -> str:
    return f"{number:.1e}" if number else "0"


def step_figures(step: Json) -> list[str]:
    if not step["launches"]:
        return [str(step["number"]), "not run", "", ""]
    share = step["of_tolerance"]
    taken = f"{share:.0%}" if share < 10 else f"{share:.0f}x" if share < 1e6 else "far past"
    return [str(step["number"]), figure(step["own"]), taken, figure(step["inherited"])]


def row(numbers: Iterable[str], texts: Iterable[str], tag: str = "td", kind: str = "") -> str:
    cells = [f"<{tag}>{escape(x)}</{tag}>" for x in numbers]
    cells += [f'<{tag} class="text">{_folded(x)}</{tag}>' for x in texts]
    return f'<tr class="{kind}">{"".join(cells)}</tr>'


def _folded(text: str) -> str:
    if len(text) <= LONGEST_TEXT:
        return escape(text)
    return f"<details><summary>{escape(text[:28])}&hellip;</summary>{escape(text)}</details>"


def _step_row(step: Json) -> str:
    texts = step["name"], step["output"], ", ".join(step["sources"])
    return row(step_figures(step), texts, kind="wrong" if step["fault"] else "")


def _outputs(other: str, outputs: Sequence[Json]) -> Iterator[str]:
    yield f"<h2>Outputs, against {escape(other)}</h2><table>"
    yield row(["error", "elements that differ"], ["output"], "th")
    for y in outputs:
        yield row([figure(y["error"]), f"{y['differing']} of {y['size']}"], [y["name"]])
    yield "</table>"


def _plot(steps: Sequence[Json]) -> Iterator[str]:
    errors = [step[key] for step in steps for key in ("own", "inherited")]
    powers = [math.log10(error) for error in errors if 0 < error < math.inf]
    low = max(math.floor(min(powers, default=-8)), -18)
    high = max(min(math.ceil(max(powers, default=0)), 6), low + 2)
    last, base = int(max((step["number"] for step in steps), default=1)), HEIGHT - BOTTOM

    def x(number: int) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * (number - 0.5) / last, 1)

    def y(error: float) -> float:
        if not error:
            return base
        height = (min(max(math.log10(error), low), high) - low) / (high - low)
        return round(base - FLOOR - height * (base - FLOOR - TOP), 1)

    yield f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="Error by step">'
    levels = {f"1e{n}": 10.0**n for n in range(high, low - 1, -((high - low) // 12 + 1))}
    for label, level in (levels | {"exact": 0}).items():
        yield f'<line x1="{LEFT}" x2="{WIDTH - RIGHT}" y1="{y(level)}" y2="{y(level)}"/>'
        yield f'<text x="{LEFT - 8}" y="{y(level) + 4}" text-anchor="end">{label}</text>'
    gap = next(n * 10**k for k in range(9) for n in (1, 2, 5) if last <= 16 * n * 10**k)
    for number in range(gap, last + 1, gap):
        yield f'<text x="{x(number)}" y="{base + 22}" text-anchor="middle">{number}</text>'
    yield f'<text x="{WIDTH / 2}" y="{HEIGHT - 4}">step</text>'
    points = " ".join(f"{x(step['number'])},{y(step['inherited'])}" for step in steps)
    yield f'<polyline class="inherited" points="{points}"/>'
    for step in steps:
        at = f'cx="{x(step["number"])}" cy="{y(step["own"])}"'
        tip = escape(f"{step['number']}: {step['name']}, {figure(step['own'])}")
        yield f'<circle class="own" r="3" {at}><title>{tip}</title></circle>'
        if step["fault"]:
            yield f'<circle class="past" r="7" {at}/>'
    yield "</svg>"
