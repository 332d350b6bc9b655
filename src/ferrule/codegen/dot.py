"""The multiply-add at the heart of every product, with the widening forms of each CPU.

A lane of a widening form holds a word: two 16-bit or four 8-bit neighbours along the axis being
summed. Every form is exact. One that sums in 16 bits first needs its weights from `fitting.py`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ferrule.codegen.target import Target
from ferrule.codegen.vec import Vec, align, interleave
from ferrule.graph import Array, DType

INT8, UINT8, INT16, INT32 = map(np.dtype, ("int8", "uint8", "int16", "int32"))


@dataclass(frozen=True)
class Dot:
    left: DType
    right: DType
    word: DType  # the type of a lane, in operands and in accumulators
    instruction: Callable[..., Vec] = field(repr=False, compare=False)
    temporaries: int = 0  # the extra registers that it needs
    cost: float = 1  # instructions for each word
    is_bounded: bool = False  # whether it sums in 16 bits first, which large weights overflow
    burst: int = 1  # how many words it sums in 16 bits before widening

    @property
    def group(self) -> int:
        """How many products each lane sums at once."""
        return self.word.itemsize // self.left.itemsize

    def add(self, total: Vec, *operands: Vec) -> Vec:
        """The operands are a left word and a right one, up to `burst` times."""
        return self.instruction(*align(total, *operands))

    def join(self, parts: Sequence[Vec]) -> Vec:
        """Interleave up to `group` vectors into words. Weights for missing ones must be zero."""
        if len(parts) == 1:  # widening it leaves it in the lowest place
            return parts[0].to(self.word)
        return interleave(parts, self.group).to(self.left).view(self.word)

    def panels(self, runs: Array, width: int) -> Array:
        """[runs, length, columns] as [steps, group, width], panel by panel, padded with zeros."""
        count, length, columns = runs.shape
        pads = [(0, 0), (0, -length % self.group), (0, -columns % width)]
        runs = np.pad(runs, pads) if np.any(pads) else runs
        steps = count * runs.shape[1] // self.group
        panels = runs.reshape(steps, self.group, runs.shape[2] // width, width)
        return np.moveaxis(panels, 2, 0).reshape(-1, self.group, width)

    def words(self, steps: Array) -> Array:
        """[..., group, width] weights as [..., width] words."""
        return np.ascontiguousarray(steps.swapaxes(-1, -2), self.right).view(self.word)[..., 0]


def byte_dot(target: Target) -> Dot | None:
    """The CPU's dot product of four bytes, if it has one that is exact for all operands."""
    if target.has("avx512vnni" if target.has_masks else "avxvnni"):
        return Dot(UINT8, INT8, INT32, _vnni("vpdpbusd", INT8))
    if target.has("dotprod"):
        return Dot(INT8, INT8, INT32, _dotprod)
    if target.has("dsp"):
        return Dot(INT8, INT8, INT32, _dsp_bytes, 2)
    return None


def byte_dots(target: Target) -> list[Dot]:
    """The candidate dot products for 8-bit inputs and constant weights."""
    if form := byte_dot(target):
        return [form]
    bursts = (1, 2) if target.has("ssse3") else ()
    return [Dot(UINT8, INT8, INT32, _pmaddubsw, 1 + n, 2.2 + 1 / n, True, n) for n in bursts]


def pair_dot(target: Target) -> Dot:
    """The dot product of two 16-bit pairs. It also serves 8-bit operands, once widened."""
    if target.has("avx512vnni" if target.has_masks else "avxvnni"):
        return Dot(INT16, INT16, INT32, _vnni("vpdpwssd", INT16))
    if target.architecture == "x86_64":
        return Dot(INT16, INT16, INT32, _pmaddwd, 1, cost=2)
    forms = {"aarch64": _neon, "thumbv7em": _dsp_pairs}
    return Dot(INT16, INT16, INT32, forms.get(target.architecture, portable_pairs), 1)


def choose_dot(target: Target, left: DType, right: DType) -> Dot:
    if left.itemsize > 2 or left.kind == "f" or left == np.uint16:
        return Dot(left, right, left, lambda total, a, b: a.fma(b, total))
    form = byte_dot(target)
    return form if form and (form.left, form.right) == (left, right) else pair_dot(target)


def _vnni(name: str, part: DType) -> Callable[[Vec, Vec, Vec], Vec]:
    def instruction(total: Vec, a: Vec, b: Vec) -> Vec:
        intrinsic = f"@llvm.x86.avx512.{name}.{32 * total.lanes}"
        return total.emit(f"call {total.type} {intrinsic}({total}, {a.view(part)}, {b.view(part)})")

    return instruction


def multiply_pairs(a: Vec, b: Vec) -> Vec:
    """x86's `pmaddwd`: products of int16, with neighbours summed in int32."""
    words = a.view(INT32)
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[words.lanes]
    return words.emit(f"call {words.type} @llvm.x86.{name}({a.view(INT16)}, {b.view(INT16)})")


def multiply_bytes(a: Vec, b: Vec) -> Vec:
    """x86's `pmaddubsw`: products of uint8 by int8, with neighbours summed in saturating int16."""
    names = {8: "ssse3.pmadd.ub.sw.128", 16: "avx2.pmadd.ub.sw", 32: "avx512.pmaddubs.w.512"}
    halves = a.view(INT16)
    intrinsic = f"@llvm.x86.{names[halves.lanes]}"
    return halves.emit(f"call {halves.type} {intrinsic}({a.view(INT8)}, {b.view(INT8)})")


def _pmaddwd(total: Vec, a: Vec, b: Vec) -> Vec:
    return total + multiply_pairs(a, b)


def _pmaddubsw(total: Vec, *operands: Vec) -> Vec:
    first, *rest = map(multiply_bytes, operands[::2], operands[1::2])
    return _pmaddwd(total, sum(rest, first), first.like(1))


def _dotprod(total: Vec, a: Vec, b: Vec) -> Vec:
    intrinsic = "@llvm.aarch64.neon.sdot.v4i32.v16i8"
    return total.emit(f"call {total.type} {intrinsic}({total}, {a.view(INT8)}, {b.view(INT8)})")


def _neon(total: Vec, a: Vec, b: Vec) -> Vec:
    for x, y in ((a, b), (a >> 16, b >> 16)):
        intrinsic = "@llvm.aarch64.neon.smull.v4i32"
        total += total.emit(f"call {total.type} {intrinsic}({x.to(INT16)}, {y.to(INT16)})")
    return total


def _dsp_pairs(total: Vec, a: Vec, b: Vec) -> Vec:
    return total.emit(f"call i32 @llvm.arm.smlad({a}, {b}, {total})")


def _dsp_bytes(total: Vec, a: Vec, b: Vec) -> Vec:
    for pair in ((a, b), (a.intrinsic("fshr", a, 8), b.intrinsic("fshr", b, 8))):
        total = _dsp_pairs(total, *(x.emit(f"call i32 @llvm.arm.sxtb16({x})") for x in pair))
    return total


def portable_pairs(total: Vec, a: Vec, b: Vec) -> Vec:
    return total + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16)
