"""The ranges that calibration chooses, and how it reads its samples."""

import numpy as np
import onnx
import pytest

from brazen import quantization as ours
from brazen.quantization import CalibrationMethod
from quantizers import (
    CPU,
    PICTURES,
    assert_same_weights,
    build,
    convolutional,
    extra,
    quantized,
)
from support import (
    noise,
    weights_of,
)


def heavy_tailed(method, **options):
    """The range that is chosen for the input, and its values."""
    feeds = [
        {"x": np.random.default_rng(seed).laplace(size=(50, 400)).astype("f")} for seed in (0, 1)
    ]
    feeds[1]["x"][0, 0] = 60
    model = build([("Add", "x x", "y")], feeds, noise(1), {}, 17)
    chosen = weights_of(quantized(model, feeds, calibrate_method=method, **extra(**options)))
    ends = (np.array([-128, 127]) - chosen["x_zero_point"]) * chosen["x_scale"]
    return ends, np.stack([feed["x"] for feed in feeds])


def test_percentiles_are_numpys():
    ends, x = heavy_tailed(CalibrationMethod.Percentile, CalibPercentile=99)
    np.testing.assert_allclose(abs(ends), np.percentile(abs(x), 99), atol=0.06)
    options = {"CalibPercentile": 99, "CalibTensorRangeSymmetric": False}
    ends, x = heavy_tailed(CalibrationMethod.Percentile, **options)
    np.testing.assert_allclose(ends, np.percentile(x, [0.5, 99.5]), atol=0.06)


@pytest.mark.parametrize("sizes", [(0, 1e-9, 1, 30), (30, 1, 1e-9, 0)], ids=["growing", "falling"])
def test_samples_of_any_size_share_a_histogram(sizes):
    feeds = [{"x": noise(4000) * np.float32(size)} for size in sizes]
    model = build([("Add", "x x", "y")], feeds, noise(1), {}, 17)
    settings = {"calibrate_method": CalibrationMethod.Percentile} | extra(CalibPercentile=70)
    found = 127.5 * weights_of(quantized(model, feeds, **settings))["x_scale"]
    magnitudes = abs(np.stack([feed["x"] for feed in feeds]))
    assert 0 <= found - np.percentile(magnitudes, 70, method="lower") <= magnitudes.max() / 2048


def test_entropy_clips_the_outlier_and_little_else():
    ends, x = heavy_tailed(CalibrationMethod.Entropy)
    assert np.percentile(x, 99.9) < ends[1] < 20


def test_calibration_on_the_gpu(gpu):
    rows = [("Conv", "x w", "c"), ("Relu", "c", "y")]
    model = build(rows, PICTURES, noise(1), {"w": noise(4, 3, 3, 3)}, 17)
    settings = {"calibrate_method": CalibrationMethod.Percentile} | extra(CalibPercentile=90)
    actual = quantized(model, PICTURES, calibration_providers=["CUDAExecutionProvider"], **settings)
    assert_same_weights(actual, quantized(model, PICTURES, **settings))


def test_a_reader_that_gives_bare_arrays():
    with pytest.raises(ValueError, match="sample 0 is a ndarray; give a dictionary"):
        quantized(convolutional(), [PICTURES[0]["x"]])


def test_a_reader_may_reuse_its_array_or_fail(tmp_path):
    def feeds(fails):
        x = np.empty_like(PICTURES[0]["x"])
        for feed in PICTURES:
            x[:] = feed["x"]
            yield {"x": x}
        assert not fails, "the reader's own"

    settings = {"calibrate_method": CalibrationMethod.Percentile, "calibration_providers": CPU}
    ours.quantize_static(convolutional(), tmp_path / "reused.onnx", feeds(False), **settings)
    assert onnx.load(tmp_path / "reused.onnx") == quantized(convolutional(), PICTURES, **settings)
    with pytest.raises(AssertionError, match="the reader's own"):
        ours.quantize_static(convolutional(), tmp_path / "failed.onnx", feeds(True), **settings)
