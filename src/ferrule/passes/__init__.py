"""The optimiser: rewrites that keep a graph's meaning and leave it ready for kernels."""

from collections.abc import Callable
from functools import partial, reduce

from ferrule.codegen import Target
from ferrule.graph import Graph, Node, Value, apply_many
from ferrule.graph.graph import Rule
from ferrule.ops.control import Control
from ferrule.passes import lower, simplify
from ferrule.passes.attend import find_attention, split_by_keys
from ferrule.passes.bytes import merge_offsets, round_to, skip_round_trips, tabulate_chains
from ferrule.passes.embeddings import gather_stored_rows
from ferrule.passes.fuse import fuse
from ferrule.passes.halving import halve_exact_weights
from ferrule.passes.integers import narrow_product
from ferrule.passes.layout import sink_reshapes, sink_transpose
from ferrule.passes.planes import keep_channels_first
from ferrule.passes.repeats import multiply_repeats_once
from ferrule.passes.rescaling import simplify_rescales
from ferrule.passes.sparsity import skip_zeros
from ferrule.passes.sums import shorten_sum

Pass = Callable[[Graph], Graph]


def pipeline(target: Target) -> dict[str, Pass]:
    """The passes by name, in order."""

    def optimize_body(node: Node, inputs: tuple[Value, ...]) -> tuple[Value, ...] | None:
        if not isinstance(node.op, Control):
            return None
        return apply_many(node.op.with_bodies(lambda body: optimize(body, target)), *inputs)

    return {
        "find_attention": find_attention,
        "row_by_rows": _rewrite(lower.row_by_rows),
        "sink_transpose": _rewrite(sink_transpose),
        "keep_channels_first": keep_channels_first,
        "split_by_keys": _rewrite(partial(split_by_keys, target=target)),
        "share_quantized_rows": simplify.share_quantized_rows,
        "fold_beta": _rewrite(simplify.fold_beta),
        "expand_power": _rewrite(simplify.expand_power),
        "find_rsqrt": _rewrite(simplify.find_rsqrt),
        "reshape_convolution": _rewrite(lower.reshape_convolution),
        "single_output": _rewrite(lower.single_output),
        "fold_padding": _rewrite(simplify.fold_padding),
        "narrow_product": _rewrite(partial(narrow_product, target=target)),
        "shorten_sum": _rewrite(shorten_sum),
        "simplify_rescales": partial(simplify_rescales, target=target),
        "tabulate_chains": tabulate_chains,
        "round_to": _rewrite(round_to),
        "skip_round_trips": skip_round_trips,
        "merge_offsets": _rewrite(merge_offsets),
        "pointwise_convolution": _rewrite(lower.pointwise_convolution),
        "multiply_repeats_once": _rewrite(multiply_repeats_once),
        "expose_padding": _rewrite(lower.expose_padding),
        "skip_zeros": partial(skip_zeros, target=target),
        "halve_exact_weights": partial(halve_exact_weights, target=target),
        "gather_stored_rows": partial(gather_stored_rows, target=target),
        "extremes_by_rows": _rewrite(lower.extremes_by_rows),
        "sink_reshapes": sink_reshapes,
        "optimize_bodies": _rewrite(optimize_body),
        "fuse": fuse,
    }


def optimize(graph: Graph, target: Target) -> Graph:
    """The result holds only views, concats, pads, control flow and `Fused` nodes."""
    optimized = reduce(lambda graph, run: run(graph), pipeline(target).values(), graph)
    optimized.verify(like=graph)
    return optimized


def _rewrite(rule: Rule) -> Pass:
    return lambda graph: graph.rewrite(rule)
