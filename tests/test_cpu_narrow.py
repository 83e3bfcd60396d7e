"""The CPU backend's products of bytes, of bfloat16 and of weights in blocks, at each level."""

import ml_dtypes
import numpy as np
import pytest

from block_weights import packed
from cpu_levels import WITH_BFLOAT16, WITH_BYTES, compute, fixture_over, tactics
from packed_forms import FORMS, bnb4
from support import assert_same, exact, make_model, node, noise, relative_error, run

level = fixture_over(WITH_BYTES)
bfloat16_level = fixture_over(WITH_BFLOAT16)

SIGNS = [(np.uint8, np.int8), (np.int8, np.int8), (np.uint8, np.uint8), (np.int8, np.uint8)]


def codes(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8).view(dtype)


def convolve(x, w, group=1, stride=1, pad=0):
    """In two dimensions, in the type of the operands."""
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    x = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    pairs = zip(np.split(x, group, 1), np.split(w, group), strict=True)
    return np.concatenate([np.einsum("ncyxij,ocij->noyx", *pair) for pair in pairs], 1)


# --- Bytes ---


@pytest.mark.parametrize(("left", "right"), SIGNS)
def test_matmul_of_bytes(level, left, right):
    for rows, depth, columns, constant in [(23, 1604, 130, True), (7, 39, 47, False)]:
        a, b, zeros = codes(left, rows, depth), codes(right, depth, columns), codes(right, columns)
        weights, feeds = {"za": left(77), "zb": zeros}, {"a": a}
        (weights if constant else feeds)["b"] = b
        actual = compute([node("MatMulInteger", "a b za zb", "y")], weights, **feeds)
        assert_same(actual, (a.astype(np.int32) - 77) @ (b.astype(np.int32) - zeros))


# (channels, outputs, taps, group, stride)
CONVS = [
    (3, 21, 3, 1, 2),
    (38, 70, 3, 1, 1),
    (32, 34, 1, 2, 1),
    (15, 6, 2, 3, 1),
    (40, 40, 3, 40, 1),
]


def conv_nodes(operator, inputs, taps, group, stride):
    return [node(operator, inputs, "y", group=group, strides=[stride] * 2, pads=[taps // 2] * 4)]


@pytest.mark.parametrize(("left", "right"), SIGNS[:3])
@pytest.mark.parametrize(("channels", "outputs", "taps", "group", "stride"), CONVS)
def test_conv_of_bytes(level, left, right, channels, outputs, taps, group, stride):
    x, w = codes(left, 2, channels, 13, 11), codes(right, outputs, channels // group, taps, taps)
    zero = left(9 if stride > 1 else 0)
    nodes = conv_nodes("ConvInteger", "x w zero", taps, group, stride)
    expected = convolve(x.astype(np.int32) - zero, w.astype(np.int32), group, stride, taps // 2)
    assert_same(compute(nodes, {"w": w, "zero": zero}, x=x), expected)


def test_conv_of_bytes_inside_a_large_picture(level):
    x, w = codes(np.uint8, 1, 20, 30, 200), codes(np.int8, 5, 20, 3, 3)
    expected = convolve(x.astype(np.int32), w.astype(np.int32), pad=1)
    assert_same(compute(conv_nodes("ConvInteger", "x w", 3, 1, 1), {"w": w}, x=x), expected)


# --- bfloat16 ---


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float64)


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 64, 32), (23, 801, 83)])
def test_matmul_in_bfloat16(bfloat16_level, rows, depth, columns, constant):
    a, b, c = noise(rows, depth), noise(depth, columns), noise(columns)
    weights, feeds = {"c": c}, {"a": a}
    (weights if constant else feeds)["b"] = b
    nodes = [node("MatMul", "a b", "p"), node("Add", "p c", "y")]
    actual = compute(nodes, weights, "bf16", **feeds)
    assert relative_error(actual, rounded(a) @ rounded(b) + c) < 3e-6


@pytest.mark.parametrize(("channels", "outputs", "taps", "group", "stride"), CONVS[:-1])
def test_conv_in_bfloat16(bfloat16_level, channels, outputs, taps, group, stride):
    x, w = noise(2, channels, 7, 11), noise(outputs, channels // group, taps, taps)
    actual = compute(conv_nodes("Conv", "x w", taps, group, stride), {"w": w}, "bf16", x=x)
    assert relative_error(actual, convolve(rounded(x), rounded(w), group, stride, taps // 2)) < 3e-6


def test_bfloat16_is_float32_without_instructions_for_it(monkeypatch):
    monkeypatch.setenv("BRAZEN_CPU_LEVEL", "portable")
    a, b = noise(9, 70), noise(70, 33)
    actual = compute([node("MatMul", "a b", "y")], {"b": b}, "bf16", a=a)
    assert relative_error(actual, a.astype(np.float64) @ b) < 1e-6


# --- Weights in blocks ---


def block_case(depth, columns, bits, block, zeros, accuracy, dtype=np.float32):
    """A MatMulNBits node, its weights, and the matrix that they stand for."""
    blocks = -(-depth // block)
    values = codes(np.uint8, columns, blocks * block) >> 8 - bits
    scales = (noise(columns, blocks) / 2**bits).astype(dtype)
    weights = {"b": packed(values, bits).reshape(columns, blocks, -1), "scales": scales}
    points = np.full((columns, blocks), 2 ** (bits - 1))
    if zeros == "integer":
        points = codes(np.uint8, columns, blocks) >> 8 - bits
        weights["zeros"] = packed(points, bits)
    elif zeros == "float":
        points = weights["zeros"] = (points + noise(columns, blocks, seed=1)).astype(dtype)
    matrix = (values - points.repeat(block, 1).astype(np.float64)) * scales.repeat(block, 1)
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    inputs = " ".join(["a", *weights])
    matmul = node(
        "MatMulNBits", inputs, "y", domain="com.microsoft", accuracy_level=accuracy, **sizes
    )
    return [matmul], weights, matrix[:, :depth].T


def rounded_by_spans(a, length):
    spans = np.pad(a, [(0, 0), (0, -a.shape[1] % length)]).reshape(len(a), -1, length)
    largest = np.abs(spans).max(-1, keepdims=True)
    steps = np.rint(spans.astype(np.float64) * (np.float32(127) / largest))
    return (steps * largest / 127).reshape(len(a), -1)[:, : a.shape[1]]


@pytest.mark.parametrize("accuracy", [0, 4])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "bits", "block", "zeros"),
    [
        (1, 576, 2100, 4, 32, None),
        (15, 200, 37, 4, 16, "integer"),
        (203, 300, 70, 4, 128, "float"),
        (3, 96, 16, 2, 32, None),
        (9, 130, 19, 8, 64, "integer"),
    ],
)
def test_matmul_of_blocks(level, rows, depth, columns, bits, block, zeros, accuracy):
    nodes, weights, matrix = block_case(depth, columns, bits, block, zeros, accuracy)
    a = noise(rows, depth)
    seen = rounded_by_spans(a, min(block, 32)) if accuracy == 4 else a
    assert relative_error(compute(nodes, weights, a=a), seen @ matrix) < 1e-5


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_blocks(level, form):
    nodes, weights, matrix = bnb4(288, 34, np.float32) if form == "bnb4" else FORMS[form]()
    x = noise(11, len(matrix))
    assert relative_error(compute(nodes, weights, x=x), x @ matrix) < 1e-5


@pytest.mark.parametrize("form", [form for form in FORMS if form != "uneven-groups"])
def test_blocks_are_not_expanded(form, tmp_path):
    nodes, weights, matrix = FORMS[form]()
    feeds = {"x": noise(1, len(matrix))}
    assert tactics(make_model(nodes, feeds, weights=weights), feeds, tmp_path)[-1] == "blocks"


def test_matmul_of_blocks_with_scales_in_float16(level):
    nodes, weights, matrix = block_case(96, 40, 4, 32, "float", 0, np.float16)
    a = exact(5, 96).astype(np.float16)
    assert relative_error(compute(nodes, weights, a=a), a @ matrix) < 2**-11


@pytest.mark.parametrize("accuracy", [0, 4])
def test_rows_of_zeros_and_of_nan_stay_so(accuracy):
    nodes, weights, _ = block_case(64, 20, 4, 32, None, accuracy)
    a = noise(3, 64)
    a[0], a[1, 40] = 0, np.nan
    y = compute(nodes, weights, a=a)
    assert not y[0].any()
    assert np.isnan(y[1]).all()
    assert np.isfinite(y[2]).all()


@pytest.mark.parametrize("rows", [21, 131])
@pytest.mark.parametrize("accuracy", [0, 4])
def test_blocks_give_the_same_values_at_any_thread_count(accuracy, rows):
    nodes, weights, _ = block_case(256, 300, 4, 32, "integer", accuracy)
    feeds = {"a": noise(rows, 256)}
    model = make_model(nodes, feeds, weights=weights)
    assert_same(run(model, feeds, "cpu", threads=5), run(model, feeds, "cpu", threads=1), 0, 0)
