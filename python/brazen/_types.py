"""Element types, as ONNX, numpy and DLPack know them."""

from __future__ import annotations

import dataclasses
from typing import Any

import ml_dtypes
import numpy as np

from brazen._library import InvalidArgumentError


@dataclasses.dataclass(frozen=True)
class ElementType:
    number: int  # in ONNX and in brazen.h
    name: str  # as in "tensor(float)"
    dtype: np.dtype[Any]
    bits: int
    dlpack_code: int | None


_ROWS: list[tuple[int, str, Any, int, int | None]] = [
    (1, "float", np.float32, 32, 2),
    (2, "uint8", np.uint8, 8, 1),
    (3, "int8", np.int8, 8, 0),
    (4, "uint16", np.uint16, 16, 1),
    (5, "int16", np.int16, 16, 0),
    (6, "int32", np.int32, 32, 0),
    (7, "int64", np.int64, 64, 0),
    (8, "string", np.object_, 64, None),
    (9, "bool", np.bool_, 8, 6),
    (10, "float16", np.float16, 16, 2),
    (11, "double", np.float64, 64, 2),
    (12, "uint32", np.uint32, 32, 1),
    (13, "uint64", np.uint64, 64, 1),
    (16, "bfloat16", ml_dtypes.bfloat16, 16, 4),
    (17, "float8e4m3fn", ml_dtypes.float8_e4m3fn, 8, 10),
    (18, "float8e4m3fnuz", ml_dtypes.float8_e4m3fnuz, 8, 11),
    (19, "float8e5m2", ml_dtypes.float8_e5m2, 8, 12),
    (20, "float8e5m2fnuz", ml_dtypes.float8_e5m2fnuz, 8, 13),
    (21, "uint4", ml_dtypes.uint4, 4, None),
    (22, "int4", ml_dtypes.int4, 4, None),
    (23, "float4e2m1", ml_dtypes.float4_e2m1fn, 4, None),
    (24, "float8e8m0", ml_dtypes.float8_e8m0fnu, 8, 14),
    (25, "uint2", ml_dtypes.uint2, 2, None),
    (26, "int2", ml_dtypes.int2, 2, None),
]

BY_NUMBER = {
    number: ElementType(number, name, np.dtype(scalar), bits, code)
    for number, name, scalar, bits, code in _ROWS
}
BY_DLPACK = {(row.dlpack_code, row.bits): row for row in BY_NUMBER.values()}
STRING, UINT8 = BY_NUMBER[8], BY_NUMBER[2]
_BY_DTYPE = {row.dtype: row for row in BY_NUMBER.values()}


def element_type(kind: Any) -> ElementType:
    """Look up an ONNX type number, or whatever numpy takes for a dtype."""
    if isinstance(kind, int):
        found = BY_NUMBER.get(kind)
    else:
        dtype = np.dtype(kind)
        found = _BY_DTYPE.get(dtype)
        if found is None:
            found = STRING if dtype.kind in "SUT" else _BY_DTYPE.get(dtype.newbyteorder("="))
    if found is None:
        raise InvalidArgumentError(f"brazen has no element type {kind}; convert the tensor")
    return found
