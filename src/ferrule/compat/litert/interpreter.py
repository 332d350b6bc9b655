"""`Interpreter` and `SignatureRunner`."""

import os
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np

from ferrule import formats
from ferrule.compat.litert.runner import Loaded, Runner
from ferrule.compat.standin import BadValue, raising
from ferrule.errors import blame, expect
from ferrule.formats.tflite.reader import Signature, read_file
from ferrule.graph import Array
from ferrule.variants.options import MOST_THREADS

Details = dict[str, Any]


class OpResolverType(Enum):
    """Ferrule has one set of kernels, whichever is asked for."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class NoDelegate(BadValue, OSError):
    """Clients catch either, and carry on with the CPU."""


def load_delegate(library: str, options: Any = None) -> NoReturn:
    raise NoDelegate(f"{library}: Ferrule runs on the CPU, and loads no delegates")


class Delegate:
    def __init__(self, library: str, options: Any = None) -> None:
        load_delegate(library)


class SignatureRunner:
    """Call it with arrays by name, of any shape that the model can take."""

    def __init__(self, runner: Runner, signature: Signature) -> None:
        self._runner = runner
        self._inputs = dict(sorted(signature.inputs.items()))
        self._outputs = dict(sorted(signature.outputs.items()))

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        if inputs.keys() != self._inputs.keys():
            raise BadValue(f"expected the inputs {list(self._inputs)}, got {list(inputs)}")
        for key, spec in self._inputs.items():
            self._runner.resize(spec, np.shape(inputs[key]), strict=False)
        self._runner.allocate(infer=False)
        for key, spec in self._inputs.items():
            self._runner.write(spec, inputs[key])
        self._runner.invoke()
        return {key: self._runner.array(spec).copy() for key, spec in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {key: self._runner.details(spec) for key, spec in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {key: self._runner.details(spec) for key, spec in self._outputs.items()}


class Interpreter:
    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Any] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        **experimental: Any,
    ) -> None:
        """Of the other `experimental_` options, those that tune delegates are ignored."""
        threads = 1 if num_threads is None else num_threads
        unknown = [name for name in experimental if not name.startswith("experimental_")]
        with raising(BadValue):
            expect(not unknown, f"unknown options {unknown}")
            expect(bool(model_path) != bool(model_content), "give model_path or model_content")
            expect(not experimental_delegates, "Ferrule runs on the CPU, and takes no delegates")
            expect(isinstance(threads, int) and threads >= 1, "num_threads must be at least 1")
            fetched = formats.fetch(model_path or model_content or b"")
            with blame(fetched.name):
                data = fetched.whole()
                expect(data[4:8] == b"TFL3", "this is not a TFLite model")
                self._file = read_file(data, fetched)
        threads, keep_all = min(threads, MOST_THREADS), experimental_preserve_all_tensors
        compress = experimental.get("experimental_compress_quantization_zero_points", False)
        self.experimental_compress_quantization_zero_points = compress
        loaded = Loaded(fetched, data, self._file, threads, keep_all, compress)
        self._runners = cache(partial(Runner, loaded))
        self._main = self._runner(0)

    def allocate_tensors(self) -> None:
        self._main.allocate()

    def invoke(self) -> None:
        self._main.invoke()

    def reset_all_variables(self) -> None:
        self._main.reset()

    def resize_tensor_input(
        self, input_index: int, tensor_size: Iterable[int], strict: bool = False
    ) -> None:
        self._main.resize(self._main.spec(input_index), tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.write(self._main.spec(tensor_index), value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        runner = self._runner(subgraph_index)
        return runner.array(runner.spec(tensor_index)).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor's current memory, with no copy."""
        return lambda: self._main.array(self._main.spec(tensor_index))

    def get_input_details(self) -> list[Details]:
        return [self._main.details(spec) for spec in self._main.graph.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._main.details(spec) for spec in self._main.graph.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        runner = self._runner(subgraph_index)
        return [runner.details(spec) for spec in runner.graph.tensors]

    def num_subgraphs(self) -> int:
        return len(self._file.subgraphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
            for key, signature in self._file.signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        signatures = self._file.signatures
        if signature_key is None and len(signatures) == 1:
            (signature_key,) = signatures
        if signature_key is None or signature_key not in signatures:
            raise BadValue(f"the signatures are {list(signatures)}, not {signature_key!r}")
        signature = signatures[signature_key]
        number = self._file.subgraphs.index(signature.subgraph)
        return SignatureRunner(self._runner(number), signature)

    def _runner(self, number: int) -> Runner:
        if not 0 <= number < self.num_subgraphs():
            raise BadValue(f"there is no subgraph {number}: the file has {self.num_subgraphs()}")
        return self._runners(number)


class InterpreterWithCustomOps(Interpreter):
    def __init__(self, custom_op_registerers: Sequence[Any] | None = None, **options: Any) -> None:
        if custom_op_registerers:
            raise BadValue("Ferrule cannot load LiteRT's custom operators: use `ferrule.operator`")
        super().__init__(**options)
