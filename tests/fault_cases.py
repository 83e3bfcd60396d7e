"""Tiny models that show faults which users have reported against GPU inference engines.

Expected values follow the operator specification, computed with numpy in float64 (integers
exactly). A name that ends in _fp16 marks an fp32 model that only goes wrong in reduced precision.
Where onnxruntime 1.24.2 (CPU) or onnx.reference 1.21 disagrees, the case's docstring says so.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from support import ints, node

Array = NDArray[Any]
Tensors = dict[str, Array]
Run = tuple[Tensors, Tensors]  # inputs, expected outputs

OPSET = 18
IR_VERSION = 8


@dataclass
class Case:
    """One graph and its runs. A dimension that differs between runs is declared dynamic."""

    nodes: list[onnx.NodeProto]
    runs: list[Run]
    weights: Tensors = field(default_factory=dict)
    weights_are_inputs: bool = False


def branch(*nodes: onnx.NodeProto) -> onnx.GraphProto:
    """Make an If branch that returns the float output of its last node."""
    name = nodes[-1].output[0]
    result = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
    return helper.make_graph(nodes, f"{name}_branch", [], [result])


def noise(seed: int, *shape: int, scale: float = 1.0) -> Array:
    """Normal noise, held in float64 but exactly representable in float32."""
    values = np.random.default_rng(seed).standard_normal(shape) * scale
    return values.astype(np.float32).astype(np.float64)


def pool_ceil_mode() -> Case:
    """Ceil-mode pooling: the last window overhangs the padding (onnx/onnx-tensorrt#663).

    Padding counts in the divisor; the overhang does not. onnxruntime counts both below opset 19,
    which is wrong (fixed by microsoft/onnxruntime#29629).
    """
    x = noise(1, 1, 2, 6, 8) - 3.0  # mostly negative, so zero padding would win a maximum

    def pool(fill: float, reduce: Callable[..., Array]) -> Array:
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=fill)
        y = np.empty((1, 2, 4, 5))
        for i, j in np.ndindex(4, 5):
            y[..., i, j] = reduce(padded[..., 2 * i : 2 * i + 3, 2 * j : 2 * j + 3], axis=(2, 3))
        return y

    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1}
    nodes = [
        node("MaxPool", "x", "peak", **window),
        node("AveragePool", "x", "mean", **window),
        node("AveragePool", "x", "mean_with_pad", count_include_pad=1, **window),
    ]
    expected = {
        "peak": pool(-np.inf, np.max),
        "mean": pool(np.nan, np.nanmean),
        "mean_with_pad": pool(0.0, np.mean),
    }
    return Case(nodes, [({"x": x}, expected)])


def slice_reverse_extremes() -> Case:
    """Backward Slice whose bounds are the int64 limits (onnx/onnx-tensorrt#453).

    An end of INT64_MAX clamps to the last index, so `nothing` is empty. onnxruntime departs from
    the specification and reverses the whole axis (microsoft/onnxruntime#2272).
    """
    x = noise(2, 3, 7)
    low, high = np.iinfo(np.int64).min, np.iinfo(np.int64).max
    weights = {"low": ints(low), "high": ints(high), "last": ints(-1), "back3": ints(-3)}
    nodes = [
        node("Slice", "x last low last last", "flipped"),
        node("Slice", "x high low last back3", "strided"),
        node("Slice", "x last high last last", "nothing"),
    ]
    expected = {"flipped": x[:, ::-1], "strided": x[:, ::-3], "nothing": x[:, :0]}
    return Case(nodes, [({"x": x}, expected)], weights)


def layernorm_decomposed_fp16() -> Case:
    """Spelled-out LayerNorm whose squares pass 65504 (NVIDIA/TensorRT#2564).

    onnx.reference is no guide to the fp16 form of this graph: it overflows too.
    """
    x, gain, bias = noise(3, 2, 5, 64, scale=400.0), noise(4, 64), noise(5, 64)
    weights = {"axes": ints(-1), "two": np.array(2.0), "eps": np.array(1e-5)}
    nodes = [
        node("ReduceMean", "x axes", "mean"),
        node("Sub", "x mean", "centred"),
        node("Pow", "centred two", "squares"),
        node("ReduceMean", "squares axes", "variance"),
        node("Add", "variance eps", "guarded"),
        node("Sqrt", "guarded", "deviation"),
        node("Div", "centred deviation", "unit"),
        node("Mul", "unit gain", "scaled"),
        node("Add", "scaled bias", "y"),
    ]
    unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    runs = [({"x": x}, {"y": unit * gain + bias})]
    return Case(nodes, runs, weights | {"gain": gain, "bias": bias})


def mask_constant_fp16() -> Case:
    """A mask constant of -3.4e38 becomes -inf, and 0 * -inf is NaN (NVIDIA/TensorRT#2466)."""
    q, k, v = noise(6, 2, 6, 8, scale=0.5), noise(7, 2, 8, 6, scale=0.5), noise(8, 2, 6, 8)
    mask = ints(1, 1, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0).reshape(2, 1, 6)
    weights = {"one": np.array(1.0), "lowest": np.array(np.finfo(np.float32).min)}
    nodes = [
        node("Cast", "mask", "keep", to=TensorProto.FLOAT),
        node("Sub", "one keep", "drop"),
        node("Mul", "drop lowest", "penalty"),
        node("MatMul", "q k", "scores"),
        node("Add", "scores penalty", "masked"),
        node("Softmax", "masked", "attention", axis=-1),
        node("MatMul", "attention v", "y"),
    ]
    odds = np.exp(q @ k) * mask
    y = odds / odds.sum(-1, keepdims=True) @ v
    return Case(nodes, [({"q": q, "k": k, "v": v, "mask": mask}, {"y": y})], weights)


def int64_beyond_int32() -> Case:
    """int64 values narrowed to int32 or passed through a float (microsoft/onnxruntime#3821)."""
    x = ints(7, 2**31, -(2**31) - 1, 2**32 + 7, 2**53 + 1, -(2**60) + 3)
    weights = {"three": ints(3), "offset": ints(2**40 + 1), "seven": ints(7)}
    nodes = [
        node("Mul", "x three", "tripled"),
        node("Add", "tripled offset", "y"),
        node("Equal", "x seven", "is_seven"),
    ]
    return Case(nodes, [({"x": x}, {"y": x * 3 + 2**40 + 1, "is_seven": x == 7})], weights)


def empty_tensors() -> Case:
    """A zero-length input, as a decoder's first step has (NVIDIA/TensorRT#337).

    onnx.reference gives the empty Gather a wrong shape.
    """
    new, w = noise(9, 2, 1, 4), noise(10, 4, 3)
    nodes = [
        node("Concat", "past new", "present", axis=1),
        node("MatMul", "past w", "projected"),
        node("ReduceSum", "past time", "total", keepdims=0),
        node("Gather", "w rows", "picked"),
    ]

    def run(past: Array, rows: Array) -> Run:
        expected = {
            "present": np.concatenate([past, new], axis=1),
            "projected": past @ w,
            "total": past.sum(axis=1),
            "picked": w[rows],
        }
        return {"past": past, "new": new, "rows": rows}, expected

    empty = run(noise(11, 2, 0, 4), ints())
    filled = run(noise(12, 2, 3, 4), ints(3, 0))
    return Case(nodes, [empty, filled, empty], {"w": w, "time": ints(1)})


def if_branch_ranks() -> Case:
    """If branches of different rank, as an exported squeeze has (NVIDIA/TensorRT#3034)."""
    squeeze = branch(node("Squeeze", "x one", "squeezed"))
    keep = branch(node("Identity", "x", "kept"))
    nodes = [
        node("Shape", "x", "extent", start=1, end=2),
        node("Equal", "extent one", "is_unit"),
        node("If", "is_unit", "chosen", then_branch=squeeze, else_branch=keep),
        node("Shape", "chosen", "shape"),
        node("Reshape", "chosen flat", "y"),
    ]
    thin, wide = noise(13, 2, 1, 3), noise(14, 2, 4, 3)
    runs = [
        ({"x": thin}, {"shape": ints(2, 3), "y": thin.ravel()}),
        ({"x": wide}, {"shape": ints(2, 4, 3), "y": wide.ravel()}),
    ]
    return Case(nodes, runs, {"one": ints(1), "flat": ints(-1)})


def resize_coordinate_modes() -> Case:
    """Linear Resize that samples with the wrong coordinate rule (NVIDIA/TensorRT#273)."""
    x = noise(15, 1, 2, 4, 9)
    rules: dict[str, Callable[[Array, int, int], Array]] = {
        "half_pixel": lambda i, old, new: (i + 0.5) * old / new - 0.5,
        "align_corners": lambda i, old, new: i * (old - 1) / (new - 1),
        "asymmetric": lambda i, old, new: i * old / new,
    }

    def blend(mode: str, old: int, new: int) -> Array:
        source = np.clip(rules[mode](np.arange(new), old, new), 0, old - 1)
        return np.maximum(0.0, 1.0 - np.abs(source[:, None] - np.arange(old)))

    nodes = [
        node("Resize", "x _ _ sizes", mode, mode="linear", coordinate_transformation_mode=mode)
        for mode in rules
    ]
    expected = {mode: blend(mode, 4, 7) @ x @ blend(mode, 9, 5).T for mode in rules}
    return Case(nodes, [({"x": x}, expected)], {"sizes": ints(1, 2, 7, 5)})


def aliased_outputs() -> Case:
    """Outputs that are also an input, a copy, or read again (microsoft/onnxruntime#25373)."""
    x = noise(16, 3, 4)
    nodes = [
        node("Relu", "x", "hidden"),
        node("Identity", "hidden", "copy"),
        node("Neg", "hidden", "negated"),
        node("Mul", "hidden negated", "y"),
    ]
    hidden = np.maximum(x, 0.0)
    return Case(nodes, [({"x": x}, {"x": x, "hidden": hidden, "copy": hidden, "y": -(hidden**2)})])


def outer_scope_values() -> Case:
    """An input and a weight read only two subgraphs down (microsoft/onnxruntime#16217)."""
    x, w = noise(17, 2, 3), noise(18, 3)
    add, multiply = branch(node("Add", "x w", "sum")), branch(node("Mul", "x w", "product"))
    nested = branch(node("If", "inner", "nested", then_branch=add, else_branch=multiply))
    negate = branch(node("Neg", "x", "negated"))
    nodes = [node("If", "outer", "y", then_branch=nested, else_branch=negate)]
    paths = [(True, False, x * w), (True, True, x + w), (False, True, -x)]
    runs = [({"x": x, "outer": np.array(a), "inner": np.array(b)}, {"y": y}) for a, b, y in paths]
    return Case(nodes, runs, {"w": w})


def unsorted_nodes() -> Case:
    """Nodes out of order (onnx/onnx-tensorrt#175), with the weights also listed as inputs.

    onnx.checker and onnx.reference refuse the order; onnxruntime sorts, so such files circulate.
    """
    x, w, b = noise(19, 2, 4), noise(20, 4, 3), noise(21, 3)
    nodes = [node("Tanh", "sum", "y"), node("MatMul", "x w", "xw"), node("Add", "xw b", "sum")]
    runs = [({"x": x}, {"y": np.tanh(x @ w + b)})]
    return Case(nodes, runs, {"w": w, "b": b}, weights_are_inputs=True)


def twin(shift: float) -> Case:
    """One of two models alike in names, shapes and file size; one weight in the middle differs."""
    x, w = np.abs(noise(22, 2, 64)) + 1.0, noise(23, 64, 48, scale=0.125)
    w[37, 21] = shift
    return Case([node("MatMul", "x w", "y")], [({"x": x}, {"y": x @ w})], {"w": w})


def same_graph_weights_a() -> Case:
    """Fills the cache for same-graph-weights-b."""
    return twin(1.0)


def same_graph_weights_b() -> Case:
    """A cache key that ignores the weights serves the twin (microsoft/onnxruntime#6455)."""
    return twin(-1.0)


CASES: list[Callable[[], Case]] = [
    pool_ceil_mode,
    slice_reverse_extremes,
    layernorm_decomposed_fp16,
    mask_constant_fp16,
    int64_beyond_int32,
    empty_tensors,
    if_branch_ranks,
    resize_coordinate_modes,
    aliased_outputs,
    outer_scope_values,
    unsorted_nodes,
    same_graph_weights_a,
    same_graph_weights_b,
]


def stored(values: Tensors) -> Tensors:
    """float64 is only the working precision: models hold float32."""
    arrays = {name: np.asarray(value) for name, value in values.items()}
    return {
        name: array.astype(np.float32) if array.dtype == np.float64 else array
        for name, array in arrays.items()
    }


def declare(samples: Sequence[Tensors]) -> list[onnx.ValueInfoProto]:
    """Describe the named values, given one sample of them for each run."""
    infos = []
    for name, first in stored(samples[0]).items():
        extents = zip(*(np.shape(sample[name]) for sample in samples), strict=True)
        dims = [e[0] if len(set(e)) == 1 else f"{name}_{i}" for i, e in enumerate(extents)]
        kind = helper.np_dtype_to_tensor_dtype(first.dtype)
        infos.append(helper.make_tensor_value_info(name, kind, dims))
    return infos


def make_model(case: Case) -> onnx.ModelProto:
    inputs = declare([run[0] for run in case.runs])
    if case.weights_are_inputs:
        inputs += declare([case.weights])
    outputs = declare([run[1] for run in case.runs])
    weights = [numpy_helper.from_array(value, name) for name, value in stored(case.weights).items()]
    graph = helper.make_graph(case.nodes, "main_graph", inputs, outputs, weights)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
