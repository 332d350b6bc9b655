"""A quantizer's report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterator, Sequence
from html import escape

from ferrule.quantizer.report import LayerReport, Quantized, percent
from ferrule.validate.html import head, row

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 960, 320, 64, 16, 40
GRID_LINES = 4
COLOURS = {
    "static 8-bit": "#1864ab",
    "dynamic 8-bit": "#d9730d",
    "8-bit weights": "#2b8a3e",
    "4-bit blocks": "#862e9c",
    "8-bit blocks": "#0b7285",
    "float": "#8a93a3",
}


def page(title: str, result: Quantized, remarks: Sequence[str]) -> str:
    measure = "its own output" if any(result.samples) else "its weights"
    legend = (
        f'<span style="color: {COLOURS[mode]}">&#9632; {mode}</span> ({count})'
        for mode, count in result.modes().items()
    )
    parts = [
        head(title),
        "<table>",
        row(["", "before", "after", ""], [], "th"),
        *(row(cells, []) for cells in result.comparison()),
        "</table>",
        *(f"<p>{escape(line)}</p>" for line in remarks),
        f"<h2>Error by layer</h2><p>{' &emsp; '.join(legend)}<br>",
        f"A layer's error is the relative L2 error of {measure}. Its harm is the error of the",
        "model's outputs with that layer alone quantized. That is estimated only if layers had to",
        "go back to more bits.</p>",
        *_plot(result.layers),
        "<h2>Layers</h2><table>",
        row(["layer", "weights", "error", "harm"], ["form", "operator", "name"], "th"),
        *(_layer_row(number, layer) for number, layer in enumerate(result.layers, 1)),
        "</table></html>",
    ]
    return "\n".join(parts)


def _layer_row(number: int, x: LayerReport) -> str:
    figures = [str(number), f"{x.weights:,}", percent(x.error), percent(x.harm)]
    return row(figures, [x.mode, x.operator, x.name])


def _plot(layers: Sequence[LayerReport]) -> Iterator[str]:
    """A bar for each layer. One of no error is a stub, so that its colour shows."""
    top, base = max(layer.error for layer in layers) or 1, HEIGHT - BOTTOM
    pitch = (WIDTH - LEFT) / len(layers)
    yield f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="Error by layer">'
    for share in (n / GRID_LINES for n in range(GRID_LINES + 1)):
        y = base - share * (base - TOP)
        yield f'<line x1="{LEFT}" x2="{WIDTH}" y1="{y}" y2="{y}"/>'
        yield f'<text x="{LEFT - 8}" y="{y + 4}" text-anchor="end">{percent(share * top)}</text>'
    for number, layer in enumerate(layers, 1):
        x, height = LEFT + pitch * (number - 1), max(layer.error / top * (base - TOP), 2)
        box = f'x="{x:.1f}" y="{base - height:.1f}" width="{0.8 * pitch:.2f}" height="{height:.1f}"'
        tip = escape(f"{number}: {layer.name}, {layer.mode}, {percent(layer.error)}")
        yield f'<rect {box} fill="{COLOURS[layer.mode]}"><title>{tip}</title></rect>'
        if (number - 1) % (len(layers) // 20 + 1) == 0:
            middle = f'x="{x + 0.4 * pitch:.1f}" y="{base + 18}" text-anchor="middle"'
            yield f"<text {middle}>{number}</text>"
    yield f'<text x="{WIDTH / 2}" y="{HEIGHT - 4}">layer</text></svg>'
