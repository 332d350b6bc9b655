"""`InferenceSession`."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ferrule import formats
from ferrule.compat.environment import open_network
from ferrule.compat.onnxruntime import process
from ferrule.compat.onnxruntime.binding import IOBinding
from ferrule.compat.onnxruntime.errors import Fail, InvalidArgument, InvalidProtobuf, NoSuchFile
from ferrule.compat.onnxruntime.metadata import ModelMetadata, NodeArg
from ferrule.compat.onnxruntime.options import RunOptions, SessionOptions
from ferrule.compat.onnxruntime.outputs import Outputs
from ferrule.compat.onnxruntime.process import PROVIDER
from ferrule.compat.onnxruntime.values import OrtValue
from ferrule.compat.standin import BadCall, BadValue, raising
from ferrule.errors import FerruleError, blame, expect
from ferrule.formats import ModelFile, TensorInfo
from ferrule.graph import Array
from ferrule.model import Model
from ferrule.variants.network import Network
from ferrule.variants.options import MOST_THREADS, Pins

SIDE_FOLDER = "session.model_external_initializers_file_folder_path"

Source = str | os.PathLike[str] | bytes
Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: Any = None,
        **kwargs: Any,
    ) -> None:
        self._sess_options = options = sess_options or SessionOptions()
        options._check()
        for name in ("optimized_model_filepath", "enable_profiling"):
            if getattr(options, name):
                warnings.warn(f"Ferrule ignores {name}, and writes no file", stacklevel=2)
        self.set_providers(providers or options._providers)

        file, self._sizes = _fetch(path_or_bytes, options), dict(options._sizes)
        opened = partial(_load, file, _threads(options), process.settings.seed, self._sizes)
        self._model = opened()
        metadata = self._model.network.interface.metadata
        self._inputs, self._outputs = self._model.inputs, Outputs(self._model)
        self._optional, self._metadata = metadata.overridable, ModelMetadata(**metadata.properties)
        self._dtypes = {x.name: x.dtype for x in self._inputs + self._optional}
        self._overriding = lru_cache(4)(opened)

        # These are private in ONNX Runtime too, but clients read them.
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None
        self._model_bytes = None if is_path else path_or_bytes
        self._providers, self._provider_options = [PROVIDER], self.get_provider_options()

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg.of(x, self._sizes) for x in self._inputs]

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs.described(self._sizes)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [NodeArg.of(x, self._sizes) for x in self._optional]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(self, providers: Providers = None, provider_options: Any = None) -> None:
        names = [x if isinstance(x, str) else x[0] for x in providers or ()]
        if others := [name for name in names if name != PROVIDER]:
            warnings.warn(f"Ferrule has only {PROVIDER}, not {', '.join(others)}", stacklevel=2)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The name of the profile's file, which is empty when there is none."""
        return ""

    def get_profiling_start_time_ns(self) -> int:
        return 0

    def get_tuning_results(self) -> list[Any]:
        return []

    def set_tuning_results(self, results: Any, *, error_on_invalid: bool = False) -> None:
        """They choose among a GPU's kernels."""

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """They tune other providers."""

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        if run_options and run_options.terminate:
            raise Fail("the run options ask to terminate")
        feeds = {
            name: x if type(x) is np.ndarray else self._array(name, x)
            for name, x in input_feed.items()
        }
        model = self._model
        if self._optional and any(x.name in feeds for x in self._optional):
            given = [x.name for x in self._optional if x.name in feeds]
            model = self._overriding(*(x.name for x in self._inputs), *given)
        try:
            results = model.run(feeds)
        except FerruleError as error:
            raise _kind_of_failure(model, feeds)(str(error)) from error
        return self._outputs.picked(results, output_names)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(x) for x in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        def work() -> None:
            try:
                results, message = self.run(output_names, feeds, run_options), ""
            except FerruleError as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        feeds = dict(input_feed)
        if missing := [x.name for x in self._inputs if x.name not in feeds]:
            raise BadValue(f"the inputs {missing} are missing")
        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        with raising(BadCall):
            iobinding._fill(partial(self.run, run_options=run_options))

    def _array(self, name: str, given: Any) -> Array:
        """A list takes the input's type. Anything that has a type of its own keeps it."""
        try:
            return np.asarray(given, self._dtypes.get(name) if isinstance(given, list) else None)
        except (TypeError, ValueError, OverflowError) as error:
            raise BadCall(f"input {name!r}: expected an array: {error}") from error


def _threads(options: SessionOptions) -> int | None:
    is_own = options.use_per_session_threads or not process.settings.threads
    asked = options.intra_op_num_threads if is_own else process.settings.threads
    return min(asked, MOST_THREADS) if asked > 0 else None


def _fetch(source: Source, options: SessionOptions) -> ModelFile:
    with raising(NoSuchFile):
        # A `Path` is never taken for an address to download.
        file = formats.fetch(Path(source) if isinstance(source, str) else source)
    if folder := options._entries.get(SIDE_FOLDER):
        file.folder = Path(folder).absolute()
    values = options._initializers or options._external_initializers or options._side_files
    if not (values or options._denoted_sizes):
        return file
    from ferrule.compat.onnxruntime.overrides import overridden  # which parses the model

    _expect_onnx(file)
    with raising(Fail), blame(file.name):
        return overridden(file, options)


def _load(
    file: ModelFile, threads: int | None, seed: int | None, sizes: Mapping[str, int], *inputs: str
) -> Model:
    """Any `inputs` replace the file's, and may be initializers."""
    try:
        with raising(Fail), blame(file.name):
            network = open_network(file, threads=threads, seed=seed, inputs=inputs or None)
            expect(network.interface.format == "onnx", "this is not an ONNX model")
            network.pin(_pins(network, sizes))
    except Fail:
        _expect_onnx(file)
        raise
    # ONNX Runtime does not check a scalar's rank, and clients rely on that to pass `[16000]`.
    network.allow_any_shape([x.name for x in network.interface.inputs if x.shape == ()])
    return Model(network)


def _pins(network: Network, sizes: Mapping[str, int]) -> Pins:
    def pins(x: TensorInfo) -> list[int | None]:
        return [sizes.get(dim) if isinstance(dim, str) else dim for dim in x.shape or ()]

    return {x.name: pins(x) for x in network.interface.inputs if sizes.keys() & set(x.shape or ())}


def _expect_onnx(file: ModelFile) -> None:
    from ferrule.formats.onnx.source import parse_model  # which a warm start does without

    with raising(InvalidProtobuf), blame(file.name):
        parse_model(file.whole())


def _kind_of_failure(model: Model, feeds: Mapping[str, Array]) -> type[FerruleError]:
    if any(x.name not in feeds for x in model.inputs):
        return BadValue
    try:
        model.network.interface.check(feeds)
    except FerruleError:
        return InvalidArgument
    return Fail
