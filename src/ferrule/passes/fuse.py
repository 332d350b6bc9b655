"""Grouping nodes into kernels.

A group grows backwards from its last node, taking in producers that nothing outside it reads, so
it has one result. It first tries to become a row kernel: reductions over the same axes, with the
pointwise nodes between them. Failing that it is a pointwise chain, which becomes the epilogue of
the node that feeds it if it can. Last, a row kernel between two products joins them, as attention.
"""

import heapq
from collections.abc import Callable

from ferrule.graph import Fusion, Graph, Node, Op, Shape, Value, apply_many, origin, same
from ferrule.ops.elementwise import Pointwise
from ferrule.ops.products import MatMul
from ferrule.ops.reductions import Reduce, Softmax
from ferrule.ops.regions import Fused, extract

MOST_NODES = 96  # in one kernel, whose registers and compile time are finite


def fuse(graph: Graph) -> Graph:
    groups = _Grouper(graph).groups()
    new: dict[Value, Value] = {}
    op: Op
    for node in graph.nodes:
        if node.op.fusion is Fusion.NONE:
            op, inputs, members = node.op, list(node.inputs), [node]
        elif members := groups.get(node, []):
            body, inputs = extract(members, node.outputs)
            op = Fused(body)
        else:
            continue
        with origin(*(source for member in members for source in member.sources)):
            results = apply_many(op, *(new.get(x, x) for x in inputs))
        new.update(zip(node.outputs, results, strict=True))
    return graph.replaced(new)


class _Grouper:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.order = {node: i for i, node in enumerate(graph.nodes)}
        # A tail stays with its anchor, though a later group could take it too.
        self.tails = {n: a for a in filter(_takes_epilogue, graph.nodes) for n in self._tail(a)}

    def groups(self) -> dict[Node, list[Node]]:
        """Each group's nodes in order, by its last one."""
        groups, taken = {}, set[Node]()
        for root in reversed(self.graph.nodes):
            if root not in taken and root.op.fusion is not Fusion.NONE:
                members = self._rows(root) or self._chain(root)
                groups[root] = sorted(members, key=self.order.__getitem__)
                taken |= members
        for root in list(groups):
            if root in groups and (earlier := self._attention(groups[root], groups)):
                members = {node for last in (*earlier, root) for node in groups.pop(last)}
                groups[root] = sorted(members, key=self.order.__getitem__)
        return groups

    def _attention(self, group: list[Node], groups: dict[Node, list[Node]]) -> list[Node]:
        """If this group ends attention, the last nodes of the two groups before it."""
        if not (second := _run_time_product(group)) or not (last := second.inputs[0].node):
            return []
        scores, rows = second.inputs[0], groups.get(last, [])
        axes = {_reduced_axes(node) for node in rows if node.op.fusion is Fusion.ROW}
        is_alone = self.graph.readers[scores] == [second] and second.inputs[1] is not scores
        is_whole = same(scores.shape[:-1], second.output.shape[:-1])
        if axes != {(scores.rank - 1,)} or not is_alone or not is_whole:
            return []
        for node in (x.node for member in rows for x in member.inputs if x.node in groups):
            fits = node and node is not last and same(node.output.shape, scores.shape)
            if (
                node
                and fits
                and _run_time_product(groups[node])
                and self._is_private(node, {*rows})
            ):
                return [node, last]
        return []

    def _grow(self, root: Node, accepts: Callable[[Node, set[Node]], bool]) -> set[Node]:
        """Latest first, so that a producer's readers are settled before it is."""
        members, waiting = set[Node](), [-self.order[root]]
        while waiting and len(members) < MOST_NODES:
            node = self.graph.nodes[-heapq.heappop(waiting)]
            is_free = node not in members and (node is root or self._is_private(node, members))
            if is_free and accepts(node, members):
                members.add(node)
                for producer in (x.node for x in node.inputs if x.node):
                    heapq.heappush(waiting, -self.order[producer])
        return members

    def _is_private(self, node: Node, members: set[Node]) -> bool:
        return all(reader in members for x in node.outputs for reader in self.graph.readers[x])

    def _rows(self, root: Node) -> set[Node]:
        shapes: list[Shape] = []  # of the whole and of one value per row, once a reduction is in

        def fits(node: Node, shapes: list[Shape]) -> bool:
            return any(same(node.output.shape, shape) for shape in shapes)

        def accepts(node: Node, members: set[Node]) -> bool:
            if node.op.fusion is not Fusion.ROW:
                is_free = isinstance(node.op, Pointwise) and node not in self.tails
                return is_free and (not shapes or fits(node, shapes))
            axes, whole = _reduced_axes(node), node.inputs[0].shape
            own = [whole, tuple(1 if i in axes else dim for i, dim in enumerate(whole))]
            if not shapes and all(fits(member, own) for member in members):
                shapes.extend(own)
            return bool(shapes) and all(map(same, shapes, own))

        members = self._grow(root, accepts)
        return members if shapes else set()

    def _chain(self, root: Node) -> set[Node]:
        members = self._grow(root, lambda n, _: isinstance(n.op, Pointwise) and _same_size(n, root))
        feeders = {x.node for node in members for x in node.inputs if x.node} - members
        anchors = [
            n
            for n in feeders
            if _takes_epilogue(n) and _same_size(n, root) and self._is_private(n, members)
        ]
        anchor = max(anchors, key=self.order.__getitem__, default=root)
        others = {node for node in members - {root} if self.tails.get(node, anchor) is not anchor}
        return self._grow(root, lambda node, _: node in members and node not in others) | {anchor}

    def _tail(self, anchor: Node) -> list[Node]:
        """What only finishes an anchor's result, such as a bias, up to where that is smallest."""
        chain, made, end = [anchor], {anchor.output}, 0
        waiting = set(self.graph.readers[anchor.output])
        while waiting and None not in waiting and len(chain) < MOST_NODES:
            node = min(filter(None, waiting), key=self.order.__getitem__)
            alone = all(x in made or x.constant for x in node.inputs)
            if not (alone and isinstance(node.op, Pointwise) and _same_size(node, anchor)):
                break
            waiting.remove(node)
            if not waiting and node.output.dtype.itemsize <= chain[end].output.dtype.itemsize:
                end = len(chain)
            chain.append(node)
            made.add(node.output)
            waiting.update(self.graph.readers[node.output])
        return chain[1 : end + 1]


def _run_time_product(group: list[Node]) -> Node | None:
    """The group's one anchor, if that multiplies float matrices that are both computed."""
    anchors = [node for node in group if _takes_epilogue(node)]
    if len(anchors) != 1 or not isinstance((node := anchors[0]).op, MatMul):
        return None
    a, b = node.inputs
    return (
        node
        if a.dtype.kind == "f" and a.rank == b.rank and a.constant is b.constant is None
        else None
    )


def _reduced_axes(node: Node) -> tuple[int, ...]:
    assert isinstance(node.op, Reduce | Softmax)
    return node.op.axes


def _same_size(a: Node, b: Node) -> bool:
    return same(a.outputs[0].shape, b.outputs[0].shape)


def _takes_epilogue(node: Node) -> bool:
    return node.op.takes_epilogue
