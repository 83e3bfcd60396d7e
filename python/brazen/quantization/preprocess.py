"""The other name under which ONNX Runtime has `quant_pre_process`."""

from brazen.quantization.shape_inference import quant_pre_process

__all__ = ["quant_pre_process"]
