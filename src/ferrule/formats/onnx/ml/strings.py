"""Strings and maps, which programs lack, rewritten as numbers before a graph is imported.

Every string that a model can give is a constant of its file. So each gets a number, and tensors of
strings become tensors of those. A sequence of maps becomes the matrix of their values.
"""

from collections.abc import Iterable, Sequence, Set
from dataclasses import replace

import numpy as np

from ferrule.errors import blame, expect
from ferrule.formats.custom import find_custom
from ferrule.formats.onnx.messages import AttributeProto, GraphProto, NodeProto, TensorProto
from ferrule.formats.onnx.parser import domain_of, needed_nodes, node_name, reads
from ferrule.formats.source import TensorInfo

STRING, INT64 = TensorProto.STRING, TensorProto.INT64
ML = "ai.onnx.ml"
CLASS_LABELS = {
    "LinearClassifier": "classlabels_ints",
    "SVMClassifier": "classlabels_ints",
    "TreeEnsembleClassifier": "classlabels_int64s",
    "ZipMap": "classlabels_int64s",
}
FIRST, ALL = slice(1), slice(None)
# Which inputs are strings, for the operators that give some of those, and for those that do not.
MOVERS = {
    **dict.fromkeys(["ArrayFeatureExtractor", "Compress", "Gather", "GatherElements"], FIRST),
    **dict.fromkeys(["Expand", "Flatten", "GatherND", "Identity", "Reshape", "Slice"], FIRST),
    **dict.fromkeys(["Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"], FIRST),
    "Concat": ALL,
    "Where": slice(1, None),
}
READERS = {"Equal": ALL, "Shape": FIRST, "Size": FIRST}
MOST_CHARACTERS = 1 << 26  # in NumPy's array of all the strings, which pads each to the longest


class Labels:
    """Making one rewrites the nodes between these inputs and outputs, and what they declare."""

    def __init__(self, graph: GraphProto, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._numbers: dict[bytes, int] = {}
        self._keys: dict[str, tuple[int | str, ...]] = {}  # of each sequence of maps
        for x in (*graph.input, *graph.value_info):
            is_text = x.name in inputs and x.type.tensor_type.elem_type == STRING
            expect(not is_text, f"input {x.name!r}: inputs of type STRING are not supported")
        stored = [x for x in graph.initializer if x.name not in inputs]
        self._texts = {x.name for x in stored if self._number_tensor(x)}  # tensors of strings
        if self._texts or any(node.domain == ML for node in graph.node):
            for node in needed_nodes(graph.node, outputs, {*inputs, *(x.name for x in stored)}):
                self._rewrite(node)
            self._declare(graph)

    def described(self, info: TensorInfo) -> TensorInfo:
        """An output as the caller sees it."""
        if info.name not in self._texts:
            return replace(info, labels=self._keys.get(info.name, ()))
        strings = _decoded(self._numbers)
        longest = max([1, *map(len, strings)])
        fits = len(strings) * longest <= MOST_CHARACTERS
        expect(fits, f"{len(strings)} strings of up to {longest} characters are too many")
        return replace(info, dtype=np.dtype((np.str_, longest)), labels=strings)

    def _rewrite(self, node: NodeProto) -> None:
        domain, kind = domain_of(node.domain), node.op_type
        operator = f"{domain}:{kind}" if domain else kind
        with blame(f"node {node_name(node)!r} ({operator})"):
            is_known = domain in ("", ML) and not find_custom(operator)
            for name in self._keys.keys() & reads(node):
                expect(is_known and kind == "Identity", "reading maps is not supported")
                self._keys |= dict.fromkeys(node.output, self._keys[name])
            takes_text = not self._texts.isdisjoint(reads(node))
            expect(is_known or not takes_text, "tensors of type STRING are not supported here")
            if is_known and self._gives_text(node, takes_text):
                self._texts.update(node.output[:1] if kind in CLASS_LABELS else node.output)

    def _gives_text(self, node: NodeProto, takes_text: bool) -> bool:
        kind, given = node.op_type, {a.name: a for a in node.attribute}
        if takes_text and (places := MOVERS.get(kind) or READERS.get(kind)):
            texts = [name for name in node.input if name in self._texts]
            expect(texts == node.input[places], "it mixes strings and numbers")
            return kind in MOVERS
        if kind in ("LabelEncoder", "CategoryMapper"):
            return self._encoder(node, given, takes_text)
        if kind == "Cast" and takes_text and "to" in given and given["to"].i == STRING:
            given["to"].i = INT64
            return True
        if kind == "OneHotEncoder" and takes_text:
            expect("cats_strings" in given, "its input is strings, but its categories are not")
            self._number_list(given["cats_strings"], "cats_int64s")
            return False
        expect(not takes_text, "tensors of type STRING are not supported here")
        if kind in CLASS_LABELS:
            return self._classes(node, given)
        return kind == "Constant" and "value" in given and self._number_tensor(given["value"].t)

    def _classes(self, node: NodeProto, given: dict[str, AttributeProto]) -> bool:
        name, strings = CLASS_LABELS[node.op_type], given.get("classlabels_strings")
        keys: tuple[int | str, ...] = tuple(given[name].ints) if name in given else ()
        if is_text := strings is not None and bool(strings.strings):
            keys = _decoded(given["classlabels_strings"].strings)
            _remove(node, {name})
            self._number_list(given["classlabels_strings"], name)
        _remove(node, {"classlabels_strings"})
        if node.op_type == "ZipMap":
            self._keys |= dict.fromkeys(node.output, keys)
        return is_text and node.op_type != "ZipMap"

    def _encoder(self, node: NodeProto, given: dict[str, AttributeProto], takes_text: bool) -> bool:
        """All of them take the form of LabelEncoder's later versions."""
        strings = given.get("classes_strings") or given.get("cats_strings")
        if strings is not None:  # these map either way, as their input's type says
            numbers = given.get("cats_int64s") or node.attribute.add(
                type=AttributeProto.INTS, ints=range(len(strings.strings))
            )
            strings.name = "keys_strings" if takes_text else "values_strings"
            numbers.name = "values_int64s" if takes_text else "keys_int64s"
            given = {a.name: a for a in node.attribute}
        has_text = {side: self._number_side(given, side) for side in ("keys", "values")}
        expect(has_text["keys"] == takes_text, "only one of its keys and its input is strings")
        if has_text["values"]:
            tensor, string = given.get("default_tensor"), given.get("default_string")
            default = [
                *(tensor.t.string_data if tensor else ()),
                string.s if string else b"_Unused",
            ]
            _remove(node, {"default_tensor", "default_int64"})
            (number,) = self._numbered(default[:1])
            node.attribute.add(name="default_int64", type=AttributeProto.INT, i=number)
        return has_text["values"]

    def _number_side(self, given: dict[str, AttributeProto], side: str) -> bool:
        if strings := given.get(f"{side}_strings"):
            self._number_list(strings, f"{side}_int64s")
            return True
        return f"{side}_tensor" in given and self._number_tensor(given[f"{side}_tensor"].t)

    def _number_list(self, attribute: AttributeProto, name: str) -> None:
        numbers = self._numbered(attribute.strings)
        attribute.CopyFrom(AttributeProto(name=name, type=AttributeProto.INTS, ints=numbers))

    def _number_tensor(self, tensor: TensorProto) -> bool:
        if is_text := bool(tensor.data_type == STRING):
            tensor.data_type, tensor.int64_data[:] = INT64, self._numbered(tensor.string_data)
            tensor.ClearField("string_data")
        return is_text

    def _numbered(self, strings: Iterable[bytes]) -> list[int]:
        return [self._numbers.setdefault(text, len(self._numbers)) for text in strings]

    def _declare(self, graph: GraphProto) -> None:
        for x in (*graph.input, *graph.value_info, *graph.output):
            if x.name in self._texts and x.type.tensor_type.elem_type == STRING:
                x.type.tensor_type.elem_type = INT64
            elif x.name in self._keys:
                x.ClearField("type")
                x.type.tensor_type.elem_type = TensorProto.FLOAT
                x.type.tensor_type.shape.dim.add()
                x.type.tensor_type.shape.dim.add(dim_value=len(self._keys[x.name]))


def _decoded(strings: Iterable[bytes]) -> tuple[str, ...]:
    return tuple(text.decode(errors="replace") for text in strings)


def _remove(node: NodeProto, names: Set[str]) -> None:
    for attribute in [a for a in node.attribute if a.name in names]:
        node.attribute.remove(attribute)
