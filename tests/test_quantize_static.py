"""Static quantization, against ONNX Runtime's quantizer, its engine, and numpy."""

import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization as theirs
from onnxruntime.quantization.execution_providers import qnn as their_qnn

import brazen
from brazen import quantization as ours
from brazen.quantization import CalibrationMethod, QuantFormat, QuantType
from brazen.quantization.execution_providers import qnn as our_qnn
from quantizers import (
    CPU,
    EACH_MODEL,
    PICTURES,
    WORDS,
    assert_runs_alike,
    assert_same_weights,
    build,
    convolutional,
    count_types,
    extra,
    quantize_in,
    quantized,
    translate,
    wiring,
)
from support import (
    SampleReader,
    make_graph,
    node,
    noise,
    relative_error,
    run,
    run_reference,
    weights_of,
)

STATIC = {
    "defaults": {},
    "channels": {"per_channel": True},
    "unsigned": {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8},
    "reduced": {"reduce_range": True, "activation_type": QuantType.QUInt8},
    "uint16": {"activation_type": QuantType.QUInt16},
    "int16": {"activation_type": QuantType.QInt16, "per_channel": True},
    "int4": {"weight_type": QuantType.QInt4, "per_channel": True},
    "operators": {"op_types_to_quantize": ["Conv", "MatMul", "Tanh"]},
    "excluded": {"nodes_to_exclude": ["a_node", "p_node"]},
    "included": {"nodes_to_quantize": ["a_node", "s_node"]},
    "symmetric": extra(ActivationSymmetric=True, WeightSymmetric=False),
    "kept": extra(QDQKeepRemovableActivations=True, QuantizeBias=False, AddQDQPairToWeight=True),
    "forced": extra(ForceQuantizeNoInputCheck=True, UseQDQContribOps=True),
    "float outputs": extra(OpTypesToExcludeOutputQuantization=["MatMul", "Gemm"]),
    "axis": {"per_channel": True} | extra(QDQOpTypePerChannelSupportToAxis={"MatMul": 0}),
    "average": extra(CalibMovingAverage=True),
    "strides": extra(CalibMovingAverage=True, CalibStridedMinMax=1, CalibMovingAverageConstant=0.3),
    "least range": extra(MinimumRealRange=1.3),
}


@EACH_MODEL
@pytest.mark.parametrize("settings", STATIC.values(), ids=STATIC)
def test_static_files_are_onnxruntimes(make, feeds, settings):
    model = make()
    actual, expected = (quantized(model, feeds, package, **settings) for package in (ours, theirs))
    assert wiring(actual) == wiring(expected)
    assert_same_weights(actual, expected)
    assert_runs_alike(actual, model, feeds, 0.6 if "QInt4" in str(settings) else 0.3)


def test_dedicated_pairs():
    settings = extra(DedicatedQDQPair=True)
    actual = quantized(convolutional(), PICTURES, **settings)
    assert count_types(actual) == count_types(
        quantized(convolutional(), PICTURES, theirs, **settings)
    )
    assert_runs_alike(actual, convolutional(), PICTURES, 0.05)


@pytest.mark.parametrize("method", [CalibrationMethod.MinMax, CalibrationMethod.Distribution])
def test_float8(method):
    kind, model = QuantType.QFLOAT8E4M3FN, convolutional()
    settings = {"activation_type": kind, "weight_type": kind, "calibrate_method": method}
    small = quantized(model, PICTURES, **settings)
    weight, x = weights_of(model)["w"], np.stack([feed["x"] for feed in PICTURES])
    for name, data in (("w_scale", weight), ("x_scale", x)):
        by_range = method is CalibrationMethod.MinMax
        expected = abs(data).max() / 448 if by_range else data.std() / np.arange(256).std()
        assert weights_of(small)[name] == pytest.approx(expected, rel=1e-4)
    assert count_types(small)["Relu"] == 1
    assert_runs_alike(small, model, PICTURES, 0.15)


def test_a_float16_model():
    model = convolutional(dtype=np.float16)
    feeds = [{"x": feed["x"].astype(np.float16)} for feed in PICTURES]
    small = quantized(model, feeds, per_channel=True)
    assert weights_of(small)["w_scale"].dtype == np.float16
    for result in (run(small, feeds[0], "cpu"), run_reference(small, feeds[0])):
        assert relative_error(result[0], run_reference(model, feeds[0])[0]) < 0.05


def test_a_float16_model_with_16_bit_codes_for_qnn(tmp_path):
    model, feed = convolutional(dtype=np.float16), {"x": PICTURES[0]["x"].astype(np.float16)}
    config = our_qnn.get_qnn_qdq_config(
        model, [feed], activation_type=QuantType.QUInt16, calibration_providers=CPU
    )
    ours.quantize(model, tmp_path / "small.onnx", config)
    small = onnx.load(tmp_path / "small.onnx")
    assert weights_of(small)["x_zero_point"].dtype == np.uint16
    assert relative_error(run_reference(small, feed)[0], run_reference(model, feed)[0]) < 0.02


def test_options_of_a_smoothing_that_is_off():
    options = {"SmoothQuant": False, "SmoothQuantAlpha": 0.5}
    plain = quantized(convolutional(), PICTURES)
    assert quantized(convolutional(), PICTURES, extra_options=options) == plain


def test_channels_in_an_old_opset():
    small = quantized(convolutional(11), PICTURES, per_channel=True)
    assert_runs_alike(small, convolutional(), PICTURES, 0.05)


def test_what_onnxruntimes_quantizer_gets_wrong():
    """A Gemm's beta, a Clip above 0, a shared bias, and a channel whose weights have vanished."""
    weights = {"w": noise(8, 8), "b": noise(8) * 3, "low": np.array(1, np.float32)}
    weights["w"][:, 2] *= 1e-9
    rows = [("Gemm", "x w b", "g", {"beta": 0.5}), ("Clip", "g low", "c"), ("Gemm", "c w b", "y")]
    feeds = [{"x": noise(16, 8, seed=3)}]
    model = build(rows, feeds, noise(1), weights, 17)
    small = quantized(model, feeds, per_channel=True)
    assert sum(data.dtype == np.int32 and data.any() for data in weights_of(small).values()) == 2
    assert_runs_alike(small, model, feeds, 0.02)


def test_sequences_and_subgraphs_stay():
    branch = make_graph([node("MatMul", "c w", "inner")], {}, {"inner": noise(1)})
    rows = [
        ("MatMul", "x w", "c"),
        ("Relu", "c", "r"),
        ("SplitToSequence", "r", "rows"),
        ("ConcatFromSequence", "rows", "j", {"axis": 0}),
        ("If", "yes", "i", {"then_branch": branch, "else_branch": branch}),
        ("Add", "i j", "y"),
    ]
    feeds = [{"x": noise(4, 8)}]
    model = build(rows, feeds, noise(1), {"w": noise(8, 8), "yes": np.array(True)}, 17)
    small = quantized(model, feeds)
    assert relative_error(*(run_reference(each, feeds[0])[0] for each in (small, model))) < 0.03


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (extra(WeightSymetric=True), "'WeightSymetric' is unknown"),
        (extra(SmoothQuant=True), "lacks the extra option 'SmoothQuant'"),
        (extra(EnableSubgraph=True), "'subgraphs': the method 'static' has no use"),
        (extra(CalibPercentile=99), "'percentile': the calibration 'minmax' has no use"),
        ({"quant_format": QuantFormat.QOperator}, "only the QDQ form"),
        ({"weight_type": QuantType.QFLOAT8E4M3FN}, "float8 with integers"),
        ({"nodes_to_exclude": "c_node"}, "give a list"),
        ({"feeds": []}, "no samples"),
        ({"feeds": [{"z": noise(1)}]}, "sample 0: .*'z'"),
        ({"feeds": [*PICTURES, {"x": PICTURES[0]["x"] * np.nan}]}, "sample 4: 'x' holds a NaN"),
    ],
)
def test_refusals_leave_nothing(tmp_path, settings, message):
    with pytest.raises(brazen.Error, match=message):
        quantize_in(tmp_path, convolutional(), **{"feeds": PICTURES} | settings)
    assert os.listdir(tmp_path) == ["model.onnx"]


@EACH_MODEL
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"activation_type": QuantType.QUInt16},
        {"activation_type": QuantType.QInt16, "weight_type": QuantType.QInt8, "per_channel": True},
        {"init_overrides": {"s": [WORDS]}},
        None,
    ],
    ids=["bytes", "uint16", "int16", "mixed", "not for QNN"],
)
def test_configs_are_onnxruntimes(tmp_path, make, feeds, settings):
    source, target, results = tmp_path / "model.onnx", tmp_path / "small.onnx", []
    onnx.save(make(), source)
    for package, qnn, adapt in ((ours, our_qnn, dict), (theirs, their_qnn, translate)):
        configure = package.get_qdq_config if settings is None else qnn.get_qnn_qdq_config
        config = configure(
            source, SampleReader(feeds), calibration_providers=CPU, **adapt(settings or {})
        )
        package.quantize(source, target, config)
        results.append(onnx.load(target))
    assert wiring(results[0]) == wiring(results[1])
    assert_same_weights(*results)
    assert_runs_alike(results[0], make(), feeds, 0.3)


def test_preparing(tmp_path):
    weights = {name: abs(noise(4, seed=ord(name))) + 0.1 for name in "gmv"}
    kernel = numpy_helper.from_array(noise(4, 3, 3, 3))
    rows = [
        ("Constant", "", "w", {"value": kernel}),
        ("Identity", "m", "shift"),
        ("Conv", "x w", "c"),
        ("BatchNormalization", "c g shift m v", "y", {"epsilon": 0.1}),
    ]
    model = build(rows, PICTURES, noise(1), weights, 17)
    ours.quant_pre_process(model, tmp_path / "ready.onnx")
    ready = onnx.load(tmp_path / "ready.onnx")
    assert (count_types(ready), len(ready.graph.initializer)) == ({"Conv": 1}, 2)
    assert_runs_alike(ready, model, PICTURES, 1e-6)
