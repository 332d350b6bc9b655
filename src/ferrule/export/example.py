"""A small C program that runs an exported model, and checks the reference kernels' answer."""

import textwrap
from collections.abc import Collection

import numpy as np

from ferrule.export import c
from ferrule.export.build import Net
from ferrule.formats import TensorInfo
from ferrule.graph import Array, ceil_div
from ferrule.ops.control import all_nodes
from ferrule.ops.elementwise import Cast

MOST_CHECKED = 1024  # elements of one output, evenly spaced

TEMPLATE = """\
/* Runs {name} once and checks a known answer:  cc main.c {name}.o -lm && ./a.out */
#include <math.h>
#include <stdio.h>

#include "{name}.h"

static _Alignas(64) unsigned char workspace[{NAME}_WORKSPACE_BYTES];
{data}

/* Made-up inputs come from these numbers, which run from 0 to 65535. */
#define NOISE(i) ((uint32_t)(i) * (uint32_t)(i) * 2654435761u >> 16)

/* Count an output as wrong if it is further than this from the answer, in relative L2. */
#define TOLERANCE {tolerance}
#define CHECK(answer, step, seen) do {{ \\
        double error = 0, size = 0; \\
        for (size_t n = 0; n < sizeof answer / sizeof *answer; n++) {{ \\
            size_t i = n * step; \\
            double x = seen, y = answer[n]; \\
            if (x != y && !(isnan(x) && isnan(y))) error += (x - y) * (x - y); \\
            if (isfinite(y)) size += y * y + 1e-4; \\
        }} \\
        wrong += !(error <= TOLERANCE * TOLERANCE * size); \\
    }} while (0)

int main(void) {{
    const void *inputs[] = {inputs};
    void *outputs[] = {outputs};
{fills}

    {name}_init(workspace);
    int status = {name}_run(workspace, inputs, outputs), wrong = 0;
    if (status) {{
        static const char *const messages[] = {NAME}_MESSAGES;
        puts(messages[status]);
        return 1;
    }}
{checks}
    puts(wrong ? "wrong answer" : "right answer");
    return wrong != 0;
}}
"""

HALF = """\
static double half(uint16_t h) {
    int exponent = h >> 10 & 31, fraction = h & 1023;
    double size = ldexp(exponent ? fraction + 1024 : 2 * fraction, exponent - 25);
    return (h >> 15 ? -1 : 1) * (exponent < 31 ? size : fraction ? NAN : INFINITY);
}"""


BFLOAT = """\
static float bfloat(uint16_t bits) {
    union { uint32_t word; float number; } both = {(uint32_t)bits << 16};
    return both.number;
}"""


def pattern(like: Array) -> Array:
    """The made-up input that the example computes."""
    i = np.arange(like.size, dtype=np.uint32).reshape(like.shape)
    noise = np.asarray(i * i * np.array(2654435761, np.uint32) >> 16)
    return np.asarray(noise / 65536 if like.dtype.kind == "f" else noise).astype(like.dtype)


def example(net: Net, made_up: Collection[str]) -> str:
    prefix, data, fills, checks = net.name.upper(), [], [], []
    for i, (info, x) in enumerate(net.inputs):
        declared = f"{prefix}_INPUT{i}_TYPE input{i}[{max(x.size, 1)}]"
        stored = x.view(np.uint16) if x.dtype == np.float16 else x
        if info.name in made_up and stored is x:
            noise = "NOISE(i) / 65536.0" if x.dtype.kind == "f" else "NOISE(i)"
            data.append(f"static {declared};")
            fills.append(f"for (long i = 0; i < {x.size}; i++) input{i}[i] = {noise};")
        else:
            data.append(_array(f"static const {declared}", np.trim_zeros(stored.ravel(), "b")))
    for i, (info, y) in enumerate(net.outputs):
        data.append(f"static {prefix}_OUTPUT{i}_TYPE output{i}[{max(y.size, 1)}];")
        if y.size:
            seen, decoder = _as_number(f"output{i}[i]", info)
            data += [decoder] * bool(decoder and decoder not in data)
            y = y.view(info.dtype).astype(np.float32) if decoder else y
            step, kind = ceil_div(y.size, MOST_CHECKED), c.type_name(y.dtype)
            data.append(_array(f"static const {kind} answer{i}[]", y.ravel()[::step]))
            checks.append(f"CHECK(answer{i}, {step}, {seen});")
    return TEMPLATE.format(
        name=net.name,
        NAME=prefix,
        data="\n".join(data),
        tolerance=_tolerance(net),
        inputs=c.braces(f"input{i}" for i in range(len(net.inputs))),
        outputs=c.braces(f"output{i}" for i in range(len(net.outputs))),
        fills=textwrap.indent("\n".join(fills), "    "),
        checks=textwrap.indent("\n".join(checks), "    "),
    )


def _as_number(element: str, info: TensorInfo) -> tuple[str, str]:
    """An expression for an output's value, and the definition that it needs if C lacks the type."""
    if info.dtype == np.float16:
        return f"half({element})", HALF
    if not info.is_small_float:
        return element, ""
    if info.dtype.itemsize == 2:
        return f"bfloat({element})", BFLOAT
    values = np.arange(256, dtype=np.uint8).view(info.dtype).astype(np.float32)
    return f"{info.dtype}[{element}]", _array(f"static const float {info.dtype}[]", values)


def _array(declared: str, x: Array) -> str:
    text = f"{declared} = {c.braces(map(c.number, x.tolist()))};"
    return textwrap.fill(text, 100, subsequent_indent="    ", break_on_hyphens=False)


def _tolerance(net: Net) -> float:
    """Where floats are rounded to fewer bits, their last bit can become a whole step."""
    nodes = list(all_nodes(graph := net.graph))
    dtypes = {x.dtype for node in nodes for x in node.inputs}
    casts = [(n.inputs[0].dtype, n.op.dtype) for n in nodes if isinstance(n.op, Cast)]
    has_few_bits = np.dtype(np.float16) in dtypes or any(y.is_small_float for y, _ in net.outputs)
    if has_few_bits or any(a == np.float32 and b.kind != "f" for a, b in casts):
        return 2e-2
    is_exact = np.dtype(np.float32) not in dtypes and all(
        y.dtype.kind != "f" for y in graph.outputs
    )
    return 0 if is_exact else 1e-4
