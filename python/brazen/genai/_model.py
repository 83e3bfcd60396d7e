"""Language models, and the configurations that they are opened with."""

from __future__ import annotations

import copy
import json
import os
from ctypes import byref, c_void_p
from pathlib import Path
from typing import Any

from brazen import _providers
from brazen._engine import EngineOptions, destroy_with, open_options
from brazen._library import (
    FileError,
    FilePath,
    InvalidArgumentError,
    InvalidModelError,
    decode,
    encode,
    encode_path,
    library,
)

Json = dict[str, Any]

# onnxruntime-genai's short names for providers, in lower case.
_PROVIDERS = {
    "brazen": _providers.BRAZEN,
    "cpu": _providers.CPU,
    "cuda": _providers.CUDA,
    "nvtensorrtrtx": _providers.GPU_PROVIDERS[0],
}


def _parse(text: str | bytes, source: object) -> Json:
    try:
        parsed = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except ValueError as error:
        raise InvalidModelError(f"{source}: its JSON is broken ({error}); mend it") from None
    if not isinstance(parsed, dict):
        raise InvalidModelError(f"{source}: its JSON is no object; make it one")
    return parsed


def _merge(target: Json, changes: Json) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(target.get(key), dict):
            _merge(target[key], value)
        else:
            target[key] = value


def _full_name(provider: str) -> str:
    name = _PROVIDERS.get(provider.lower().removesuffix("executionprovider"))
    if not name:
        raise InvalidArgumentError(
            f"brazen has no provider '{provider}'; choose brazen, cpu, cuda or NvTensorRtRtx"
        )
    return name


class Config:
    """A folder's genai_config.json. Until providers are chosen, the best device runs the model."""

    def __init__(self, config_path: FilePath) -> None:
        self._path = os.fspath(config_path)
        file = Path(self._path, "genai_config.json")
        try:
            self._json = _parse(file.read_bytes(), file)
        except OSError as error:
            raise FileError(
                f"cannot read '{file}' ({error.strerror}); "
                "give a folder that 'brazen convert' wrote"
            ) from None
        self._providers: dict[str, dict[str, str]] | None = None

    def clear_providers(self) -> None:
        """Leave only the CPU."""
        self._providers = {}

    def append_provider(self, provider: str) -> None:
        self._options_of(provider)

    def set_provider_option(self, provider: str, name: str, value: str) -> None:
        """Any provider takes `device_id`, and the keys of `brazen_options_set`."""
        self._options_of(provider)[name] = value

    def overlay(self, json: str) -> None:
        """Replace the values that this JSON has."""
        _merge(self._json, _parse(json, "the overlay"))

    def _options_of(self, provider: str) -> dict[str, str]:
        name = _full_name(provider)
        self._providers = self._providers or {}
        return self._providers.setdefault(name, {})

    def _settings(self) -> dict[str, str]:
        if self._providers is None:
            return {}
        return _providers.choose([*self._providers.items()] or [_providers.CPU], None).settings


class Model:
    """A decoder and its weights. Threads may share it, each with generators of its own."""

    def __init__(self, config: Config | FilePath) -> None:
        if not isinstance(config, Config):
            config = Config(config)
        self._path = config._path
        self._json = copy.deepcopy(config._json)
        self._handle = c_void_p()
        with open_options(EngineOptions(config._settings())) as options:
            folder, text = encode_path(self._path), encode(json.dumps(self._json))
            library.brazen_language_model_open(folder, text, options, byref(self._handle))
        destroy_with(self, library.brazen_language_model_destroy, self._handle, None)

    @property
    def type(self) -> str:
        return str(self._json["model"].get("type", ""))

    @property
    def device_type(self) -> str:
        """Either "CPU" or "CUDA"."""
        device = decode(library.brazen_language_model_property(self._handle, b"device"))
        return device.partition(":")[0].upper()
