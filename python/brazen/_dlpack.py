"""Shares tensors with other libraries through DLPack, without a copy."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any

import numpy as np

from brazen._library import CUDA, HOST, InvalidArgumentError
from brazen._tensor import Tensor
from brazen._types import BY_DLPACK

_PINNED, _MANAGED = 3, 13
_LEGACY_STREAM = 1
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}  # in the structure of each capsule


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> _DLTensor:
    name = _capsule_name(capsule)
    if name not in _TENSOR_OFFSETS:
        raise InvalidArgumentError("the DLPack capsule is used up; pass the tensor itself")
    return _DLTensor.from_address(_capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name])


def _is_dense(shape: tuple[int, ...], strides: list[int]) -> bool:
    expected = 1
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent > 1 and stride != expected:
            return 0 in shape
        expected *= extent
    return True


def _ask_for_capsule(source: Any, stream: int) -> object:
    on_gpu = source.__dlpack_device__()[0] in (CUDA, _MANAGED)
    ordering = {"stream": stream or _LEGACY_STREAM} if on_gpu else {}
    try:
        return source.__dlpack__(**ordering, max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        return source.__dlpack__(**ordering)


def import_tensor(source: Any, stream: int = 0) -> Tensor:
    """View a DLPack tensor or capsule. The producer's pending work is ordered before `stream`."""
    # The capsule is kept rather than consumed, so its own destructor releases the tensor.
    capsule = _ask_for_capsule(source, stream) if hasattr(source, "__dlpack__") else source
    tensor = _open(capsule)
    kind = BY_DLPACK.get((tensor.code, tensor.bits)) if tensor.lanes == 1 else None
    if kind is None:
        raise InvalidArgumentError(
            f"brazen has no {tensor.bits}-bit type of DLPack code {tensor.code}; convert the tensor"
        )
    if tensor.device_type not in (HOST, _PINNED, CUDA, _MANAGED):
        raise InvalidArgumentError(
            f"DLPack device type {tensor.device_type} is out of reach; move the tensor to the CPU"
        )
    shape = tuple(tensor.shape[: tensor.rank])
    if tensor.strides and not _is_dense(shape, tensor.strides[: tensor.rank]):
        raise InvalidArgumentError("the DLPack tensor is strided; make it contiguous")
    gpu = tensor.device_id if tensor.device_type in (CUDA, _MANAGED) else None
    return Tensor((tensor.data or 0) + tensor.byte_offset, kind, shape, gpu, capsule)


def device_of(tensor: Tensor) -> tuple[int, int]:
    return (HOST, 0) if tensor.gpu is None else (CUDA, tensor.gpu)


def export_tensor(tensor: Tensor, max_version: tuple[int, int] | None) -> object:
    """Make a capsule that keeps the tensor alive."""
    if tensor.type.dlpack_code is None:
        raise BufferError(f"DLPack cannot carry {tensor.type.name}; use numpy() instead")
    # numpy's capsule has a deleter in C, which is safe from any thread and during shutdown. So
    # numpy exports integers of the same width, and the type and the device are then corrected.
    stand_in: Any = tensor.as_bytes().view(f"u{tensor.type.bits // 8}").reshape(tensor.shape)
    versioned = max_version and np.lib.NumpyVersion(np.__version__) >= "2.1.0"
    capsule: object = stand_in.__dlpack__(**({"max_version": max_version} if versioned else {}))
    exported = _open(capsule)
    exported.code = tensor.type.dlpack_code
    exported.device_type, exported.device_id = device_of(tensor)
    return capsule
