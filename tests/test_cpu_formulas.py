"""Runs of arithmetic that the CPU backend does in one loop, against numpy, bit for bit."""

import numpy as np
import pytest
from onnx import TensorProto

from cpu_levels import WIDTHS, fixture_over
from support import assert_same, make_model, node, run

level = fixture_over(WIDTHS)

FUNCTIONS = {
    "Neg": np.negative,
    "Abs": np.abs,
    "Round": np.rint,
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Min": np.minimum,
    "Max": np.maximum,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
}
# Rows of many blocks, of a few, of one, and of no whole number of them.
SHAPES = [(3, 40, 208), (2, 150, 48), (9, 7, 16), (2, 5, 21)]


def draw_operands(random, shape):
    """One for each way to broadcast. Quarters are often equal, and tie when they are rounded."""
    shapes = [np.where(keeps, shape, 1) for keeps in np.ndindex(2, 2, 2)]
    operands = {f"x{index}": random.integers(-20, 20, s) / 4 for index, s in enumerate(shapes)}
    operands["x7"].flat[:3] = np.nan, np.inf, 2**23 + 1
    return {name: x.astype(np.float32) for name, x in operands.items()}


def draw_step(random, values, name):
    """Its operands are mostly recent values, so that runs are long and values shared."""
    names = list(values)
    a, b, c, d = (
        names[-min(random.geometric(0.4), len(names))]
        if random.random() < 0.6
        else random.choice(names)
        for _ in range(4)
    )
    operator = random.choice([*FUNCTIONS, "Where"])
    if operator == "Where":
        return [node("Where", f"mask {a} {b}", name)], lambda x: np.where(x["mask"], x[a], x[b])
    function = FUNCTIONS[operator]
    inputs = [a, b][: function.nin]
    if "Equal" not in operator and "Less" not in operator:
        return [node(operator, " ".join(inputs), name)], lambda x: function(*map(x.get, inputs))
    nodes = [node(operator, f"{a} {b}", f"{name}?"), node("Where", f"{name}? {c} {d}", name)]
    return nodes, lambda x: np.where(function(x[a], x[b]), x[c], x[d])


@pytest.mark.parametrize("seed", range(24))
def test_random_formulas(level, seed):
    random, shape = np.random.default_rng(seed), SHAPES[seed % len(SHAPES)]
    values, nodes = draw_operands(random, shape), []
    feeds = values | {"mask": random.random(shape[seed % 3 :]) < 0.5}
    for index in range(60):
        step, compute = draw_step(random, values, f"v{index}")
        with np.errstate(all="ignore"):
            values[f"v{index}"] = compute(feeds | values)
        nodes += step
    outputs = ["v19", "v57", "v58", "v59"]
    actual = run(make_model(nodes, feeds, " ".join(outputs)), feeds, "cpu")
    assert_same(actual, [values[name] for name in outputs], 0, 0)


@pytest.mark.parametrize("shape", SHAPES)
def test_integers_wrap_and_then_become_floats(level, shape):
    random = np.random.default_rng(0)
    sizes = {"a": shape, "b": (shape[1], 1), "c": shape[2:]}
    feeds = {name: random.integers(-(2**31), 2**31, size, np.int32) for name, size in sizes.items()}
    nodes = [
        node("Mul", "b c", "product"),
        node("Sub", "a product", "difference"),
        node("Add", "c difference", "sum"),
        node("Cast", "sum", "y", to=TensorProto.FLOAT),
    ]
    a, b, c = feeds.values()
    expected = (a - b * c + c).astype(np.float32)
    assert_same(run(make_model(nodes, feeds), feeds, "cpu"), [expected], 0, 0)


@pytest.mark.parametrize(
    ("to", "dtype"), [(TensorProto.UINT8, np.uint8), (TensorProto.INT8, np.int8)]
)
@pytest.mark.parametrize("shape", SHAPES)
def test_floats_become_bytes(level, shape, to, dtype):
    x = np.random.default_rng(0).uniform(-1000, 1000, shape).astype(np.float32)
    nodes = [node("Neg", "x", "n"), node("Cast", "n", "y", to=to), node("Cast", "x", "c", to=to)]
    nodes.append(node("Transpose", "c", "z", perm=[1, 0, 2]))
    y, z = (values.astype(np.int32).astype(dtype) for values in (-x, x.swapaxes(0, 1)))
    assert_same(run(make_model(nodes, {"x": x}, "y z"), {"x": x}, "cpu"), [y, z], 0, 0)
