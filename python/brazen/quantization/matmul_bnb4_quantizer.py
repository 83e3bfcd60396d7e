"""Quantizes the weights of MatMul nodes to the 4-bit floats of bitsandbytes."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from brazen._library import FilePath, InvalidArgumentError
from brazen.quantization._model import ONNXModel

if TYPE_CHECKING:
    from onnx import ModelProto


class MatMulBnb4Quantizer:
    """Call `process`, and then read `model.model` or call `model.save_model_to_file`."""

    FP4 = 0
    NF4 = 1

    def __init__(
        self,
        model: "ModelProto | FilePath",
        quant_type: int,
        block_size: int,
        nodes_to_exclude: Iterable[str] | None = None,
    ) -> None:
        if quant_type not in (self.FP4, self.NF4):
            raise InvalidArgumentError(f"quant_type is {quant_type!r}; give FP4 (0) or NF4 (1)")
        self.model = ONNXModel(model)
        self.quant_type = quant_type
        self.block_size = block_size
        self.nodes_to_exclude = set(nodes_to_exclude or ())

    def process(self) -> None:
        form = "fp4" if self.quant_type == self.FP4 else "nf4"
        settings = [f"form={form}", f"block_size={self.block_size}"]
        settings += [f"exclude={name}" for name in sorted(self.nodes_to_exclude)]
        self.model = self.model.quantized(settings)
