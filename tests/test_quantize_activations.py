"""Static and dynamic quantization, against ONNX Runtime's quantizer, its engine, and numpy."""

import collections
import json
import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime import quantization as theirs
from onnxruntime.quantization.execution_providers import qnn as their_qnn

import brazen
from brazen import quantization as ours
from brazen.quantization import CalibrationMethod, QuantFormat, QuantType
from brazen.quantization.execution_providers import qnn as our_qnn
from command_line import refuse, succeed
from support import (
    ints,
    make_graph,
    make_model,
    node,
    noise,
    open_reference,
    open_session,
    relative_error,
    run,
    run_reference,
)

PICTURES = [{"x": noise(1, 3, 8, 8, seed=seed)} for seed in range(4)]
TOKENS = [{"ids": np.random.default_rng(seed).integers(0, 20, (2, 6))} for seed in range(3)]
CPU = ["CPUExecutionProvider"]


class Reader:
    def __init__(self, feeds):
        self.all = feeds
        self.set_range(0, len(feeds))

    def __len__(self):
        return len(self.all)

    def set_range(self, start_index, end_index):
        self.feeds = iter(self.all[start_index:end_index])

    def get_next(self):
        return next(self.feeds, None)


def build(rows, feeds, result, weights, opset):
    """Each node is named after its first output."""
    nodes = [
        node(kind, inputs, outputs, name=f"{outputs.split()[0]}_node", **dict(*more))
        for kind, inputs, outputs, *more in rows
    ]
    model = make_model(nodes, feeds[0], {"y": result}, weights, opset)
    shape = run_reference(model, feeds[0])[0].shape
    kind = helper.np_dtype_to_tensor_dtype(result.dtype)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", kind, shape))
    return model


def convolutional(opset=17, dtype=np.float32):
    shapes = {"w": (4, 3, 3, 3), "b": (4,), "v": (4, 4, 1, 1), "u": (5, 8), "e": (5,)}
    weights = {name: noise(*shape, seed=ord(name)) / 3 for name, shape in shapes.items()}
    weights |= {"low": np.float32(0), "high": np.float32(1.5)}
    weights = {name: np.asarray(data, dtype) for name, data in weights.items()}
    rows = [
        ("Conv", "x w b", "c", {"pads": [1] * 4}),
        ("Relu", "c", "r"),
        ("MaxPool", "r", "p", {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ("Conv", "p v", "d"),
        ("Sigmoid", "d", "s"),
        ("Add", "d p", "a"),
        ("Clip", "a low high", "k"),
        ("Concat", "k s", "j", {"axis": 1}),
        ("Pad", "j pads", "q"),
        ("GlobalAveragePool", "q", "g"),
        ("Flatten", "g", "f"),
        ("Gemm", "f u e", "y", {"transB": 1}),
    ]
    feeds = [{"x": PICTURES[0]["x"].astype(dtype)}]
    return build(
        rows, feeds, feeds[0]["x"], weights | {"pads": ints(0, 0, 1, 0, 0, 0, 0, 1)}, opset
    )


def transformer(opset=17):
    shapes = {"table": (20, 16), "gain": (16,), "shift": (16,), "w": (16, 32), "b": (32,)}
    weights = {name: noise(*shape, seed=len(name)) / 2 for name, shape in shapes.items()}
    rows = [
        ("Gather", "table ids", "e"),
        ("LayerNormalization", "e gain shift", "n"),
        ("MatMul", "n w", "m"),
        ("Add", "m b", "a"),
        ("Split", "a halves", "q k", {"axis": 2}),
        ("Transpose", "k", "t", {"perm": [0, 2, 1]}),
        ("MatMul", "q t", "s"),
        ("Softmax", "s", "p"),
        ("MatMul", "p n", "o"),
        ("Shape", "e", "shape"),
        ("Add", "shape zeros", "same"),
        ("Reshape", "o same", "r"),
        ("Tanh", "r", "y"),
    ]
    weights |= {"halves": ints(16, 16), "zeros": ints(0, 0, 0)}
    return build(rows, TOKENS, noise(1), weights, opset)


MODELS = {"convolutional": (convolutional, PICTURES), "transformer": (transformer, TOKENS)}
EACH_MODEL = pytest.mark.parametrize(("make", "feeds"), MODELS.values(), ids=MODELS)


def translate(value):
    """To ONNX Runtime's enums."""
    if isinstance(value, dict):
        return {key: translate(item) for key, item in value.items()}
    if isinstance(value, list):
        return [translate(item) for item in value]
    is_ours = isinstance(value, QuantType | CalibrationMethod)
    return getattr(theirs, type(value).__name__)[value.name] if is_ours else value


@pytest.fixture
def quantized(tmp_path):
    """Quantizes statically if it is given samples."""

    def quantize(model, feeds=None, package=ours, **settings):
        source, target = tmp_path / "model.onnx", tmp_path / "small.onnx"
        onnx.save(model, source)
        settings = settings if package is ours else translate(settings)
        if feeds is None:
            package.quantize_dynamic(source, target, **settings)
        else:
            settings.setdefault("calibration_providers", CPU)
            package.quantize_static(source, target, Reader(feeds), **settings)
        return onnx.load(target)

    return quantize


def weights_of(model):
    return {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}


def types_of(model):
    return collections.Counter(each.op_type for each in model.graph.node)


def wiring(model):
    return {(each.domain, each.op_type, *each.input, *each.output) for each in model.graph.node}


def assert_same_weights(actual, expected, names=None):
    """A scale that differs in its last bits may move a code that is near a tie."""
    actual, expected = weights_of(actual), weights_of(expected)
    for name in names or expected:
        assert actual[name].dtype == expected[name].dtype, name
        is_code = expected[name].dtype.itemsize > 1 and expected[name].dtype.kind in "iu"
        numbers = (side[name].astype(np.float64).ravel() for side in (actual, expected))
        np.testing.assert_allclose(*numbers, rtol=1e-5, atol=int(is_code), err_msg=name)


def assert_runs_alike(small, model, feeds, error):
    """In ONNX Runtime and in brazen, and near the float model. A tie may move one sample."""
    onnx.checker.check_model(small)
    sessions = open_session(small, "cpu"), open_reference(small), open_reference(model)
    results = [[session.run(None, feed)[0] for session in sessions] for feed in feeds]
    assert np.median([relative_error(actual, same) for actual, same, _ in results]) < 1e-3
    assert max(relative_error(actual, exact) for actual, _, exact in results) < error


def extra(**options):
    return {"extra_options": options}


def overridden(**overrides):
    return extra(TensorQuantOverrides=overrides)


def numbers(scale, zero_point, dtype=np.int8):
    return {"scale": np.array(scale, np.float32), "zero_point": np.array(zero_point, dtype)}


def span(low, high):
    return {"rmin": np.array(low, np.float32), "rmax": np.array(high, np.float32)}


# --- Static ---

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
def test_static_files_are_onnxruntimes(quantized, make, feeds, settings):
    model = make()
    actual, expected = (quantized(model, feeds, package, **settings) for package in (ours, theirs))
    assert wiring(actual) == wiring(expected)
    assert_same_weights(actual, expected)
    assert_runs_alike(actual, model, feeds, 0.6 if "QInt4" in str(settings) else 0.3)


def test_dedicated_pairs(quantized):
    settings = extra(DedicatedQDQPair=True)
    actual = quantized(convolutional(), PICTURES, **settings)
    assert types_of(actual) == types_of(quantized(convolutional(), PICTURES, theirs, **settings))
    assert_runs_alike(actual, convolutional(), PICTURES, 0.05)


def test_calibration_on_the_gpu(quantized, gpu):
    rows = [("Conv", "x w", "c"), ("Relu", "c", "y")]
    model = build(rows, PICTURES, noise(1), {"w": noise(4, 3, 3, 3)}, 17)
    settings = {"calibrate_method": CalibrationMethod.Percentile} | extra(CalibPercentile=90)
    actual = quantized(model, PICTURES, calibration_providers=["CUDAExecutionProvider"], **settings)
    assert_same_weights(actual, quantized(model, PICTURES, **settings))


@pytest.mark.parametrize("method", [CalibrationMethod.MinMax, CalibrationMethod.Distribution])
def test_float8(quantized, method):
    kind, model = QuantType.QFLOAT8E4M3FN, convolutional()
    settings = {"activation_type": kind, "weight_type": kind, "calibrate_method": method}
    small = quantized(model, PICTURES, **settings)
    weight, x = weights_of(model)["w"], np.stack([feed["x"] for feed in PICTURES])
    for name, data in (("w_scale", weight), ("x_scale", x)):
        by_range = method is CalibrationMethod.MinMax
        expected = abs(data).max() / 448 if by_range else data.std() / np.arange(256).std()
        assert weights_of(small)[name] == pytest.approx(expected, rel=1e-4)
    assert types_of(small)["Relu"] == 1
    assert_runs_alike(small, model, PICTURES, 0.15)


def test_a_float16_model(quantized):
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


def test_options_of_a_smoothing_that_is_off(quantized):
    options = {"SmoothQuant": False, "SmoothQuantAlpha": 0.5}
    plain = quantized(convolutional(), PICTURES)
    assert quantized(convolutional(), PICTURES, extra_options=options) == plain


def test_a_reader_that_gives_bare_arrays(quantized):
    with pytest.raises(ValueError, match="sample 0 is a ndarray; give a dictionary"):
        quantized(convolutional(), [PICTURES[0]["x"]])


def test_channels_in_an_old_opset(quantized):
    small = quantized(convolutional(11), PICTURES, per_channel=True)
    assert_runs_alike(small, convolutional(), PICTURES, 0.05)


def test_what_onnxruntimes_quantizer_gets_wrong(quantized):
    """A Gemm's beta, a Clip above 0, a shared bias, and a channel whose weights have vanished."""
    weights = {"w": noise(8, 8), "b": noise(8) * 3, "low": np.array(1, np.float32)}
    weights["w"][:, 2] *= 1e-9
    rows = [("Gemm", "x w b", "g", {"beta": 0.5}), ("Clip", "g low", "c"), ("Gemm", "c w b", "y")]
    feeds = [{"x": noise(16, 8, seed=3)}]
    model = build(rows, feeds, noise(1), weights, 17)
    small = quantized(model, feeds, per_channel=True)
    assert sum(data.dtype == np.int32 and data.any() for data in weights_of(small).values()) == 2
    assert_runs_alike(small, model, feeds, 0.02)


def test_sequences_and_subgraphs_stay(quantized):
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


def heavy_tailed(quantized, method, **options):
    """The range that is chosen for the input, and its values."""
    feeds = [
        {"x": np.random.default_rng(seed).laplace(size=(50, 400)).astype("f")} for seed in (0, 1)
    ]
    feeds[1]["x"][0, 0] = 60
    model = build([("Add", "x x", "y")], feeds, noise(1), {}, 17)
    chosen = weights_of(quantized(model, feeds, calibrate_method=method, **extra(**options)))
    ends = (np.array([-128, 127]) - chosen["x_zero_point"]) * chosen["x_scale"]
    return ends, np.stack([feed["x"] for feed in feeds])


def test_percentiles_are_numpys(quantized):
    ends, x = heavy_tailed(quantized, CalibrationMethod.Percentile, CalibPercentile=99)
    np.testing.assert_allclose(abs(ends), np.percentile(abs(x), 99), atol=0.06)
    options = {"CalibPercentile": 99, "CalibTensorRangeSymmetric": False}
    ends, x = heavy_tailed(quantized, CalibrationMethod.Percentile, **options)
    np.testing.assert_allclose(ends, np.percentile(x, [0.5, 99.5]), atol=0.06)


@pytest.mark.parametrize("sizes", [(0, 1e-9, 1, 30), (30, 1, 1e-9, 0)], ids=["growing", "falling"])
def test_samples_of_any_size_share_a_histogram(quantized, sizes):
    feeds = [{"x": noise(4000) * np.float32(size)} for size in sizes]
    model = build([("Add", "x x", "y")], feeds, noise(1), {}, 17)
    settings = {"calibrate_method": CalibrationMethod.Percentile} | extra(CalibPercentile=70)
    found = 127.5 * weights_of(quantized(model, feeds, **settings))["x_scale"]
    magnitudes = abs(np.stack([feed["x"] for feed in feeds]))
    assert 0 <= found - np.percentile(magnitudes, 70, method="lower") <= magnitudes.max() / 2048


def test_entropy_clips_the_outlier_and_little_else(quantized):
    ends, x = heavy_tailed(quantized, CalibrationMethod.Entropy)
    assert np.percentile(x, 99.9) < ends[1] < 20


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
def test_refusals_leave_nothing(quantized, tmp_path, settings, message):
    with pytest.raises(brazen.Error, match=message):
        quantized(convolutional(), **{"feeds": PICTURES} | settings)
    assert os.listdir(tmp_path) == ["model.onnx"]


def test_a_reader_may_reuse_its_array_or_fail(quantized, tmp_path):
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


# --- Overrides ---

WORDS = {"quant_type": QuantType.QUInt16}
OVERRIDES = {
    "numbers": {"d": [numbers(0.1, 3)], "w": [numbers(0.01, -2)], "b": [numbers(0.02, 0)]},
    "ranges": {"d": [span(-9, 4)], "w": [{"rmax": np.array(2, np.float32), "symmetric": False}]},
    "types": {"s": [WORDS | {"symmetric": True}], "v": [{"quant_type": QuantType.QUInt8}]},
    "reduced": {"e": [{"quant_type": QuantType.QInt16}], "w": [{"reduce_range": True}]},
    "one for all channels": {"w": [{"axis": 0, "symmetric": False}], "u": [{"axis": -2}]},
    "channel numbers": {"v": [{"axis": 0} | numbers(0.01 * row, row) for row in range(1, 5)]},
    "channel ranges": {"v": [{"axis": 1} | span(-row, 2) for row in range(1, 5)]},
    "converted": {"d": [{"convert": WORDS}], "y": [{"convert": WORDS}]},
    "converted for one": {"d": [{"convert": WORDS | span(-8, 8) | {"recv_nodes": {"s_node"}}}]},
}


@pytest.mark.parametrize("overrides", OVERRIDES.values(), ids=OVERRIDES)
def test_overrides_are_onnxruntimes(quantized, overrides):
    settings = overridden(**overrides)
    model = convolutional()
    actual, expected = (
        quantized(model, PICTURES, package, **settings) for package in (ours, theirs)
    )
    assert wiring(actual) == wiring(expected)
    assert_same_weights(actual, expected)
    assert_runs_alike(actual, model, PICTURES, 0.1)


def test_the_old_form_of_overrides(quantized):
    """It has Python's numbers and no axis, and its channels may differ."""
    rules = [{"scale": 0.5, "zero_point": 2}, {"rmin": -1, "rmax": 2.0, "symmetric": False}]
    rules += [{"rmin": -2, "rmax": 2, "reduce_range": reduced} for reduced in (True, False)]
    biases = [{"scale": 0.25 * row, "zero_point": row} for row in range(1, 5)]
    settings = overridden(w=rules, b=biases, s=[{"scale": 1.0, "zero_point": 127}])
    chosen = weights_of(quantized(convolutional(), PICTURES, per_channel=True, **settings))
    np.testing.assert_allclose(chosen["w_scale"], [0.5, 3 / 255, 4 / 128, 4 / 254], rtol=1e-6)
    assert chosen["w_zero_point"].tolist() == [2, -43, 0, 0]
    assert chosen["b_scale"].tolist() == [0.25, 0.5, 0.75, 1]
    assert (chosen["s_scale"], chosen["s_zero_point"]) == (1, 127)


def test_no_override_is_dropped(quantized, caplog):
    """Not that of a tensor that would share its scale, nor of one before a Relu."""
    settings = overridden(p=[numbers(0.5, 1)], c=[numbers(0.25, 2)], low=[span(0, 1)])
    chosen = weights_of(quantized(convolutional(), PICTURES, **settings))
    assert (chosen["p_scale"], chosen["c_scale"]) == (0.5, 0.25)
    assert "'low' has an override, and no chosen node" in caplog.text


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("absent", [{}], "not present in the model"),
        ("pads", [{}], "as float32"),
        ("d", {"rmin": 0}, "no list"),
        ("d", [3], "no dictionary"),
        ("d", [{"symetric": True}], "'symetric' is unknown"),
        ("d", [{"scale": 1.0}], "no 'zero_point'"),
        ("d", [{"zero_point": 1}], "no 'scale'"),
        ("d", [numbers(0, 0)], "positive"),
        ("d", [numbers(np.inf, 0)], "'scale' is not finite"),
        ("d", [{"scale": 1, "zero_point": 200}], "for int8, .* -128 to 127"),
        ("d", [{"rmin": "0"}], "'rmin' has the type string"),
        ("d", [span(2, 1)], "above 'rmax'"),
        ("d", [{"quant_type": "int7"}], "no type 'int7'"),
        *(("w", [numbers(1, 0) | {key: 1.0}], f"'{key}' cannot go") for key in ("rmin", "rmax")),
        ("w", [numbers(1, 0) | {"symmetric": True}], "'symmetric' cannot go"),
        ("w", [numbers(1, 0) | {"reduce_range": True}], "'reduce_range' cannot go"),
        ("d", [{"axis": 1}], "only a weight"),
        ("w", [{"axis": 4}], "'axis' is 4"),
        ("w", [{}, {}], "2 channels, and axis 0 has 4"),
        ("w", [{}, {}, {"scale": 1}, {}], "channel 2: .*no 'zero_point'"),
        ("w", [{}, WORDS, {}, {}], "'quant_type' differs"),
        ("w", [{"axis": 0}, {"reduce_range": True}, {}, {}], "'reduce_range' differs"),
        ("w", [{"convert": WORDS}], "for activations"),
        ("d", [{"convert": {}}], "no 'quant_type'"),
        ("d", [{"convert": {"quant_type": QuantType.QInt8}}], "has already"),
        ("d", [{"convert": WORDS | {"recv_nodes": {"c_node"}}}], "'c_node', and no node"),
    ],
)
def test_every_override_is_validated(quantized, name, override, message):
    settings = overridden(**{"x": [span(-1, 1)], name: override})
    with pytest.raises(ValueError, match=f"'{name}'.*{message}"):
        quantized(convolutional(), PICTURES, **settings)


MISTYPED = {
    "TensorQuantOverrides: .*no dictionary": [["d"], "d", 3, np.zeros(2), []],
    "TensorQuantOverrides: the key .*no string": [{("d",): [{}]}, {3: [{}]}],
    "'d': .*no list": [{"d": value} for value in (None, 3, "ab", {"rmin": 0}, iter([{}]))],
    "'d': channel 1: .*no dictionary": [{"d": [{}, value]} for value in (None, [], "ab")],
    "'d': the key .*no string": [{"d": [{(1, 2): 0}]}],
    "'d': 'quant_type': .*no type": [{"d": [{"quant_type": value}]} for value in (3, [], {})],
    "'d': 'symmetric': .*no single": [
        {"d": [WORDS | {"symmetric": value}]}
        for value in (np.ones(2), {1, "a"}, {(): 1}, 1j, np.array(1j), b"a", iter(()))
    ],
    "'d': 'convert': .*no dictionary": [{"d": [{"convert": value}]} for value in (3, "a", [WORDS])],
    "'d': 'convert': 'recv_nodes': .*no set": [
        {"d": [{"convert": WORDS | {"recv_nodes": value}}]} for value in (3, "a", {1, "a"}, [[]])
    ],
}


@pytest.mark.parametrize("message", MISTYPED)
def test_overrides_of_wrong_types_are_named(quantized, message):
    model = convolutional()
    for overrides in MISTYPED[message]:
        with pytest.raises(ValueError, match=message):
            quantized(model, PICTURES, **extra(TensorQuantOverrides=overrides))
        with pytest.raises(ValueError, match=message):
            ours.get_qdq_config(model, Reader(PICTURES), tensor_quant_overrides=overrides)
        with pytest.raises(ValueError, match=message):
            our_qnn.get_qnn_qdq_config(model, Reader(PICTURES), init_overrides=overrides)


@pytest.mark.parametrize(
    "name",
    ["MinimumRealRange", "OpTypesToExcludeOutputQuantization", "QDQOpTypePerChannelSupportToAxis"],
)
def test_extra_options_of_wrong_types_are_named(quantized, name):
    with pytest.raises(ValueError, match=f"'{name}' cannot be 1j"):
        quantized(convolutional(), PICTURES, **extra(**{name: 1j}))


# --- Configs ---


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
            source, Reader(feeds), calibration_providers=CPU, **adapt(settings or {})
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
    assert (types_of(ready), len(ready.graph.initializer)) == ({"Conv": 1}, 2)
    assert_runs_alike(ready, model, PICTURES, 1e-6)


# --- Dynamic ---


@EACH_MODEL
@pytest.mark.parametrize(
    "settings",
    [{}, {"per_channel": True, "reduce_range": True}, {"weight_type": QuantType.QUInt8}],
    ids=["defaults", "channels", "unsigned"],
)
def test_dynamic_files_are_onnxruntimes(quantized, make, feeds, settings):
    model = make()
    actual, expected = (quantized(model, None, package, **settings) for package in (ours, theirs))
    assert types_of(actual) == types_of(expected)
    assert_same_weights(actual, expected)
    assert_runs_alike(actual, model, feeds, 0.3)


@EACH_MODEL
@pytest.mark.parametrize(
    ("kind", "error"),
    [(QuantType.QInt8, 0.2), (QuantType.QInt16, 1e-3), (QuantType.QFLOAT8E4M3FN, 0.4)],
)
def test_dynamic_qdq(quantized, make, feeds, kind, error):
    small = quantized(make(), weight_type=kind, per_channel=True, quant_format=QuantFormat.QDQ)
    assert (
        helper.np_dtype_to_tensor_dtype(weights_of(small)["w_quantized"].dtype) == kind.tensor_type
    )
    assert_runs_alike(small, make(), feeds, error)


def test_dynamic_in_subgraphs_and_float16(quantized):
    branch = make_graph([node("MatMul", "x w", "inner")], {}, {"inner": noise(1, dtype="e")})
    rows = [("If", "yes", "i", {"then_branch": branch, "else_branch": branch})]
    rows += [("Gemm", "i w b", "y", {"transB": 1})]
    feeds = [{"x": noise(4, 8, dtype="e")}]
    weights = {"w": noise(8, 8, dtype="e"), "b": noise(8, dtype="e"), "yes": np.array(True)}
    model = build(rows, feeds, feeds[0]["x"], weights, 17)
    assert "w" in weights_of(quantized(model))
    small = quantized(model, per_channel=True, **extra(EnableSubgraph=True))
    assert "w" not in weights_of(small)
    for result in (run(small, feeds[0], "cpu"), run_reference(small, feeds[0])):
        assert relative_error(result[0], run_reference(model, feeds[0])[0]) < 0.03


def test_dynamic_attention(quantized):
    rows = [("Attention", "x w b", "y", {"num_heads": 2, "domain": "com.microsoft"})]
    feeds = [{"x": noise(1, 5, 16)}]
    model = build(rows, feeds, noise(1), {"w": noise(16, 48) / 4, "b": noise(48)}, 17)
    actual, expected = (
        quantized(model, None, package, per_channel=True) for package in (ours, theirs)
    )
    assert wiring(actual) == wiring(expected)
    assert_same_weights(actual, expected)


# --- The report ---


def test_the_report_finds_the_layer_to_exclude(quantized):
    """One large weight, which meets only zeros, takes the codes from the others."""
    weights = {name: noise(16, 16, seed=ord(name)) for name in "uvw"}
    weights["u"][:, 0], weights["v"][0, 0] = 0, 200
    rows = [
        ("MatMul", "x u", "a"),
        ("MatMul", "a v", "b"),
        ("Relu", "b", "r"),
        ("MatMul", "r w", "y"),
    ]
    feeds = [{"x": noise(8, 16, seed=seed)} for seed in range(2)]
    model = build(rows, feeds, noise(1), weights, 17)
    small = quantized(model, feeds)
    layers = ours.layer_errors(model, small, Reader(feeds), CPU)
    assert layers[0][:3] == ("b_node", "MatMul", "r")
    assert len(layers) == 3
    assert layers[0].own > 10 * layers[1].own > 10 * layers[2].own > 0

    exact, rough = (
        np.stack([run_reference(each, feed)[0] for feed in feeds]) for each in (model, small)
    )
    last = next(layer for layer in layers if layer.output == "y")
    expected = np.linalg.norm(rough - exact) / np.linalg.norm(exact)
    assert last.accumulated == pytest.approx(expected, rel=1e-2)
    mended = quantized(model, feeds, nodes_to_exclude=[layers[0].node])
    assert max(layer.accumulated for layer in ours.layer_errors(model, mended, feeds, CPU)) < 0.03


def test_the_report_of_a_dynamic_model(quantized):
    layers = ours.layer_errors(transformer(), quantized(transformer()), TOKENS, CPU)
    assert {layer.node for layer in layers if layer.own > 1e-5} == {"e_node", "m_node"}


# --- The command ---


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
def test_command(folder, quantized, words, settings):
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
