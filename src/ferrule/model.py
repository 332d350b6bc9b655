"""`load` and `Model`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields as fields_of
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ferrule import formats, system
from ferrule.errors import FerruleError, blame
from ferrule.formats import ModelFile, TensorInfo
from ferrule.formats.custom import REGISTERED
from ferrule.graph import Array
from ferrule.runtime import Plan
from ferrule.session import Session
from ferrule.variants.dispatch import Variants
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
    seed: int | None = None,
) -> Model:
    """Load an ONNX, TFLite or TensorFlow model from a path, bytes or `hf://owner/repo/path`.

    `threads` defaults to the CPUs that this process may use. `engine="reference"` runs the NumPy
    kernels. `inputs` and `outputs` cut the graph at named tensors, and `signature` picks one of a
    TFLite file's. `target` compiles for a lesser CPU than this one, such as "x86-64".

    `shapes` pins sizes that the file leaves open, as in `{"ids": (1, None)}`. `cache` is the folder
    for compiled code, or False for none; a model given as bytes has none by default. With
    `compile=False`, a call that no stored code serves raises an error. `seed` makes the draws of
    random operators repeatable.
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
        seed=seed,
    )
    options.runnable_target()
    file = formats.fetch(source)
    with blame(file.name):
        return Model(Network(file, options))


def _unpickle(fields: dict[str, Any]) -> Model:
    """Stored pickles name this function, so it keeps its name and reads every released form."""
    # Version 1 lacks these two, and the options `shapes`, `cache`, `compile` and `seed`.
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


class Model(Session):
    """A loaded model, which is its own first session. `load` makes one."""

    def __init__(self, network: Network) -> None:
        self._threads = network.options.threads or min(system.cpu_count(), MOST_THREADS)
        super().__init__(network, _engine(network, self._threads))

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

    def session(self) -> Session:
        """One more user of this model, whose state starts afresh. Sessions run at the same time."""
        return Session(self.network, self._engine)

    def arguments(self, feeds: Mapping[str, Any]) -> list[Array]:
        """What a call would give its program: the checked inputs, and then the present state."""
        return self.network.interface.check(feeds) + self._copied_state()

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
                "state": dict(zip(network.interface.state, self._copied_state(), strict=True)),
            }
        return _unpickle, (fields | vars(network.options),)

    def __repr__(self) -> str:
        return f"<ferrule.Model {self.network.name!r}: {self._input_names} -> {self._output_names}>"
