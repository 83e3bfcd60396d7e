"""Spells ONNX Runtime's arguments and `extra_options` as settings of `brazen_quantize`."""

import enum
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from brazen._library import InvalidArgumentError, UnsupportedError
from brazen.quantization.quant_utils import QuantType

Names = Iterable[str] | None

# An option, its setting, and the value for which it needs none.
_SWITCHES: dict[str, tuple[str, bool | None]] = {
    "ActivationSymmetric": ("symmetric_activations", False),
    "AddQDQPairToWeight": ("float_weights", False),
    "CalibMovingAverage": ("average", False),
    "CalibTensorRangeSymmetric": ("symmetric_range", None),
    "DedicatedQDQPair": ("dedicated_pairs", False),
    "EnableSubgraph": ("subgraphs", False),
    "ForceQuantizeNoInputCheck": ("force_inputs", False),
    "MatMulConstBOnly": ("constant_matrices_only", False),
    "QDQKeepRemovableActivations": ("keep_activations", False),
    "QuantizeBias": ("biases", True),
    "UseQDQContribOps": ("contrib", False),
    "WeightSymmetric": ("symmetric_weights", None),
}
_NUMBERS = {
    "CalibMovingAverageConstant": "averaging_constant",
    "CalibPercentile": "percentile",
    "CalibStridedMinMax": "stride",
    "MinimumRealRange": "least_range",
}
# These ask for what holds anyway: no sample's results are stored, and no type is guessed.
_ALWAYS_MET = {"CalibMaxIntermediateOutputs", "DefaultTensorType", "DisableShapeInference"}
_LACKING = {"SmoothQuant", "extra.Sigmoid.nnapi"}
_IDLE = {"SmoothQuantAlpha", "SmoothQuantFolding"}  # without SmoothQuant


def switch(key: str, value: object) -> str:
    return f"{key}={'on' if value else 'off'}"


def repeated(key: str, names: Names) -> list[str]:
    if isinstance(names, str):
        raise InvalidArgumentError(f"{names!r} is one string; give a list of names")
    return [f"{key}={name}" for name in names or ()]


def _plain(value: Any) -> Any:
    """For JSON. What it cannot hold stays as text, which the library refuses by its key's name."""
    if isinstance(value, enum.Enum) and value.name in QuantType.__members__:
        return QuantType._of(value)._dtype_name
    if isinstance(value, np.ndarray | np.generic):
        return value.item() if value.size == 1 else value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    return sorted(value) if isinstance(value, set | frozenset) else repr(value)


def _spell(name: str, value: Any) -> list[str]:
    if name in _SWITCHES:
        key, usual = _SWITCHES[name]
        return [] if bool(value) == usual else [switch(key, value)]
    if name in _NUMBERS:
        return [f"{_NUMBERS[name]}={float(value)!r}"]
    if name == "QDQDisableWeightAdjustForInt32Bias":
        return ["widen_for_biases=off"] if value else []
    if name == "OpTypesToExcludeOutputQuantization":
        return repeated("float_output", value)
    if name == "QDQOpTypePerChannelSupportToAxis":
        return [f"channel_axis={kind}:{axis}" for kind, axis in value.items()]
    if name == "TensorQuantOverrides":
        return (
            ["overrides=" + json.dumps(value, ensure_ascii=False, default=_plain)] if value else []
        )
    if name in _LACKING and value:
        raise UnsupportedError(f"brazen lacks the extra option {name!r}; leave it out")
    if name in _LACKING | _IDLE | _ALWAYS_MET:
        return []
    raise InvalidArgumentError(
        f"the extra option {name!r} is unknown; see docs/activation-quantization.md"
    )


def spell_extra_options(options: Mapping[str, Any]) -> list[str]:
    given = ((name, value) for name, value in options.items() if value is not None)
    return [word for name, value in given for word in _spell(name, value)]
