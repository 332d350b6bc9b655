"""TensorFlow 1's loops, as While steps.

Tensors go into a loop's frame through Enter nodes. Each loop variable is a Merge of its Enter and
its NextIteration, and a Switch on the LoopCond sends it to the body or to its Exit.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ferrule.errors import blame
from ferrule.formats.tensorflow.blocks import Ref, TfStep, ordered, source_of
from ferrule.formats.tensorflow.branches import cut
from ferrule.formats.tensorflow.items import Item
from ferrule.formats.tensorflow.registry import TfImporter
from ferrule.ops import expect

MAX_NESTING = 24  # of loops, and of library functions
Frame = tuple[str, ...]


def _fork(x: Item) -> list[Item]:
    return [x, x]


FORK = TfImporter(_fork)


def fold_loops(steps: dict[str, TfStep], given: Collection[Ref], wanted: Sequence[str]) -> None:
    """Add a While step for each frame, and make its Exits read that."""
    if not any(step.operator in ("Enter", "Exit", "NextIteration") for step in steps.values()):
        return
    forward = {name: _without_back_edges(step, steps) for name, step in steps.items()}
    frames: dict[str, Frame] = {}
    members: dict[Frame, list[TfStep]] = defaultdict(list)
    for step in ordered(forward, forward, given):
        sources = [*(ref.node for ref in step.inputs if ref not in given), *step.after]
        frame = max((frames.get(name, ()) for name in sources), key=len, default=())
        if step.operator == "Enter":
            frame += (step.attributes["frame_name"],)
        expect(len(frame) <= MAX_NESTING, f"loops nest more than {MAX_NESTING} deep")
        expect(frame or step.operator != "Exit", f"{step.place} is in no loop")
        members[frame].append(steps[step.name])
        frames[step.name] = frame[:-1] if step.operator == "Exit" else frame
    for name in wanted:
        expect(not frames[name], f"{name!r} is inside a loop, so it cannot be an output")
    for frame in sorted(filter(None, members), key=len, reverse=True):
        with blame(f"the loop {frame[-1]!r}"):
            _fold(steps, members[frame], f"{'/'.join(frame)}:loop")


def _is(operator: str, ref: Ref, steps: Mapping[str, TfStep]) -> bool:
    return ref.node in steps and steps[ref.node].operator == operator


def _without_back_edges(step: TfStep, steps: Mapping[str, TfStep]) -> TfStep:
    if step.operator != "Merge":
        return step
    return replace(step, inputs=tuple(x for x in step.inputs if not _is("NextIteration", x, steps)))


def _fold(steps: dict[str, TfStep], members: list[TfStep], name: str) -> None:
    kinds = defaultdict(list)
    for step in members:
        kinds[step.operator].append(step)
    expect(len(kinds["LoopCond"]) == 1, "it does not have exactly one LoopCond")
    test = Ref(kinds["LoopCond"][0].name)

    variables, firsts, nexts = list[Ref](), list[Ref](), list[Ref]()
    for merge in kinds["Merge"]:
        if back := [ref for ref in merge.inputs if _is("NextIteration", ref, steps)]:
            enters = [ref for ref in merge.inputs if _is("Enter", ref, steps)]
            expect(len(merge.inputs) == 2 and enters, f"{merge.place} has no Enter")
            variables.append(Ref(merge.name))
            firsts += steps[enters[0].node].inputs
            nexts += back
    fixed = [step for step in kinds["Enter"] if step.attributes.get("is_constant")]
    ports = {}
    for switch in kinds["Switch"]:
        data, predicate = switch.inputs
        if predicate == test:
            steps[switch.name] = TfStep(switch.name, "Switch", (data,), importer=FORK)
            if (variable := source_of(data, steps)) in variables:
                ports[Ref(switch.name)] = variables.index(variable)

    constants = [Ref(step.name) for step in fixed]
    inputs = [*variables, *constants]
    blocks = {"cond": cut(steps, inputs, [test]), "body": cut(steps, inputs, nexts + constants)}
    firsts += [step.inputs[0] for step in fixed]
    after = [other for step in kinds["Enter"] for other in step.after]
    steps[name] = TfStep.of(name, "While", *firsts, after=after, **blocks)
    for step in kinds["Exit"]:
        source = source_of(step.inputs[0], steps)
        expect(source in ports, f"{step.place} does not follow a loop variable")
        steps[step.name] = TfStep.of(step.name, "Identity", Ref(name, ports[source]))
