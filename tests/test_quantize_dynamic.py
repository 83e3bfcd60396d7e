"""Dynamic quantization, against ONNX Runtime's quantizer and its engine."""

import numpy as np
import pytest
from onnx import helper
from onnxruntime import quantization as theirs

from brazen import quantization as ours
from brazen.quantization import QuantFormat, QuantType
from quantizers import (
    EACH_MODEL,
    assert_runs_alike,
    assert_same_weights,
    build,
    count_types,
    extra,
    quantized,
    wiring,
)
from support import (
    make_graph,
    node,
    noise,
    relative_error,
    run,
    run_reference,
    weights_of,
)


@EACH_MODEL
@pytest.mark.parametrize(
    "settings",
    [{}, {"per_channel": True, "reduce_range": True}, {"weight_type": QuantType.QUInt8}],
    ids=["defaults", "channels", "unsigned"],
)
def test_dynamic_files_are_onnxruntimes(make, feeds, settings):
    model = make()
    actual, expected = (quantized(model, None, package, **settings) for package in (ours, theirs))
    assert count_types(actual) == count_types(expected)
    assert_same_weights(actual, expected)
    assert_runs_alike(actual, model, feeds, 0.3)


@EACH_MODEL
@pytest.mark.parametrize(
    ("kind", "error"),
    [(QuantType.QInt8, 0.2), (QuantType.QInt16, 1e-3), (QuantType.QFLOAT8E4M3FN, 0.4)],
)
def test_dynamic_qdq(make, feeds, kind, error):
    small = quantized(make(), weight_type=kind, per_channel=True, quant_format=QuantFormat.QDQ)
    assert (
        helper.np_dtype_to_tensor_dtype(weights_of(small)["w_quantized"].dtype) == kind.tensor_type
    )
    assert_runs_alike(small, make(), feeds, error)


def test_dynamic_in_subgraphs_and_float16():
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


def test_dynamic_attention():
    rows = [("Attention", "x w b", "y", {"num_heads": 2, "domain": "com.microsoft"})]
    feeds = [{"x": noise(1, 5, 16)}]
    model = build(rows, feeds, noise(1), {"w": noise(16, 48) / 4, "b": noise(48)}, 17)
    actual, expected = (
        quantized(model, None, package, per_channel=True) for package in (ours, theirs)
    )
    assert wiring(actual) == wiring(expected)
    assert_same_weights(actual, expected)
