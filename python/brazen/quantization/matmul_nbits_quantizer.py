"""Quantizes the weights of MatMul and Gather nodes to 2, 4 or 8 bits. See docs/quantization.md."""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING

from brazen._library import FilePath, UnsupportedError
from brazen.quantization._model import ONNXModel
from brazen.quantization._settings import repeated, switch
from brazen.quantization.quant_utils import QuantFormat

if TYPE_CHECKING:
    from onnx import ModelProto

_AXES = {"MatMul": 0, "Gather": 1}


@dataclasses.dataclass
class DefaultWeightOnlyQuantConfig:
    """Rounding to the nearest code."""

    block_size: int = 128
    is_symmetric: bool = False
    accuracy_level: int | None = None
    quant_format: QuantFormat = QuantFormat.QOperator
    op_types_to_quantize: Iterable[str] | None = None
    quant_axes: Iterable[tuple[str, int]] | None = None
    bits: int = 4
    channel_wised_quantize: bool = False


def _settings(config: DefaultWeightOnlyQuantConfig) -> list[str]:
    if not isinstance(config, DefaultWeightOnlyQuantConfig):
        raise UnsupportedError(
            f"algo_config is a {type(config).__name__}; give brazen's DefaultWeightOnlyQuantConfig"
        )
    for kind, axis in dict(config.quant_axes or ()).items():
        if axis != _AXES.get(kind, axis):
            raise UnsupportedError(
                f"{kind}'s blocks run along axis {_AXES[kind]}; leave quant_axes out"
            )
    if config.channel_wised_quantize:
        raise UnsupportedError("channel_wised_quantize is not supported; give a block size")
    return [
        f"bits={config.bits}",
        f"block_size={config.block_size}",
        switch("symmetric", config.is_symmetric),
        f"accuracy_level={config.accuracy_level or 0}",
        f"form={'qdq' if config.quant_format.name == 'QDQ' else 'operator'}",
        *repeated("operator", config.op_types_to_quantize),
    ]


class MatMulNBitsQuantizer:
    """Call `process`, and then read `model.model` or call `model.save_model_to_file`.

    `algo_config` overrides the arguments that it repeats. The model that is given stays as it is.
    """

    def __init__(
        self,
        model: "ModelProto | FilePath",
        bits: int = 4,
        block_size: int = 128,
        is_symmetric: bool = False,
        accuracy_level: int | None = None,
        nodes_to_exclude: Iterable[str] | None = None,
        nodes_to_include: Iterable[str] | None = None,
        quant_format: QuantFormat = QuantFormat.QOperator,
        op_types_to_quantize: Iterable[str] | None = None,
        quant_axes: Iterable[tuple[str, int]] | None = None,
        channel_wised_quantize: bool = False,
        algo_config: DefaultWeightOnlyQuantConfig | None = None,
    ) -> None:
        self.model = ONNXModel(model)
        self.nodes_to_exclude = set(nodes_to_exclude or ())
        self.nodes_to_include = set(nodes_to_include or ())
        self.algo_config = algo_config or DefaultWeightOnlyQuantConfig(
            block_size,
            is_symmetric,
            accuracy_level,
            quant_format,
            op_types_to_quantize,
            quant_axes,
            bits,
            channel_wised_quantize,
        )

    def process(self) -> None:
        settings = _settings(self.algo_config)
        settings += [f"exclude={name}" for name in sorted(self.nodes_to_exclude)]
        if self.nodes_to_include:  # in ONNX Runtime they add to the MatMuls, and do not narrow them
            settings += [f"include={name}" for name in ("*", *sorted(self.nodes_to_include))]
        self.model = self.model.quantized(settings)
