"""Reads ONNX Runtime's providers and their options as a device and brazen's options."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from brazen._library import Error, InvalidArgumentError
from brazen._transfer import echo_pool

BRAZEN, CPU, CUDA = "BrazenExecutionProvider", "CPUExecutionProvider", "CUDAExecutionProvider"
GPU_PROVIDERS = ("NvTensorRTRTXExecutionProvider", "TensorrtExecutionProvider", CUDA)

Options = Mapping[str, Any]
Providers = Sequence[str | tuple[str, Options]]

_OWN_KEYS = {
    "device",
    "precision",
    "io_type",
    "threads",
    "tensor_parallel",
    "architectures",
    "kernels",
    "fusion",
    "cache_dir",
    "data_dir",
    "input_type",
    "output_type",
    "fp32_nodes",
    "accumulate",
    "stored_kernels",
    "vendor_libraries",
    "min_shapes",
    "opt_shapes",
    "max_shapes",
}
_PLACEMENT_KEYS = {"device_id", "user_compute_stream", "has_user_compute_stream"}
_CACHE_KEYS = ("trt_engine_cache_path", "nv_runtime_cache_path")
# A switch of another provider, its position, and the precision that this asks for.
_PRECISION_SWITCHES = (
    ("use_tf32", False, "fp32"),
    ("trt_bf16_enable", True, "bf16"),
    ("trt_fp16_enable", True, "fp16"),
)


@functools.cache
def _has_gpu() -> bool:
    try:
        echo_pool(0)
    except Error:
        return False
    return True


def get_device() -> str:
    """Return "GPU" if one is usable, else "CPU"."""
    return "GPU" if _has_gpu() else "CPU"


def get_available_providers() -> list[str]:
    """The provider names that work here. Those of NVIDIA's providers all mean the GPU."""
    return [BRAZEN, *(GPU_PROVIDERS if _has_gpu() else ()), CPU]


def preload_dlls(*_: Any, **__: Any) -> None:
    """Has no effect: brazen needs neither cuBLAS nor cuDNN, and finds NVRTC itself."""


@dataclasses.dataclass
class Choice:
    provider: str
    options: dict[str, str]  # as the caller gave them
    settings: dict[str, str]  # for brazen_options_set
    stream: int


def _pair_up(providers: Providers, options: Sequence[Options] | None) -> list[tuple[str, Options]]:
    if isinstance(providers, str):
        raise InvalidArgumentError(f"providers is one string; give the list ['{providers}']")
    if options and len(options) != len(providers):
        raise InvalidArgumentError(
            f"there are {len(providers)} providers and {len(options)} sets of options; "
            "give one set for each"
        )
    return [
        (provider, (options[index] if options else None) or {})
        if isinstance(provider, str)
        else (provider[0], provider[1])
        for index, provider in enumerate(providers)
    ]


def _device(provider: str, options: dict[str, str], *, may_fall_back: bool) -> dict[str, str]:
    if provider == CPU:
        return {"device": "cpu"}
    if provider == BRAZEN and "device_id" not in options:
        return {}
    ordinal = options.get("device_id")
    if may_fall_back and ordinal in {None, "0"}:
        return {"device": "auto"}
    return {"device": "cuda" if ordinal is None else f"cuda:{ordinal}"}


def _settings(provider: str, options: dict[str, str]) -> dict[str, str]:
    if provider == BRAZEN:  # all else is ours, so the library refuses a misspelt key
        return {key: value for key, value in options.items() if key not in _PLACEMENT_KEYS}
    settings = {}
    for key in _CACHE_KEYS:
        if options.get(key):
            settings["cache_dir"] = options[key]
    for key, position, precision in _PRECISION_SWITCHES:
        if key in options and (options[key].lower() in ("1", "true")) == position:
            settings["precision"] = precision
    return settings | {key: value for key, value in options.items() if key in _OWN_KEYS}


def choose(providers: Providers | None, provider_options: Sequence[Options] | None) -> Choice:
    """Take the first provider that brazen stands in for."""
    pairs = _pair_up(providers or [BRAZEN], provider_options)
    known = [pair for pair in pairs if pair[0] in (BRAZEN, CPU, *GPU_PROVIDERS)]
    if not known:
        raise InvalidArgumentError(
            f"brazen has no provider '{pairs[0][0]}'; choose {BRAZEN}, {CUDA} or {CPU}"
        )
    provider, given = known[0]
    if provider != pairs[0][0]:
        warnings.warn(f"brazen has no provider '{pairs[0][0]}'; using {provider}", stacklevel=4)
    options = {key: str(value) for key, value in given.items()}
    device = _device(provider, options, may_fall_back=any(name == CPU for name, _ in known))
    stream = int(options.get("user_compute_stream", "0"))
    return Choice(provider, options, device | _settings(provider, options), stream)
