"""ONNX Runtime's `IOBinding`: inputs and outputs that stay bound from run to run."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._arguments import count, refusal
from ._arrays import Array
from ._errors import ArgumentError, DeviceError
from ._ort_value import OrtValue, check_device, dtype_of

if TYPE_CHECKING:
    from ._session import InferenceSession


def _array_at(
    device_type: str, element_type: DTypeLike | int, shape: Sequence[int], address: int
) -> OrtValue:
    """The caller vouches for the memory, as in ONNX Runtime."""
    if device_type != "cpu":
        raise DeviceError("bayplan cannot use another library's memory on a GPU: bind an OrtValue")
    dtype, lengths = dtype_of(element_type), [count("a length", it) for it in shape]
    size = math.prod(lengths) * dtype.itemsize
    if dtype.hasobject or (size and not address):
        raise ArgumentError("only numbers can be bound by their address, which cannot be 0")
    memory: Any = (ctypes.c_char * size).from_address(address) if size else bytearray()
    return OrtValue(np.frombuffer(memory, dtype).reshape(lengths))


def _checked(value: OrtValue) -> OrtValue:
    if not isinstance(value, OrtValue):
        raise refusal("the value", "an OrtValue", value)
    return value


class IOBinding:
    """From `InferenceSession.io_binding`. One thread may use it at a time."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        # Each is a value to fill, or the device on which each run makes a new one.
        self._outputs: dict[str, OrtValue | str] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, OrtValue(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self.bind_ortvalue_input(name, _array_at(device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        inputs = self._session.get_inputs() + self._session.get_overridable_initializers()
        if all(it.name != name for it in inputs):
            names = ", ".join(f"`{it.name}`" for it in inputs)
            raise ArgumentError(f"the model has no input `{name}`: expected {names}")
        self._inputs[name] = _checked(ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            check_device(device_type, device_id)
            self._bind_output(name, device_type)
        elif element_type is None or shape is None:
            raise ArgumentError("an output's address needs its `element_type` and `shape`")
        else:
            self._bind_output(name, _array_at(device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, _checked(ortvalue))

    def _bind_output(self, name: str, target: OrtValue | str) -> None:
        self._session._wanted([name])
        self._outputs[name] = target
        self._results.pop(name, None)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        values = [self._results.get(name, target) for name, target in self._outputs.items()]
        return [it if isinstance(it, OrtValue) else OrtValue(None) for it in values]

    def copy_outputs_to_cpu(self) -> list[Any]:
        values = [it._on_host() for it in self.get_outputs()]
        return [it.copy() if isinstance(it, np.ndarray) else it for it in values]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """A run reads them in order."""

    def synchronize_outputs(self) -> None:
        """Reading one waits for it."""

    def _run(self, stop: _native.StopFlag | None) -> None:
        if not self._outputs:
            raise ArgumentError("no output is bound")
        function = self._session.function
        bound = [*self._inputs.values(), *self._outputs.values()]
        is_resident = (
            function._settings["target"] != "cpu"
            and function._native.has_only_tensors()
            and any((it if isinstance(it, str) else it._device) != "cpu" for it in bound)
        )
        run = self._run_on_device if is_resident else self._run_on_host
        results = run(function._native, stop)
        for name, target in self._outputs.items():
            self._results[name] = _delivered(name, results[name], target, function._native)

    def _run_on_host(
        self, function: _native.Function, stop: _native.StopFlag | None
    ) -> dict[str, Any]:
        inputs = {name: it._on_host() for name, it in self._inputs.items()}
        if not function.has_only_tensors() or len(self._outputs) < len(function.outputs()):
            return function.run(inputs, None, list(self._outputs), stop)
        # What shares memory with an input, as a cache may, is copied afterwards.
        out = {
            name: it._value
            for name, it in self._outputs.items()
            if isinstance(it, OrtValue) and it._device == "cpu" and it.is_tensor()
            if it._value.flags.carray
            if not any(np.may_share_memory(it._value, other) for other in inputs.values())
        }
        return function.run(inputs, out, None, stop)

    def _run_on_device(
        self, function: _native.Function, stop: _native.StopFlag | None
    ) -> dict[str, Any]:
        inputs = self._inputs.items()
        arrays = {name: it._value for name, it in inputs if it._device == "cpu"}
        resident = [(n, it._on_device(function, n)) for n, it in inputs if it._device != "cpu"]
        return dict(function.run_resident(arrays, resident, stop))


def _delivered(
    name: str, result: object, target: OrtValue | str, function: _native.Function
) -> OrtValue:
    new = OrtValue(result, target if isinstance(target, str) else target._device)
    if new._device == "cpu":
        new._value = new._on_host()
    elif isinstance(result, _native.DeviceTensor):
        new._home = function
    if isinstance(target, str):
        return new
    if (new.data_type(), new.shape()) != (target.data_type(), target.shape()):
        found, expected = (f"{it.data_type()}{it.shape()}" for it in (target, new))
        raise ArgumentError(f"output `{name}` is bound to {found}: expected {expected}")
    if new._device != "cpu":
        target._value, target._home = new._value, new._home
    elif new._value is not target._value:
        target.update_inplace(new)
    return target
