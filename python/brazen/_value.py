"""OrtValue: a tensor on the host or on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from brazen import _dlpack, _transfer, _types
from brazen._library import InvalidArgumentError
from brazen._tensor import Array, Tensor

_NUMPY_VALUES = (np.ndarray, np.generic)


def gpu_of(device_type: str, device_id: int) -> int | None:
    """The GPU's ordinal, or None for the CPU."""
    if device_type not in ("cpu", "cuda", "gpu"):
        raise InvalidArgumentError(f"there is no device type '{device_type}'; choose cpu or cuda")
    return None if device_type == "cpu" else max(device_id or 0, 0)


class OrtValue:
    """A tensor that sessions read and write in place. Other libraries share it through DLPack."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """Share a contiguous array's memory, or copy the array to a GPU."""
        tensor = Tensor.from_numpy(np.asarray(numpy_obj))
        gpu = gpu_of(device_type, device_id)
        return cls(tensor if gpu is None else _transfer.copy_to_gpu(tensor, gpu))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """Make a tensor of zeros. `element_type` is a numpy type or an ONNX type number."""
        zeros = np.zeros(shape, _types.element_type(element_type).dtype)
        return cls.ortvalue_from_numpy(zeros, device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        """Share the memory of a contiguous tensor of torch, CuPy or the like."""
        return cls(_dlpack.import_tensor(data))

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("an OrtValue is shared as it is; copy or move it after the import")
        return _dlpack.export_tensor(self._tensor, max_version)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.device_of(self._tensor)

    def numpy(self) -> Array:
        """A view of host memory, or a copy of GPU memory."""
        on_host = self._tensor.gpu is None
        tensor = self._tensor if on_host else _transfer.copy_to_host(self._tensor)
        return tensor.to_numpy(copy=False)

    def update_inplace(self, np_arr: Array) -> None:
        """Overwrite the elements, and keep the address."""
        source, target = Tensor.from_numpy(np_arr), self._tensor
        if (source.type, source.shape) != (target.type, target.shape):
            raise InvalidArgumentError(
                f"the array is {source.type.name} {source.shape}, but the value is "
                f"{target.type.name} {target.shape}; give one that matches"
            )
        if target.type is _types.STRING:
            self._tensor = source
        else:
            _transfer.copy_into(target, source)

    def data_ptr(self) -> int:
        return self._tensor.address

    def device_name(self) -> str:
        return "cpu" if self._tensor.gpu is None else "cuda"

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        return f"tensor({self._tensor.type.name})"

    def element_type(self) -> int:
        return self._tensor.type.number

    def is_tensor(self) -> bool:
        return True


def as_tensor(value: Any, declared: _types.ElementType | None, stream: int) -> Tensor:
    """View what a caller feeds. Python's own numbers and lists take the `declared` type."""
    if isinstance(value, _NUMPY_VALUES):
        return Tensor.from_numpy(np.asarray(value))
    if isinstance(value, OrtValue):
        return value._tensor
    if hasattr(value, "__dlpack__"):
        return _dlpack.import_tensor(value, stream)
    return Tensor.from_numpy(np.asarray(value, declared.dtype if declared else None))
