"""A model's file with its options: all of a `Model` but its state. Tools start from this."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ferrule import formats
from ferrule.codegen import Target
from ferrule.compiler.cache import Cache, default_folder, digest
from ferrule.compiler.stored import Stored, generator_digest
from ferrule.errors import FerruleError, blame, expect
from ferrule.formats import ModelFile, Source
from ferrule.formats.custom import REGISTERED, UserOperator, read_using, recording_uses
from ferrule.formats.snapshot import Snapshot
from ferrule.graph import Array
from ferrule.graph.formulas import evaluate
from ferrule.variants.interface import Interface
from ferrule.variants.options import Options, Pins
from ferrule.variants.shelf import Shelf, are_unchanged
from ferrule.variants.symbols import Axes

if TYPE_CHECKING:
    from ferrule.compiler.emit import Probe
    from ferrule.variants.building import Builder
    from ferrule.variants.tracing import Tracer


class Network:
    def __init__(
        self,
        file: ModelFile,
        options: Options,
        operators: Mapping[str, UserOperator] = REGISTERED,
        disk: Cache | None = None,
        adapter: Callable[[Source], Source] | None = None,
    ) -> None:
        """`disk` stands in for the cache that the options choose.

        An `adapter` makes another model of the file's. Its `repr` must say all that it depends on.
        """
        self.file, self.name, self.options = file, file.name, options
        registered, disk = dict(operators), disk or _chosen_cache(file, options)

        @cache
        def source() -> Source:
            parse = partial(read_using, registered, partial(formats.read, file, options.selection))
            parsed = file.while_hashing(parse)
            return adapter(parsed) if adapter else parsed

        self.source = source  # it parses the file, which a warm start never does
        _find_digest(file, disk, lambda: disk.names(_size_mark(file)) or source())
        generator = generator_digest() if disk.folder else ""
        key = _size_mark(file) + digest(generator, file.digest, options.selection, adapter)[8:]
        stored = _read_interface(file, disk, key, registered)
        with recording_uses() as uses:
            declared = stored or Interface.of(source())
        self.interface = declared.pinned(options.shapes).seeded(options.seed)
        self.side_digest = _side_digest(file, disk)
        self.operators = {name: op for name, op in registered.items() if name in declared.operators}

        if not stored:
            from ferrule.variants.custom import fingerprints

            self._check_if_static()
            sides = list(file.sides)
            record = declared, set(self.operators), fingerprints(uses), sides, self.side_digest
            fields = {"model": str(file.path or file.name), "generator": generator}
            disk.write(f"{key}-interface", fields, pickle.dumps(record), is_needed=disk.is_shipped)

        takes_lesser = bool(options.cache) or not options.compile
        self.shelf = Shelf(
            file.name,
            Axes(declared.inputs, self.interface.inputs),
            Target.named(options.target),
            Stored(disk, key, self.operators, self.side_digest, takes_lesser),
            is_host=options.target is None,
        )

    # A warm start builds no graph, and so does not import what would.

    @cached_property
    def tracer(self) -> Tracer:
        from ferrule.variants.tracing import Tracer

        return Tracer(
            self.source, [*(x.name for x in self.interface.inputs), *self.interface.state]
        )

    @cached_property
    def builder(self) -> Builder:
        from ferrule.variants.building import Builder

        return Builder(self.shelf, self.tracer, self.options.compile)

    def pin(self, shapes: Pins) -> None:
        """Add to the option `shapes`, before the first call."""
        self.interface = self.interface.pinned(shapes)
        self.options = replace(self.options, shapes={**self.options.shapes, **shapes})
        self.shelf.axes = replace(self.shelf.axes, pinned=self.interface.inputs)

    def output_shapes(self, arrays: list[Array]) -> list[tuple[int, ...]]:
        """For inputs of these shapes. There are none if any size depends on their contents."""
        for program in self.shelf.programs(self.shelf.axes.abstract(arrays), lambda _: True):
            sizes, (first, *later) = program.pattern.match(arrays), program.stages
            if sizes is None:
                continue
            if later:
                return []
            if not first.is_irregular:
                return [tuple(evaluate(dim, sizes) for dim in y.shape) for y in first.outputs]
        traced = self.tracer.without_contents(arrays)
        return [tuple(map(int, y.shape)) for y in traced.graph.outputs] if traced else []

    def allow_any_shape(self, names: Collection[str]) -> None:
        """Let these inputs differ from their declared shapes. The operators still check theirs."""
        inputs = [replace(x, shape=None) if x.name in names else x for x in self.interface.inputs]
        self.interface = replace(self.interface, inputs=inputs)

    def probed(self, arrays: list[Array], probe: Probe, threads: int) -> Callable[[], list[Array]]:
        """A call of the variant for these inputs, built again to report to `probe`."""
        with blame(self.name):
            is_native = self.options.engine == "native"
            expect(is_native, "the reference engine compiles nothing, so it has no steps")
            runner = self.builder.probed(arrays, probe, threads)

        def call() -> list[Array]:
            try:
                return runner(arrays)
            except FerruleError:  # `blame` is too slow to enter on every call
                with blame(self.name):
                    raise

        return call

    def _check_if_static(self) -> None:
        arrays = []
        for info in self.interface.inputs:
            sizes = [dim for dim in info.shape or () if isinstance(dim, int)]
            if info.shape is None or len(sizes) < len(info.shape):
                return
            try:
                arrays.append(np.broadcast_to(np.zeros((), info.stored_as), sizes))
            except ValueError as error:
                raise FerruleError(f"input {info.name!r} cannot have the shape {sizes}") from error
        self.tracer.without_contents([*arrays, *self.interface.state.values()])


def _chosen_cache(file: ModelFile, options: Options) -> Cache:
    """Bytes may have been decrypted in memory, so they reach the disk only if the caller asks."""
    if options.engine != "native" or options.cache is False:
        return Cache(None)
    if options.cache:
        return Cache(Path(options.cache))
    return Cache(default_folder() if file.is_from_disk else None)


def _size_mark(file: ModelFile) -> str:
    """Keys start with this, so that a model may be known to be new before it is hashed."""
    return digest(file.size)[:8]


def _find_digest(file: Snapshot, disk: Cache, meanwhile: Callable[[], object] = tuple) -> str:
    """Hashing a large file takes longer than the rest of a warm start, so it is done only once."""
    if not file.known_digest and (stamp := file.stamp()):
        if entry := disk.read(name := f"digest-{digest(stamp)}"):
            file.known_digest = entry.fields
        else:
            meanwhile()
            disk.write(name, file.digest, is_needed=False)
    return file.digest


def _side_digest(file: ModelFile, disk: Cache) -> str:
    sides = sorted(file.sides.items())
    return digest([(name, _find_digest(side, disk)) for name, side in sides]) if sides else ""


def _read_interface(
    file: ModelFile, disk: Cache, key: str, registered: Mapping[str, UserOperator]
) -> Interface | None:
    if not (entry := disk.read(f"{key}-interface")):
        return None
    interface, custom, uses, sides, side_digest = pickle.loads(entry.data.data)
    try:
        for name in sides:
            file.side_file(name)
    except FerruleError:  # parsing will download it, or say what needs it
        return None
    is_alike = uses is not None and custom == registered.keys() & interface.operators
    is_alike = is_alike and side_digest == _side_digest(file, disk)
    return interface if is_alike and are_unchanged(uses, registered) else None
