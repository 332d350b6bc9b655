"""Branches and loops. The variables that their bodies use come last among inputs and outputs."""

from collections.abc import Callable, Sequence

from ferrule import ops
from ferrule.formats.limits import count_body, loop_nest
from ferrule.formats.tflite.table import on_stored
from ferrule.graph import Value
from ferrule.ops.draws import at_node

Body = Callable[[Sequence[Value]], list[Value]]


@on_stored("IF", hints=["then_subgraph_index", "else_subgraph_index"], takes_lists=True)
def branch(condition: Value, *xs: Value, bodies: Sequence[Body]) -> list[Value]:
    then, otherwise = bodies
    return ops.cond(condition, lambda: then(xs), lambda: otherwise(xs))


@on_stored("WHILE", hints=["cond_subgraph_index", "body_subgraph_index"], takes_lists=True)
@loop_nest()
def loop(*xs: Value, bodies: Sequence[Body]) -> list[Value]:
    test, turn = bodies

    def tested(states: Sequence[Value]) -> list[Value]:
        """The test may assign variables too, so its answer is kept as one more state."""
        count_body()
        with at_node("cond"):
            going, *variables = test(states)
        return [going, *states[: len(states) - len(variables)], *variables]

    return ops.while_loop(lambda s: s[0], lambda s: tested(turn(s[1:])), tested(xs))[1:]
