"""Faults to plant in kernels and passes. Each takes pytest's `monkeypatch`."""

from dataclasses import replace

from ferrule import passes
from ferrule.graph import apply, size_of
from ferrule.kernels import products
from ferrule.kernels.pointwise import EMITTERS
from ferrule.ops.reductions import Softmax


def wrong_function(patch, name, spoil):
    right = EMITTERS[name]
    patch.setitem(EMITTERS, name, lambda *xs: spoil(right(*xs)))


def inexact_tanh(patch):
    wrong_function(patch, "tanh", lambda y: y * 1.0001)


def wrong_product(patch, spoil):
    right = products.emit_matmul

    def emit(k, out, *arguments):
        spoil(k, out)
        right(k, out, *arguments)

    patch.setattr(products, "emit_matmul", emit)


def stray_write(patch, place):
    """`place` turns the size of a product's result into the element to write."""

    def spoil(k, out):
        out.result.pointer[k.dim(place(size_of(out.shape)))] = k.constant(1, out.result.dtype, 1)

    wrong_product(patch, spoil)


def first_row_unwritten(patch):
    def spoil(k, out):
        store = out.store

        def skipping(at, span, x):
            with k.when(k.index(at[-2]) > 0):
                store(at, span, x)

        out.store = skipping

    wrong_product(patch, spoil)


def after_pass(patch, name, rule):
    """Make `rule` a part of the named pass."""
    right = passes.pipeline

    def pipeline(target):
        found = right(target)
        return found | {name: lambda graph: found[name](graph).rewrite(rule)}

    patch.setattr(passes, "pipeline", pipeline)


def wrong_beta(patch, factor=1.001):
    def rule(node, inputs):
        if isinstance(node.op, Softmax) and node.op.beta != 1:
            return apply(replace(node.op, beta=node.op.beta * factor), *inputs)

    after_pass(patch, "fold_beta", rule)
