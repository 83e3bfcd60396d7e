"""Weight-only quantization, under the names of `onnxruntime.quantization`."""

from brazen.quantization import (
    matmul_4bits_quantizer,
    matmul_bnb4_quantizer,
    matmul_nbits_quantizer,
)
from brazen.quantization.matmul_nbits_quantizer import QuantFormat

__all__ = [
    "QuantFormat",
    "matmul_4bits_quantizer",
    "matmul_bnb4_quantizer",
    "matmul_nbits_quantizer",
]
