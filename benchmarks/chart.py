"""The speeds of a race as an SVG bar chart."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape

from benchmarks.race import Result

LABELS, BARS, TOP, BAR = 330, 430, 58, 10  # in pixels
COLORS = ("#1f6fb2", "#e08a1e", "#3a9a5c", "#8e5bb5")


def chart(results: Mapping[int, Sequence[Result]]) -> str:
    """`results` has the same models for each thread count."""
    models = list(zip(*results.values(), strict=True))
    most = max(2, *(int(r.speed or 0) + 1 for row in models for r in row))
    pitch, unit = BAR * len(results) + 8, BARS / most
    width, bottom = LABELS + BARS + 50, TOP + pitch * len(models)
    parts = [
        _text(12, 20, "Ferrule's speed over the fastest peer's on each model", 'font-size="15"')
    ]
    for i, threads in enumerate(results):
        parts.append(_box(12 + 100 * i, 32, BAR, COLORS[i % len(COLORS)]))
        parts.append(_text(27 + 100 * i, 41, f"{threads} thread{'s' * (threads > 1)}"))
    for i, row in enumerate(models):
        parts += _bars(row, TOP + pitch * i, unit)
    for speed in range(most + 1):
        x, opacity = LABELS + speed * unit, 0.8 if speed == 1 else 0.15
        parts.append(f'<path d="M{x:.0f} {TOP - 6}V{bottom}" stroke="#000" opacity="{opacity}"/>')
        parts.append(_text(x, bottom + 14, f"{speed}x", 'text-anchor="middle"'))
    size = f'width="{width}" height="{bottom + 24}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])


def _bars(row: Sequence[Result], top: int, unit: float) -> Iterator[str]:
    label = f"{row[0].case.name} ({row[0].case.group})"
    yield _text(LABELS - 8, top + BAR * len(row) / 2 + 4, label, 'text-anchor="end"')
    for i, result in enumerate(row):
        speed, y = result.speed or 0, top + BAR * i
        yield _box(LABELS, y, speed * unit, COLORS[i % len(COLORS)])
        yield _text(LABELS + speed * unit + 4, y + BAR - 1, f"{speed:.2f}", 'font-size="10"')


def _box(x: float, y: float, width: float, color: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{BAR}" fill="{color}"/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'
