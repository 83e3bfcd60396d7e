"""Each tensor-core matmul tactic on ragged, batched, transposed and computed operands.

Operands are exact in 16 bits and results stay float32, so only the order of the sums differs.
"""

import math

import numpy as np
import pytest

import environment
from support import exact, make_model, node, relative_error, run

TACTICS = [f"matmul_mma_{tile}" for tile in ("32x64", "128x64", "128x128")]
TACTICS += [f"matmul_wgmma_{tile}" for tile in ("64x32", "64x64", "128x64", "128x128")]
TACTICS += [f"linear_{tile}" for tile in ("96", "192", "256", "64_turns", "96_turns", "128_turns")]


def stored(name):
    """A node that leaves an input in a buffer of ours, where it can be 16-bit."""
    return node("Neg", name, f"stored_{name}")


def linear(rows, depth, columns):
    x, w = exact(rows, depth), exact(depth, columns)
    bias, residual = exact(columns), exact(rows, columns)
    nodes = [
        stored("x"),
        node("Gemm", "stored_x w bias", "sum"),
        node("Relu", "sum", "active"),
        node("Add", "active residual", "y"),
    ]
    expected = np.maximum(-x.astype(np.float64) @ w + bias, 0) + residual
    return nodes, {"x": x, "residual": residual}, {"w": w, "bias": bias}, expected


def batched(rows, depth, columns, left_order, right_order):
    """Two run-time operands, each of them through a transpose of its last two axes or not."""
    a, b = exact(2, 3, rows, depth), exact(2, 3, depth, columns, seed=1)
    nodes = [
        stored("a"),
        stored("b"),
        node("Transpose", "stored_a", "left", perm=left_order),
        node("Transpose", "stored_b", "right", perm=right_order),
        node("MatMul", "left right", "y"),
    ]
    feeds = {"a": a.transpose(left_order).copy(), "b": b.transpose(right_order).copy()}
    return nodes, feeds, {}, a.astype(np.float64) @ b


def from_inputs():
    a, b = exact(37, 50), exact(50, 22)
    return [node("MatMul", "a b", "y")], {"a": a, "b": b}, {}, a.astype(np.float64) @ b


SAME, SWAPPED = (0, 1, 2, 3), (0, 1, 3, 2)
CASES = {
    "linear": lambda: linear(131, 200, 72),
    "ragged": lambda: linear(5, 77, 33),
    "padded-rows": lambda: linear(70, 180, 90),
    "few-rows": lambda: linear(3, 1096, 24),
    "scores": lambda: batched(35, 64, 35, SAME, SWAPPED),
    "values": lambda: batched(35, 35, 24, SAME, SAME),
    "transposed": lambda: batched(12, 40, 18, SWAPPED, SWAPPED),
    "inputs": from_inputs,
}
LARGE_CASES = {"large": lambda: linear(4100, 520, 2904), "split": lambda: linear(100, 3072, 520)}


@pytest.mark.parametrize("case", [*CASES, *LARGE_CASES])
@pytest.mark.parametrize("tactic", TACTICS)
def test_tactic(gpu, monkeypatch, tactic, case):
    is_mma = "_mma_" in tactic
    sample = CASES if tactic == TACTICS[0] else ["linear"]
    if environment.GPU == "stand-in" and not (is_mma and case in sample):
        pytest.skip("the stand-in runs a sample, and has no wgmma")
    monkeypatch.setenv("BRAZEN_TACTIC", tactic)
    nodes, feeds, weights, expected = (CASES | LARGE_CASES)[case]()
    model = make_model(nodes, feeds, weights=weights)
    (actual,) = run(model, feeds, gpu, precision="fp16", kernels="rtx" if is_mma else "best")
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() < 2e-5 * np.abs(expected).max()


@pytest.mark.parametrize(
    ("options", "least", "most"),
    [
        ({"precision": "bf16"}, 0, 1e-6),
        ({"precision": "fp16", "kernels": "rtx20"}, 0, 1e-6),
        ({"precision": "fp16", "kernels": "rtx", "accumulate": "fp16"}, 1e-4, 2e-3),
    ],
)
def test_other_instructions(gpu, options, least, most):
    nodes, feeds, weights, expected = linear(131, 200, 72)
    (actual,) = run(make_model(nodes, feeds, weights=weights), feeds, gpu, **options)
    assert least <= relative_error(actual, expected) < most


def test_gelu_after_a_matmul(gpu):
    x, w = exact(40, 16, scale=3), np.eye(16, dtype=np.float32)
    nodes = [node("MatMul", "x w", "product"), node("Gelu", "product", "y")]
    model = make_model(nodes, {"x": x}, weights={"w": w})
    (actual,) = run(model, {"x": x}, gpu, precision="fp16")
    expected = x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=2e-6)
