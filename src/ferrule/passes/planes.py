"""Running a layer channels first, where the transposes on both its sides have not cancelled."""

from ferrule import ops
from ferrule.graph import Graph, Node, Value, apply, same, size_of, typical
from ferrule.ops.elementwise import Pointwise
from ferrule.ops.movement import Concat, Pad
from ferrule.ops.planes import Planar
from ferrule.ops.products import Conv
from ferrule.ops.views import Transpose
from ferrule.ops.weight_formats import encoded
from ferrule.ops.windows import Pool
from ferrule.passes.layout import sink_transpose

NARROWEST_PLANE, WIDEST_WINDOW, LONGEST_STRIDE = 7, 32, 4
MOST_TAPS, FEW_CHANNELS = 9, 4  # past both, a convolution's shared loads repay the transposes
FEWEST_PIXELS = 1024  # with fewer, packed weights matter more than the transposes


def keep_channels_first(graph: Graph) -> Graph:
    """A window on a single channel does so too, since channels last it would fill one lane."""
    returning = _returning(graph)

    def suits(node: Node, x: Value) -> bool:
        is_between = node in returning and x.op == Transpose((0, *range(2, x.rank), 1))
        return x.dtype.kind == "f" and (is_between or (_slides(node) and same(x.shape[-1], 1)))

    def rule(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if not isinstance(op := node.op, Pool | Conv):
            return sink_transpose(node, inputs)
        if not suits(node, inputs[0]):
            return None
        if isinstance(op, Pool) or _slides(node):
            return _window(op, *inputs)
        return _product(op, *inputs)

    layers = (node for node in graph.nodes if isinstance(node.op, Pool | Conv))
    return graph.rewrite(rule) if any(suits(node, node.inputs[0]) for node in layers) else graph


def _returning(graph: Graph) -> set[Node]:
    """The nodes whose results are transposed to channels first before any product reads them."""
    found = set[Node]()

    def returns(reader: Node | None) -> bool:
        if reader and isinstance(reader.op, Transpose):
            return reader.op.perm == (0, reader.output.rank - 1, *range(1, reader.output.rank - 1))
        passes_on = reader and (isinstance(reader.op, Concat | Pad | Pointwise) or _slides(reader))
        return bool(passes_on) and reader in found

    for node in reversed(graph.nodes):
        if all(map(returns, graph.readers.get(node.outputs[0], ()))):
            found.add(node)
    return found


def _slides(node: Node) -> bool:
    """Whether it slides a window over each channel by itself."""
    op = node.op
    return isinstance(op, Pool) or (isinstance(op, Conv) and op.is_depthwise(node.inputs[1]))


def _window(op: Pool | Conv, x: Value, *filters: Value) -> Value | None:
    window = op.window
    is_heavy = size_of(window.size) > MOST_TAPS and typical(x.shape[-1]) > FEW_CHANNELS
    if isinstance(op, Conv) and (is_heavy or x.rank > 4):
        return None
    if typical(x.shape[-2]) < NARROWEST_PLANE:
        return None
    reach = max(*window.extents, size_of(window.size[:-1]))
    if x.rank > 5 or max(window.strides) > LONGEST_STRIDE or reach > WIDEST_WINDOW:
        return None
    return ops.move_axis(apply(Planar(op), ops.move_axis(x, -1, 1), *filters), 1, -1)


def _product(op: Conv, x: Value, filters: Value) -> Value | None:
    """x' @ w == (w' @ x)', for a 1x1 convolution."""
    (batch, *spatial, channels), window = x.shape, op.window
    if op.groups > 1 or window.is_padded or max(window.size + window.strides) > 1:
        return None
    if typical(size_of(spatial)) < FEWEST_PIXELS or encoded(filters):
        return None
    weights = ops.transpose(ops.reshape(filters, filters.shape[-2:]), [1, 0])
    y = ops.matmul(
        weights, ops.reshape(ops.move_axis(x, -1, 1), [batch, channels, size_of(spatial)])
    )
    return ops.move_axis(ops.reshape(y, [batch, y.shape[1], *spatial]), 1, -1)
