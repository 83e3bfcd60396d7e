"""The C API where the Python package does not reach it, and the example program."""

import os
import subprocess
from ctypes import POINTER, byref, c_int64

import onnx
import pytest

import brazen
from brazen._engine import Context, Engine, EngineOptions
from brazen._library import CUDA, HOST, CTensor, library
from brazen._tensor import Tensor
from brazen._transfer import copy_to_host
from c_calls import bind, call
from command_line import build_example
from support import assert_same, ints, make_model, node, noise

X = noise(40, 40)
TURN = make_model(
    [node("Transpose", "x", "t"), node("Add", "t one", "y")], {"x": X}, None, {"one": X[0, 0]}
)


def open_context(model, device):
    return Context(Engine(model.SerializeToString(), EngineOptions({"device": device})))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": None}, "its data are null"),
        ({"memory": 7}, "7 is no kind of memory"),
        ({"memory": CUDA}, "cannot reach GPU memory"),
        ({"type": 14}, "14 is no element type"),
        ({"rank": -1}, "its rank is -1"),
        ({"shape": POINTER(c_int64)()}, "its shape is null"),
        ({"shape": (c_int64 * 2)(-1, 2)}, "the extent -1 on axis 0"),
        ({"shape": (c_int64 * 2)(1 << 40, 1 << 40)}, "on axis 1"),
    ],
)
def test_a_bad_tensor_leaves_its_input_unbound(change, message):
    context, good = open_context(TURN, "cpu"), Tensor.from_numpy(X)
    bind(context, b"x", good)
    bad = good.to_c()
    for field, value in change.items():
        setattr(bad, field, value)
    with pytest.raises(brazen.InvalidArgumentError, match=f"input 'x': .*{message}"):
        library.brazen_context_bind_input(context._handle, b"x", bad, 1)
    assert "input 'x' is missing" in call("enqueue", context)


def test_outputs_need_a_run():
    with pytest.raises(brazen.InvalidArgumentError, match="run the context first"):
        open_context(TURN, "cpu").output("y")


def test_a_sequence_needs_its_count():
    context = open_context(make_model([node("SequenceConstruct", "x", "y")], {"x": X}), "cpu")
    context.run({"x": [Tensor.from_numpy(X)]}, {})
    with pytest.raises(brazen.InvalidArgumentError, match="ask for its count"):
        library.brazen_context_output(context._handle, b"y", HOST, byref(POINTER(CTensor)()), None)


def test_an_output_may_be_the_next_input(device):
    context, tensor, expected = open_context(TURN, device), Tensor.from_numpy(X), X
    for step in range(6):
        bind(context, b"x", tensor)
        assert call("enqueue", context) is None
        (tensor,) = context.output("y", on_gpu=device == "cuda" and step != 2)
        expected = expected.T + X[0, 0]
    assert call("wait", context) is None
    assert_same(copy_to_host(tensor).to_numpy(copy=False), expected)


def test_a_fault_is_not_lost_to_a_later_run_of_another_plan(device):
    gather = node("Gather", "table i", "y", name="lookup")
    context = open_context(make_model([gather], {"i": ints(0)}, None, {"table": X}), device)
    outside, inside = Tensor.from_numpy(ints(99)), Tensor.from_numpy(ints(1, 2))
    bind(context, b"i", outside)
    messages = [call("enqueue", context)]
    bind(context, b"i", inside)
    messages += [call("enqueue", context), call("wait", context)]
    (message,) = filter(None, messages)
    assert message.startswith("node 'lookup': ")


def test_the_example_program(tmp_path, device):
    program = build_example("run_model", tmp_path)
    nodes = [node("Concat", "x x", "tall", axis=2), node("Mul", "tall tall", "y")]
    onnx.save(make_model(nodes, {"x": noise(1, 1, 1, 1, dtype="f2")}), tmp_path / "model.onnx")

    def run_example(model):
        variables = os.environ | {"BRAZEN_DEVICE": device}
        arguments = [program, tmp_path / model]
        return subprocess.run(arguments, env=variables, capture_output=True, text=True, check=False)

    assert run_example("model.onnx").stdout == "1x3x32x24, mean 0.250\n"
    failure = run_example("absent.onnx")
    assert failure.returncode == 1
    assert "absent.onnx" in failure.stderr
