"""`TensorQuantOverrides`. Here their structure is checked; the library checks what they mean."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from brazen._library import InvalidArgumentError
from brazen.quantization.quant_utils import QuantType

Overrides = dict[str, list[dict[str, Any]]]


def _refusal(place: str, value: object, wanted: str, example: str) -> InvalidArgumentError:
    kind = type(value).__name__
    return InvalidArgumentError(
        f"{place}: it is no {wanted}, but of the type {kind}; write it as in {example}"
    )


def _copy_mapping(place: str, given: object, example: str) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise _refusal(place, given, "dictionary", example)
    for key in given:
        if not isinstance(key, str):
            raise _refusal(f"{place}: the key {key!r}", key, "string", example)
    return dict(given)


def _read_type(place: str, given: object) -> QuantType:
    name = str(getattr(given, "name", given))
    for kind in QuantType:
        if name in (kind.name, kind._dtype_name):
            return kind
    raise InvalidArgumentError(f"{place}: codes have no type {name!r}; give a QuantType")


def _copy_member(place: str, key: str, value: Any, *, may_convert: bool) -> Any:
    if key == "convert" and may_convert:
        return _copy_entry(place, value, may_convert=False)
    if key == "quant_type":
        return _read_type(place, value)
    if key == "recv_nodes":
        is_collection = isinstance(value, set | frozenset | list | tuple)
        if not is_collection or not all(isinstance(name, str) for name in value):
            raise _refusal(place, value, "set of names", "{'conv1'}")
        return set(value)
    is_single = isinstance(value, np.ndarray | np.generic) and value.size == 1
    if not isinstance(value.item() if is_single else value, int | float | str):
        raise _refusal(place, value, "single value", "0.5 or True")
    return value


def _copy_entry(place: str, given: object, *, may_convert: bool = True) -> dict[str, Any]:
    return {
        key: _copy_member(f"{place}: {key!r}", key, value, may_convert=may_convert)
        for key, value in _copy_mapping(place, given, "{'symmetric': True}").items()
        if value is not None
    }


def _copy_channels(place: str, given: object) -> list[dict[str, Any]]:
    if not isinstance(given, list | tuple):
        raise _refusal(place, given, "list", "[{'symmetric': True}]")
    return [
        _copy_entry(f"{place}: channel {index}" if len(given) > 1 else place, entry)
        for index, entry in enumerate(given)
    ]


def copy_overrides(given: object) -> Overrides:
    """A copy of lists, dictionaries and sets, in which what was None is left out."""
    if given is None:
        return {}
    tensors = _copy_mapping("TensorQuantOverrides", given, "{'x': [{'rmax': 6}]}")
    return {name: _copy_channels(f"the override of {name!r}", tensors[name]) for name in tensors}


def _plain(value: Any) -> Any:
    if isinstance(value, QuantType):
        return value._dtype_name
    return sorted(value) if isinstance(value, set) else value.item()


def spell_overrides(given: object) -> list[str]:
    """As settings of `brazen_quantize`."""
    overrides = copy_overrides(given)
    text = json.dumps(overrides, ensure_ascii=False, default=_plain)
    return [f"overrides={text}"] if overrides else []
