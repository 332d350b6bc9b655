"""`IOBinding`: inputs and outputs that are named once and used by many runs."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule.compat.onnxruntime.values import NoValue, OrtValue, dtype_of, expect_cpu, overwrite
from ferrule.compat.standin import BadCall
from ferrule.errors import blame
from ferrule.graph import Array


class IOBinding:
    def __init__(self, session: Any) -> None:
        known = session.get_inputs() + session.get_overridable_initializers()
        self._input_names = [x.name for x in known]
        self._inputs: dict[str, Array] = {}
        self._buffers: dict[str, Array | None] = {}  # None: each run makes a new one
        self._results: dict[str, Array | None] = {}  # the buffers, with what the last run made

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        if name not in self._input_names:
            raise BadCall(f"unknown input {name!r}: expected one of {self._input_names}")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue.numpy())

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        expect_cpu(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        expect_cpu(device_type)
        if buffer_ptr is None:
            self._bind(name, None)
        elif element_type is None or shape is None:
            raise BadCall(f"output {name!r}: a buffer needs its `element_type` and `shape`")
        else:
            self._bind(name, _array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind(name, ortvalue.numpy())

    def get_outputs(self) -> list[OrtValue]:
        return [NoValue() if x is None else OrtValue(x) for x in self._results.values()]

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [x.numpy().copy() for x in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._buffers, self._results = {}, {}

    def synchronize_inputs(self) -> None:
        """There is no other device to wait for."""

    synchronize_outputs = synchronize_inputs

    def _bind(self, name: str, buffer: Array | None) -> None:
        self._buffers[name] = self._results[name] = buffer

    def _fill(self, run: Callable[[list[str], dict[str, Array]], list[Array]]) -> None:
        if not self._buffers:
            raise BadCall("no output is bound")
        results = run(list(self._buffers), self._inputs)
        for i, (name, buffer) in enumerate(self._buffers.items()):
            if buffer is not None:
                with blame(f"output {name!r}"):
                    overwrite(buffer, results[i])
                results[i] = buffer
        self._results = dict(zip(self._buffers, results, strict=True))


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    """A view of the caller's memory."""
    dtype, count = dtype_of(element_type), math.prod(shape)
    if count and not address:
        raise BadCall("the buffer's address is null")
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)
