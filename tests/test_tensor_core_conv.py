"""Each tensor-core tactic on awkward convolutions, and with all that fuses into them.

BRAZEN_TACTIC makes a tactic run every kernel that it can. Operands are exact in 16 bits, so the
only error is the rounding of what is stored.
"""

import json
import subprocess

import numpy as np
import onnx
import pytest

import environment
from conv_graphs import filters, single
from support import exact, ints, make_model, node, relative_error, run, run_reference

MMA = ["16_1x4x1", "16_4x4x1", "32_4x4x1", "48_4x4x2", "64_2x4x1", "64_4x4x2"]
WGMMA = ["16_4x4x1", "32_1x4x1", "32_4x4x1", "48_2x2x2", "64_2x2x2", "128_2x4x2"]
STRIP = ["16x1", "16x2", "32x1", "32x2", "48x1", "64x1"]
PATCH = ["16_1x1", "32_1x1", "32_1x2", "64_1x1", "64_1x2", "64_2x2", "96_1x2", "128_1x1"]
PATCH += ["128_1x2", "128_2x2"]
GEMM = ["mma_32x64", "mma_128x64", "mma_128x128", "wgmma_64x32", "wgmma_64x64", "wgmma_128x64"]
GEMM += ["wgmma_128x128"]
TACTICS = [
    *(f"conv_gemm_{shape}" for shape in GEMM),
    *(f"conv_mma_{shape}" for shape in MMA),
    *(f"conv_wgmma_{shape}" for shape in WGMMA),
    *(f"conv_strip_{shape}" for shape in STRIP),
    *(f"conv_patch_{shape}" for shape in PATCH),
]


def upscaler(height, width):
    """A thin input, a gated residual over 28 channels, a concat, and a pixel shuffle."""
    same = {"pads": [1] * 4}
    nodes = [
        node("Mul", "x two", "scaled"),
        node("Conv", "scaled w1 b1", "raw", **same),
        node("PRelu", "raw slopes", "head"),
        node("Conv", "head w2", "body", **same),
        node("Sigmoid", "body", "gate"),
        node("Add", "body head", "sum"),
        node("Mul", "sum gate", "gated"),
        node("Concat", "head gated head", "all", axis=1),
        node("Conv", "all w3", "tail", **same),
        node("DepthToSpace", "tail", "large", blocksize=2, mode="CRD"),
        node("Resize", "x _ scales", "base", mode="nearest"),
        node("Add", "large base", "y"),
    ]
    weights = {
        "two": np.float32(2),
        "w1": filters(28, 3, 3, 3),
        "b1": exact(28),
        "slopes": exact(28, 1, 1),
        "w2": filters(28, 28, 3, 3),
        "w3": filters(12, 84, 3, 3),
        "scales": np.array([1, 1, 2, 2], np.float32),
    }
    return nodes, {"x": exact(2, 3, height, width)}, weights


def mixed_planes():
    """Sources in planes of 32 and of 16, and a result that is stored in two forms."""
    nodes = [
        node("Conv", "x w1", "wide", pads=[1] * 4),
        node("Concat", "wide x", "both", axis=1),
        node("Conv", "both w2", "grown", pads=[1] * 4),
        node("Slice", "grown start end axis", "part"),
        node("Conv", "part w3", "last", pads=[1] * 4),
        node("Concat", "grown last", "y", axis=1),
    ]
    weights = {"w1": filters(32, 40, 3, 3), "w2": filters(20, 72, 3, 3), "w3": filters(1, 9, 3, 3)}
    bounds = {"start": ints(3), "end": ints(12), "axis": ints(1)}
    return nodes, {"x": exact(1, 40, 5, 70)}, weights | bounds


CASES = {
    "upscaler": lambda: upscaler(9, 19),
    "one-pixel": lambda: upscaler(1, 1),
    "mixed-planes": mixed_planes,
    "uneven-pads": lambda: single((2, 17, 6, 35), 70, (3, 3), pads=[0, 2, 1, 0]),
    "pointwise": lambda: single((3, 96, 5, 7), 33, (1, 1)),
    "stem": lambda: single((1, 3, 23, 41), 24, (7, 7), strides=[2, 2], pads=[3] * 4),
    "thin-dilated": lambda: single((1, 7, 12, 21), 16, (2, 3), dilations=[3, 2], pads=[1] * 4),
    "strided": lambda: single((1, 32, 13, 37), 48, (3, 3), strides=[2, 2], pads=[1] * 4),
    "one-axis": lambda: single((2, 20, 100), 10, (5,), dilations=[2], pads=[4, 4]),
}
LARGE_CASES = {
    "large-upscaler": lambda: upscaler(203, 517),
    "many-channels": lambda: single((2, 420, 37, 131), 200, (3, 3), pads=[1] * 4),
    "skipping": lambda: single((9, 256, 55, 57), 144, (1, 1), strides=[2, 3]),
    "dilated": lambda: single((2, 64, 41, 37), 64, (3, 2), dilations=[3, 5], strides=[2, 1]),
    "five-taps": lambda: single((2, 48, 61, 99), 32, (5, 5), pads=[2] * 4),
    "large-64": lambda: single((3, 64, 150, 300), 64, (3, 3), pads=[1] * 4),
}


def assert_close(case, device, precision="fp16", **options):
    nodes, feeds, weights = (CASES | LARGE_CASES)[case]()
    model = make_model(nodes, feeds, weights=weights)
    (actual,) = run(model, feeds, device, precision=precision, **options)
    (expected,) = run_reference(model, feeds)
    rounding = {"fp16": 2.0**-11, "bf16": 2.0**-8}[precision] if len(nodes) > 1 else 2.0**-19
    assert actual.shape == expected.shape
    assert relative_error(actual, expected) < 2 * rounding
    assert np.abs(actual - expected).max() < 8 * rounding * np.abs(expected).max()


@pytest.mark.parametrize("case", [*CASES, *LARGE_CASES])
@pytest.mark.parametrize("tactic", TACTICS)
def test_tactic(gpu, monkeypatch, tactic, case):
    is_mma = "_mma_" in tactic
    if environment.GPU == "stand-in":
        # Each tactic gets a share of the cases.
        is_sampled = case in list(CASES)[TACTICS.index(tactic) % 4 :: 4]
        if not is_mma or not is_sampled:
            pytest.skip("the stand-in runs a sample, and has no wgmma")
    monkeypatch.setenv("BRAZEN_TACTIC", tactic)
    assert_close(case, gpu, kernels="rtx" if is_mma else "best")


@pytest.mark.parametrize("kernels", ["best", "rtx", "rtx20", "general"])
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_families_and_precisions(gpu, kernels, precision):
    assert_close("upscaler", gpu, precision, kernels=kernels)


@pytest.mark.parametrize("tactic", ["conv_mma_48_4x4x2", "conv_wgmma_64_2x2x2", "conv_strip_64x1"])
def test_rows_of_half_floats_are_stored_four_pixels_at_a_time(gpu, monkeypatch, tactic):
    if environment.GPU == "stand-in" and "_mma_" not in tactic:
        pytest.skip("the stand-in has no wgmma")
    monkeypatch.setenv("BRAZEN_TACTIC", tactic)
    nodes = [
        node("Conv", "x w b", "sums", pads=[1] * 4),
        node("Add", "sums more", "wide"),
        node("Cast", "wide", "y", to=onnx.TensorProto.FLOAT16),
    ]
    feeds = {"x": exact(2, 16, 5, 76), "more": exact(2, 70, 5, 76)}
    model = make_model(nodes, feeds, weights={"w": filters(70, 16, 3, 3), "b": exact(70)})
    (actual,) = run(
        model, feeds, gpu, precision="fp16", kernels="rtx" if "_mma_" in tactic else "best"
    )
    np.testing.assert_allclose(actual, run_reference(model, feeds)[0], rtol=2.0**-10, atol=1e-5)


def test_an_upscaler_takes_one_tensor_core_kernel_for_each_conv(gpu, command, tmp_path):
    nodes, feeds, weights = upscaler(9, 19)
    onnx.save(make_model(nodes, feeds, weights=weights), tmp_path / "model.onnx")
    options = ["--shapes", "x:2x3x9x19", "--fp16", "--seconds", "0.001", "--profile", "--json"]
    report = subprocess.check_output(
        [command, "bench", tmp_path / "model.onnx", "--device", gpu, *options]
    )
    tactics = [kernel["tactic"] for kernel in json.loads(report)["kernels"]]
    assert len(tactics) == 3
    assert set(tactics) <= set(TACTICS)
