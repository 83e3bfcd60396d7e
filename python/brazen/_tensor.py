"""Tensors as the C API lays them out, and their conversion from and to numpy."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brazen._library import CUDA, HOST, CTensor, InvalidArgumentError, decode, encode
from brazen._types import BY_NUMBER, STRING, ElementType, element_type

Array = NDArray[Any]


@functools.lru_cache(maxsize=1024)
def _c_shape(shape: tuple[int, ...]) -> Any:
    return ctypes.cast((ctypes.c_int64 * len(shape))(*shape), ctypes.POINTER(ctypes.c_int64))


@dataclasses.dataclass(slots=True)
class Tensor:
    """A dense, row-major array somewhere. `owner` keeps its memory alive."""

    address: int
    type: ElementType
    shape: tuple[int, ...]
    gpu: int | None = None  # the ordinal of the GPU whose memory it is in
    owner: object = None

    @property
    def size(self) -> int:
        """In bytes."""
        return (math.prod(self.shape) * self.type.bits + 7) // 8

    @classmethod
    def from_c(cls, tensor: CTensor, gpu: int | None) -> Tensor:
        shape = tuple(tensor.shape[: tensor.rank])
        return cls(tensor.data, BY_NUMBER[tensor.type], shape, gpu)

    def to_c(self) -> CTensor:
        memory = HOST if self.gpu is None else CUDA
        return CTensor(
            self.address, memory, self.type.number, len(self.shape), _c_shape(self.shape)
        )

    @classmethod
    def from_numpy(cls, array: Array) -> Tensor:
        """Share the array's memory, unless it is strided, or holds strings or sub-byte elements."""
        kind = element_type(array.dtype)
        if kind is STRING:
            strings = (ctypes.c_char_p * array.size)(*map(_encode_element, array.flat))
            return cls(ctypes.addressof(strings), kind, array.shape, owner=strings)
        dense = np.asarray(array, kind.dtype, order="C")
        if kind.bits < 8:
            dense = _pack(dense, kind.bits)
        return cls(dense.ctypes.data, kind, array.shape, owner=dense)

    def as_bytes(self) -> Array:
        """The memory as a flat uint8 array that keeps it alive. Only host memory may be read."""
        return np.asarray(_Bytes(self)) if self.size else np.empty(0, np.uint8)

    def to_numpy(self, *, copy: bool) -> Array:
        """Of a tensor in host memory. Strings and sub-byte elements are always copied."""
        count = math.prod(self.shape)
        if self.type is STRING:
            strings = (ctypes.c_char_p * count).from_address(self.address)
            return np.array([decode(string) for string in strings], object).reshape(self.shape)
        if self.type.bits < 8:
            data = _unpack(self.as_bytes(), self.type.bits)[:count]
        elif copy:
            array = np.empty(self.shape, self.type.dtype)
            ctypes.memmove(array.ctypes.data, self.address, array.nbytes)
            return array
        else:
            data = self.as_bytes()
        return data.view(self.type.dtype).reshape(self.shape)


class _Bytes:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.address, False),
            "shape": (tensor.size,),
            "typestr": "|u1",
        }


def _encode_element(element: object) -> bytes:
    if not isinstance(element, str | bytes):
        raise InvalidArgumentError(
            f"an array of objects holds {element!r}, which is no string; give it a numeric dtype"
        )
    return encode(element)


def _pack(array: Array, bits: int) -> Array:
    codes = array.reshape(-1, 1).view(np.uint8)
    return np.packbits(np.unpackbits(codes, 1, bits, "little"), None, "little")


def _unpack(data: Array, bits: int) -> Array:
    codes = np.unpackbits(data, None, None, "little").reshape(-1, bits)
    return np.packbits(codes, 1, "little").reshape(-1)
