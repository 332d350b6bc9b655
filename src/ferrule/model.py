"""`load` and `Model`."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from ferrule import formats
from ferrule.codegen import Target
from ferrule.compiler.cache import Cache, KernelCache
from ferrule.compiler.link import Probe
from ferrule.errors import FerruleError, blame
from ferrule.formats import ModelFile, Selection, TensorInfo
from ferrule.formats.custom import REGISTERED, UserOperator, read_using
from ferrule.graph import Array, DType
from ferrule.interface import Interface
from ferrule.locks import new_lock
from ferrule.runtime import Plan, machine
from ferrule.variants import MOST_VARIANTS, Runner, Tracer, Variants, reference_runner

ENGINES = ("native", "reference")
MOST_THREADS = 256


def load(
    source: str | os.PathLike[str] | bytes,
    threads: int | None = None,
    engine: str = "native",
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    target: str | None = None,
) -> Model:
    """Load an ONNX, TFLite or TensorFlow model from a path, bytes or `hf://owner/repo/path`.

    `threads` defaults to the CPUs that this process may use. `engine="reference"` runs the NumPy
    kernels. `inputs` and `outputs` cut the graph at named tensors, and `signature` picks one of a
    TFLite file's. `target` compiles for a lesser CPU than this one, such as "x86-64".
    """
    if engine not in ENGINES:
        raise FerruleError(f"unknown engine {engine!r}: choose from {', '.join(ENGINES)}")
    if threads is not None and not (isinstance(threads, Integral) and 0 < threads <= MOST_THREADS):
        raise FerruleError(f"threads must be a number from 1 to {MOST_THREADS}, not {threads!r}")
    selection = Selection(_names("inputs", inputs), _names("outputs", outputs), signature)
    _runnable(target)
    file = formats.fetch(source)
    with blame(file.name):
        return Model(file, selection, engine, threads and int(threads), target)


def _runnable(target: str | None) -> Target:
    if not (cpu := Target.named(target)).runs_here:
        raise FerruleError(f"this CPU cannot run code for the target {target!r}")
    return cpu


def _names(option: str, names: Sequence[str] | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed = [names] if isinstance(names, str) or not np.iterable(names) else list(names)
    if not all(isinstance(name, str) for name in listed):
        raise FerruleError(f"{option} must be a list of tensor names, not {names!r}")
    return tuple(map(str, listed))


def _unpickle(fields: dict[str, Any]) -> Model:
    """Stored pickles name this function, so it keeps its name and reads every older form."""
    folder = fields["folder"] and Path(fields["folder"])
    file = ModelFile(fields["name"], folder, io.BytesIO(fields["data"]))
    selection = Selection(fields["inputs"], fields["outputs"], fields["signature"])
    options = fields["engine"], fields["threads"], fields["target"]
    with blame(file.name):
        names = fields.get("custom", list(REGISTERED))
        if missing := [name for name in names if name not in REGISTERED]:
            raise FerruleError(f"register the custom operators {missing} before unpickling it")
        model = Model(file, selection, *options, {name: REGISTERED[name] for name in names})
    model._state = [fields["state"][name] for name in model._interface.state]
    return model


class Model:
    """A loaded model. `load` makes one."""

    def __init__(
        self,
        file: ModelFile,
        selection: Selection,
        engine: str,
        threads: int | None,
        target: str | None,
        operators: Mapping[str, UserOperator] = REGISTERED,
    ) -> None:
        self._file, self._name = file, file.name
        self._options = vars(selection) | {"engine": engine, "threads": threads, "target": target}
        self._threads = threads or min(machine.cpu_count(), MOST_THREADS)
        cpu, custom = _runnable(target), dict(operators)
        self._source = source = cache(
            lambda: read_using(custom, lambda: formats.read(file.read(), file.folder, selection))
        )
        key = (str(cpu), cpu.feature_flags), file.digest, selection
        stored = Cache(*key).read_interface() if engine == "native" else None
        if stored and custom.keys() & stored["operators"]:
            stored = None
        self._interface = face = Interface.from_json(stored) if stored else Interface.of(source())
        self._options["custom"] = sorted(custom.keys() & face.operators)
        self._input_names = [info.name for info in face.inputs]
        self._output_names = [info.name for info in face.outputs]

        self._tracer = Tracer(source, [*self._input_names, *face.state])
        if not stored:
            self._check_if_static()
        self._variants = None
        if engine == "native":
            labels = [[str(dim) for dim in info.shape or ()] for info in face.inputs]
            labels += [[] for _ in face.state]
            disk = Cache(*key) if stored else self._new_cache(key)
            self._variants = Variants(self._tracer, labels, cpu, self._threads, disk)
        self._runners: dict[Hashable, Runner] = {}
        self._latest: tuple[list[tuple[str, tuple[int, ...], DType]], Runner | None] = [], None
        self._lock = new_lock()  # held while compiling, and through any call with state
        self._state = list(face.state.values())

    def _new_cache(self, key: tuple[object, ...]) -> Cache:
        if self._options["custom"]:
            return KernelCache(key[0])
        if side := self._source().side_digest:  # the file alone does not say what the model is
            return Cache(*key, side)
        (disk := Cache(*key)).write_interface(self._interface.to_json())
        return disk

    @property
    def inputs(self) -> list[TensorInfo]:
        return list(self._interface.inputs)

    @property
    def outputs(self) -> list[TensorInfo]:
        return list(self._interface.outputs)

    @property
    def format(self) -> str:
        return self._interface.format

    @property
    def operators(self) -> dict[str, int]:
        """How many of each of the file's operators the outputs need."""
        return dict(self._interface.operators)

    @property
    def files(self) -> list[Path]:
        """The model's file and its side files. A model given as bytes has none."""
        with blame(self._name):
            return self._file.paths

    @property
    def threads(self) -> int:
        return self._threads

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs by name, in the model's order. They are the caller's to keep."""
        try:
            # A small model takes less time than checking its inputs. So inputs that are just like
            # the last ones go straight through.
            expected, runner = self._latest
            if expected and type(feeds) is dict and len(feeds) == len(expected):
                arrays = []
                for name, shape, dtype in expected:
                    x = feeds.get(name)
                    if type(x) is not np.ndarray or x.shape != shape or x.dtype != dtype:
                        break
                    arrays.append(x if x.flags.c_contiguous else x.copy())
                else:
                    results = runner(arrays) if runner else self._run_checked(arrays)
                    return dict(zip(self._output_names, results))  # noqa: B905
            arrays = self._interface.check(feeds)
            results = self._run_checked(arrays)
            self._remember(arrays)
            return dict(zip(self._output_names, results, strict=True))
        except FerruleError:
            with blame(self._name):
                raise

    def reset(self) -> None:
        """Forget the state that a recurrent model keeps between calls."""
        with self._lock:
            self._state = list(self._interface.state.values())

    def plan(self, feeds: Mapping[str, Any]) -> Plan:
        """Compile for these inputs without running, and describe the result."""
        with blame(self._name), self._lock:
            if not self._variants:
                raise FerruleError("the reference engine compiles nothing, so it has no plan")
            return self._variants.plan(self._interface.check(feeds) + self._state)

    def __reduce__(self) -> tuple[Any, ...]:
        """The file's bytes, the options and the state. Code is compiled where it arrives."""
        with blame(self._name), self._lock:
            state = dict(zip(self._interface.state, self._state, strict=True))
            folder = self._file.folder and str(self._file.folder)
            fields = {"name": self._name, "folder": folder, "data": self._file.read()}
        return _unpickle, (fields | self._options | {"state": state},)

    def __repr__(self) -> str:
        return f"<ferrule.Model {self._name!r}: {self._input_names} -> {self._output_names}>"

    def _probed(self, feeds: Mapping[str, Any], probe: Probe) -> Callable[[], list[Array]]:
        """For `ferrule.profiling`: a call on these inputs that reports to `probe`."""
        with blame(self._name), self._lock:
            if not self._variants:
                raise FerruleError("the reference engine compiles nothing, so it has no steps")
            arrays = self._interface.check(feeds) + self._state
            runner = self._variants.probed(arrays, probe)

        def call() -> list[Array]:
            try:
                return runner(arrays)
            except FerruleError:  # `blame` is too slow to enter on every call
                with blame(self._name):
                    raise

        return call

    def _check_if_static(self) -> None:
        arrays = []
        for info in self._interface.inputs:
            sizes = [dim for dim in info.shape or () if isinstance(dim, int)]
            if info.shape is None or len(sizes) < len(info.shape):
                return
            try:
                arrays.append(np.broadcast_to(np.zeros((), info.dtype), sizes))
            except ValueError as error:
                raise FerruleError(f"input {info.name!r} cannot have the shape {sizes}") from error
        self._tracer.check([*arrays, *self._interface.state.values()])

    def _run_checked(self, arrays: list[Array]) -> list[Array]:
        if self._state:
            with self._lock:
                results = self._runner(arrays + self._state)(arrays + self._state)
                self._state = results[len(self._output_names) :]
            return results[: len(self._output_names)]
        return self._runner(arrays)(arrays)

    def _remember(self, arrays: list[Array]) -> None:
        """The latest inputs' types, with their runner if those alone decide it."""
        is_plain = not (self._state or self._tracer.deciding)
        named = zip(self._input_names, arrays, strict=True)
        runner = self._runners.get(self._key(arrays)) if is_plain else None
        self._latest = [(name, x.shape, x.dtype) for name, x in named], runner

    def _key(self, arrays: list[Array]) -> Hashable:
        contents = [(i, arrays[i].tobytes()) for i in self._tracer.deciding]
        return *[array.shape for array in arrays], *contents

    def _runner(self, arrays: list[Array]) -> Runner:
        if runner := self._runners.get(self._key(arrays)):
            return runner
        with self._lock:
            variants = self._variants
            runner = variants.runner(arrays) if variants else reference_runner(self._tracer, arrays)
            if len(self._runners) >= MOST_VARIANTS:
                del self._runners[next(iter(self._runners))]
            self._runners[self._key(arrays)] = runner
        return runner
