"""InferenceSession, as ONNX Runtime's callers use it."""

import gc
import logging
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.external_data_helper import set_external_data

import brazen
import brazen.backend
import environment
from brazen._library import library
from brazen._providers import choose
from support import assert_same, ints, make_model, node, noise, open_reference, open_session, run

X = noise(2, 3)
DOUBLE = make_model([node("Add", "x x", "y")], {"x": X})


def described_model():
    inputs = {
        "scale": helper.make_tensor_value_info("scale", TensorProto.FLOAT, []),
        "x": helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3, None]),
    }
    outputs = {"y": helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 3, None])}
    model = make_model([node("Mul", "x scale", "y")], inputs, outputs, {"scale": np.float32(2)})
    model.producer_name, model.domain, model.doc_string, model.model_version = "us", "d", "ünï", 7
    helper.set_model_props(model, {"character": "a\nb\n字", "empty": ""})
    return model


def test_describes_a_model_as_onnx_runtime_does():
    ours, theirs = open_session(described_model(), "cpu"), open_reference(described_model())
    for getter in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        ports = [[(p.name, p.type, p.shape) for p in getattr(s, getter)()] for s in (ours, theirs)]
        assert ports[0] == ports[1] != []
    for name, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name)


def test_a_default_is_overridden_for_one_run_only():
    session, x = open_session(described_model(), "cpu"), noise(2, 3, 4)
    assert_same(session.run(None, {"x": x, "scale": np.float32(5)}), [x * 5])
    assert_same(session.run(None, {"x": x}), [x * 2])


@pytest.mark.parametrize(
    ("feeds", "outputs", "message"),
    [
        ({}, None, "input 'x' is missing"),
        ({"z": X}, None, "no input 'z'; choose among 'x', 'scale'"),
        ({"x": X}, None, r"its shape is 2x3, but the model takes \[batch\]x3x\?"),
        ({"x": noise(2, 4, 1)}, None, "input 'x': its shape is 2x4x1"),
        ({"x": np.zeros((1, 3, 1))}, None, "its type is float64, but the model takes float32"),
        ({"x": np.zeros((1,) * 13, np.float32)}, None, "its rank is 13"),
        ({"x": noise(1, 3, 1)}, ["w"], "no output 'w'; choose among 'y'"),
    ],
)
def test_bad_feeds_name_the_file_and_leave_the_session_usable(tmp_path, feeds, outputs, message):
    path = tmp_path / "model.onnx"
    onnx.save(described_model(), path)
    session, x = open_session(path, "cpu"), noise(1, 3, 2)
    with pytest.raises(brazen.InvalidArgumentError, match=message) as caught:
        session.run(outputs, feeds)
    assert str(caught.value).startswith(f"{path}: ")
    assert_same(session.run(None, {"x": x}), [x * 2])


def test_failures_to_open_have_their_own_classes(tmp_path):
    with pytest.raises(brazen.FileError, match=r"absent\.onnx"):
        brazen.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(brazen.InvalidModelError):
        brazen.InferenceSession(DOUBLE.SerializeToString()[:-9])
    with pytest.raises(brazen.UnsupportedError, match="Splat"):
        open_session(make_model([node("Splat", "x", "y")], {"x": X}), "cpu")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precison": "fp16"}, "no option 'precison'; choose one of .*precision"),
        ({"precision": "fp8"}, "choose one of model, fp32, fp16, bf16"),
        ({"device": "cuda:x"}, "no device 'cuda:x'"),
        ({"threads": -1}, "threads cannot be '-1'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(brazen.InvalidArgumentError, match=message):
        open_session(DOUBLE, **{"device": "cpu"} | options)


@pytest.mark.parametrize(
    "x", [X.T, X[::-1, ::2], X.astype(">f4"), np.broadcast_to(X[0], (4, 3)), X.tolist(), X[:0]]
)
def test_arrays_in_any_layout(x):
    assert_same(run(DOUBLE, {"x": x}, "cpu"), [2 * np.array(x, np.float32)])


def test_results_outlive_later_runs_and_the_session(device):
    session = open_session(DOUBLE, device)
    first = session.run(None, {"x": X})
    session.run(None, {"x": -X})
    del session
    gc.collect()
    assert_same(first, [2 * X])
    assert first[0].flags.writeable


def test_large_outputs_whose_shapes_repeat_and_then_change(device):
    x = noise(1 << 17)
    model = make_model(
        [node("Slice", "x start end", "y")], {"x": x, "end": ints(0)}, None, {"start": ints(0)}
    )
    session, ends = open_session(model, device), [1 << 17, 1 << 17, 1 << 17, 100_000, 1 << 17]
    outputs = [session.run(None, {"x": x + i, "end": ints(end)})[0] for i, end in enumerate(ends)]
    assert_same(outputs, [x[:end] + i for i, end in enumerate(ends)])


@pytest.mark.parametrize("kind", ["bfloat16", "float8_e4m3fn", "int4", "uint2", "float4_e2m1fn"])
def test_narrow_types(kind, device):
    x = (np.arange(-7, 8).reshape(3, 5) % (4 if kind == "uint2" else -4)).astype(
        getattr(ml_dtypes, kind)
    )
    model = make_model([node("Transpose", "x", "y")], {"x": x}, opset=25)
    assert_same(run(model, {"x": x}, device), [x.T])


def test_strings_are_read_anew_in_each_run():
    words = np.array(["a", "", "字é"], object)
    model = make_model([node("StringConcat", "x x", "y")], {"x": words})
    session = open_session(model, "cpu")
    for x in (words, np.array(["p", "q", "r"]), words):
        assert_same(session.run(None, {"x": x}), [x.astype(object) * 2])
    with pytest.raises(brazen.InvalidArgumentError, match="zero byte"):
        session.run(None, {"x": np.array(["a\0b"], object)})


def test_strings_chosen_by_a_run(device):
    labels = np.array(["cat", "dog", "emu"], object)
    model = make_model([node("Gather", "labels i", "y")], {"i": ints(0)}, None, {"labels": labels})
    session = open_session(model, device)
    for indices in (ints(2, 0), ints(1, 1), ints(1, 2, 0)):
        assert_same(session.run(None, {"i": indices}), [labels[indices]])


def test_sequences_are_lists(device):
    model = make_model(
        [node("SequenceInsert", "items x", "more")],
        {"items": [X], "x": X},
        {"more": [X]},
    )
    session = open_session(model, device)
    for items in ([], [X.T, X[:0]]):
        assert_same(session.run(None, {"items": items, "x": X}), [[*items, X]])


def test_io_type_converts_at_the_edges(device):
    session, x = open_session(DOUBLE, device, io_type="fp16"), X.astype(np.float16)
    assert session.get_inputs()[0].type == "tensor(float16)"
    assert_same(session.run(None, {"x": x}), [2 * x])


def test_random_operators_draw_anew(device):
    session = open_session(make_model([node("RandomNormal", "", "y", shape=[8])]), device)
    assert not np.array_equal(session.run(None, {}), session.run(None, {}))


def test_a_fault_in_a_kernel_names_its_node(device):
    gather = node("Gather", "table i", "y", name="lookup")
    session = open_session(make_model([gather], {"i": ints(0)}, None, {"table": X}), device)
    with pytest.raises(brazen.InvalidArgumentError, match="node 'lookup'"):
        session.run(None, {"i": ints(2)})
    assert_same(session.run(None, {"i": ints(1)}), [X[1:]])


def test_many_threads_share_a_session(device):
    weights = {"w": noise(24, 24)}
    nodes = [node("Transpose", "w", "t"), node("MatMul", "x t", "y")]
    session = open_session(make_model(nodes, {"x": X}, None, weights), device)

    def work(seed):
        x = noise(17 + seed % 5, 24, seed=seed)
        assert_same(session.run(None, {"x": x}), [x @ weights["w"].T], atol=1e-4)

    with ThreadPoolExecutor(6) as pool:
        assert len(list(pool.map(work, range(120)))) == 120


def test_other_threads_go_on_during_a_run(monkeypatch):
    x, run_context, states = noise(256, 256), library.brazen_context_run, ["idle"]
    session = open_session(make_model([node("MatMul", "x x", "y")], {"x": x}), "cpu")

    def watched_run(context):
        states.append("running")
        run_context(context)
        states.append("idle")

    def work():
        while "seen" not in states and len(states) < 10_000:
            session.run(None, {"x": x})

    monkeypatch.setattr(library, "brazen_context_run", watched_run)
    interval, worker = sys.getswitchinterval(), threading.Thread(target=work)
    sys.setswitchinterval(1000)  # so the GIL changes hands only where it is released
    try:
        worker.start()
        while worker.is_alive():
            if states[-1] == "running":
                states.append("seen")
            worker.join(1e-4)
    finally:
        sys.setswitchinterval(interval)
    assert "seen" in states


def model_with_external_weight():
    weight = noise(3)
    model = make_model([node("Add", "x w", "y")], {"x": X}, None, {"w": weight})
    set_external_data(model.graph.initializer[0], "w.bin", offset=1, length=weight.nbytes)
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString(), b"?" + weight.tobytes(), X + weight


def test_lent_buffers_live_as_long_as_the_session(device):
    model, data, expected = model_with_external_weight()
    options = brazen.SessionOptions()
    options.add_external_initializers_from_files_in_memory(["w.bin"], [bytearray(data)], [13])
    session = brazen.InferenceSession(
        model, options, ["BrazenExecutionProvider"], [{"device": device}]
    )
    options.add_external_initializers_from_files_in_memory(["w.bin"], [bytes(13)], [13])
    gc.collect()
    assert_same(session.run(None, {"x": X}), [expected])


def test_external_data_of_a_model_in_memory(tmp_path):
    model, data, expected = model_with_external_weight()
    (tmp_path / "w.bin").write_bytes(data)
    options = brazen.SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(tmp_path))
    session = brazen.InferenceSession(model, options, ["CPUExecutionProvider"])
    assert_same(session.run(None, {"x": X}), [expected])


def test_any_provider_takes_every_option_and_the_header_lists_it():
    with pytest.raises(ValueError, match="choose one of") as refusal:
        open_session(DOUBLE, "cpu", unknown="")
    keys = str(refusal.value).partition("choose one of ")[2].split(", ")
    assert "precision" in keys
    header = (environment.ROOT / "include/brazen.h").read_text()
    for key in keys:
        assert key in header
        assert choose([("CUDAExecutionProvider", {key: "it"})], None).settings[key] == "it"


@pytest.mark.usefixtures("gpu")
def test_providers_choose_the_device():
    cuda, cpu = "CUDAExecutionProvider", "CPUExecutionProvider"
    assert brazen.get_device() == "GPU"
    assert {cuda, cpu} < set(brazen.get_available_providers())
    providers = [(cuda, {"cudnn_conv_algo_search": "HEURISTIC"}), cpu]
    session = brazen.InferenceSession(DOUBLE.SerializeToString(), providers=providers)
    assert session.get_providers() == [cuda, cpu]
    assert session.get_provider_options()[cuda]["device_id"] == "0"
    with pytest.warns(UserWarning, match="no provider 'CoreMLExecutionProvider'"):
        session.set_providers(["CoreMLExecutionProvider", cpu])
    assert session.get_providers() == [cpu]
    assert_same(session.run(None, {"x": X}), [2 * X])
    with pytest.raises(brazen.DeviceError):
        session.set_providers([(cuda, {"device_id": 99}), cpu])


WITHOUT_GPU = """
import sys, brazen
print(brazen.InferenceSession(sys.argv[1]).get_providers(), brazen.get_device())
brazen.InferenceSession(sys.argv[1], providers=["CUDAExecutionProvider"])
"""


def test_without_a_gpu_auto_says_so_and_cuda_fails(tmp_path):
    onnx.save(DOUBLE, tmp_path / "model.onnx")
    variables = os.environ | {
        "PYTHONPATH": str(environment.ROOT / "python"),
        "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "").replace(
            str(environment.STAND_IN), ""
        ),
        "CUDA_VISIBLE_DEVICES": "",
    }
    arguments = [sys.executable, "-c", WITHOUT_GPU, tmp_path / "model.onnx"]
    result = subprocess.run(arguments, env=variables, capture_output=True, text=True, check=False)
    assert result.stdout == "['CPUExecutionProvider'] CPU\n"
    assert result.stderr.startswith("running on the CPU, as no GPU is usable: ")
    assert "DeviceError" in result.stderr


def test_the_environment_names_the_default_device(monkeypatch, caplog):
    monkeypatch.setenv("BRAZEN_DEVICE", "cpu")
    with caplog.at_level(logging.WARNING):
        session = brazen.InferenceSession(DOUBLE.SerializeToString())
    assert (session.get_providers(), caplog.messages) == (["CPUExecutionProvider"], [])
    monkeypatch.setenv("BRAZEN_DEVICE", "tpu")
    with pytest.raises(brazen.InvalidArgumentError, match="BRAZEN_DEVICE: there is no device"):
        brazen.InferenceSession(DOUBLE.SerializeToString())


def test_backend_interface():
    assert brazen.backend.supports_device("CPU")
    assert not brazen.backend.supports_device("TPU")
    assert_same(brazen.backend.run_model(DOUBLE, X), [2 * X])
    assert_same(
        brazen.backend.run_node(node("Clip", "x _ top", "y"), [X, X[0, 0]]), [X.clip(None, X[0, 0])]
    )
