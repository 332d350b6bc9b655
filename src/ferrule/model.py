"""`load` and `Model`."""

from __future__ import annotations

import os
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import fields as fields_of
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ferrule import formats
from ferrule.errors import FerruleError, blame
from ferrule.formats import ModelFile, TensorInfo
from ferrule.formats.custom import REGISTERED
from ferrule.graph import Array, DType
from ferrule.locks import new_lock
from ferrule.runtime import Plan, Runner, machine
from ferrule.variants.dispatch import MOST_VARIANTS, Variants
from ferrule.variants.network import Network
from ferrule.variants.options import MOST_THREADS, Options, Pins

if TYPE_CHECKING:
    from ferrule.variants.reference import Reference


def load(
    source: str | os.PathLike[str] | bytes,
    threads: int | None = None,
    engine: str = "native",
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    target: str | None = None,
    *,
    shapes: Pins | None = None,
    cache: str | os.PathLike[str] | Literal[False] | None = None,
    compile: bool = True,
) -> Model:
    """Load an ONNX, TFLite or TensorFlow model from a path, bytes or `hf://owner/repo/path`.

    `threads` defaults to the CPUs that this process may use. `engine="reference"` runs the NumPy
    kernels. `inputs` and `outputs` cut the graph at named tensors, and `signature` picks one of a
    TFLite file's. `target` compiles for a lesser CPU than this one, such as "x86-64".

    `shapes` pins sizes that the file leaves open, as in `{"ids": (1, None)}`. `cache` is the folder
    for compiled code, or False for none; a model given as bytes has none by default. With
    `compile=False`, a call that no stored code serves raises an error.
    """
    options = Options.checked(
        threads=threads,
        engine=engine,
        inputs=inputs,
        outputs=outputs,
        signature=signature,
        target=target,
        shapes=shapes,
        cache=cache,
        compile=compile,
    )
    options.runnable_target()
    file = formats.fetch(source)
    with blame(file.name):
        return Model(Network(file, options))


def _unpickle(fields: dict[str, Any]) -> Model:
    """Stored pickles name this function, so it keeps its name and reads every released form."""
    # Version 1 lacks these two, and the options `shapes`, `cache` and `compile`.
    fields = {"is_from_disk": fields["folder"] is not None, "side_digest": None} | fields
    folder = fields["folder"] and Path(fields["folder"])
    file = ModelFile(fields["name"], fields["data"], folder, fields["is_from_disk"])
    options = Options(**{f.name: fields[f.name] for f in fields_of(Options) if f.name in fields})
    with blame(file.name):
        if missing := [name for name in fields["custom"] if name not in REGISTERED]:
            raise FerruleError(f"register the custom operators {missing} before unpickling it")
        options.runnable_target()
        network = Network(file, options, {name: REGISTERED[name] for name in fields["custom"]})
        if fields["side_digest"] not in (None, network.side_digest):
            raise FerruleError(f"its side files in {folder} have changed since it was pickled")
    model = Model(network)
    model._state = [fields["state"][name] for name in network.interface.state]
    return model


def _engine(network: Network, threads: int) -> Variants | Reference:
    if network.options.engine == "native":
        return Variants(network.shelf, lambda: network.builder, threads)
    from ferrule.variants.reference import Reference

    return Reference(network.tracer)


class Model:
    """A loaded model. `load` makes one."""

    def __init__(self, network: Network) -> None:
        self.network, options = network, network.options
        self._threads = options.threads or min(machine.cpu_count(), MOST_THREADS)
        self._input_names = [info.name for info in network.interface.inputs]
        self._output_names = [info.name for info in network.interface.outputs]
        self._engine = _engine(network, self._threads)
        self._runners: dict[Hashable, Runner] = {}
        self._latest: tuple[list[tuple[str, tuple[int, ...], DType]], Runner | None] = [], None
        self._state = list(network.interface.state.values())
        self._turn = new_lock()  # held through any call with state

    @property
    def inputs(self) -> list[TensorInfo]:
        return list(self.network.interface.inputs)

    @property
    def outputs(self) -> list[TensorInfo]:
        return list(self.network.interface.outputs)

    @property
    def format(self) -> str:
        return self.network.interface.format

    @property
    def operators(self) -> dict[str, int]:
        """How many of each of the file's operators the outputs need."""
        return dict(self.network.interface.operators)

    @property
    def files(self) -> list[Path]:
        """The model's file and its side files. A model given as bytes has none."""
        with blame(self.network.name):
            return self.network.file.paths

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
            arrays = self.network.interface.check(feeds)
            results = self._run_checked(arrays)
            self._remember(arrays)
            return dict(zip(self._output_names, results, strict=True))
        except FerruleError:
            with blame(self.network.name):
                raise

    def reset(self, names: Container[str] | None = None) -> None:
        """Forget the state that a recurrent model keeps between calls, or these parts of it."""
        with self._turn:
            pairs = zip(self.network.interface.state.items(), self._state, strict=True)
            self._state = [x if names is None or name in names else now for (name, x), now in pairs]

    def arguments(self, feeds: Mapping[str, Any]) -> list[Array]:
        """What a call would give its program: the checked inputs, and then the present state."""
        return self.network.interface.check(feeds) + self._state

    def plan(self, feeds: Mapping[str, Any]) -> Plan:
        """Compile for these inputs, and describe the result. The state does not change."""
        with blame(self.network.name):
            if not isinstance(self._engine, Variants):
                raise FerruleError("the reference engine compiles nothing, so it has no plan")
            return self._engine.plan(self.arguments(feeds))

    def __reduce__(self) -> tuple[Any, ...]:
        """The file's bytes, the options and the state. Code is compiled where it arrives."""
        network, file = self.network, self.network.file
        with blame(network.name):
            fields = {
                "name": file.name,
                "folder": file.folder and str(file.folder),
                "data": file.whole(),
                "is_from_disk": file.is_from_disk,
                "side_digest": network.side_digest,
                "custom": sorted(network.operators),
                "state": dict(zip(network.interface.state, self._state, strict=True)),
            }
        return _unpickle, (fields | vars(network.options),)

    def __repr__(self) -> str:
        return f"<ferrule.Model {self.network.name!r}: {self._input_names} -> {self._output_names}>"

    def _run_checked(self, arrays: list[Array]) -> list[Array]:
        if not (state := self._state):
            return self._runner(arrays)(arrays)
        runner = self._runner(arrays + state)  # before taking a turn, since it may compile
        with self._turn:
            if self._state is not state:
                runner = self._runner(arrays + self._state)
            results = runner(arrays + self._state)
            self._state = results[len(self._output_names) :]
        return results[: len(self._output_names)]

    def _remember(self, arrays: list[Array]) -> None:
        """The latest inputs' types, with their runner if those alone decide it."""
        runner = self._runners.get(self._key(arrays)) if not self._state else None
        named = zip(self._input_names, arrays, strict=True)
        types = [(name, x.shape, x.dtype) for name, x in named]
        self._latest = types, None if self._engine.deciding else runner

    def _key(self, arrays: list[Array]) -> Hashable:
        contents = [(i, arrays[i].tobytes()) for i in self._engine.deciding]
        return *[array.shape for array in arrays], *contents

    def _runner(self, arrays: list[Array]) -> Runner:
        if runner := self._runners.get(self._key(arrays)):
            return runner
        runner = self._engine.runner(arrays)
        recent = list(self._runners.items())[1 - MOST_VARIANTS :]
        self._runners = dict(recent) | {self._key(arrays): runner}  # a new one needs no lock
        return runner
