"""Each tensor-core matmul tactic on ragged, batched, transposed and computed operands.

Operands are exact in 16 bits and results stay float32, so only the order of the sums differs.
"""

import math

import numpy as np
import pytest

import environment
from linear_graphs import linear, stored
from support import exact, make_model, node, relative_error, run, run_reference

TACTICS = [f"matmul_mma_{tile}" for tile in ("32x64", "128x64", "128x96", "128x128", "128x256")]
TACTICS += [f"matmul_wgmma_{tile}" for tile in ("64x32", "64x64", "128x64", "128x128")]
TACTICS += [f"linear_64x{tile}" for tile in ("32", "64", "96", "48_split")]
TACTICS += [f"linear_128x{tile}" for tile in ("96_by2", "96_by4", "160_by2", "192", "256")]
TACTICS += [f"linear_128x{tile}" for tile in ("128_turns_by2", "160_turns_by2")]


def gelu_layer(rows, depth, columns):
    """A 16-bit result, which a product with the identity then gives as it is."""
    x, w, bias = exact(rows, depth), exact(depth, columns, scale=0.1), exact(columns)
    nodes = [
        stored("x"),
        node("Gemm", "stored_x w bias", "sum"),
        node("Gelu", "sum", "active"),
        node("MatMul", "active identity", "y"),
    ]
    weights = {"w": w, "bias": bias, "identity": np.eye(columns, dtype=np.float32)}
    return nodes, {"x": x}, weights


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
    sample = CASES if tactic == TACTICS[0] else [] if "256" in tactic else ["linear"]
    if environment.GPU == "stand-in" and not (is_mma and case in sample):
        pytest.skip("the stand-in runs a sample, and has no wgmma")
    monkeypatch.setenv("BRAZEN_TACTIC", tactic)
    nodes, feeds, weights, expected = (CASES | LARGE_CASES)[case]()
    model = make_model(nodes, feeds, weights=weights)
    (actual,) = run(model, feeds, gpu, precision="fp16", kernels="rtx" if is_mma else "best")
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() < 2e-5 * np.abs(expected).max()


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("tactic", "precision"),
    [(tactic, "fp16") for tactic in TACTICS] + [(tactic, "bf16") for tactic in TACTICS[::4]],
)
def test_tactic_with_a_narrow_result(gpu, monkeypatch, tactic, precision):
    monkeypatch.setenv("BRAZEN_TACTIC", tactic)
    nodes, feeds, weights = gelu_layer(9000, 328, 680)
    model = make_model(nodes, feeds, weights=weights)
    kernels = "rtx" if "_mma_" in tactic else "best"
    (actual,) = run(model, feeds, gpu, precision=precision, kernels=kernels)
    last_place = 2**-10 if precision == "fp16" else 2**-7
    np.testing.assert_allclose(actual, run_reference(model, feeds)[0], rtol=last_place, atol=2e-5)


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
    """As an operator, as exporters spell it, and with a constant that makes it another function."""
    x = exact(40, 16, scale=3)
    weights = {"w": np.eye(16), "one": 1, "half": 0.5, "root": math.sqrt(2), "other": 1.4}
    nodes = [node("MatMul", "x w", "product"), node("Gelu", "product", "y")]
    for divisor in ("root", "other"):
        nodes += [
            node("Div", f"product {divisor}", f"{divisor}_1"),
            node("Erf", f"{divisor}_1", f"{divisor}_2"),
            node("Add", f"{divisor}_2 one", f"{divisor}_3"),
            node("Mul", f"product {divisor}_3", f"{divisor}_4"),
            node("Mul", f"{divisor}_4 half", f"by_{divisor}"),
        ]
    weights = {name: np.float32(value) for name, value in weights.items()}
    model = make_model(nodes, {"x": x}, "y by_root by_other", weights)
    outputs = run(model, {"x": x}, gpu, precision="fp16")
    for actual, divisor in zip(outputs, (math.sqrt(2), math.sqrt(2), 1.4), strict=True):
        expected = x / 2 * (1 + np.vectorize(math.erf)(x / divisor))
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=2e-6)
