"""Which axes of a call's inputs are symbols."""

from collections.abc import Sequence
from dataclasses import dataclass

from ferrule.formats import TensorInfo
from ferrule.graph import Array, Scope, Value, placeholder
from ferrule.graph.dims import TYPICAL_SIZE

Shapes = list[list[int | str]]  # a string is a symbol
UNNAMED = "?"


@dataclass(frozen=True)
class Axes:
    """A model's inputs as the file declares them, and with the user's sizes pinned."""

    declared: Sequence[TensorInfo]
    pinned: Sequence[TensorInfo]

    def abstract(self, arrays: Sequence[Array]) -> Shapes:
        """Axes with one name share a symbol, or a pinned size, unless their sizes differ here."""
        dims: dict[tuple[object, int], int | str] = {}
        for info, pins in zip(self.declared, self.pinned, strict=True):
            for label, size in zip(info.shape or (), pins.shape or (), strict=False):
                if isinstance(size, int) and label != UNNAMED:
                    dims[label, size] = size

        shapes: Shapes = [list(array.shape) for array in arrays]  # states keep their shapes
        for i, (info, shape) in enumerate(zip(self.pinned, shapes, strict=False)):
            labels = [UNNAMED] * len(shape) if info.shape is None else info.shape
            # `ferrule.compat` lets inputs differ from their declarations, even in rank.
            for axis, (label, size) in enumerate(zip(labels, arrays[i].shape, strict=False)):
                if label != size:
                    name = label if isinstance(label, str) else UNNAMED
                    is_free = name.isidentifier() and name.isascii() and name not in dims.values()
                    key = (i, axis) if name == UNNAMED else name, size
                    shape[axis] = dims.setdefault(key, name if is_free else f"input{i}.{axis}")
        return shapes


def declare(
    names: Sequence[str], arrays: Sequence[Array], shapes: Shapes, scope: Scope
) -> list[Value]:
    """A graph's inputs. The first axis of a sequence or an image is typically a batch of one."""
    inputs, batches = [], {shape[0] for shape in shapes if len(shape) > 2}
    for name, array, shape in zip(names, arrays, shapes, strict=True):
        dims = []
        for dim, size in zip(shape, array.shape, strict=True):
            likely = 1 if dim in batches else TYPICAL_SIZE
            is_open = isinstance(dim, str)
            dims.append(scope.symbol(str(dim), size, likely) if is_open else size)
        inputs.append(placeholder(array.dtype, dims, name))
    return inputs


def equated(shapes: Shapes, scope: Scope) -> Shapes:
    """The shapes, with each symbol replaced by any number or symbol that guards equate it to."""
    symbols = list(dict.fromkeys(dim for shape in shapes for dim in shape if isinstance(dim, str)))
    stand_ins: dict[int | str, int | str] = {}

    def resolved(dim: int | str) -> int | str:
        return resolved(stand_ins[dim]) if dim in stand_ins else dim

    for relation, formula, answer in sorted(scope.guards):
        terms = [(atoms, factor) for atoms, factor in formula if atoms]
        names = [atoms[0][1] for atoms, _ in terms if len(atoms) == 1 and atoms[0][1] in symbols]
        if relation != "==" or not answer or len(names) != len(terms):
            continue
        if len(names) == 1:
            pair = [resolved(names[0]), scope.examples[names[0]]]
        elif len(formula) == len(names) == 2 and terms[0][1] == -terms[1][1]:
            pair = list(map(resolved, names))
        else:
            continue
        kept, dropped = sorted(pair, key=lambda d: symbols.index(d) if isinstance(d, str) else -1)
        if dropped != kept:
            stand_ins[dropped] = kept
    return [list(map(resolved, shape)) for shape in shapes]
