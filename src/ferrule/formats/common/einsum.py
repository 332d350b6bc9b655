"""Einsum, as matrix products of two operands at a time."""

import re
from typing import NamedTuple

from ferrule import ops
from ferrule.graph import Value, size_of

TERM = r"[A-Za-z]*(\.\.\.)?[A-Za-z]*"
EQUATION = re.compile(rf"{TERM}(,{TERM})*(->{TERM})?")


class Labelled(NamedTuple):
    """A tensor with one character for each axis."""

    x: Value
    labels: str

    def summed_to(self, kept: str) -> "Labelled":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return Labelled(ops.reduce("add", self.x, axes), _among(self.labels, kept))

    def arranged(self, labels: str) -> Value:
        return ops.transpose(self.x, map(self.labels.index, labels))


def einsum(first: Value, *rest: Value, equation: str) -> Value:
    xs, equation = [first, *rest], equation.replace(" ", "")
    ops.expect(EQUATION.fullmatch(equation), f"cannot read the equation {equation!r}")
    left, arrow, right = equation.partition("->")
    terms = left.split(",")
    ops.expect(len(terms) == len(xs), f"{len(terms)} terms for {len(xs)} inputs")

    # The axes under an ellipsis get labels of their own, lined up from the right.
    spans = [x.rank - len(t) + 3 if "..." in t else 0 for x, t in zip(xs, terms, strict=True)]
    batch = "".join(chr(0x100 + i) for i in range(max(spans)))
    terms = [t.replace("...", batch[len(batch) - n :]) for t, n in zip(terms, spans, strict=True)]
    once = sorted(label for label in left if label.isalpha() and left.count(label) == 1)
    wanted = right.replace("...", batch) if arrow else batch + "".join(once)
    valid = len(set(wanted)) == len(wanted) and set(wanted) <= set("".join(terms))
    ops.expect(valid, f"the result of {equation!r} has a repeated or unknown label")

    result, *operands = map(_without_repeats, xs, terms)
    for i, operand in enumerate(operands):
        result = _contract(result, operand, wanted + "".join(terms[i + 2 :]))
    return result.summed_to(wanted).arranged(wanted)


def _without_repeats(x: Value, term: str) -> Labelled:
    """A label that appears twice takes a diagonal."""
    ops.expect(len(term) == x.rank, f"{len(term)} labels for a tensor of rank {x.rank}")
    labels = "".join(dict.fromkeys(term))
    if labels == term:
        return Labelled(x, term)
    shape = tuple(x.shape[term.index(label)] for label in labels)
    square = x.shape == tuple(shape[labels.index(label)] for label in term)
    ops.expect(square, f"one label names axes of different sizes in {list(x.shape)}")
    places = ops.positions(shape)
    coordinates = [places[labels.index(label)] for label in term]
    return Labelled(ops.gather_at(x, coordinates, negative=False), labels)


def _contract(a: Labelled, b: Labelled, kept: str) -> Labelled:
    a, b = a.summed_to(kept + b.labels), b.summed_to(kept + a.labels)
    shared = _among(a.labels, b.labels)
    batch, inner = _among(shared, kept), _without(shared, kept)
    rows, columns = _without(a.labels, shared), _without(b.labels, shared)
    left, right = a.arranged(batch + rows + inner), b.arranged(batch + columns + inner)
    count, split_a, split_b = len(batch), len(batch + rows), len(batch + columns)
    depth = ops.broadcast_shapes(left.shape[split_a:], right.shape[split_b:])

    def as_matrices(x: Value, split: int) -> Value:
        full = ops.broadcast_to(x, x.shape[:split] + depth)
        return ops.reshape(full, [*x.shape[:count], size_of(x.shape[count:split]), size_of(depth)])

    y = ops.matmul(as_matrices(left, split_a), ops.move_axis(as_matrices(right, split_b), -1, -2))
    shape = y.shape[:count] + left.shape[count:split_a] + right.shape[count:split_b]
    return Labelled(ops.reshape(y, shape), batch + rows + columns)


def _among(labels: str, others: str) -> str:
    return "".join(label for label in labels if label in others)


def _without(labels: str, others: str) -> str:
    return "".join(label for label in labels if label not in others)
