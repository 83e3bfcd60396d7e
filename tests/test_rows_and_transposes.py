"""Norms with their residual sums, rolls and transposes: each takes one pass, and is right."""

import numpy as np
import pytest

from planner import plan_tactics
from support import compare, ints, make_model, node, noise


def residual_norm(rows, width):
    feeds = {"x": noise(rows, width), "skip": noise(rows, width, seed=1)}
    nodes = [node("Add", "x skip", "sum"), node("LayerNormalization", "sum gain bias", "y")]
    weights = {"gain": noise(width), "bias": noise(width, seed=1)}
    return make_model(nodes, feeds, "sum y", weights), feeds


def sum_that_its_norm_transposes():
    """The norm's kernel reads the sum at other points than its own, so that is stored before."""
    feeds = {"x": noise(12, 12), "skip": noise(12, 12, seed=1)}
    nodes = [
        node("Add", "x skip", "sum"),
        node("Transpose", "sum", "turned"),
        node("Softmax", "sum", "shares"),
        node("Add", "shares turned", "y"),
    ]
    return make_model(nodes, feeds), feeds


def roll(source, target, axis):
    return [
        node("Slice", f"{source} three far axis{axis}", f"{target}_tail"),
        node("Slice", f"{source} zero three axis{axis}", f"{target}_head"),
        node("Concat", f"{target}_tail {target}_head", target, axis=axis),
    ]


def rolled(first, *after):
    feeds = {"x": noise(7, 10, 12)}
    weights = {"zero": ints(0), "three": ints(3), "far": ints(99), "w": noise(12, 12)}
    weights |= {f"axis{axis}": ints(axis) for axis in range(3)}
    nodes = [first, *roll("a", "b", 0), *roll("b", "c", 1), *roll("c", "d", 2), *after]
    return make_model(nodes, feeds, weights=weights), feeds


def transposed(shape, order, dtype):
    feeds = {"x": noise(*shape, dtype=dtype)}
    return make_model([node("Transpose", "x", "y", perm=order)], feeds), feeds


CASES = {
    "norm-180": (["rows"], lambda: residual_norm(11, 180)),
    "norm-768": (["rows"], lambda: residual_norm(3, 768)),
    "norm-9000": (["rows"], lambda: residual_norm(2, 9000)),
    "read-across": (["map", "rows"], sum_that_its_norm_transposes),
    "roll": (["map"], lambda: rolled(node("Neg", "x", "a"))),
    "rolled-rows": (["rows"], lambda: rolled(node("Softmax", "x", "a"))),
    "rolled-product": (
        ["matmul"],
        lambda: rolled(node("MatMul", "x w", "a"), node("Add", "d x", "y")),
    ),
    "matrix": (["transpose"], lambda: transposed((136, 75), [1, 0], np.float16)),
    "to-planes": (["transpose"], lambda: transposed((2, 9, 11, 45), [0, 3, 1, 2], np.float32)),
    "few-channels": (["transpose"], lambda: transposed((2, 3, 31, 37), [0, 2, 3, 1], np.uint8)),
}


@pytest.mark.parametrize("case", CASES)
def test_agrees_with_onnx_runtime(device, case):
    compare(*CASES[case][1](), device)


@pytest.mark.parametrize("case", CASES)
def test_takes_these_kernels(tmp_path, case):
    kinds, make = CASES[case]
    assert [name.split("_")[0] for name in plan_tactics(*make(), tmp_path)] == kinds
