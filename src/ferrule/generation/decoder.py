"""`Decoder`: the loop that generates tokens, and the KV caches that it keeps between calls."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule import formats
from ferrule.compiler.cache import Cache
from ferrule.errors import NO_MEMORY, FerruleError, blame, expect
from ferrule.formats import Source
from ferrule.generation.folder import Folder
from ferrule.generation.sampling import Sampler, is_count
from ferrule.graph import Array
from ferrule.locks import new_lock
from ferrule.model import Model
from ferrule.runtime import aligned_empty
from ferrule.runtime.memory import expect_room
from ferrule.variants.network import Network
from ferrule.variants.options import Options

CHUNK = 256  # tokens of a prompt in one step, which bounds the workspace
SPARE = 128  # tokens that a cache has room for when it starts, past the prompt
MOST_IDLE = 4  # caches


@dataclass(frozen=True)
class AsStep:
    """Recasts a decoder's file: see `stepping.py`, which a warm start does not import."""

    heads: int
    head_size: int
    is_in_place: bool

    def __call__(self, source: Source) -> Source:
        from ferrule.generation.stepping import StepSource

        return StepSource(source, self.heads, self.head_size, self.is_in_place)


def step_network(folder: Folder, options: Options, disk: Cache | None = None) -> Network:
    is_whole = not (options.shapes or options.inputs or options.outputs)
    expect(is_whole, "a decoder runs the whole model, so it takes no inputs, outputs or shapes")
    step = AsStep(folder.settings.heads, folder.settings.head_size, options.engine == "native")
    file = formats.fetch(folder.model)
    with blame(file.name):
        return Network(file, options, disk=disk, adapter=step)


def examples(model: Model) -> Iterator[dict[str, Array]]:
    """Feeds for each of a step's two variants: for one token, and for a prompt."""
    return (KVCache(model).feeds([0] * tokens) for tokens in (1, 2))


class Decoder:
    """A language model, from a folder or `hf://owner/repo[/file.onnx]`, with `load`'s options."""

    def __init__(
        self, source: str | os.PathLike[str], threads: int | None = None, **options: Any
    ) -> None:
        checked = Options.checked(threads=threads, **options)
        checked.runnable_target()
        self.folder = Folder(source)
        self._settings = self.folder.settings
        self._model = Model(step_network(self.folder, checked))
        self._idle: list[KVCache] = []  # the latest last
        self._lock, self._is_compiled = new_lock(), checked.engine != "native"

    @property
    def context(self) -> int | None:
        """The most tokens in a text, if the model's settings say."""
        return self._settings.context

    @property
    def stops(self) -> tuple[int, ...]:
        """The model's own end tokens."""
        return self._settings.stops

    def generate(
        self,
        ids: Sequence[int],
        max_tokens: int = 64,
        stop: Iterable[int] | None = None,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        seed: int | None = None,
    ) -> Iterator[int]:
        """The tokens that follow `ids`, up to one in `stop`, which is left out.

        `stop=None` means the model's own end tokens. At temperature 0 each token is the likeliest.
        """
        with blame(self.folder.name):
            prompt = self._checked("ids", ids)
            expect(prompt, "ids is empty")
            self._expect_room(len(prompt))
            expect(
                is_count(max_tokens),
                f"max_tokens must be a whole number from 0 on, not {max_tokens!r}",
            )
            stops = set(self.stops if stop is None else self._checked("stop", stop))
            return self._tokens(prompt, max_tokens, stops, Sampler(temperature, top_k, top_p, seed))

    def logits(self, ids: Sequence[int]) -> Array:
        """The scores of the token that follows `ids`."""
        with blame(self.folder.name):
            expect(text := self._checked("ids", ids), "ids is empty")
            self._expect_room(len(text))
        cache = self._take(text)
        try:
            return cache.logits(text)
        finally:
            self._give_back(cache)

    def cached(self, ids: Sequence[int]) -> int:
        """How many of these tokens a call would now reuse, and not compute."""
        with blame(self.folder.name):
            text = self._checked("ids", ids)
        return max((cache.reusable(text) for cache in self._idle[:]), default=0)

    def compile(self) -> None:
        """Get the code for a prompt and for one token now, so that no later call waits."""
        if not self._is_compiled:
            for feeds in examples(self._model):
                self._model.plan(feeds)
            self._is_compiled = True

    def _tokens(
        self, text: list[int], most: int, stops: set[int], sample: Sampler
    ) -> Iterator[int]:
        cache = self._take(text)
        try:
            for count in range(most):
                with blame(self.folder.name):
                    self._expect_room(len(text))
                if count == 1:
                    self.compile()
                logits = cache.step(text[-1:]) if count else cache.logits(text)
                with blame(self.folder.name):
                    text.append(sample(logits))
                if text[-1] in stops:
                    return
                yield text[-1]
        finally:
            self._give_back(cache)

    def _take(self, text: list[int]) -> KVCache:
        """A call has a cache to itself: the idle one that holds the most of its text."""
        with self._lock:
            if not self._idle:
                return KVCache(self._model)
            best = max(self._idle[::-1], key=lambda cache: cache.reusable(text))
            self._idle.remove(best)
            del self._idle[:-MOST_IDLE]
            return best

    def _give_back(self, cache: KVCache) -> None:
        """With no lock, since the garbage collector may close a generator while that is held."""
        self._idle.append(cache)

    def _checked(self, name: str, tokens: Iterable[int]) -> list[int]:
        is_listed = np.iterable(tokens) and not isinstance(tokens, str | bytes)
        expect(is_listed, f"{name} must be a list of ints, not {type(tokens).__name__}")
        listed, count = list(tokens), self._settings.vocabulary
        for token in listed:
            if not (type(token) is int or is_count(token)) or not 0 <= token < count:
                raise FerruleError(
                    f"{name} holds {token!r}, but tokens are ints from 0 to {count - 1}"
                )
        return list(map(int, listed))

    def _expect_room(self, tokens: int) -> None:
        if self.context and tokens > self.context:
            raise FerruleError(
                f"a text of {tokens} tokens is past the model's context of {self.context}"
            )


class KVCache:
    """The keys and values of one text."""

    def __init__(self, model: Model) -> None:
        self._model, self._tokens = model, list[int]()
        self._resumes = model.network.interface.metadata.properties["resumes"]
        shapes = {
            x.name: [n if isinstance(n, int) else 0 for n in x.shape or ()]
            for x in model.inputs[2:]
        }
        self._arrays: dict[str, Array] = {
            name: np.empty(shape, np.float32) for name, shape in shapes.items()
        }
        self._capacity = 0

    def reusable(self, text: Sequence[int]) -> int:
        """How many of its first tokens need no step. The last always does, for its logits."""
        earlier = text[:-1]
        pairs = enumerate(zip(self._tokens, earlier, strict=False))
        held = next((i for i, (a, b) in pairs if a != b), min(len(self._tokens), len(earlier)))
        return held if self._resumes or held == len(earlier) else 0

    def logits(self, text: list[int]) -> Array:
        """Become the cache of `text`, and give the logits of what follows it."""
        start, chunk = self.reusable(text), CHUNK if self._resumes else len(text)
        del self._tokens[start:]
        self._reserve(len(text))
        for at in range(start, len(text), chunk):
            logits = self.step(text[at : at + chunk])
        return logits

    def step(self, tokens: list[int]) -> Array:
        start = len(self._tokens)
        logits, *fresh = self._model.run(self.feeds(tokens)).values()
        for array, entries in zip(self._arrays.values(), fresh, strict=True):
            if entries.size:
                array[..., start : start + len(tokens), :] = entries
        self._tokens += tokens
        return logits

    def feeds(self, tokens: list[int]) -> dict[str, Array]:
        self._reserve(len(self._tokens) + len(tokens))
        past = np.empty((len(self._tokens), 0), np.int64)
        return {"ids": np.array([tokens], np.int64), "past": past, **self._arrays}

    def _reserve(self, tokens: int) -> None:
        """It grows by half, so that all its copying adds up to a few times its size."""
        if tokens <= self._capacity:
            return
        capacity, held = max(tokens + SPARE, self._capacity * 3 // 2), len(self._tokens)
        for name, old in self._arrays.items():
            shape = (*old.shape[:3], capacity, old.shape[4])
            try:
                expect_room(size := int(np.prod(shape)) * old.itemsize)
                new = aligned_empty(size).view(old.dtype).reshape(shape)
            except MemoryError as error:
                raise FerruleError(f"{NO_MEMORY}: {error}") from error
            new[..., :held, :] = old[..., :held, :]
            self._arrays[name] = new
        self._capacity = capacity
