"""TensorFlow 1's conditionals, as If steps.

A Switch passes its input to one of two outputs. A node that reads the other is dead, and so is
all that follows, up to a Merge. So each node has conditions, and a Merge joins two opposite ones.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ferrule.formats.tensorflow.blocks import Ref, TfBlock, TfStep, ordered, source_of
from ferrule.formats.tensorflow.dilation import fold_dilations
from ferrule.ops import expect

MAX_NESTING = 64
Conditions = frozenset[tuple[Ref, int]]  # predicates, each with the value that it must have


def cut(
    steps: Mapping[str, TfStep],
    inputs: Sequence[Ref],
    outputs: Sequence[Ref | None],
    targets: Iterable[str] = (),
) -> TfBlock:
    """The block between these tensors, which also runs `targets` for their effects."""
    given = set(inputs)
    roots = [*(ref.node for ref in outputs if ref and ref not in given), *targets]
    needed = {step.name: step for step in ordered(steps, roots, given)}
    fold_dilations(needed, given)
    if any(step.operator == "Merge" for step in needed.values()):
        _Conditionals(needed, given).fold()
    return TfBlock(tuple(inputs), tuple(outputs), ordered(needed, roots, given))


class _Conditionals:
    def __init__(self, steps: dict[str, TfStep], given: set[Ref]) -> None:
        """`steps` is in order, and is what `fold` changes."""
        self.steps, self.given = steps, given
        self.conditions: dict[str, Conditions] = {}
        self.predicates: dict[str, Ref] = {}  # of each Switch and Merge
        for name, step in steps.items():
            read = [self.of(ref) for ref in step.inputs]
            ordering = (self.conditions.get(other, frozenset()) for other in step.after)
            conditions = frozenset().union(*read, *ordering)
            if step.operator == "Switch" and len(step.inputs) == 2:
                self.predicates[name] = source_of(step.inputs[1], steps, given)
            elif step.operator == "Merge" and len(read) != 1:
                opposed = [p for p, side in read[0] if (p, 1 - side) in read[-1] - read[0]]
                joins = len(read) == 2 and len(opposed) == 1
                expect(joins, f"{step.place} does not join the two sides of one Switch")
                self.predicates[name] = opposed[0]
                conditions -= {(opposed[0], 0), (opposed[0], 1)}
            expect(len(conditions) <= MAX_NESTING, f"branches nest more than {MAX_NESTING} deep")
            self.conditions[name] = conditions

    def of(self, ref: Ref) -> Conditions:
        if ref in self.given:
            return frozenset()
        own = {(self.predicates[ref.node], ref.port)} if self.is_switch(ref) else set()
        return self.conditions[ref.node] | own

    def is_switch(self, ref: Ref) -> bool:
        switches = ref.node in self.predicates and self.steps[ref.node].operator == "Switch"
        return switches and ref not in self.given

    def fold(self) -> None:
        """The innermost first, so that each branch is a plain block by the time it is cut out."""
        merges = defaultdict(list)
        for name, predicate in self.predicates.items():
            if self.steps[name].operator == "Merge":
                merges[self.conditions[name], predicate].append(self.steps[name])
        for key in sorted(merges, key=lambda key: -len(key[0])):
            for group in self.groups(merges[key], key[1]):
                self.fold_group(group, key[1])

    def region(self, merges: Iterable[TfStep], predicate: Ref) -> dict[str, TfStep]:
        """The steps before these Merges that depend on the predicate."""
        sides = {(predicate, 0), (predicate, 1)}
        found: dict[str, TfStep] = {}
        stack = list(merges)
        while stack:
            step = stack.pop()
            for name in (*(ref.node for ref in step.inputs if ref not in self.given), *step.after):
                if name not in found and sides & self.conditions.get(name, frozenset()):
                    found[name] = self.steps[name]
                    stack.append(found[name])
        return found

    def groups(self, merges: list[TfStep], predicate: Ref) -> list[list[TfStep]]:
        """Merges that share work are one conditional. Others may well follow one another."""
        groups: list[tuple[list[TfStep], set[str]]] = []
        for merge in merges:
            region = self.region([merge], predicate)
            work = {name for name, x in region.items() if x.operator not in ("Identity", "Const")}
            shared = [group for group in groups if group[1] & work]
            groups = [group for group in groups if not group[1] & work]
            members = [step for group in shared for step in group[0]]
            groups.append(([*members, merge], work.union(*(group[1] for group in shared))))
        return [members for members, _ in groups]

    def fold_group(self, merges: list[TfStep], predicate: Ref) -> None:
        region = self.region(merges, predicate)
        readers = [*region.values(), *merges]
        read = dict.fromkeys(ref for step in readers for ref in step.inputs)
        captured = [ref for ref in read if ref in self.given or ref.node not in region]

        def branch(side: int) -> TfBlock:
            outputs = [x for m in merges for x in m.inputs if (predicate, side) in self.of(x)]
            expect(len(outputs) == len(merges), f"{merges[0].place} reads both sides at once")
            roots = [ref.node for ref in outputs if ref not in captured]
            return TfBlock(tuple(captured), tuple(outputs), ordered(region, roots, captured))

        def outside(ref: Ref) -> Ref:
            switched = self.is_switch(ref) and self.predicates[ref.node] == predicate
            return self.steps[ref.node].inputs[0] if switched else ref

        name = f"{merges[0].name}:if"
        after = [other for step in readers for other in step.after if other not in region]
        after = [other for other in after if self.predicates.get(other) != predicate]
        blocks = {"then_branch": branch(1), "else_branch": branch(0)}
        inputs = map(outside, captured)
        self.steps[name] = TfStep.of(name, "If", predicate, *inputs, after=after, **blocks)
        self.conditions[name] = self.conditions[merges[0].name]
        for port, merge in enumerate(merges):
            self.steps[merge.name] = TfStep.of(merge.name, "Identity", Ref(name, port))
