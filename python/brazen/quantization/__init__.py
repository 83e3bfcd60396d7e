"""Quantization, under the names of `onnxruntime.quantization`. See docs/quantization.md."""

from brazen.quantization import (
    matmul_4bits_quantizer,
    matmul_bnb4_quantizer,
    matmul_nbits_quantizer,
)
from brazen.quantization._report import LayerError, layer_errors
from brazen.quantization.calibrate import CalibrationDataReader, CalibrationMethod
from brazen.quantization.quant_utils import QuantFormat, QuantType
from brazen.quantization.quantize import (
    DynamicQuantConfig,
    StaticQuantConfig,
    get_qdq_config,
    quantize,
    quantize_dynamic,
    quantize_static,
)
from brazen.quantization.shape_inference import quant_pre_process

__all__ = [
    "CalibrationDataReader",
    "CalibrationMethod",
    "DynamicQuantConfig",
    "LayerError",
    "QuantFormat",
    "QuantType",
    "StaticQuantConfig",
    "get_qdq_config",
    "layer_errors",
    "matmul_4bits_quantizer",
    "matmul_bnb4_quantizer",
    "matmul_nbits_quantizer",
    "quant_pre_process",
    "quantize",
    "quantize_dynamic",
    "quantize_static",
]
