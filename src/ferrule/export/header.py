"""The C header of an exported model. Names from the model appear only in string literals."""

from collections.abc import Iterator

from ferrule.export import c
from ferrule.export.build import Net
from ferrule.formats import TensorInfo
from ferrule.graph import Array

TEMPLATE = """\
/* Written by Ferrule, for {target}. */
#ifndef {NAME}_H
#define {NAME}_H

#include <stdint.h>

#define {NAME}_WORKSPACE_BYTES {workspace} /* 64-byte aligned; holds any state */
#define {NAME}_INPUTS {inputs}
#define {NAME}_OUTPUTS {outputs}
{seed}
/* Tensors are dense, with the last axis contiguous. A bool is 0 or 1, and a float16 is its bits.
 * Where there is a scale, real = scale * (stored - zero point). */
{tensors}

/* What each status of {name}_run means. */
#define {NAME}_MESSAGES {messages}

#ifdef __cplusplus
extern "C" {{
#endif

/* Call this before the first run, and to reset the state. */
void {name}_init(void *workspace);

/* Gives 0 on success. Buffers must not overlap. Calls with different workspaces may. */
int {name}_run(void *workspace, const void *const *inputs, void *const *outputs);

#ifdef __cplusplus
}}
#endif

#endif
"""
SEED = """
/* Each run draws new random numbers, and {name}_init starts the same sequence again. For another,
 * then copy a uint64_t to this place in the workspace. */
#define {NAME}_SEED_OFFSET {offset}
"""


def header(net: Net) -> str:
    prefix = net.name.upper()
    tensors = (
        "".join(f"\n#define {prefix}_{side}{i}_{key} {text}" for key, text in _facts(*tensor))
        for side, tensors in (("INPUT", net.inputs), ("OUTPUT", net.outputs))
        for i, tensor in enumerate(tensors)
    )
    seed = SEED.format(name=net.name, NAME=prefix, offset=net.seed_offset)
    return TEMPLATE.format(
        seed="" if net.seed_offset is None else seed,
        name=net.name,
        NAME=prefix,
        target=f"{net.target.triple} and the CPU {net.target.cpu}",
        workspace=net.workspace,
        inputs=len(net.inputs),
        outputs=len(net.outputs),
        tensors="\n".join(tensors),
        messages=c.braces(map(c.string, ["success", *net.errors])),
    )


def _facts(info: TensorInfo, x: Array) -> Iterator[tuple[str, object]]:
    yield "NAME", c.string(info.name)
    yield "DTYPE", c.string((info.dtype if info.is_small_float else x.dtype).name)
    yield "TYPE", c.type_name(x.dtype) + " /* its bits */" * info.is_small_float
    yield "RANK", x.ndim
    yield "SHAPE", c.braces(map(str, x.shape))
    yield "ELEMENTS", x.size
    yield "BYTES", x.nbytes
    if (q := info.quantization) and q.axis is None:
        yield "SCALE", f"{q.scale[0]!r}f"
        yield "ZERO_POINT", f"({q.zero_point[0]})"
    elif q:
        yield "QUANTIZED_AXIS", q.axis
        yield "SCALES", c.braces(f"{scale!r}f" for scale in q.scale)
        yield "ZERO_POINTS", c.braces(map(str, q.zero_point))
