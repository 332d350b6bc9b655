"""Two products with a row kernel between them, a block of rows at a time.

The scores of attention grow with the square of the length. Here only a block of them ever exists,
in the thread's scratch memory, and the ordinary kernels take turns on it.
"""

from collections.abc import Sequence
from dataclasses import replace

from ferrule.codegen import Index, Target, Variable, Vec, minimum
from ferrule.codegen.dot import choose_dot
from ferrule.graph import Graph, Node, Value, apply, ceil_div, origin, placeholder, same, size_of
from ferrule.graph.dims import ramp
from ferrule.kernels.algorithms import Algorithm
from ferrule.kernels.kernel import Kernel, Tensor
from ferrule.kernels.layout import Layout
from ferrule.kernels.loops import emit_loops
from ferrule.kernels.pointwise import Epilogue
from ferrule.kernels.products import emit_matmul, select_matmul
from ferrule.ops.elementwise import scalar_of
from ferrule.ops.products import MatMul
from ferrule.ops.regions import Fused

MOST_ROWS = 64


def select_attention(op: Fused, target: Target) -> Algorithm:
    first, second = op.anchors
    return Algorithm(
        emit_attention, contiguous=(*select_matmul(first, target).contiguous, second.inputs[1])
    )


def emit_attention(k: Kernel, body: Graph, result: Value) -> None:
    first, second = Fused(body).anchors
    before = Graph((), second.inputs[:1]).nodes
    between = [node for node in before if node is not first]
    after = [node for node in body.nodes if node not in before]

    block = Block(k, result)
    for matrix, number in k.tasks(size_of(block.batch), block.count, work=0):
        is_new = Variable(k.constant(False, bool))
        with k.once(matrix):
            is_new.value = True
        block.place, block.is_new = k.unravel(matrix, block.batch), is_new.value
        block.top = minimum(number * k.dim(block.height), k.dim(block.rows - block.height))
        block.run([first], block.scratch(first.output))
        block.run(between, block.scratch(second.inputs[0]))
        block.run(after, block.part(result, written=True))


class Block:
    """Some rows of one matrix of the batch. The last block may overlap the one before."""

    place: Sequence[Index]
    top: Index
    is_new: Vec  # whether the thread's previous block was of another matrix

    def __init__(self, k: Kernel, result: Value) -> None:
        self.k, (*self.batch, self.rows, _) = k, result.shape
        self.count = ceil_div(self.rows, MOST_ROWS)
        self.height = ceil_div(self.rows, 1 + ramp(self.count - 1))
        self.held: dict[Value, Value] = {}  # what stands for each tensor in scratch memory

    def run(self, nodes: list[Node], result: Value) -> None:
        new = dict(self.held)
        for node in nodes:
            operands = [
                new[x] if x in new else self._operand(x, isinstance(node.op, MatMul) and i == 1)
                for i, x in enumerate(node.inputs)
            ]
            with origin(*node.sources):
                new[node.output] = apply(node.op, *operands)
        graph = Graph((), [new[nodes[-1].output]])
        if anchor := Fused(graph).anchor:
            out, (a, b) = Epilogue(self.k, graph, result, anchor), anchor.inputs
            emit_matmul(
                self.k,
                out,
                MatMul(),
                a,
                b,
                choose_dot(self.k.target, a.dtype, b.dtype),
                None,
                self.is_new,
            )
        else:
            emit_loops(self.k, graph, result)

    def _operand(self, x: Value, is_right: bool) -> Value:
        return x if scalar_of(x) is not None else self.part(x, whole=is_right)

    def part(self, x: Value, *, whole: bool = False, written: bool = False) -> Value:
        """This block's rows of a tensor, or its whole matrix."""
        rows, columns = x.shape[-2:]
        is_cut = not whole and not same(rows, 1) and rows == self.rows
        tensor = self.k.tensor(x, written=written).broadcast((*self.batch, rows, columns))
        shape = (*[1] * len(self.batch), self.height if is_cut else rows, columns)
        pointer = tensor.at(*self.place, self.top if is_cut else 0)
        return self._name(Tensor(self.k, pointer, replace(tensor.layout, shape=shape)))

    def scratch(self, x: Value) -> Value:
        layout = Layout.dense((*[1] * len(self.batch), self.height, x.shape[-1]))
        pointer = self.k.scratch(x.dtype, self.height * x.shape[-1])
        self.held[x] = self._name(Tensor(self.k, pointer, layout))
        return self.held[x]

    def _name(self, tensor: Tensor) -> Value:
        self.k.parts[x := placeholder(tensor.dtype, tensor.shape)] = tensor
        return x
