"""The config of a model that QNN can run."""

from typing import TYPE_CHECKING, Any

import numpy as np

from brazen._library import FilePath
from brazen._providers import Providers
from brazen._types import element_type
from brazen.quantization._model import load_graph, node_label
from brazen.quantization._overrides import Overrides
from brazen.quantization._samples import Reader
from brazen.quantization._settings import Names
from brazen.quantization.calibrate import CalibrationMethod
from brazen.quantization.execution_providers.qnn._conversions import (
    REAL_TYPES,
    add_conversions,
    first_entry,
)
from brazen.quantization.quant_utils import QuantType
from brazen.quantization.quantize import StaticQuantConfig, get_qdq_config

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto

_BYTES = (QuantType.QInt8, QuantType.QUInt8)
_WORDS = (QuantType.QInt16, QuantType.QUInt16)
_LEAST_RANGE = 0.0001
_FIRST_OPSET_OF_WORDS = 21
# QNN fixes the scales and zero points of these 16-bit results.
_FIXED = {
    ("Sigmoid", QuantType.QUInt16): (2.0**-16, 0),
    ("Sigmoid", QuantType.QInt16): (2.0**-15, 0),
    ("Tanh", QuantType.QUInt16): (2.0**-15, 2**15),
    ("Tanh", QuantType.QInt16): (2.0**-15, 0),
}


def _fix_result(node: "NodeProto", overrides: Overrides, usual: QuantType) -> None:
    entry = first_entry(overrides, node.output[0])
    kind = entry.get("quant_type", usual)
    if (node.op_type, kind) not in _FIXED or entry.keys() & {"scale", "rmin", "rmax"}:
        return
    scale, zero_point = _FIXED[node.op_type, kind]
    numbers = {
        "scale": np.array(scale, np.float32),
        "zero_point": np.array(zero_point, kind._dtype_name),
    }
    others = {key: value for key, value in entry.items() if key != "symmetric"}
    overrides[node.output[0]] = [others | {"quant_type": kind} | numbers]


def _type_read(node: "NodeProto", entry: dict[str, Any], usual: QuantType) -> QuantType:
    conversion = entry.get("convert")
    if conversion and node_label(node) in conversion.get("recv_nodes", [node_label(node)]):
        entry = conversion
    return QuantType._of(entry.get("quant_type", usual))


def _needs_contrib(model: "ModelProto", types: list[Any], overrides: Overrides) -> bool:
    """ONNX Runtime's own operators lack float16, so such a model has its opset raised instead."""
    half = element_type("float16").number
    if any(weight.data_type == half for weight in model.graph.initializer):
        return False
    entries = [first_entry(overrides, name) for name in overrides]
    entries += [entry["convert"] for entry in entries if "convert" in entry]
    types = [*types, *(entry["quant_type"] for entry in entries if "quant_type" in entry)]
    is_new = any(kind in (*_WORDS, QuantType.QInt4, QuantType.QUInt4) for kind in types)
    opset = max(opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx"))
    return is_new and opset < _FIRST_OPSET_OF_WORDS


def get_qnn_qdq_config(
    model_input: "ModelProto | FilePath",
    calibration_data_reader: Reader,
    calibrate_method: CalibrationMethod = CalibrationMethod.MinMax,
    activation_type: QuantType = QuantType.QUInt8,
    weight_type: QuantType = QuantType.QUInt8,
    per_channel: bool = False,
    init_overrides: Overrides | None = None,
    add_qtype_converts: bool = True,
    activation_symmetric: bool = False,
    weight_symmetric: bool | None = None,
    keep_removable_activations: bool = False,
    stride: int | None = None,
    calibration_providers: Providers | None = None,
    op_types_to_quantize: Names = None,
    nodes_to_exclude: Names = None,
) -> StaticQuantConfig:
    """Give the result to `quantize`. Needs the onnx package."""
    model = load_graph(model_input)
    activation_type, weight_type = QuantType._of(activation_type), QuantType._of(weight_type)
    if weight_symmetric is None:
        weight_symmetric = weight_type in (QuantType.QInt8, QuantType.QInt16)
    config = get_qdq_config(
        model,
        calibration_data_reader,
        calibrate_method,
        activation_type=activation_type,
        weight_type=weight_type,
        activation_symmetric=activation_symmetric,
        weight_symmetric=weight_symmetric,
        per_channel=per_channel,
        keep_removable_activations=keep_removable_activations,
        min_real_range=_LEAST_RANGE,
        tensor_quant_overrides=init_overrides,
        calibration_providers=calibration_providers,
        op_types_to_quantize=op_types_to_quantize,
        nodes_to_exclude=nodes_to_exclude,
        extra_options={"DedicatedQDQPair": False, "CalibStridedMinMax": stride},
    )
    options = config.extra_options or {}
    del options["ForceQuantizeNoInputCheck"]
    overrides = options["TensorQuantOverrides"]
    if overrides and add_qtype_converts:
        add_conversions(model, overrides, activation_type, symmetric=activation_symmetric)

    weights = {weight.name for weight in model.graph.initializer if weight.data_type in REAL_TYPES}
    types, excluded = set(config.op_types_to_quantize or ()), set(config.nodes_to_exclude or ())
    for node in model.graph.node:
        if node.op_type not in types or node_label(node) in excluded:
            continue
        _fix_result(node, overrides, activation_type)
        operands = node.input[:2]
        reads_words = any(
            _type_read(node, first_entry(overrides, name), activation_type) in _WORDS
            for name in operands
            if name not in weights
        )
        # A MatMul's weights have one scale, and beside 16-bit activations they stay bytes.
        if per_channel:
            is_pinned = node.op_type == "MatMul"
        else:
            is_layer = node.op_type in ("MatMul", "LayerNormalization")
            is_pinned = is_layer and reads_words and weight_type in _BYTES
        for name in weights.intersection(operands) if is_pinned else ():
            overrides.setdefault(name, [{"quant_type": weight_type, "symmetric": weight_symmetric}])
    if _needs_contrib(model, [activation_type, weight_type], overrides):
        options["UseQDQContribOps"] = True
    return config
