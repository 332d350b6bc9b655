"""Models of the domain `ai.onnx.ml`."""

from onnx import helper

from tests.onnx_format.helpers import parse, single

ML = "ai.onnx.ml"


def ml(operator, *inputs, version=3, **attributes):
    """As `single`. A classifier gets both its outputs."""
    outputs = 1 + operator.endswith("Classifier")
    model, feeds = single(f"{ML}:{operator}", *inputs, outputs=outputs, **attributes)
    model.opset_import.append(helper.make_opsetid(ML, version))
    return model, feeds


def graph(text, version=3, **weights):
    model = parse(text, **weights)
    model.opset_import.append(helper.make_opsetid(ML, version))
    return model
