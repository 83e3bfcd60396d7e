"""The CPU backend's kernels at awkward sizes, at each level of the instruction set."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import brazen
from cpu_levels import WIDTHS, compute, fixture_over, tactics
from support import assert_same, check, ints, make_model, node, noise, relative_error, run

level = fixture_over(WIDTHS)


def test_an_unknown_level_is_refused(monkeypatch):
    monkeypatch.setenv("BRAZEN_CPU_LEVEL", "mmx")
    with pytest.raises(brazen.Error, match="BRAZEN_CPU_LEVEL is 'mmx'.*unset it"):
        compute([node("Relu", "x", "y")], x=noise(1))


# (input, outputs, kernel, attributes)
CONVS = {
    "one pixel": ((1, 17, 1, 1), 5, (3, 3), {"pads": [1] * 4}),
    "thin": ((2, 3, 19, 70), 33, (3, 3), {"pads": [1] * 4}),
    "few outputs": ((2, 41, 9, 23), 3, (2, 3), {"pads": [1] * 4}),
    "stem": ((1, 3, 45, 150), 24, (7, 7), {"pads": [3] * 4, "strides": [2, 2]}),
    "winograd": ((2, 28, 37, 131), 28, (3, 3), {"pads": [1] * 4}),
    "winograd, wide": ((1, 70, 21, 18), 150, (3, 3), {"pads": [0, 2, 1, 0]}),
    "pointwise": ((1, 401, 7, 45), 81, (1, 1), {}),
    "strided": ((1, 20, 29, 141), 48, (3, 2), {"strides": [2, 3], "pads": [1, 0, 2, 1]}),
    "sparse": ((1, 20, 30, 30), 16, (1, 2), {"strides": [7, 11]}),
    "dilated": ((1, 18, 23, 21), 19, (3, 3), {"dilations": [12, 40], "pads": [12, 40] * 2}),
    "only padding": ((1, 16, 2, 2), 16, (1, 1), {"pads": [40] * 4}),
    "groups of planes": ((2, 64, 9, 11), 42, (3, 3), {"group": 2, "pads": [1] * 4}),
    "narrow groups": ((1, 15, 9, 11), 21, (2, 3), {"group": 3}),
    "multiplier": ((1, 12, 9, 11), 24, (3, 3), {"group": 12}),
    "depthwise": ((2, 40, 23, 150), 40, (3, 3), {"group": 40, "pads": [1] * 4}),
    "depthwise, thin": ((1, 3, 31, 17), 3, (5, 5), {"group": 3, "strides": [2, 2]}),
    "1-D": ((2, 33, 700), 20, (5,), {"dilations": [3], "pads": [7, 2]}),
    "3-D": ((1, 10, 6, 9, 13), 17, (3, 2, 3), {"strides": [2, 1, 1], "pads": [1, 0, 1] * 2}),
}


def conv_case(name):
    shape, outputs, kernel, attributes = CONVS[name]
    weights = noise(outputs, shape[1] // attributes.get("group", 1), *kernel)
    weights /= math.sqrt(weights[0].size)
    nodes = [node("Conv", "x w b", "c", **attributes), node("LeakyRelu", "c", "y")]
    return nodes, {"x": noise(*shape)}, {"w": weights, "b": noise(outputs)}


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("name", CONVS)
def test_conv(level, name, constant):
    nodes, feeds, weights = conv_case(name)
    if not constant:
        feeds, weights = feeds | weights, None
    check(nodes, feeds, "cpu", weights=weights, atol=5e-5)


@pytest.mark.parametrize("limits", [(0, 1.5), (0.25, np.inf)])
@pytest.mark.parametrize("name", CONVS)
def test_conv_between_planes_with_a_bias_and_a_clamp(level, name, limits):
    (conv, _), feeds, weights = conv_case(name)
    outputs, kernel = CONVS[name][1:3]
    weights |= {"least": np.float32(limits[0]), "most": np.float32(limits[1])}
    weights["mix"] = noise(9, outputs, *[1] * len(kernel)) / outputs
    nodes = [conv, node("Clip", "c least most", "clipped"), node("Conv", "clipped mix", "y")]
    check(nodes, feeds, "cpu", weights=weights, atol=5e-5)


@pytest.mark.parametrize("bias", [(80,), (29, 1), (29, 80), ()])
def test_matmul_with_a_bias_and_a_clamp(level, bias):
    nodes = [node("MatMul", "a b", "p"), node("Add", "c p", "sum"), node("Relu", "sum", "y")]
    a = noise(2, 29, 900) / 30
    a[1, 3, 5] = np.nan
    b, c = noise(900, 80), noise(*bias)
    assert_same(compute(nodes, {"b": b, "c": c}, a=a), np.maximum(a @ b + c, 0))


@pytest.mark.parametrize("kernel", [1, 3])
def test_conv_of_sources_that_end_inside_planes(level, kernel):
    nodes = [
        node("Conv", "x u", "a"),
        node("Conv", "x v", "b"),
        node("Concat", "a x b", "all", axis=1),
        node("Conv", "all w", "y", pads=[kernel // 2] * 4),
    ]
    weights = {
        "u": noise(28, 12, 1, 1),
        "v": noise(9, 12, 1, 1),
        "w": noise(20, 49, kernel, kernel),
    }
    check(nodes, {"x": noise(2, 12, 19, 22) / 64}, "cpu", weights=weights, atol=5e-5)


# (input, then for each link: outputs, kernel, attributes, activation)
SAME = {"pads": [1] * 4}
CHAINS = {
    "stem": (
        (2, 3, 150, 141),
        (16, 3, SAME | {"strides": [2, 2]}, "Relu"),
        (20, 1, {}, "Tanh"),
        (20, 3, SAME | {"group": 20}, "Relu"),
    ),
    "strips": (
        (1, 16, 19, 700),
        (40, 1, {}, "Relu"),
        (40, 5, {"group": 40, "pads": [2, 1, 0, 3]}, "Neg"),
    ),
    "strided": (
        (1, 16, 203, 60),
        (17, 2, {}, "Sigmoid"),
        (33, 3, SAME | {"strides": [2, 2]}, "Relu"),
        (9, 3, {"dilations": [2, 3], "pads": [2, 3] * 2}, "Relu"),
    ),
}


def chain_case(name):
    shape, *links = CHAINS[name]
    nodes, weights, channels = [], {}, shape[1]
    for index, (outputs, taps, attributes, activation) in enumerate(links):
        w = noise(outputs, channels // attributes.get("group", 1), taps, taps)
        weights |= {f"w{index}": w / math.sqrt(w[0].size), f"b{index}": noise(outputs)}
        nodes.append(node("Conv", f"x{index} w{index} b{index}", f"c{index}", **attributes))
        nodes.append(node(activation, f"c{index}", f"x{index + 1}"))
        channels = outputs
    return nodes, {"x0": noise(*shape)}, weights


@pytest.mark.parametrize("name", CHAINS)
def test_large_pictures_go_through_chains(name, tmp_path):
    nodes, feeds, weights = chain_case(name)
    assert "chain" in tactics(make_model(nodes, feeds, weights=weights), feeds, tmp_path)


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_gives_what_its_links_give_alone(level, name):
    nodes, feeds, weights = chain_case(name)
    chained = check(nodes, feeds, "cpu", weights=weights, atol=5e-5, threads=1)
    assert_same(
        run(make_model(nodes, feeds, weights=weights), feeds, "cpu", threads=3), chained, 0, 0
    )
    every_result = " ".join(activation.output[0] for activation in nodes[1::2])
    apart = run(make_model(nodes, feeds, every_result, weights), feeds, "cpu")
    assert_same(apart[-1:], chained, 0, 0)


def test_conv_of_doubles(level):
    x, w = noise(1, 5, 40, dtype=np.float64), noise(19, 5, 3, dtype=np.float64)
    expected = np.einsum("ncxk,ock->nox", np.lib.stride_tricks.sliding_window_view(x, 3, 2), w)
    assert_same(compute([node("Conv", "x w", "y")], {"w": w}, x=x), expected, 1e-12, 1e-12)


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 1), (1, 1)),
        ((1, 777), (777, 130)),
        ((23, 5), (5, 47)),
        ((199, 401), (401, 83)),
        ((3, 15, 33), (3, 33, 32)),
        ((2, 1, 7, 9), (3, 9, 300)),
    ],
)
def test_matmul(level, left, right, constant):
    a, b = noise(*left), noise(*right, seed=1)
    weights, feeds = ({"b": b}, {"a": a}) if constant else (None, {"a": a, "b": b})
    actual = compute([node("MatMul", "a b", "y")], weights, **feeds)
    assert relative_error(actual, a.astype(np.float64) @ b) < 1e-6


def test_matmul_of_transposed_operands(level):
    gemm = node("Gemm", "a b c", "y", transA=1, transB=1, alpha=0.5)
    check([gemm], {"a": noise(70, 29), "b": noise(35, 70), "c": noise(35)}, "cpu")


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int32, np.uint32, np.int64])
def test_matmul_of_other_types(level, dtype):
    most = 4 if np.issubdtype(dtype, np.floating) else 1 << 31
    random = np.random.default_rng(0)
    a, b = (random.integers(0, most, shape).astype(dtype) for shape in [(5, 400), (400, 19)])
    assert_same(compute([node("MatMul", "a b", "y")], a=a, b=b), a @ b, 0, 0)


@pytest.mark.parametrize(
    ("operator", "exact"),
    [
        ("Exp", np.exp),
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("Tanh", np.tanh),
        ("Erf", np.vectorize(math.erf)),
    ],
)
def test_approximations_keep_their_stated_error(level, operator, exact):
    magnitudes = np.concatenate([np.geomspace(1e-30, 1, 20_000), np.geomspace(1, 87, 60_000)])
    x = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    expected = exact(x.astype(np.float64))
    error = np.abs(compute([node(operator, "x", "y")], x=x) - expected)
    assert np.max(error / np.spacing(np.abs(expected).astype(np.float32))) <= 4

    edges = np.array([np.nan, np.inf, -np.inf, 0, 88.7, 88.8, -100, -200, 3e38], np.float32)
    with np.errstate(all="ignore"):
        expected = exact(edges.astype(np.float64)).astype(np.float32)
    assert_same(compute([node(operator, "x", "y")], x=edges), expected, 1e-6, 1e-43)


@pytest.mark.parametrize(
    ("to", "dtype"), [(TensorProto.FLOAT16, np.float16), (TensorProto.BFLOAT16, ml_dtypes.bfloat16)]
)
def test_narrowing_rounds_to_even(level, to, dtype):
    bits = np.arange(0, 1 << 32, 1 << 12, dtype=np.uint64).astype(np.uint32)[:-3]
    x = bits.view(np.float32)
    nodes = [node("Cast", "x", "narrow", to=to), node("Cast", "narrow", "y", to=TensorProto.FLOAT)]
    (rounded,) = run(make_model(nodes, {"x": x}), {"x": x}, "cpu", precision="model")
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(rounded, x.astype(dtype).astype(np.float32))


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (1, 2), (0, 1, 2)])
@pytest.mark.parametrize("shape", [(3, 5, 7), (70, 3, 101), (2, 2500, 17), (3, 2, 4099)])
def test_reductions_with_stages(level, shape, axes):
    nodes = [
        node("ReduceMax", "x axes", "most"),
        node("Sub", "x most", "shifted"),
        node("Exp", "shifted", "powers"),
        node("ReduceSum", "powers axes", "sum"),
        node("Div", "powers sum", "y"),
    ]
    check(nodes, {"x": noise(*shape)}, "cpu", outputs="y sum", weights={"axes": ints(*axes)})


@pytest.mark.parametrize("shape", [(1 << 21, 1), (1 << 16, 32)])
def test_long_sums_stay_accurate(shape):
    x = np.full(shape, 0.1, np.float32)
    actual = compute([node("ReduceSum", "x axes", "y")], {"axes": ints(0)}, x=x)
    assert relative_error(actual, x.sum(0, np.float64, keepdims=True)) < 2e-6


def test_permutation_of_many_short_axes(level):
    x, order = noise(3, 2, 4, 2, 2, 5, 2, 4, 2, 3, 2), [5, 0, 9, 2, 7, 4, 10, 1, 8, 3, 6]
    assert_same(compute([node("Transpose", "x", "y", perm=order)], x=x), x.transpose(order), 0, 0)


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_colliding_updates_are_applied_in_order(level, reduction):
    indices = np.random.default_rng(0).integers(0, 50, (40, 3000))
    feeds = {"x": noise(50, 3000), "indices": indices, "updates": noise(40, 3000)}
    scatter = node("ScatterElements", "x indices updates", "y", reduction=reduction)
    check([scatter], feeds, "cpu", rtol=0, atol=0)


def test_long_scans_and_sorts():
    x = np.random.default_rng(0).integers(-99, 99, (3, 1500))
    assert_same(compute([node("CumSum", "x axis", "y")], {"axis": np.int64(1)}, x=x), x.cumsum(1))
    check([node("TopK", "x k", "y at")], {"x": x}, "cpu", weights={"k": ints(1500)})


@pytest.mark.parametrize("largest", [0, 1])
def test_the_first_of_many_floats(level, largest):
    x = np.round(noise(4, 5000) * 8)
    x[1, 4321], x[2, 77:99], x[3] = np.nan, np.nan, np.sort(x[3])
    keys = np.where(np.isnan(x), np.inf, x)
    expected = np.argsort(-keys if largest else keys, kind="stable")[:, :20]
    nodes = [node("TopK", "x k", "top at", largest=largest), node("Identity", "at", "y")]
    assert_same(compute(nodes, {"k": ints(20)}, x=x), expected)


@pytest.mark.parametrize(("operator", "exact"), [("ReduceMax", np.max), ("ReduceMin", np.min)])
def test_extremes_find_nan_and_infinities_anywhere(level, operator, exact):
    x = np.stack([noise(53, 53) for _ in range(3)])
    for rows, special in zip(x, [np.nan, np.inf, -np.inf], strict=True):
        np.fill_diagonal(rows, special)
    actual = compute([node(operator, "x axes", "y", keepdims=0)], {"axes": ints(2)}, x=x)
    assert_same(actual, exact(x, 2), 0, 0)


@pytest.mark.parametrize("name", ["winograd", "winograd, wide", "pointwise", "depthwise"])
def test_values_do_not_depend_on_the_thread_count(name):
    nodes, feeds, weights = conv_case(name)
    nodes += [
        node("Softmax", "y", "soft", axis=1),
        node("Transpose", "y", "turned", perm=[0, 1, 3, 2]),
        node("MatMul", "turned soft", "z"),
    ]
    model = make_model(nodes, feeds, "y z", weights)
    assert_same(run(model, feeds, "cpu", threads=5), run(model, feeds, "cpu", threads=1), 0, 0)


@pytest.mark.parametrize("shape", [(3, 50_000), (700_000,), (2, 9000, 17)])
def test_long_rows_are_split_alike_for_any_thread_count(shape):
    axis = min(len(shape) - 1, 1)
    nodes = [node("Softmax", "x", "y", axis=axis), node("ReduceSum", "x axes", "sums")]
    feeds, weights = {"x": noise(*shape) + 1}, {"axes": ints(axis)}
    alone = check(nodes, feeds, "cpu", outputs="y sums", weights=weights, threads=1)
    model = make_model(nodes, feeds, "y sums", weights)
    assert_same(run(model, feeds, "cpu", threads=5), alone, 0, 0)


@pytest.mark.parametrize("threads", [2, 3, 7])
@pytest.mark.parametrize(("rows", "columns"), [(100, 50), (333, 700), (30, 4000)])
def test_threads_share_a_matmul_whose_rows_are_computed(threads, rows, columns):
    nodes = [node("Neg", "a", "n"), node("MatMul", "n b", "p"), node("Tanh", "p", "y")]
    feeds, weights = {"a": noise(rows, 200) / 16}, {"b": noise(200, columns)}
    alone = check(nodes, feeds, "cpu", weights=weights, atol=5e-5, threads=1)
    model = make_model(nodes, feeds, weights=weights)
    assert_same(run(model, feeds, "cpu", threads=threads), alone, 0, 0)


@pytest.mark.parametrize("keys", [300, 1100])
def test_threads_share_the_queries_of_one_head(keys):
    nodes = [node("MatMul", "q k", "s"), node("Softmax", "s", "p"), node("MatMul", "p v", "y")]
    feeds = {"q": noise(1, 310, 24) / 4, "k": noise(1, 24, keys), "v": noise(1, keys, 40)}
    alone = check(nodes, feeds, "cpu", threads=1)
    for threads in (2, 16):
        assert_same(run(make_model(nodes, feeds), feeds, "cpu", threads=threads), alone, 0, 0)
