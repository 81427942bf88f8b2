"""ONNX Runtime's `OrtValue`: a value in the host's memory or on a GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._adapters import gpu_target
from ._arguments import refusal
from ._arrays import Array, dtype_named
from ._errors import ArgumentError, DeviceError

_CUDA = "cuda"
_GPUS = {_CUDA, "gpu", "webgpu", "dml", "rocm"}


def check_device(device_type: str, device_id: int) -> None:
    if device_type != "cpu" and not (
        device_type in _GPUS and gpu_target(device_id, is_cuda=device_type == _CUDA)
    ):
        raise DeviceError(f"there is no device `{device_type}` with the number {device_id}")


def dtype_of(element_type: DTypeLike | int) -> np.dtype[Any]:
    """Of NumPy's type, or of ONNX's number for one."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    for code, _, name in _native.TENSOR_TYPES:
        if code == element_type:
            return dtype_named(name)
    raise ArgumentError(f"{element_type} is no element type that bayplan has")


def _onnx_type(dtype: np.dtype[Any]) -> tuple[int, str]:
    own = "object" if dtype.kind in "OSTU" else dtype.name
    for code, name, numpy_name in _native.TENSOR_TYPES:
        if numpy_name == own:
            return code, name
    raise ArgumentError(f"bayplan has no tensors of {dtype}")


def _type_name(value: object) -> str:
    if isinstance(value, list):
        return f"seq({_type_name(value[0]) if value else 'tensor(undefined)'})"
    if isinstance(value, dict):
        key = "string" if isinstance(next(iter(value), None), str) else "int64"
        return f"map({key},tensor(float))"
    return f"tensor({_onnx_type(value.dtype)[1]})" if isinstance(value, np.ndarray) else "none"


class OrtValue:
    """On the CPU it shares its array's memory. For a GPU, the first run uploads it."""

    def __init__(self, value: Any, device: str = "cpu") -> None:  # noqa: ANN401
        self._value, self._device = value, device
        # The function on whose GPU a `DeviceTensor` is.
        self._home: _native.Function | None = None

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        if not isinstance(numpy_obj, np.ndarray):
            raise refusal("the value", "an array", numpy_obj)
        check_device(device_type, device_id)
        _onnx_type(numpy_obj.dtype)
        return cls(numpy_obj if device_type == "cpu" else numpy_obj.copy(), device_type)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: Array, /, onnx_element_type: int
    ) -> "OrtValue":
        """Reads the array's bits as that type, which must be as wide."""
        dtype = dtype_of(onnx_element_type)
        if dtype.itemsize != data.dtype.itemsize or dtype.hasobject:
            raise ArgumentError(f"the bits of {data.dtype} cannot be read as {dtype}")
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        check_device(device_type, device_id)
        return cls(np.zeros(shape, dtype_of(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":  # noqa: ANN401
        return cls(np.from_dlpack(data))

    def _on_host(self) -> Any:  # noqa: ANN401
        is_resident = isinstance(self._value, _native.DeviceTensor)
        return self._value.download() if is_resident else self._value

    def _on_device(self, function: _native.Function, name: str) -> _native.DeviceTensor:
        if self._home is not function:
            self._value, self._home = function.upload(name, self._on_host()), function
        tensor: _native.DeviceTensor = self._value
        return tensor

    def _dtype(self) -> np.dtype[Any]:
        is_resident = isinstance(self._value, _native.DeviceTensor)
        return dtype_named(self._value.dtype()) if is_resident else self.numpy().dtype

    def _host_array(self) -> Array:
        if self._device != "cpu":
            raise DeviceError("bayplan lends out no address on a GPU")
        return self.numpy()

    def numpy(self) -> Array:
        if not self.is_tensor():
            raise ArgumentError(f"the value is no tensor, but of the type {self.data_type()}")
        array: Array = self._on_host()
        return array.copy() if self._device != "cpu" and array is self._value else array

    def update_inplace(self, data: "Array | OrtValue") -> None:
        new = np.asarray(data)
        if (list(new.shape), new.dtype) != (self.shape(), self._dtype()):
            own = f"{self._dtype()}{self.shape()}"
            raise ArgumentError(f"the value is {own}, and cannot take {new.dtype}{list(new.shape)}")
        if self._device == "cpu":
            self._value[...] = new
        else:
            self._value, self._home = new.copy(), None

    def shape(self) -> list[int]:
        is_resident = isinstance(self._value, _native.DeviceTensor)
        return list(self._value.shape() if is_resident else self.numpy().shape)

    def data_type(self) -> str:
        return _type_name(np.empty(0, self._dtype()) if self.is_tensor() else self._value)

    def element_type(self) -> int:
        return _onnx_type(self._dtype())[0]

    def tensor_size_in_bytes(self) -> int:
        return int(np.prod(self.shape())) * self._dtype().itemsize

    def data_ptr(self) -> int:
        return self._host_array().ctypes.data

    def device_name(self) -> str:
        return self._device

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray | _native.DeviceTensor)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return self.data_type().startswith("seq(tensor")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> object:  # noqa: ANN401
        return self._host_array().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._host_array().__dlpack_device__()
