"""The GPU's kernels for quantized weights, against numpy.

Scales are powers of two, so weights are exact in 16 bits and only the order of the sums differs.
"""

import json
import subprocess

import ml_dtypes
import numpy as np
import onnx
import pytest

import environment
from block_weights import MICROSOFT
from packed_forms import (
    FORMS,
    bnb4,
    n_bits,
)
from planner import plan_tactics
from support import exact, ints, make_model, node, noise, relative_error, run

TILES = [f"packed_mma_{tile}" for tile in ("32x64", "64x128", "128x256")]
TILES += [f"packed_wgmma_{tile}" for tile in ("32x64", "64x128", "128x128", "128x256")]
TILES += [f"packed_ring_{tile}" for tile in ("64x128", "128x128", "128x256", "256x128")]


def check_product(gpu, form, rows, **options):
    nodes, weights, matrix = form
    depth, columns = matrix.shape
    feeds = {"input": exact(rows, depth), "residual": exact(rows, columns)}
    nodes = [node("Neg", "input", "x"), *nodes, node("Add", "y bias", "sum")]
    nodes.append(node("Add", "sum residual", "output"))
    model = make_model(nodes, feeds, weights=weights | {"bias": exact(columns)})
    (actual,) = run(model, feeds, gpu, **{"precision": "fp16"} | options)
    expected = -feeds["input"] @ matrix + exact(columns) + feeds["residual"]
    assert np.abs(actual - expected).max() < 2e-5 * np.abs(expected).max()


@pytest.mark.parametrize("rows", [1, 5, 13, 70])
@pytest.mark.parametrize("form", FORMS)
def test_each_form(gpu, form, rows):
    if environment.GPU == "stand-in" and rows != [1, 5, 13, 70][list(FORMS).index(form) % 4]:
        pytest.skip("the stand-in runs a sample")
    check_product(gpu, FORMS[form](), rows)


def one_row(gpu, bits, x, precision):
    nodes, weights, matrix = n_bits(x.size, 34, bits=bits, zeros=bits == 8)
    model = make_model(nodes, {"x": x}, weights=weights)
    return run(model, {"x": x}, gpu, precision=precision)[0], matrix


@pytest.mark.parametrize(
    ("bits", "precision"), [(2, "fp16"), (4, "fp16"), (4, "bf16"), (8, "fp16")]
)
def test_one_row_is_more_exact_than_float16(gpu, bits, precision):
    """Its runs of 32 differ in size, and have zeros, an outlier, and peaks near a power of two."""
    runs = noise(10, 32) * np.exp2(np.arange(-6, 4))[:, None].astype(np.float32)
    runs[0], runs[1, 5], runs[8, :2], runs[9, :2] = 0, 40, [63.99, -63.99], [63.5, -63.5]
    x = runs.reshape(1, -1)
    actual, matrix = one_row(gpu, bits, x, precision)
    assert relative_error(actual, x.astype(np.float64) @ matrix) < 2.0**-13


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_one_row_keeps_what_is_not_finite(gpu, value):
    x = noise(1, 320)
    x[0, 77] = value
    assert not np.isfinite(one_row(gpu, 4, x, "fp16")[0]).any()


@pytest.mark.parametrize("form", ["transposed", "act-order", "bnb4", "5"])
def test_the_codes_reach_the_packed_kernels(tmp_path, form):
    nodes, weights, matrix = FORMS[form]()
    feeds = {"x": exact(1, len(matrix))}
    assert plan_tactics(make_model(nodes, feeds, weights=weights), feeds, tmp_path) == [
        "packed_stream"
    ]


@pytest.mark.parametrize("rows", [pytest.param(1, marks=pytest.mark.heavy), 3, 40])
@pytest.mark.parametrize(
    "options",
    [{"precision": "bf16"}, {"precision": "fp32"}, {"kernels": "rtx20"}, {"kernels": "general"}],
    ids=lambda options: next(iter(options.values())),
)
@pytest.mark.parametrize("form", ["4-zeros-ragged", "8", "2", "bnb4"])
def test_other_instructions(gpu, form, options, rows):
    precision = options.get("precision")
    if environment.GPU == "stand-in" and (rows, form, bool(precision)) != (3, "8", True):
        pytest.skip("the stand-in runs a sample")
    rounding = {"bf16": ml_dtypes.bfloat16, "fp32": np.float32}.get(precision, np.float16)
    check_product(
        gpu, bnb4(288, 34, rounding) if form == "bnb4" else FORMS[form](), rows, **options
    )


@pytest.mark.heavy
@pytest.mark.parametrize("shape", [(300, 1000, 600), (1100, 256, 77)])
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("tactic", ["packed_stream", *TILES])
def test_each_tactic(gpu, monkeypatch, tactic, bits, shape):
    monkeypatch.setenv("BRAZEN_TACTIC", tactic)
    family = "rtx" if "_mma_" in tactic else "best"
    check_product(gpu, n_bits(*shape[1:], bits=bits, zeros=bits == 8), shape[0], kernels=family)


@pytest.mark.heavy
@pytest.mark.parametrize("rows", [1, 8, 16])
@pytest.mark.parametrize("kernels", ["best", "rtx"])
@pytest.mark.parametrize("shape", [(3072, 5120), (8192, 3072), (28672, 256), (256, 70000)])
def test_the_sizes_of_language_models(gpu, shape, kernels, rows):
    check_product(gpu, n_bits(*shape), rows, kernels=kernels)


def gated_layer(hidden, inner):
    """RMSNorm, a gated MLP and the residual. Gives the model, its feeds and the result."""
    x, gain = noise(1, 1, hidden) * 50, noise(hidden)
    parts = [
        n_bits(hidden, inner, names="normed gate"),
        n_bits(hidden, inner, names="normed up", seed=1),
        n_bits(inner, hidden, names="gated down"),
    ]
    nodes = [node("SimplifiedLayerNormalization", "x gain", "normed"), *parts[0][0], *parts[1][0]]
    nodes += [node("Sigmoid", "gate", "share"), node("Mul", "gate share", "active")]
    nodes += [node("Mul", "active up", "gated"), *parts[2][0], node("Add", "x down", "y")]
    weights = {"gain": gain} | parts[0][1] | parts[1][1] | parts[2][1]
    normed = x / np.sqrt((x.astype(np.float64) ** 2).mean() + 1e-5) * gain
    gate, up = normed @ parts[0][2], normed @ parts[1][2]
    expected = x + gate / (1 + np.exp(-gate)) * up @ parts[2][2]
    return make_model(nodes, {"x": x}, weights=weights), {"x": x}, expected


@pytest.mark.parametrize(
    "sizes", [(192, 320), pytest.param((20000, 64), marks=pytest.mark.heavy)], ids=str
)
def test_a_gated_layer_of_one_row_is_two_kernels(gpu, tmp_path, sizes):
    model, feeds, expected = gated_layer(*sizes)
    (actual,) = run(model, feeds, gpu, precision="fp16")
    assert relative_error(actual, expected) < 1e-3

    onnx.save(model, tmp_path / "layer.onnx")
    words = ["bench", tmp_path / "layer.onnx", "--shapes", f"x:1x1x{sizes[0]}", "--device", gpu]
    words += ["--fp16", "--seconds", "0.001", "--json", "--profile"]
    report = json.loads(subprocess.check_output([environment.BUILD / "brazen", *words]))
    assert [kernel["tactic"] for kernel in report["kernels"]] == ["packed_stream"] * 2


@pytest.mark.parametrize("bits", [4, pytest.param(8, marks=pytest.mark.heavy)])
def test_a_table_that_is_also_the_head(gpu, bits):
    head, weights, matrix = n_bits(192, 50, bits)
    attributes = MICROSOFT | {"bits": bits, "block_size": 32}
    nodes = [
        node("Reshape", "y_b shape", "table"),
        node("GatherBlockQuantized", "table tokens y_s", "x", **attributes),
        *head,
    ]
    feeds = {"tokens": ints(0, 49, 17).reshape(1, 3)}
    model = make_model(nodes, feeds, "x y", weights | {"shape": ints(50, -1)})
    rows, logits = run(model, feeds, gpu, precision="fp16")
    np.testing.assert_array_equal(rows, matrix.T[feeds["tokens"]])
    assert relative_error(logits, rows @ matrix) < 1e-6
