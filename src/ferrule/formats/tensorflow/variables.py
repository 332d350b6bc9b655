"""Variables: their operators, which of them a graph writes, and where the checkpoint has them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ferrule import ops
from ferrule.formats.common import picks
from ferrule.formats.tensorflow import indexing, shapes
from ferrule.formats.tensorflow.blocks import ALIASES, CALLS, Ref, TfBlock, TfStep, TfTrace
from ferrule.formats.tensorflow.items import Handle
from ferrule.formats.tensorflow.registry import importer
from ferrule.graph import DType, Value

DECLARATIONS = ("VarHandleOp", "VariableV2", "Variable")
BY_PLACES = {f"ResourceScatterNd{how}": how for how in ("Update", "Add", "Sub", "Max", "Min")}
BY_ROWS = {f"ResourceScatter{how}": how for how in (*BY_PLACES.values(), "Mul", "Div")}
WRITES = (
    *("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"),
    *("ResourceStridedSliceAssign", *BY_PLACES, *BY_ROWS),
)
RETURN = "_Retval"
DESCRIPTION = ("dtype", "shape", "container", "shared_name", "allowed_devices", "debug_name")


@importer("VarHandleOp", hints=DESCRIPTION, gives="resource")
def handle(*, trace: TfTrace) -> Handle:
    return Handle(trace.node)


@importer("VariableV2", "Variable", hints=DESCRIPTION, gives="dtype")
def stored(*, trace: TfTrace) -> Value:
    return trace.read(Handle(trace.node))


@importer("ReadVariableOp", hints=["dtype"], gives="dtype")
def read(variable: Handle, *, trace: TfTrace) -> Value:
    return trace.read(variable)


@importer("ResourceGather", hints=["dtype", "validate_indices"], gives="dtype")
def gather(variable: Handle, indices: Value, *, trace: TfTrace, batch_dims: int = 0) -> Value:
    batch_dims += indices.rank if batch_dims < 0 else 0
    return picks.gather(trace.read(variable), indices, axis=batch_dims, batch_dims=batch_dims)


@importer("ResourceGatherNd", hints=["dtype"], gives="dtype")
def gather_nd(
    variable: Handle, indices: Value, *, trace: TfTrace, bad_indices_policy: str = ""
) -> Value:
    return indexing.gather_nd(trace.read(variable), indices, bad_indices_policy=bad_indices_policy)


@importer("VariableShape", gives="out_type=int32")
def shape(variable: Handle, *, trace: TfTrace, out_type: DType = shapes.INT32) -> Value:
    return shapes.shape(trace.read(variable), out_type=out_type)


@importer("AssignVariableOp", hints=["dtype", "validate_shape"], gives={})
def assign(variable: Handle, x: Value, *, trace: TfTrace) -> list[Value]:
    old = trace.read(variable)
    ops.expect(variable.name in trace.mutable, f"cannot assign to {variable.name!r} here")
    ops.expect(x.type == old.type, f"a variable of {old.type} cannot become {x.type}")
    trace.variables[variable.name] = x
    return []


@importer("AssignAddVariableOp", hints=["dtype"], gives={})
def assign_add(variable: Handle, x: Value, *, trace: TfTrace) -> list[Value]:
    return assign(variable, trace.read(variable) + x, trace=trace)


@importer("AssignSubVariableOp", hints=["dtype"], gives={})
def assign_sub(variable: Handle, x: Value, *, trace: TfTrace) -> list[Value]:
    return assign(variable, trace.read(variable) - x, trace=trace)


class Origin(NamedTuple):
    """The step that first made a tensor, which of its outputs that is, and what the step read."""

    step: TfStep
    port: int
    inputs: Sequence["Origin | None"]


def _flow(
    block: TfBlock, arguments: Sequence[Origin | None] = ()
) -> Iterator[tuple[TfStep, list[Origin | None]]]:
    """Every step with the origins of its inputs, seen through aliases and into inner blocks.

    Each block ends with a step `RETURN`, which reads its outputs.
    """
    known = dict(zip(reversed(block.inputs), reversed(arguments), strict=False))
    made: dict[str, list[Origin | None]] = {}

    def find(ref: Ref) -> Origin | None:
        if ref in known or ref.node not in made:
            return known.get(ref)
        return Origin(block.by_name[ref.node], ref.port, made[ref.node])

    for step in block.steps:
        made[step.name] = origins = [find(ref) for ref in step.inputs]
        yield step, origins
        for inner in step.blocks:
            yield from _flow(inner, origins)
        if step.operator in (*ALIASES, "IdentityN", "While"):  # a loop passes its handles on
            known |= {Ref(step.name, port): x for port, x in enumerate(origins)}
    yield TfStep("", RETURN), [find(ref) for ref in block.outputs if ref]


def written(block: TfBlock) -> list[str]:
    """The variables that running the block may change."""
    targets = (origins[0] for step, origins in _flow(block) if step.operator in WRITES)
    return sorted({x.step.name for x in targets if x and x.step.operator in DECLARATIONS})


def observed(block: TfBlock) -> set[str]:
    """The variables that may reach a result or an assertion, in this call or a later one."""
    needs: dict[TfStep | None, list[Origin | None]] = defaultdict(list)  # None is the caller
    for step, origins in _flow(block):
        target = origins[0] if step.operator in WRITES else None
        if target and _is_handle(target):
            needs[target.step] += origins[1:]
        elif step.operator in CALLS:  # its body's own steps say what it does with a handle
            needs[None] += [x for x in origins if not _is_handle(x)]
        else:
            is_root = step.blocks or step.operator in (RETURN, "Assert", *WRITES)
            needs[None if is_root else step] += origins
    seen: set[TfStep] = set()
    waiting = needs[None]
    while waiting:
        if (x := waiting.pop()) and x.step not in seen:
            seen.add(x.step)
            waiting += needs[x.step]
    return {step.name for step in seen if step.operator in DECLARATIONS}


def _is_handle(x: Origin | None) -> bool:
    return x is not None and x.step.operator == "VarHandleOp"


def checkpoint_keys(restore: TfBlock) -> dict[str, bytes]:
    """Each variable's key, from the part of the graph that TensorFlow runs to restore them."""
    keys = {}
    for step, origins in _flow(restore):
        if step.operator in ("Assign", "AssignVariableOp") and len(origins) == 2:
            variable, value = origins
            if variable and value and value.step.operator == "RestoreV2":
                listed = _strings(value.inputs[1]) if len(value.inputs) == 3 else []
                ops.expect(value.port < len(listed), f"{value.step.place} names no tensors")
                keys[variable.step.name] = listed[value.port]
    return keys


def _strings(origin: Origin | None) -> Sequence[bytes]:
    if origin and origin.step.operator == "Const on string" and "value" in origin.step.attributes:
        return list(origin.step.attributes["value"].tensor.string_val)
    return []
