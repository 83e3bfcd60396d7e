"""QNN runs each node in one type, so a tensor of another type takes its neighbours along."""

import collections
from typing import TYPE_CHECKING, Any

from brazen._library import InvalidArgumentError
from brazen._types import element_type
from brazen.quantization._model import node_label
from brazen.quantization._overrides import Overrides
from brazen.quantization.quant_utils import QuantType

if TYPE_CHECKING:
    from onnx import ModelProto

REAL_TYPES = (element_type("float32").number, element_type("float16").number)
_Kind = dict[str, Any]  # the type of an activation's codes, and perhaps whether it is symmetric


def first_entry(overrides: Overrides, name: str) -> dict[str, Any]:
    return (overrides.get(name) or [{}])[0]


def _kind_of(entry: dict[str, Any], usual: QuantType) -> _Kind:
    kind: _Kind = {"quant_type": entry.get("quant_type", usual)}
    return kind | {key: entry[key] for key in ("symmetric",) if key in entry}


def _agree(a: _Kind, b: _Kind) -> bool:
    return all(a[key] == b[key] for key in a.keys() & b.keys())


def _find_activations(model: "ModelProto") -> set[str]:
    import onnx

    graph = onnx.shape_inference.infer_shapes(model).graph
    ports = [*graph.input, *graph.value_info, *graph.output]
    names = {port.name for port in ports if port.type.tensor_type.elem_type in REAL_TYPES}
    return names - {weight.name for weight in graph.initializer}


def _settle(name: str, made: _Kind, readers: dict[str, _Kind], overrides: Overrides) -> None:
    others = {
        node: kind for node, kind in readers.items() if kind["quant_type"] != made["quant_type"]
    }
    if not overrides.get(name):
        overrides[name] = [dict(made)]
    if not others:
        return
    entry = first_entry(overrides, name)
    conversion = entry.setdefault("convert", {**next(iter(others.values())), "recv_nodes": set()})
    if not all(_agree(kind, _kind_of(conversion, made["quant_type"])) for kind in others.values()):
        raise InvalidArgumentError(f"{name!r} is needed in three types; override fewer tensors")
    if "recv_nodes" in conversion:
        conversion["recv_nodes"] = {*conversion["recv_nodes"], *others}


def add_conversions(
    model: "ModelProto", overrides: Overrides, usual: QuantType, *, symmetric: bool
) -> None:
    """The nodes that make and read such a tensor get its type, and convert at their other sides."""
    activations = _find_activations(model)
    plain = {"quant_type": usual}
    kinds: dict[str, _Kind] = {}  # by node
    for node in model.graph.node:
        for name in activations.intersection([*node.input, *node.output]):
            entry = first_entry(overrides, name)
            kind = _kind_of(entry, usual)
            if "convert" in entry or _agree(kind, plain | {"symmetric": symmetric}):
                continue
            if not _agree(kinds.setdefault(node_label(node), kind), kind):
                raise InvalidArgumentError(
                    f"{name!r} gives node {node_label(node)!r} a second type; give its tensors one"
                )
    made: dict[str, _Kind] = {}
    readers: dict[str, dict[str, _Kind]] = collections.defaultdict(dict)
    touched: set[str] = set()
    for node in model.graph.node:
        label = node_label(node)
        for name in node.input:
            readers[name][label] = kinds.get(label, plain)
        if label in kinds:
            made |= dict.fromkeys(node.output, kinds[label])
            touched.update(node.input, node.output)
    for name in sorted(touched & activations):
        own = _kind_of(first_entry(overrides, name), usual)
        if name in made and overrides.get(name) and not _agree(own, made[name]):
            raise InvalidArgumentError(
                f"the node that makes {name!r} has another type; give the override that one"
            )
        _settle(name, made.get(name, own), readers[name], overrides)
