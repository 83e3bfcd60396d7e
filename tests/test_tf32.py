"""With no precision chosen, float32 products round their operands to TF32; `fp32` is strict."""

import numpy as np
import pytest

import environment
from support import make_model, node, noise, relative_error, run, run_reference


def positive(*shape):
    """Errors of one sign add up in the sums of these."""
    return np.abs(noise(*shape))


def linear(rows, depth, columns):
    nodes = [node("Gemm", "x w b", "y")]
    return nodes, {"x": positive(rows, depth)}, {"w": positive(depth, columns), "b": noise(columns)}


def batched():
    return [node("MatMul", "a b", "y")], {"a": positive(3, 20, 44), "b": positive(3, 44, 18)}, {}


def convolutions(size, channels, **attributes):
    """A thin layer, which is always exact, then the one to be tested."""
    nodes = [
        node("Conv", "x first", "a", pads=[1] * 4),
        node("Conv", "a second", "b", **attributes),
    ]
    groups = attributes.get("group", 1)
    weights = {"first": positive(channels, 3, 3, 3)}
    weights["second"] = positive(channels, channels // groups, size, size)
    return nodes, {"x": positive(2, 3, 9, 11) if channels < 32 else positive(2, 3, 70, 90)}, weights


CASES = {
    "linear": lambda: linear(70, 100, 40),
    "convolution": lambda: convolutions(3, 24),
}
HEAVY_CASES = {
    "batched": batched,
    "few-rows": lambda: linear(2, 2052, 301),
    "large": lambda: linear(2000, 520, 1100),
    "large-3x3": lambda: convolutions(3, 64, pads=[1] * 4),
    "1x1": lambda: convolutions(1, 144),
    "strided": lambda: convolutions(5, 48, strides=[2, 2]),
    "grouped": lambda: convolutions(3, 64, group=4),
}
EVERY_CASE = [*CASES, *(pytest.param(name, marks=pytest.mark.heavy) for name in HEAVY_CASES)]


def errors(case, gpu, **options):
    """The distance from ONNX Runtime's float32, and how far the sum of all results is off."""
    nodes, feeds, weights = (CASES | HEAVY_CASES)[case]()
    model = make_model(nodes, feeds, weights=weights)
    (actual,), (expected,) = run(model, feeds, gpu, **options), run_reference(model, feeds)
    drift = actual.sum(dtype=np.float64) / expected.sum(dtype=np.float64) - 1
    return relative_error(actual, expected), abs(drift)


@pytest.mark.parametrize("kernels", ["best", "rtx"])
@pytest.mark.parametrize("case", EVERY_CASE)
def test_operands_are_rounded_to_the_nearest(gpu, case, kernels):
    if environment.GPU == "stand-in" and kernels == "best":
        pytest.skip("the stand-in's best kernels are the RTX ones")
    error, drift = errors(case, gpu, precision="model", kernels=kernels)
    assert 2e-6 < error < 1e-4
    assert drift < 3e-5  # cutting one operand short would give 3e-4


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "fp32"},
        {"precision": "model", "fp32_nodes": "*"},
        {"precision": "model", "kernels": "rtx20"},
    ],
    ids=["strict", "pinned", "turing"],
)
@pytest.mark.parametrize("case", EVERY_CASE)
def test_float32_stays_whole(gpu, case, options):
    assert errors(case, gpu, **options)[0] < 2e-6
