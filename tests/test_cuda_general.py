"""The general GPU kernels, at the sizes where they change their ways."""

import numpy as np
import pytest

from support import assert_same, check, ints, make_model, node, noise, run

ROWS = [(1, 1), (700, 3), (70, 33), (5, 300), (3, 2500), (1, 70001), (2, 40000)]


def whole(*shape, dtype=np.int32):
    return (noise(*shape) * 20).astype(dtype)


@pytest.mark.parametrize("shape", ROWS)
def test_softmax_over_rows(gpu, shape):
    check([node("Softmax", "x", "y")], {"x": noise(*shape)}, gpu, atol=0)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((3, 700), [0]),
        ((300, 45), [0]),
        ((30000, 3), [0]),
        ((2, 130, 37), [1]),
        ((9, 5, 11, 7), [0, 2]),
        ((9, 5, 11, 7), [1, 3]),
        ((301, 303), [0, 1]),
        ((3, 50001), [1]),
    ],
)
def test_sums_and_maxima_over_any_axes(gpu, shape, axes):
    nodes = [node("ReduceSum", "x axes", "sum"), node("ReduceMax", "x axes", "most")]
    check(nodes, {"x": whole(*shape)}, gpu, outputs="sum most", weights={"axes": ints(*axes)})


@pytest.mark.parametrize("shape", [(2, 5, 77), (2, 200, 40), (1, 3000, 2)])
def test_staged_reductions_over_a_leading_axis(gpu, shape):
    check([node("Softmax", "x", "y", axis=1)], {"x": noise(*shape)}, gpu)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8, np.int64])
def test_minima_of_each_width(gpu, dtype):
    x = whole(6, 150, dtype=dtype)
    model = make_model([node("ReduceMin", "x axes", "y")], {"x": x}, weights={"axes": ints(1)})
    assert_same(run(model, {"x": x}, gpu)[0], x.min(1, keepdims=True))


@pytest.mark.parametrize("shape", ROWS)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_running_sums(gpu, shape, dtype):
    feeds = {"x": whole(*shape).astype(dtype)}
    check([node("CumSum", "x axis", "y")], feeds, gpu, weights={"axis": np.array(1)})


@pytest.mark.parametrize("shape", [(50, 1), (50, 7), (3, 256), (3, 257), (2, 1024), (1, 20011)])
@pytest.mark.parametrize("largest", [0, 1])
def test_sorting_is_stable_and_puts_nan_on_top(gpu, shape, largest):
    x = whole(*shape).astype(np.float32)
    x[x == 3] = np.nan
    nodes = [node("TopK", "x k", "values indices", largest=largest)]
    model = make_model(nodes, {"x": x}, "indices", {"k": ints(shape[1])})
    keys = np.nan_to_num(x, nan=np.inf)
    assert_same(run(model, {"x": x}, gpu)[0], np.argsort(-keys if largest else keys, kind="stable"))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 1), (1, 1)),
        ((1, 700), (700, 130)),
        ((130, 700), (700, 1)),
        ((3, 67, 19), (3, 19, 70)),
        ((300, 37), (37, 260)),
        ((600, 33), (33, 20)),
        ((40, 3, 3), (40, 3, 3)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_matmul(gpu, left, right, dtype):
    feeds = {"a": whole(*left).astype(dtype), "b": whole(*right).astype(dtype)}
    check([node("MatMul", "a b", "y")], feeds, gpu)


@pytest.mark.parametrize("rows", [1, 90])
@pytest.mark.parametrize("flags", [{"transA": 1}, {"transB": 1}])
def test_transposed_operands(gpu, rows, flags):
    a, b = noise(rows, 200), noise(200, 75)
    feeds = {"a": a.T.copy() if "transA" in flags else a, "c": noise(75)}
    weights = {"b": b.T.copy() if "transB" in flags else b}
    check([node("Gemm", "a b c", "y", **flags)], feeds, gpu, weights=weights, atol=1e-4)


@pytest.mark.parametrize(
    ("image", "weights", "attributes"),
    [
        ((2, 5, 19, 23), (70, 5, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((1, 9, 40, 41), (130, 9, 1, 1), {}),
        ((1, 12, 30, 31), (40, 6, 3, 2), {"group": 2, "strides": [2, 1], "dilations": [2, 3]}),
        ((2, 10, 17, 18), (20, 1, 5, 5), {"group": 10, "pads": [2, 1, 0, 2]}),
        ((1, 20, 25, 25), (3, 20, 3, 3), {}),
        ((1, 3, 6, 7, 8), (17, 3, 2, 3, 3), {"pads": [1, 0, 1, 0, 1, 1]}),
        ((2, 130, 3), (66, 130, 3), {}),
    ],
)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_conv(gpu, image, weights, attributes, precision):
    check(
        [node("Conv", "x w b", "sum", **attributes), node("Relu", "sum", "y")],
        {"x": noise(*image)},
        gpu,
        weights={"w": noise(*weights), "b": noise(weights[0])},
        atol=1e-4 if precision == "fp32" else 5e-2,
        precision=precision,
        kernels="general",
    )
