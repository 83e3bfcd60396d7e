"""Chosen precisions: float16 never gives a silently wrong result."""

import logging

import numpy as np
import onnx
import pytest

import brazen
from brazen import OrtValue
from brazen._engine import Context, Engine, EngineOptions
from brazen._tensor import Tensor
from c_calls import bind, call
from support import (
    assert_same,
    exact,
    ints,
    make_model,
    node,
    noise,
    open_session,
    relative_error,
    run,
    run_reference,
)

CHANNELS, DEPTH = 16, 6
SMALL = {"x": np.abs(exact(1, CHANNELS, 4, 6))}
LARGE = {"x": SMALL["x"] * 1024}


def deep_network(dtype=np.float32):
    """Each layer but the last doubles the activations or more, and that one brings them back."""
    gains = np.eye(CHANNELS) * 2 + 1 / 32
    nodes, source = [], "x"
    for layer in range(DEPTH):
        nodes.append(node("Conv", f"{source} gains", f"sum{layer}", name=f"conv{layer}"))
        nodes.append(node("Relu", f"sum{layer}", source := f"out{layer}", name=f"relu{layer}"))
    nodes.append(node("Conv", f"{source} shrink", "y", name="last"))
    weights = {"gains": gains, "shrink": np.eye(CHANNELS) / 256}
    weights = {name: matrix[..., None, None].astype(dtype) for name, matrix in weights.items()}
    return make_model(nodes, {"x": SMALL["x"].astype(dtype)}, None, weights)


DEEP = deep_network()


@pytest.fixture
def log(caplog):
    """All that sessions log, details too."""
    brazen.set_default_logger_severity(0)
    caplog.set_level(logging.DEBUG, "brazen")
    yield caplog
    brazen.set_default_logger_severity(2)


def error_of(session, feeds, model=DEEP):
    return relative_error(session.run(None, feeds)[0], run_reference(model, feeds)[0])


# --- Overflow ---


@pytest.mark.parametrize("saved_as", [np.float32, np.float16])
def test_a_run_that_overflows_is_repeated_in_float32(gpu, caplog, saved_as):
    session = open_session(deep_network(saved_as), gpu, precision="fp16", io_type="fp32")
    assert 1e-5 < error_of(session, SMALL) < 2e-3
    assert not caplog.records
    assert error_of(session, LARGE) < 1e-6
    (warning,) = caplog.messages
    assert warning.startswith(("node 'relu3'", "node 'relu4'", "node 'relu5'"))
    assert "too large for float16, so this run is repeated in float32" in warning
    assert error_of(session, SMALL) < 1e-6
    assert len(caplog.records) == 1


def test_bfloat16_does_not_overflow(gpu, caplog):
    assert 1e-4 < error_of(open_session(DEEP, gpu, precision="bf16"), LARGE) < 2e-2
    assert not caplog.records


def test_an_infinite_input_is_no_overflow(gpu, caplog):
    (y,) = run(DEEP, {"x": SMALL["x"] * np.inf}, gpu, precision="fp16")
    assert not np.isfinite(y).any()
    assert not caplog.records


@pytest.mark.parametrize("next_call", ["wait", "run"])
def test_an_asynchronous_run_reports_the_node(gpu, next_call):
    engine = Engine(DEEP.SerializeToString(), EngineOptions({"device": gpu, "precision": "fp16"}))
    context, large = Context(engine), Tensor.from_numpy(LARGE["x"])
    bind(context, b"x", large)
    assert call("enqueue", context) is None
    message = call(next_call, context)
    assert message.startswith("node 'relu")
    assert "too large for float16, so the results are wrong; run again" in message
    assert (call("enqueue", context), call("wait", context)) == (None, None)
    y = context.output("y")[0].to_numpy(copy=False)
    assert relative_error(y, run_reference(DEEP, LARGE)[0]) < 1e-6


@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_a_run_in_place_reports_the_node(gpu, place):
    session = open_session(DEEP, gpu, precision="fp16")
    binding, state = session.io_binding(), OrtValue.ortvalue_from_numpy(LARGE["x"].copy(), place)
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    with pytest.raises(brazen.Error, match=r"node 'relu\d': a value is too large for float16"):
        session.run_with_iobinding(binding)


def test_an_overflow_before_a_cut_is_repeated_too(gpu):
    model = onnx.ModelProto()
    model.MergeFrom(DEEP)
    model.graph.node.extend([node("IsInf", "y", "bad"), node("NonZero", "bad", "places")])
    model.graph.output[0].name = "places"
    assert run(model, LARGE, gpu, precision="fp16")[0].shape == (4, 0)


# --- Pins ---


@pytest.mark.parametrize(
    ("nodes", "weights"),
    [
        ([node("Conv", "x w", "y", name="big")], {"w": noise(16, 16, 1, 1) * 1e6}),
        ([node("MatMul", "x w", "y", name="big")], {"w": noise(6, 16) * 1e6}),
        (
            [node("DequantizeLinear", "q scale", "w"), node("MatMul", "x w", "y", name="big")],
            {"q": (noise(6, 16) * 30).astype(np.int8), "scale": np.float32(1e4)},
        ),
        (
            [node("Div", "v scale", "w"), node("MatMul", "x w", "y", name="big")],
            {"v": noise(6, 16), "scale": np.float32(1e-6)},
        ),
    ],
)
def test_weights_beyond_float16_keep_their_product_wide(gpu, caplog, nodes, weights):
    model = make_model(nodes, SMALL, None, weights)
    session = open_session(model, gpu, precision="fp16")
    for feeds in (SMALL, {"x": SMALL["x"][:, :, :3]}):
        assert error_of(session, feeds, model) < 1e-6
    assert caplog.messages == [
        "node 'big' stays in float32, as its weights are too large for float16"
    ]


def test_weights_that_only_might_be_large_are_not_pinned(gpu, caplog):
    nodes = [node("DequantizeLinear", "q scale", "w"), node("MatMul", "x w", "y")]
    model = make_model(
        nodes, SMALL, None, {"q": np.ones((6, 16), np.int8), "scale": np.float32(1024)}
    )
    assert error_of(open_session(model, gpu, precision="fp16"), SMALL, model) < 1e-6
    assert not caplog.records


def test_named_nodes_stay_in_float32(gpu, log):
    session = open_session(DEEP, gpu, precision="fp16", fp32_nodes="conv*,unknown,,last")
    assert error_of(session, LARGE) < 1e-6
    kept = [message.split("'")[1] for message in log.messages if "float32" in message]
    assert kept == [f"conv{layer}" for layer in range(DEPTH)] + ["last"]


# --- Types ---


@pytest.mark.parametrize(("precision", "least", "most"), [("fp32", 0, 1e-6), ("bf16", 1e-3, 2e-2)])
def test_a_float16_file_runs_in_another_precision(gpu, precision, least, most):
    session = open_session(deep_network(np.float16), gpu, precision=precision, io_type="fp32")
    assert least <= error_of(session, LARGE) < most


def test_a_models_own_cast_does_not_overflow(device):
    nodes = [
        node("Cast", "x", "half", to=onnx.TensorProto.FLOAT16),
        node("Mul", "half scale", "small"),
        node("Cast", "small", "y", to=onnx.TensorProto.FLOAT),
    ]
    feeds = {"x": np.array([1e5, -3e5], np.float32)}
    model = make_model(nodes, feeds, None, {"scale": np.float16(1 / 64)})
    assert_same(run(model, feeds, device, precision="fp16"), [feeds["x"] / 64], 1e-3)


# --- Coordinates ---

WIDTH, HEIGHT = 3840, 2


def warp(dtype):
    """As in RIFE: the input carries the grid, and a flow moves it and feeds a further layer."""
    nodes = [
        node("Split", "x sizes", "picture features grid", axis=1),
        node("Conv", "features to_flow", "flow"),
        node("Slice", "flow zero two one", "shift"),
        node("Mul", "shift step", "offset"),
        node("Add", "grid offset", "moved"),
        node("Transpose", "moved", "points", perm=[0, 2, 3, 1]),
        node(
            "GridSample", "picture points", "y", name="warp", align_corners=1, padding_mode="border"
        ),
        node("Conv", "flow to_flow", "mask"),
    ]
    weights = {"sizes": ints(1, 16, 2), "zero": ints(0), "two": ints(2), "one": ints(1)}
    weights["to_flow"] = (exact(16, 16, 1, 1) * 64).astype(dtype)
    weights["step"] = np.array([2**-11, 0], dtype).reshape(2, 1, 1)
    return make_model(nodes, {"x": np.zeros((1,) * 4, dtype)}, "y mask", weights)


@pytest.mark.parametrize("saved_as", [np.float32, np.float16])
def test_a_warp_at_width_3840_is_as_exact_as_in_float32(device, log, saved_as):
    grid = np.stack(np.meshgrid(np.linspace(-1, 1, WIDTH), np.linspace(-1, 1, HEIGHT)))[None]
    feeds = {"x": np.concatenate([exact(1, 17, HEIGHT, WIDTH), grid], 1, dtype=np.float32)}
    expected, _ = run_reference(warp(np.float32), feeds)
    wide, _ = run(warp(np.float32), feeds, device)
    narrow, _ = run(warp(saved_as), feeds, device, precision="fp16", io_type="fp32")
    # The picture is noise, so a grid in float16 would be wrong by about 1.
    assert np.abs(narrow - expected).max() <= max(2 * np.abs(wide - expected).max(), 2e-3)
    assert ("node 'warp' stays in float32" in log.text) == (device == "cuda")
