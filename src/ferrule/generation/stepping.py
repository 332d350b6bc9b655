"""A decoder's file, recast as one step of generation.

Its inputs are the new `ids`, an empty `past` whose first axis counts the earlier tokens, and KV
caches with room to spare: one for all the layers whose heads are alike. Masks and positions are
made inside, new keys and values go straight into the caches, and only the last logits come out.
"""

import re
from collections.abc import Mapping, Sequence
from contextvars import copy_context
from dataclasses import replace
from functools import cache

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError, expect
from ferrule.formats import Source, TensorInfo
from ferrule.formats.common.small_floats import from_codes, to_codes
from ferrule.graph import Dim, Graph, Node, Value, apply, constant, origin, same
from ferrule.ops.caches import Extend, Splice, caches_are_whole
from ferrule.ops.halves import widened
from ferrule.ops.movement import Concat

PAST, PRESENT = re.compile(r"past(_key_values)?[._]"), re.compile(r"present(_key_values)?[._]")
BRANCH = "use_cache_branch"
FLOAT, INT = np.dtype(np.float32), np.dtype(np.int64)


class StepSource(Source):
    def __init__(self, source: Source, heads: int, head_size: int, is_in_place: bool) -> None:
        """The sizes stand in for those that the file leaves open."""
        self._source, self._is_in_place = source, is_in_place
        self.format, self.operators, self.state = source.format, source.operators, {}
        outputs = [y.name for y in source.outputs]
        pasts = [x for x in source.inputs if PAST.match(x.name)]
        expect(pasts, "it takes no past keys and values: export it with its KV cache")
        expect("logits" in outputs, "it is no decoder: it must give logits")
        expect(not source.state, "a decoder can neither keep a state nor draw random numbers")
        self._logits = outputs.index("logits")
        presents = {
            PRESENT.sub("", name): i for i, name in enumerate(outputs) if PRESENT.match(name)
        }

        groups: dict[tuple[int, int], list[tuple[TensorInfo, int]]] = {}
        for x in pasts:
            expect(PAST.sub("", x.name) in presents, f"no output continues the input {x.name!r}")
            if x.shape is None or len(x.shape) != 4 or x.computed_as.kind != "f":
                raise FerruleError(f"the input {x.name!r} is not [batch, heads, tokens, width]")
            a, b = (
                n if isinstance(n, int) else m
                for n, m in zip(x.shape[1::2], (heads, head_size), strict=True)
            )
            groups.setdefault((a, b), []).append((x, presents[PAST.sub("", x.name)]))
        self._groups = list(groups.values())

        self.inputs = [TensorInfo("ids", INT, (1, "tokens")), TensorInfo("past", INT, ("past", 0))]
        self.outputs = [TensorInfo("logits", FLOAT, None)]
        for i, ((a, b), members) in enumerate(groups.items()):
            self.inputs.append(TensorInfo(f"cache{i}", FLOAT, (len(members), 1, a, "capacity", b)))
            self.outputs.append(TensorInfo(f"fresh{i}", FLOAT, None))
        has_branch = any(x.name == BRANCH for x in source.inputs)
        self.metadata = replace(source.metadata, properties={"resumes": not has_branch})

    def build(self, feeds: Mapping[str, Value]) -> list[Value]:
        """After the logits come the new entries of each cache, unless they are in it already."""
        ids, past = feeds["ids"], feeds["past"].shape[0]
        tokens, caches = ids.shape[1], [feeds[x.name] for x in self.inputs[2:]]
        is_single = tokens == 1  # a guard, so that one token gets code of its own
        slots = [
            (x, output, held, i, ops.narrow(ops.squeeze(ops.narrow(held, 0, i, 1), 0), 2, 0, past))
            for group, held in zip(self._groups, caches, strict=True)
            for i, (x, output) in enumerate(group)
        ]
        given = {x.name: _as_input(prefix, x) for x, *_, prefix in slots}
        for x in (x for x in self._source.inputs if x.name not in given):
            given[x.name] = _as_input(_made(x, ids, past, is_single), x)
        (context := copy_context()).run(caches_are_whole.set, True)
        outputs = list(
            map(_as_floats, context.run(self._source.build, given), self._source.outputs)
        )

        logits, appends = outputs[self._logits], {}
        expect(
            logits.rank == 3, f"its logits of {list(logits.shape)} are not [batch, tokens, words]"
        )
        for x, output, held, i, prefix in slots:
            fits = outputs[output].shape == (*prefix.shape[:2], past + tokens, prefix.shape[3])
            expect(fits, f"the input {x.name!r} does not grow by one entry for each token")
            if _appends(outputs[output], prefix):
                appends[outputs[output]] = Extend(i, past), held
        last = _last_entry(logits, [outputs[output] for _, output, *_ in slots])
        step = Graph((), [ops.reshape(ops.cast(last, FLOAT), [-1])])
        if (
            self._is_in_place
            and len(appends) == len(slots)
            and all(y in step.readers for y in appends)
        ):

            def extend(node: Node, inputs: tuple[Value, ...]) -> Value | None:
                op, held = appends.get(node.outputs[0], (None, ids))
                return apply(op, inputs[1], held) if op else None

            return [*step.rewrite(extend).outputs, *(constant([], FLOAT) for _ in caches)]
        fresh = [
            [ops.narrow(outputs[i], 2, past, tokens) for _, i in group] for group in self._groups
        ]
        return [*step.outputs, *(ops.cast(ops.stack(each, 0), FLOAT) for each in fresh)]


def _as_input(x: Value, info: TensorInfo) -> Value:
    return to_codes(x, info.dtype) if info.is_small_float else ops.as_type(x, info.dtype)


def _as_floats(y: Value, info: TensorInfo) -> Value:
    """A source gives an output of bfloat16 as its bits."""
    return from_codes(y, info.dtype) if info.is_small_float else widened(y)


def _made(x: TensorInfo, ids: Value, past: Dim, is_single: bool) -> Value:
    """What an input besides the caches holds, for one sequence with no padding."""
    tokens = ids.shape[1]
    match x.name:
        case "input_ids":
            return ids
        case "attention_mask":
            return ops.full([1, past + tokens], 1, x.dtype)
        case "position_ids":
            return ops.unsqueeze(ops.iota(tokens) + past, 0)
        case "cache_position":
            return ops.iota(tokens) + past
        case "num_logits_to_keep" | "logits_to_keep":
            return ops.full([1] * len(x.shape or ()), 1, x.dtype)
        case "use_cache_branch":  # the branch with a past may have been traced for one token only
            return ops.full([1] * len(x.shape or ()), is_single, x.dtype)
    raise FerruleError(f"a decoder has nothing to give the input {x.name!r}")


def _appends(present: Value, prefix: Value) -> bool:
    """With no padding, a splice starts at the end of the cache."""
    is_joined = present.op == Concat(2) and len(present.operands) == 2
    return (is_joined or isinstance(present.op, Splice)) and present.operands[0] is prefix


def _last_entry(logits: Value, needed: Sequence[Value]) -> Value:
    """The last token's logits. What only they need is computed for that token alone."""
    whole = set(Graph((), needed).nodes)

    @cache
    def last(x: Value, axis: int | None) -> Value:
        if axis is None or same(x.shape[axis], 1):
            return x
        if not x.node or x.node in whole or not (found := x.node.op.for_entry(x.node, axis)):
            return ops.narrow(x, axis, x.shape[axis] - 1, 1)
        inputs = list(map(last, x.operands, found[1]))
        with origin(*x.node.sources):
            return apply(found[0], *inputs)

    return last(logits, 1)
