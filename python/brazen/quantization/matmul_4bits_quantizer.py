"""The 4-bit quantizer of ONNX Runtime's older releases."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from brazen._library import FilePath
from brazen.quantization.matmul_nbits_quantizer import (
    DefaultWeightOnlyQuantConfig,
    MatMulNBitsQuantizer,
)

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["DefaultWeightOnlyQuantConfig", "MatMul4BitsQuantizer"]


class MatMul4BitsQuantizer(MatMulNBitsQuantizer):
    """Takes the arguments of `MatMulNBitsQuantizer` without `bits`.

    The first releases had no `accuracy_level`, so a list in its place is `nodes_to_exclude`.
    """

    def __init__(
        self,
        model: "ModelProto | FilePath",
        block_size: int = 128,
        is_symmetric: bool = False,
        accuracy_level: int | Iterable[str] | None = None,
        nodes_to_exclude: Iterable[str] | None = None,
        *later: Any,
        **named: Any,
    ) -> None:
        if isinstance(accuracy_level, Iterable):
            accuracy_level, nodes_to_exclude = None, accuracy_level
        super().__init__(
            model, 4, block_size, is_symmetric, accuracy_level, nodes_to_exclude, *later, **named
        )
