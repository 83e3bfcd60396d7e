"""Overrides of single tensors, against ONNX Runtime's quantizer."""

import numpy as np
import pytest
from onnxruntime import quantization as theirs

from brazen import quantization as ours
from brazen.quantization import QuantType
from brazen.quantization.execution_providers import qnn as our_qnn
from quantizers import (
    PICTURES,
    WORDS,
    assert_runs_alike,
    assert_same_weights,
    convolutional,
    extra,
    overridden,
    quantized,
    wiring,
)
from support import SampleReader, weights_of


def numbers(scale, zero_point, dtype=np.int8):
    return {"scale": np.array(scale, np.float32), "zero_point": np.array(zero_point, dtype)}


def span(low, high):
    return {"rmin": np.array(low, np.float32), "rmax": np.array(high, np.float32)}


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
def test_overrides_are_onnxruntimes(overrides):
    settings = overridden(**overrides)
    model = convolutional()
    actual, expected = (
        quantized(model, PICTURES, package, **settings) for package in (ours, theirs)
    )
    assert wiring(actual) == wiring(expected)
    assert_same_weights(actual, expected)
    assert_runs_alike(actual, model, PICTURES, 0.1)


def test_the_old_form_of_overrides():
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


def test_no_override_is_dropped(caplog):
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
def test_every_override_is_validated(name, override, message):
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
def test_overrides_of_wrong_types_are_named(message):
    model = convolutional()
    for overrides in MISTYPED[message]:
        with pytest.raises(ValueError, match=message):
            quantized(model, PICTURES, **extra(TensorQuantOverrides=overrides))
        with pytest.raises(ValueError, match=message):
            ours.get_qdq_config(model, SampleReader(PICTURES), tensor_quant_overrides=overrides)
        with pytest.raises(ValueError, match=message):
            our_qnn.get_qnn_qdq_config(model, SampleReader(PICTURES), init_overrides=overrides)


@pytest.mark.parametrize(
    "name",
    ["MinimumRealRange", "OpTypesToExcludeOutputQuantization", "QDQOpTypePerChannelSupportToAxis"],
)
def test_extra_options_of_wrong_types_are_named(name):
    with pytest.raises(ValueError, match=f"'{name}' cannot be 1j"):
        quantized(convolutional(), PICTURES, **extra(**{name: 1j}))
