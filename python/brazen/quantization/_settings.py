"""Spells ONNX Runtime's arguments and `extra_options` as settings of `brazen_quantize`."""

from collections.abc import Iterable, Mapping
from typing import Any

from brazen._library import Error, InvalidArgumentError, UnsupportedError
from brazen.quantization._overrides import spell_overrides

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
        return spell_overrides(value)
    if name in _LACKING and value:
        raise UnsupportedError(f"brazen lacks the extra option {name!r}; leave it out")
    if name in _LACKING | _IDLE | _ALWAYS_MET:
        return []
    raise InvalidArgumentError(
        f"the extra option {name!r} is unknown; see docs/activation-quantization.md"
    )


def spell_extra_options(options: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        try:
            words += [] if value is None else _spell(name, value)
        except Error:
            raise
        except (AttributeError, TypeError, ValueError) as error:
            raise InvalidArgumentError(
                f"the extra option {name!r} cannot be {value!r:.80}; "
                "see docs/activation-quantization.md"
            ) from error
    return words
