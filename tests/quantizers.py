"""Small models, and calls of our quantizer of activations and of ONNX Runtime's on them."""

import collections
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from onnxruntime import quantization as theirs

from brazen import quantization as ours
from brazen.quantization import CalibrationMethod, QuantType
from support import (
    SampleReader,
    ints,
    make_model,
    node,
    noise,
    open_reference,
    open_session,
    relative_error,
    run_reference,
    weights_of,
)

PICTURES = [{"x": noise(1, 3, 8, 8, seed=seed)} for seed in range(4)]
TOKENS = [{"ids": np.random.default_rng(seed).integers(0, 20, (2, 6))} for seed in range(3)]
CPU = ["CPUExecutionProvider"]
WORDS = {"quant_type": QuantType.QUInt16}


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


def quantize_in(folder, model, feeds=None, package=ours, **settings):
    """Quantizes statically if it is given samples."""
    source, target = folder / "model.onnx", folder / "small.onnx"
    onnx.save(model, source)
    settings = settings if package is ours else translate(settings)
    if feeds is None:
        package.quantize_dynamic(source, target, **settings)
    else:
        settings.setdefault("calibration_providers", CPU)
        package.quantize_static(source, target, SampleReader(feeds), **settings)
    return onnx.load(target)


def quantized(*arguments, **settings):
    with tempfile.TemporaryDirectory() as folder:
        return quantize_in(Path(folder), *arguments, **settings)


def count_types(model):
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
