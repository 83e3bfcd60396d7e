"""Static and dynamic quantization. See docs/activation-quantization.md."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from brazen._library import FilePath, InvalidArgumentError, UnsupportedError
from brazen._providers import Providers
from brazen.quantization._model import load_graph, node_label, write_quantized
from brazen.quantization._overrides import copy_overrides
from brazen.quantization._samples import Reader, Samples, engine_options, read_feeds
from brazen.quantization._settings import Names, repeated, spell_extra_options, switch
from brazen.quantization.calibrate import CalibrationDataReader, CalibrationMethod
from brazen.quantization.matmul_nbits_quantizer import (
    DefaultWeightOnlyQuantConfig,
    MatMulNBitsQuantizer,
)
from brazen.quantization.quant_utils import QuantFormat, QuantType

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto

__all__ = [
    "CalibrationDataReader",
    "CalibrationMethod",
    "DynamicQuantConfig",
    "QuantFormat",
    "QuantType",
    "StaticQuantConfig",
    "get_qdq_config",
    "quantize",
    "quantize_dynamic",
    "quantize_static",
]

_FORMS = {QuantFormat.QDQ: "form=qdq", QuantFormat.QOperator: "form=operator"}
_CALIBRATE_ARGUMENTS = {
    "symmetric": "CalibTensorRangeSymmetric",
    "moving_average": "CalibMovingAverage",
    "averaging_constant": "CalibMovingAverageConstant",
    "max_intermediate_outputs": "CalibMaxIntermediateOutputs",
    "percentile": "CalibPercentile",
}


class _Config:
    """What the two kinds share. A list that is not given is empty, so that it can be added to."""

    weight_type: QuantType
    op_types_to_quantize: Names
    nodes_to_quantize: Names
    nodes_to_exclude: Names
    per_channel: bool
    reduce_range: bool
    use_external_data_format: bool
    extra_options: dict[str, Any] | None

    def __post_init__(self) -> None:
        self.op_types_to_quantize = self.op_types_to_quantize or []
        self.nodes_to_quantize = self.nodes_to_quantize or []
        self.nodes_to_exclude = self.nodes_to_exclude or []
        self.extra_options = self.extra_options or {}

    def _settings(self, extra_options: Mapping[str, Any]) -> list[str]:
        return [
            f"weights={QuantType._of(self.weight_type)._dtype_name}",
            switch("per_channel", self.per_channel),
            switch("reduce_range", self.reduce_range),
            f"external_data={'on' if self.use_external_data_format else 'auto'}",
            *repeated("operator", self.op_types_to_quantize),
            *repeated("include", self.nodes_to_quantize),
            *repeated("exclude", self.nodes_to_exclude),
            *spell_extra_options(extra_options),
        ]


@dataclasses.dataclass
class StaticQuantConfig(_Config):
    calibration_data_reader: Reader
    calibrate_method: CalibrationMethod = CalibrationMethod.MinMax
    quant_format: QuantFormat = QuantFormat.QDQ
    activation_type: QuantType = QuantType.QInt8
    weight_type: QuantType = QuantType.QInt8
    op_types_to_quantize: Names = None
    nodes_to_quantize: Names = None
    nodes_to_exclude: Names = None
    per_channel: bool = False
    reduce_range: bool = False
    use_external_data_format: bool = False
    calibration_providers: Providers | None = None
    extra_options: dict[str, Any] | None = None

    def _write(self, model: "ModelProto | FilePath", target: FilePath) -> None:
        options = self.extra_options or {}
        method = CalibrationMethod._of(self.calibrate_method)
        settings = [
            "method=static",
            _FORMS[QuantFormat._of(self.quant_format)],
            f"activations={QuantType._of(self.activation_type)._dtype_name}",
            f"calibration={method.name.lower()}",
            *self._settings(options),
        ]
        feeds = read_feeds(self.calibration_data_reader, options.get("CalibStridedMinMax"))
        samples = Samples(feeds)
        write_quantized(
            model, target, settings, samples, engine_options(self.calibration_providers)
        )


@dataclasses.dataclass
class DynamicQuantConfig(_Config):
    weight_type: QuantType = QuantType.QInt8
    op_types_to_quantize: Names = None
    nodes_to_quantize: Names = None
    nodes_to_exclude: Names = None
    per_channel: bool = False
    reduce_range: bool = False
    use_external_data_format: bool = False
    extra_options: dict[str, Any] | None = None
    quant_format: QuantFormat | None = None  # None is QOperator for 8-bit integers, and else QDQ

    def _write(self, model: "ModelProto | FilePath", target: FilePath) -> None:
        options = dict(self.extra_options or {})
        if not options.pop("MatMulConstBOnly", True):
            raise UnsupportedError(
                "dynamic quantization takes only MatMuls of constants; leave out MatMulConstBOnly"
            )
        settings = ["method=dynamic", *self._settings(options)]
        if self.quant_format is not None:
            settings.append(_FORMS[QuantFormat._of(self.quant_format)])
        write_quantized(model, target, settings)


def quantize(
    model_input: "ModelProto | FilePath",
    model_output: FilePath,
    quant_config: StaticQuantConfig | DynamicQuantConfig | DefaultWeightOnlyQuantConfig,
) -> None:
    if isinstance(quant_config, StaticQuantConfig | DynamicQuantConfig):
        quant_config._write(model_input, model_output)
    elif isinstance(quant_config, DefaultWeightOnlyQuantConfig):
        quantizer = MatMulNBitsQuantizer(model_input, algo_config=quant_config)
        quantizer.process()
        quantizer.model.save_model_to_file(model_output, use_external_data_format=True)
    else:
        raise TypeError(
            f"quant_config is a {type(quant_config).__name__}; give brazen's StaticQuantConfig, "
            "DynamicQuantConfig or DefaultWeightOnlyQuantConfig"
        )


def quantize_static(
    model_input: "ModelProto | FilePath",
    model_output: FilePath,
    calibration_data_reader: Reader,
    quant_format: QuantFormat = QuantFormat.QDQ,
    op_types_to_quantize: Names = None,
    per_channel: bool = False,
    reduce_range: bool = False,
    activation_type: QuantType = QuantType.QInt8,
    weight_type: QuantType = QuantType.QInt8,
    nodes_to_quantize: Names = None,
    nodes_to_exclude: Names = None,
    use_external_data_format: bool = False,
    calibrate_method: CalibrationMethod = CalibrationMethod.MinMax,
    calibration_providers: Providers | None = None,
    extra_options: dict[str, Any] | None = None,
) -> None:
    """Quantize weights and activations, the latter by their ranges on the reader's samples."""
    config = StaticQuantConfig(
        calibration_data_reader,
        calibrate_method,
        quant_format,
        activation_type,
        weight_type,
        op_types_to_quantize,
        nodes_to_quantize,
        nodes_to_exclude,
        per_channel,
        reduce_range,
        use_external_data_format,
        calibration_providers,
        extra_options,
    )
    quantize(model_input, model_output, config)


def quantize_dynamic(
    model_input: "ModelProto | FilePath",
    model_output: FilePath,
    op_types_to_quantize: Names = None,
    per_channel: bool = False,
    reduce_range: bool = False,
    weight_type: QuantType = QuantType.QInt8,
    nodes_to_quantize: Names = None,
    nodes_to_exclude: Names = None,
    use_external_data_format: bool = False,
    extra_options: dict[str, Any] | None = None,
    *,
    quant_format: QuantFormat | None = None,
) -> None:
    """Quantize weights, and have each run quantize the activations that meet them."""
    config = DynamicQuantConfig(
        weight_type,
        op_types_to_quantize,
        nodes_to_quantize,
        nodes_to_exclude,
        per_channel,
        reduce_range,
        use_external_data_format,
        extra_options,
        quant_format,
    )
    quantize(model_input, model_output, config)


def get_qdq_config(
    model_input: "ModelProto | FilePath",
    calibration_data_reader: Reader,
    calibrate_method: CalibrationMethod = CalibrationMethod.MinMax,
    calibrate_args: Mapping[str, Any] | None = None,
    activation_type: QuantType = QuantType.QUInt8,
    weight_type: QuantType = QuantType.QInt8,
    activation_symmetric: bool = False,
    weight_symmetric: bool | None = None,
    per_channel: bool = False,
    reduce_range: bool = False,
    keep_removable_activations: bool = False,
    min_real_range: float | None = None,
    tensor_quant_overrides: Mapping[str, Any] | None = None,
    calibration_providers: Providers | None = None,
    op_types_to_quantize: Names = None,
    nodes_to_exclude: "Names | Callable[[ModelProto, NodeProto], bool]" = None,
    extra_options: Mapping[str, Any] | None = None,
) -> StaticQuantConfig:
    """A config that quantizes every operator in the model but Cast. Needs the onnx package."""
    model = load_graph(model_input)
    if callable(nodes_to_exclude):
        nodes_to_exclude = [
            node_label(node) for node in model.graph.node if nodes_to_exclude(model, node)
        ]
    present = {node.op_type for node in model.graph.node}
    options = {
        "MinimumRealRange": min_real_range,
        "QDQKeepRemovableActivations": keep_removable_activations,
        "ActivationSymmetric": activation_symmetric,
        "WeightSymmetric": weight_symmetric,
        "ForceQuantizeNoInputCheck": True,
        "TensorQuantOverrides": copy_overrides(tensor_quant_overrides),
    }
    for name, value in (calibrate_args or {}).items():
        if name not in _CALIBRATE_ARGUMENTS:
            choices = ", ".join(_CALIBRATE_ARGUMENTS)
            raise InvalidArgumentError(f"calibrate_args has {name!r}; choose from {choices}")
        options[_CALIBRATE_ARGUMENTS[name]] = value
    return StaticQuantConfig(
        calibration_data_reader,
        calibrate_method,
        QuantFormat.QDQ,
        activation_type,
        weight_type,
        op_types_to_quantize or sorted(present - {"Cast", "QuantizeLinear", "DequantizeLinear"}),
        nodes_to_exclude=nodes_to_exclude,
        per_channel=per_channel,
        reduce_range=reduce_range,
        use_external_data_format=any(weight.external_data for weight in model.graph.initializer),
        calibration_providers=calibration_providers,
        extra_options=options | dict(extra_options or {}),
    )
