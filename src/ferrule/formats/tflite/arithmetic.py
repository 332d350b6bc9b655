"""Elementwise arithmetic of two tensors."""

from ferrule.formats.tflite.rounding import activate
from ferrule.formats.tflite.table import on_reals
from ferrule.graph import Value


@on_reals("ADD", hints=["pot_scale_int16"])
def add(a: Value, b: Value, *, fused_activation_function: int = 0) -> Value:
    return activate(a + b, fused_activation_function)


@on_reals("MUL")
def mul(a: Value, b: Value, *, fused_activation_function: int = 0) -> Value:
    return activate(a * b, fused_activation_function)
