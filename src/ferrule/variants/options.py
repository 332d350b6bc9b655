"""`load`'s options, checked."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Literal

import numpy as np

from ferrule.codegen import Target
from ferrule.errors import FerruleError, expect
from ferrule.formats import Selection

ENGINES = ("native", "reference")
MOST_THREADS = 256

Pins = Mapping[str, Sequence[int | None]]


@dataclass(frozen=True)
class Options:
    threads: int | None = None
    engine: str = "native"
    inputs: tuple[str, ...] | None = None
    outputs: tuple[str, ...] | None = None
    signature: str | None = None
    target: str | None = None
    shapes: Pins = field(default_factory=dict)
    cache: str | Literal[False] | None = None
    compile: bool = True
    seed: int | None = None

    @staticmethod
    def checked(**given: Any) -> Options:
        options = Options(**given)
        engine, threads = options.engine, options.threads
        expect(engine in ENGINES, f"unknown engine {engine!r}: choose from {', '.join(ENGINES)}")
        is_count = threads is None or (
            isinstance(threads, Integral) and 0 < threads <= MOST_THREADS
        )
        expect(is_count, f"threads must be a number from 1 to {MOST_THREADS}, not {threads!r}")
        is_flag = isinstance(options.compile, bool)
        expect(is_flag, f"compile must be True or False, not {options.compile!r}")
        seed = options.seed
        is_seed = seed is None or (isinstance(seed, Integral) and 0 <= int(seed) < 2**64)
        expect(is_seed, f"seed must be a whole number from 0 to 2**64 - 1, not {seed!r}")
        plain: dict[str, Any] = {
            "threads": threads and int(threads),
            "seed": seed if seed is None else int(seed),
            "inputs": _names("inputs", options.inputs),
            "outputs": _names("outputs", options.outputs),
            "shapes": _pins(options.shapes),
            "cache": _folder(options.cache),
        }
        return Options(**given | plain)

    @property
    def selection(self) -> Selection:
        return Selection(self.inputs, self.outputs, self.signature)

    def runnable_target(self) -> Target:
        cpu = Target.named(self.target)
        expect(cpu.runs_here, f"this CPU cannot run code for the target {self.target!r}")
        return cpu


def parse_pins(texts: Iterable[str]) -> Pins:
    """`load`'s `shapes`, from texts such as "input_ids=1,?"."""
    pins = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        dims = [size.strip() for size in sizes.split(",")] if sizes else []
        is_pin = name and all(re.fullmatch(r"\?|[0-9]{1,18}", dim) for dim in dims)
        expect(is_pin, f"expected a name and sizes, such as input_ids=1,? and not {text!r}")
        expect(name not in pins, f"{name!r} is given twice")
        pins[name] = tuple(None if dim == "?" else int(dim) for dim in dims)
    return pins


def _names(option: str, names: Sequence[str] | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed = [names] if isinstance(names, str) or not np.iterable(names) else list(names)
    if not all(isinstance(name, str) for name in listed):
        raise FerruleError(f"{option} must be a list of tensor names, not {names!r}")
    return tuple(map(str, listed))


def _pins(shapes: object) -> Pins:
    def is_shape(shape: Any) -> bool:
        is_listed = isinstance(shape, list | tuple) or np.ndim(shape) == 1
        return is_listed and all(
            n is None or (isinstance(n, Integral) and int(n) >= 0) for n in shape
        )

    shapes = {} if shapes is None else shapes
    if not isinstance(shapes, Mapping) or not all(map(is_shape, shapes.values())):
        raise FerruleError(f"shapes must map inputs to tuples of sizes and None, not {shapes!r}")
    return {name: tuple(n if n is None else int(n) for n in dims) for name, dims in shapes.items()}


def _folder(cache: object) -> str | Literal[False] | None:
    if cache is None or cache is False:
        return cache
    if not isinstance(cache, str | os.PathLike) or not (name := os.fsdecode(cache)) or "\0" in name:
        raise FerruleError(f"cache must be a folder or False, not {cache!r}")
    return os.path.abspath(os.path.expanduser(name))
