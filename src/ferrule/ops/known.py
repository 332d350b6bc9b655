"""Reading a value's contents while the graph is being built, for shapes, axes and branches."""

from ferrule.errors import FerruleError
from ferrule.graph import Array, Dim, Graph, Value
from ferrule.ops.checks import expect, expect_kind


class NeedsValues(FerruleError):
    """The graph depends on the contents of these inputs. Build it again with them as constants."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(f"a shape or a branch depends on the contents of the inputs {names}")
        self.names = names


def contents(x: Value) -> Array:
    """The contents of `x`. Any symbolic dimension that they depend on becomes fixed."""
    graph = Graph((), [x])
    if inputs := [value for value in graph.readers if value.is_input]:
        expect(all(value.name for value in inputs), "a shape or a branch changes inside a loop")
        raise NeedsValues([value.name for value in inputs])
    return graph.evaluate([])[0]


def dims(x: Value) -> list[Dim]:
    """The contents of an integer tensor, flattened, with symbolic dimensions kept."""
    expect_kind("a shape or index", x, "iu")
    return list((contents(x) if x.sizes is None else x.sizes).ravel().tolist())


def ints(x: Value) -> list[int]:
    return [int(dim) for dim in dims(x)]
