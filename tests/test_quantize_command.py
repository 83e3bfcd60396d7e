"""`brazen quantize --static` and `--dynamic`, against the same calls from Python."""

import json

import numpy as np
import onnx
import pytest

from brazen import quantization as ours
from brazen.quantization import CalibrationMethod
from command_line import refuse, succeed
from quantizers import (
    CPU,
    PICTURES,
    convolutional,
    extra,
    overridden,
    quantized,
)


@pytest.fixture
def folder(tmp_path):
    onnx.save(convolutional(), tmp_path / "float.onnx")
    np.save(tmp_path / "stack.npy", np.stack([feed["x"] for feed in PICTURES]))
    (tmp_path / "samples").mkdir()
    for index, feed in enumerate(PICTURES):
        np.save(tmp_path / "samples" / f"{index}.npy", feed["x"])
    (tmp_path / "overrides.json").write_text(json.dumps({"d": [{"rmax": 7}]}), "utf-8-sig")
    return tmp_path


@pytest.mark.parametrize(
    ("words", "settings"),
    [
        ("--calibration samples --per-channel", {"per_channel": True}),
        ("--calibration x=stack.npy --entropy", {"calibrate_method": CalibrationMethod.Entropy}),
        ("--calibration samples --overrides overrides.json", overridden(d=[{"rmax": 7}])),
        ("--calibration stack.npy --set biases=off", extra(QuantizeBias=False)),
    ],
)
def test_command(folder, words, settings):
    succeed("quantize", "float.onnx", "-o", "made.onnx", "--static", *words.split(), cwd=folder)
    assert onnx.load(folder / "made.onnx") == quantized(convolutional(), PICTURES, **settings)


def test_the_commands_report(folder):
    words = "float.onnx -o made.onnx --dynamic --report --calibration samples"
    lines = succeed("quantize", *words.split(), cwd=folder).splitlines()
    layers = ours.layer_errors(folder / "float.onnx", folder / "made.onnx", PICTURES, CPU)
    assert [line.split()[-1] for line in lines[1:4]] == [layer.node for layer in layers[:3]]
    assert float(lines[1].split()[0]) == pytest.approx(layers[0].own, abs=1e-5)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--static", "give it inputs with --calibration"),
        ("--calibration samples", "nothing reads --calibration"),
        ("--static --calibration absent.npy", "absent.npy"),
        ("--static --calibration overrides.json", "neither a .npy file"),
        ("--static --calibration samples --bits 8", "'bits': the method 'static' has no use"),
        ("--per-channel", "the method 'weight_only' has no use"),
    ],
)
def test_the_commands_refusals(folder, words, message):
    assert message in refuse(
        "quantize", "float.onnx", "-o", "made.onnx", *words.split(), cwd=folder
    )
    assert not (folder / "made.onnx").exists()
