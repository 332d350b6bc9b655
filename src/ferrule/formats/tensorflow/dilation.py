"""TensorFlow writes a dilated convolution as SpaceToBatchND, a convolution and BatchToSpaceND."""

from collections.abc import Collection
from dataclasses import replace

from ferrule import ops
from ferrule.formats.common.moves import pairs_of
from ferrule.formats.tensorflow.blocks import Ref, TfStep, source_of
from ferrule.formats.tensorflow.layers import depthwise_filter, grouped_conv
from ferrule.formats.tensorflow.registry import TfImporter
from ferrule.graph import Value

SPATIAL_AXES = {"Conv2D": 2, "DepthwiseConv2dNative": 2, "Conv3D": 3}


def _dilated(
    x: Value, weights: Value, pads: Value, crops: Value, *, rates: list[int], depthwise: bool
) -> Value:
    """Cropping the output is cropping the input, so the crops cancel against the pads."""
    ops.expect(pads.size == crops.size, f"{pads.size} pads for {crops.size} crops")
    pairs = zip(pairs_of(pads), pairs_of(crops), strict=True)
    net = [(before - early, after - late) for (before, after), (early, late) in pairs]
    is_line = x.rank + 1 == weights.rank  # a 1-D convolution is a 2-D one over a single row
    if is_line:
        x, rates, net = ops.unsqueeze(x, 1), [1, *rates], [(0, 0), *net]
    x = ops.pad(x, [(0, 0), *((min(a, 0), min(b, 0)) for a, b in net), (0, 0)])
    grown = [(max(a, 0), max(b, 0)) for a, b in net]
    window = ops.Window.of(weights.shape[:-2], dilations=rates, pads=grown)
    y = grouped_conv(x, depthwise_filter(weights) if depthwise else weights, window)
    return ops.squeeze(y, 1) if is_line else y


DILATED = TfImporter(_dilated)


def fold_dilations(steps: dict[str, TfStep], given: Collection[Ref]) -> None:
    """Replace each BatchToSpaceND that ends the pattern. `steps` keeps its order."""

    def producer(ref: Ref, *operators: str) -> TfStep | None:
        ref = source_of(ref, steps, given)
        step = None if ref in given else steps[ref.node]
        return step if step and step.importer and step.operator in operators else None

    def numbers(ref: Ref) -> list[int] | None:
        value = (step := producer(ref, "Const")) and step.attributes["value"]
        return ops.ints(value) if isinstance(value, Value) else None

    def fold(end: TfStep) -> TfStep | None:
        squeeze = producer(end.inputs[0], "Squeeze")
        conv = producer((squeeze or end).inputs[0], *SPATIAL_AXES)
        expand = conv and producer(conv.inputs[0], "ExpandDims")
        start = conv and producer((expand or conv).inputs[0], "SpaceToBatchND")
        if not (conv and start and _is_plain(conv)) or bool(squeeze) != bool(expand):
            return None
        if squeeze and expand:
            axes = (squeeze.attributes.get("squeeze_dims"), numbers(expand.inputs[1]))
            if conv.operator == "Conv3D" or not all(axis in ([1], [-3]) for axis in axes):
                return None
        rates = numbers(start.inputs[1])
        if not rates or rates != numbers(end.inputs[1]):
            return None
        if len(rates) + bool(squeeze) != SPATIAL_AXES[conv.operator]:
            return None
        inputs = (start.inputs[0], conv.inputs[1], start.inputs[2], end.inputs[2])
        attributes = {"rates": rates, "depthwise": conv.operator.startswith("Depthwise")}
        after = start.after + conv.after + end.after
        return replace(end, inputs=inputs, after=after, attributes=attributes, importer=DILATED)

    for name, step in steps.items():
        if step.operator == "BatchToSpaceND" and step.importer not in (None, DILATED):
            steps[name] = fold(step) or step


def _is_plain(conv: TfStep) -> bool:
    attributes = conv.attributes
    steps = {*attributes["strides"], *attributes.get("dilations", ())}
    channels_last = attributes.get("data_format", "C").endswith("C")
    return steps == {1} and channels_last and attributes["padding"] == "VALID"
