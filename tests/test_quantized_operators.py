"""What ONNX Runtime's quantizers and its optimiser emit, against ONNX Runtime or numpy."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import brazen
from quantized_graphs import E4M3, E5M2, codes
from support import SampleReader, make_model, node, noise, relative_error, run, run_reference

i8, u8, f32 = np.int8, np.uint8, np.float32


def contrib(operator, inputs, outputs="y", **attributes):
    return node(operator, inputs, outputs, domain="com.microsoft", **attributes)


def parameters(dtype):
    """A scale and a zero point for each of a, b and y. Those of `w` are symmetric."""
    middle = 128 if dtype == u8 else 0
    scales = {"sa": 0.031, "sb": 0.017, "sy": 0.043, "sw": 0.0007, "unit": 1 / 256}
    zeros = {"za": middle - 9, "zb": middle + 20, "zy": middle + 3, "zw": middle}
    return {name: f32(scale) for name, scale in scales.items()} | {
        name: dtype(zero) for name, zero in (zeros | {"least": middle - 128}).items()
    }


def assert_within_a_step(actual, expected, share=0.02):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    distance = np.abs(actual.astype(int) - expected)
    assert distance.max() <= 1
    assert distance.mean() < share


POOL = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 2]}
LAYERS = {
    "add": ("QLinearAdd", "a sa za b sb zb sy zy", {}),
    "mul": ("QLinearMul", "a sa za row sb zb sy zy", {}),
    "leaky-relu": ("QLinearLeakyRelu", "a sa za sy zy", {"alpha": 0.2}),
    "sigmoid": ("QLinearSigmoid", "a sa za unit least", {}),
    "softmax": ("QLinearSoftmax", "a sa za unit least", {"axis": 1, "opset": 13}),
    "old-softmax": ("QLinearSoftmax", "a sa za unit least", {"axis": 2, "opset": 11}),
    "concat": ("QLinearConcat", "sy zy a sa za b sb zb a sy zy", {"axis": 1}),
    "where": ("QLinearWhere", "choice a sa za b sb zb sy zy", {}),
    "average": ("QLinearAveragePool", "a sa za sb zy", POOL),
    "average-last": ("QLinearAveragePool", "a sa za sb zy", POOL | {"channels_last": 1}),
    "global": ("QLinearGlobalAveragePool", "a sa za sb zy", {}),
    "global-last": ("QLinearGlobalAveragePool", "a sa za sb zy", {"channels_last": 1}),
    "max-last": ("NhwcMaxPool", "a", POOL),
    "conv-last": ("QLinearConv", "a sa za filters sw zw sy zy bias", POOL | {"channels_last": 1}),
    "gemm": ("QGemm", "left sa za right sw zb bias sy zy", {"transB": 1, "alpha": 0.5}),
}


@pytest.mark.parametrize("dtype", [u8, i8])
@pytest.mark.parametrize("name", LAYERS)
def test_layer(device, stand_in, name, dtype):
    if stand_in and (name, dtype) != ("add", i8):
        pytest.skip("the stand-in runs a sample")
    operator, inputs, attributes = LAYERS[name]
    feeds = {"a": codes(dtype, 2, 6, 7, 8), "b": codes(dtype, 2, 6, 7, 8, seed=1)}
    feeds |= {"left": codes(dtype, 9, 40), "choice": noise(2, 6, 7, 8) > 0}
    feeds = {name: feed for name, feed in feeds.items() if name in inputs.split()}
    # Without VNNI, ONNX Runtime sums pairs of products in 16 bits, which small weights fit.
    weights = parameters(dtype) | {"row": codes(dtype, 8), "bias": np.int32([900, -70, 0, 5, 4000])}
    weights["filters"] = codes(dtype, 5, 8, 3, 3) // 4 + dtype(96 * (dtype == u8))
    weights["right"] = codes(dtype, 5, 40) // 4 + dtype(96 * (dtype == u8))
    model = make_model([contrib(operator, inputs, **attributes)], feeds, weights=weights)
    assert_within_a_step(run(model, feeds, device)[0], run_reference(model, feeds)[0])


def test_reduce_mean():
    x, weights = codes(u8, 3, 5, 8), parameters(u8)
    nodes = [contrib("QLinearReduceMean", "x sa za sb zy", axes=[1], keepdims=0)]
    (actual,) = run(make_model(nodes, {"x": x}, weights=weights), {"x": x}, "cpu")
    means = (x.mean(1) - weights["za"]) * weights["sa"] / weights["sb"]
    assert_within_a_step(actual, np.clip(np.rint(means) + weights["zy"], 0, 255).astype(u8))


FLOAT_RESULTS = {
    "gemm": ("QGemm", "left sa za right scales zeros", {"transA": 1}),
    "16-bit": ("MatMulInteger16", "wide wide", {}),
    "attention": ("QAttention", "x right bias sa scales mask za zeros", {"num_heads": 2}),
    "causal": ("QAttention", "x right bias sa sw _ za", {"num_heads": 4, "unidirectional": 1}),
    "embedding": (
        "QEmbedLayerNormalization",
        "words kinds table table table row row words sa sb sy sa sb za zb zy za zb",
        {},
    ),
}


@pytest.mark.parametrize("name", FLOAT_RESULTS)
def test_operator_with_a_wide_result(name):
    operator, inputs, attributes = FLOAT_RESULTS[name]
    feeds = {"x": codes(u8, 2, 5, 16), "left": codes(u8, 16, 7), "wide": codes(np.int16, 6, 6) // 9}
    feeds |= {"mask": np.int32([5, 3]), "kinds": np.int32([[0, 0, 1, 1]])}
    feeds |= {"words": np.int32([[1, 1, 1, 0]])}
    feeds = {name: feed for name, feed in feeds.items() if name in inputs.split()}
    weights = parameters(u8) | {"right": codes(i8, 16, 48) // 4, "zeros": codes(i8, 48) // 32}
    weights |= {"scales": np.abs(noise(48)) / 100, "bias": noise(48)}
    weights |= {"table": codes(u8, 9, 16), "row": codes(u8, 16)}
    outputs = "y lengths" if name == "embedding" else "y"
    model = make_model([contrib(operator, inputs, outputs, **attributes)], feeds, weights=weights)
    for actual, expected in zip(run(model, feeds, "cpu"), run_reference(model, feeds), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert relative_error(actual, expected) < 1e-5


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


@pytest.mark.parametrize(
    ("types", "activation", "result"),
    [
        ((E4M3, E4M3), "RELU", np.float16),
        ((E5M2, E4M3), "GELU", f32),
        ((np.float16, np.float16), "NONE", f32),
        ((E4M3, E5M2), "NONE", E4M3),
    ],
)
def test_gemm_float8(device, stand_in, types, activation, result):
    if stand_in and activation != "RELU":
        pytest.skip("the stand-in runs a sample")
    a, b, c = codes(types[0], 21, 48), codes(types[1], 24, 48), codes(result, 21, 24)
    weights = {"b": b, "sa": f32([0.5]), "sb": f32(0.125), "sy": f32(64)}
    settings = {"transB": 1, "alpha": 3.0, "beta": 2.0, "activation": activation}
    settings["dtype"] = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(result))
    feeds = {"a": a, "c": c}
    nodes = [contrib("GemmFloat8", "a b c sa sb sy", **settings)]
    (actual,) = run(make_model(nodes, feeds, weights=weights), feeds, device)
    y = 3 / 16 * a.astype(float) @ b.astype(float).T + 2 * c.astype(float)
    y = {"RELU": np.maximum(y, 0), "GELU": gelu(y), "NONE": y}[activation]
    expected = (np.clip(64 * y, -448, 448) if result == E4M3 else y).astype(result)
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("operator", "inputs", "message"),
    [
        ("QLinearAdd", "a sa za _ sb zb sy zy", "input 3 is absent"),
        ("QLinearSigmoid", "a sa za", "input 3 is absent"),
        ("QLinearConcat", "sy zy a sa za a", "three for each tensor"),
        ("QLinearLeakyRelu", "a row za sy zy", "does not broadcast"),
        ("QGemm", "a sa za a sb zb", "axes"),
    ],
)
def test_bad_inputs(operator, inputs, message):
    feeds = {"a": codes(u8, 2, 3, 4)}
    weights = parameters(u8) | {"row": noise(5)}
    with pytest.raises(brazen.Error, match=message):
        run(make_model([contrib(operator, inputs, axis=0)], feeds, weights=weights), feeds, "cpu")


# --- Whole files ---


def small_network():
    shapes = {"w1": (16, 3, 3, 3), "w2": (16, 16, 3, 3), "w3": (10, 32), "b": (16,), "c": (10,)}
    weights = {name: noise(*shape) / 6 for name, shape in shapes.items()}
    nodes = [
        node("Conv", "x w1 b", "first", pads=[1] * 4),
        node("Relu", "first", "active"),
        node("MaxPool", "active", "pooled", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "pooled w2 b", "second", pads=[1] * 4),
        node("Sigmoid", "second", "gate"),
        node("Mul", "second gate", "gated"),
        node("Add", "gated pooled", "sum"),
        node("Concat", "sum gated", "joined", axis=1),
        node("GlobalAveragePool", "joined", "means"),
        node("Flatten", "means", "flat"),
        node("Gemm", "flat w3 c", "y", transB=1),
    ]
    return make_model(nodes, {"x": noise(1, 3, 1, 1)}, {"y": noise(1, 1)}, weights)


Format, Type = quantization.QuantFormat, quantization.QuantType


@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel"),
    [
        (Format.QDQ, Type.QInt8, Type.QInt8, True),
        (Format.QDQ, Type.QUInt8, Type.QUInt8, False),
        (Format.QDQ, Type.QUInt16, Type.QUInt8, False),
        (Format.QDQ, Type.QInt16, Type.QInt16, True),
        (Format.QOperator, Type.QUInt8, Type.QInt8, True),
        (None, None, Type.QUInt8, False),
    ],
)
def test_files_of_onnx_runtime(device, stand_in, tmp_path, form, activations, weights, per_channel):
    if stand_in:
        pytest.skip("the stand-in runs the products by themselves")
    source, target = tmp_path / "float.onnx", tmp_path / "quantized.onnx"
    onnx.save(small_network(), source)
    settings = {"weight_type": weights, "per_channel": per_channel, "reduce_range": True}
    if form is None:
        quantization.quantize_dynamic(source, target, **settings)
    else:
        quantization.quantize_static(
            source,
            target,
            SampleReader([{"x": noise(4, 3, 12, 12)}]),
            form,
            activation_type=activations,
            **settings,
        )
    feeds = {"x": noise(4, 3, 12, 12, seed=1)}
    (actual,), (expected,) = run(str(target), feeds, device), run_reference(str(target), feeds)
    steps = 2**16 if activations in (Type.QInt16, Type.QUInt16) else 2**8
    assert np.abs(actual - expected).max() <= 2 * np.ptp(expected) / steps
