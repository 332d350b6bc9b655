"""An attribute that is written out at its default means what it does when it is left out."""

from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import AttributeProto
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from ferrule.formats.onnx.parser import Parser
from ferrule.formats.onnx.registry import find_importer
from tests.onnx_format.helpers import assert_close, noise, run, single

FIRST_OPSET = 7
# Defaults that an importer spells otherwise. The last test shows that they mean the same.
SYNONYMS = [("linear", "bilinear"), ((), ["Tanh", "Tanh"])]


def schemas():
    """(operator, opset, {attribute: its default, which may be empty}) for each version in use."""
    versions = defaultdict(dict)
    for schema in get_all_operator_schema():
        defaults = {
            k: AttributeProto.FromString(a._default_value) for k, a in schema.attributes.items()
        }
        versions[schema.domain, schema.name][schema.since_version] = defaults
    for schema in onnx.defs.get_all_schemas_with_history():
        defaults = {name: a.default_value for name, a in schema.attributes.items()}
        versions[schema.domain, schema.name][schema.since_version] = defaults
    for (domain, name), history in versions.items():
        oldest = max((n for n in history if not domain and n <= FIRST_OPSET), default=0)
        for since, defaults in history.items():
            if since >= oldest:
                yield (
                    (f"{domain}:{name}", since, defaults)
                    if domain
                    else (name, max(since, FIRST_OPSET), defaults)
                )


def is_taken(importer, name, default):
    parser = Parser({}, None, {})
    if name not in importer.attributes:
        return parser.is_default(default, importer, set())
    ours, theirs = importer.attributes[name].default, parser.attribute(default, set())
    rounded = np.float32(ours) if isinstance(ours, float) else ours
    return np.array_equal(rounded, theirs) or (ours, theirs) in SYNONYMS


def attributes():
    for operator, opset, defaults in schemas():
        if importer := find_importer(operator, opset):
            yield from ((operator, importer, *pair) for pair in defaults.items())


def test_every_attribute_is_taken_at_its_default():
    checked = {
        (operator, name, is_taken(importer, name, default))
        for operator, importer, name, default in attributes()
        if default.type
    }
    assert {("Conv", "group", True), ("com.microsoft:QMoE", "quant_type", True)} <= checked
    assert not [(operator, name) for operator, name, taken in checked if not taken]


def test_no_attribute_of_com_microsoft_is_unknown():
    """Many of them have a default that only their description gives."""
    assert not [
        (operator, name)
        for operator, importer, name, _ in attributes()
        if operator.startswith("com.microsoft:")
        and name not in {*importer.attributes, *importer.defaults}
    ]


@pytest.mark.parametrize(
    ("operator", "inputs", "default"),
    [
        ("GridSample", [noise(1, 2, 3, 3), noise(1, 2, 2, 2)], {"mode": "bilinear"}),
        ("RNN", [noise(3, 1, 2), noise(1, 4, 2), noise(1, 4, 4)], {"activations": ["Tanh"] * 2}),
    ],
)
def test_synonyms(operator, inputs, default):
    written, omitted = (single(operator, *inputs, opset=16, **given) for given in (default, {}))
    assert_close(run(*written), run(*omitted), 0)
