"""Quantization for Qualcomm's NPUs, under the names of ONNX Runtime's QNN provider."""

from brazen.quantization.execution_providers.qnn.quant_config import get_qnn_qdq_config

__all__ = ["get_qnn_qdq_config"]
