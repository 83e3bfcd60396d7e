"""Matmuls with weights that share an input run as one, and give what they would apart."""

import numpy as np
import pytest

from support import check, node, noise

WEIGHTS = {
    f"w{name}": noise(24, width, seed=width) for name, width in zip("abc", (16, 8, 32), strict=True)
}
WEIGHTS |= {f"b{name}": noise(width) for name, width in zip("abc", (16, 8, 32), strict=True)}
WEIGHTS |= {"half": np.float32(0.5), "zero": np.float32(0), "twin": noise(24, 16, seed=1)}
WEIGHTS |= {"down": noise(16, 24)}
PRODUCTS = [node("MatMul", f"x w{name}", name) for name in "abc"]


def joined(names):
    return [node("Concat", names, "joined", axis=-1), node("Softmax", "joined", "y")]


CASES = {
    "biases": [*PRODUCTS, *(node("Add", f"b{n} {n}", f"{n}1") for n in "abc"), *joined("a1 b1 c1")],
    "a missing bias and a scale": [
        *PRODUCTS,
        node("Add", "a ba", "a1"),
        node("Mul", "a1 half", "a2"),
        node("Add", "c bc", "c1"),
        node("Max", "c1 zero", "c2"),
        *joined("a2 b c2"),
    ],
    "steps that differ": [
        *PRODUCTS,
        node("Sub", "ba a", "a1"),
        node("Sub", "b bb", "b1"),
        node("Tanh", "c", "c1"),
        *joined("a1 b1 c1"),
    ],
    "gate and up": [
        PRODUCTS[0],
        node("Sigmoid", "a", "gate"),
        node("MatMul", "x twin", "up"),
        node("Mul", "up gate", "gated"),
        node("MatMul", "gated down", "y"),
    ],
}


@pytest.mark.parametrize("shape", [(2, 5, 24), (1, 24)], ids=["rows", "one-row"])
@pytest.mark.parametrize("case", CASES)
def test_merged_results(case, shape):
    check(CASES[case], {"x": noise(*shape)}, "cpu", weights=WEIGHTS)


def test_a_result_that_is_read_before_its_bias(device):
    nodes = [*CASES["biases"], node("ReduceMax", "b", "largest")]
    check(nodes, {"x": noise(2, 5, 24)}, device, weights=WEIGHTS, outputs="y largest")
