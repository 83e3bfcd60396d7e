"""The provider in ONNX Runtime: registering it, partitioning, and its options."""

import subprocess

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import brazen
import environment
from provider import (
    LAYER,
    NAME,
    NVIDIA,
    PASSES_CAPTURES,
    SPLIT,
    assert_runs,
    compiler,
    ep_device,
    needs_plugin,
    open_counting,
    open_provider,
    open_with,
    read_log,
    run_python,
    session_options,
)
from support import assert_same, ints, make_graph, make_model, node, noise, run_reference

pytestmark = needs_plugin
X = {"x": noise(3, 24)}


# --- Registering ---


def test_exports_only_the_entry_points():
    words = ["nm", "--dynamic", "--defined-only", "--just-symbols"]
    symbols = subprocess.check_output([*words, brazen.onnxruntime_plugin_path()], text=True)
    assert symbols.split() == ["CreateEpFactories", "ReleaseEpFactory"]


def test_missing_plugin_is_explained(monkeypatch, tmp_path):
    monkeypatch.setattr("brazen._plugins.LIBRARY_PATH", tmp_path / "libbrazen.so")
    with pytest.raises(brazen.FileError, match=r"micromamba or conda.*ONNXRUNTIME_INCLUDE_DIR"):
        brazen.onnxruntime_plugin_path()


def test_announces_the_gpu(gpu):
    offer = ep_device(gpu)
    assert (offer.device.vendor_id, offer.ep_options["device_id"]) == (NVIDIA, "0")
    assert offer.device.metadata["architecture"].startswith("sm_")


def test_ways_to_choose_it():
    code = """
import environment, brazen, onnxruntime as ort
from provider import *
ort.register_execution_provider_library("brazen", brazen.onnxruntime_plugin_path())
(offer,) = [device for device in ort.get_ep_devices() if device.ep_name == NAME]
print(offer.device.type.name)
ways = [lambda options: options.add_provider_for_devices([offer], {"precision": "fp32"})]
if environment.GPU:
    policy = ort.OrtExecutionProviderDevicePolicy.PREFER_GPU
    ways.append(lambda options: options.set_provider_selection_policy(policy))
if NAME in ort.get_available_providers():
    ways.append(lambda options: options.add_provider(NAME, {}))
for way in ways:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    way(options)
    session = open_with(LAYER, options)
    assert session.get_providers()[0] == NAME
    assert_runs(session, LAYER, rtol=1e-2, atol=1e-2)
del session, options, ways, way, offer
ort.unregister_execution_provider_library("brazen")
assert NAME not in [device.ep_name for device in ort.get_ep_devices()]
"""
    assert run_python(code, BRAZEN_STANDIN_GPUS="1").split()[0] == (
        "GPU" if environment.GPU else "CPU"
    )


# --- Partitioning ---


def test_foreign_operator_in_the_middle(device, capfd):
    session, partitions = open_counting(SPLIT, device, capfd, split=True)
    assert partitions == 2
    for rows in (3, 3, 3):
        assert_runs(session, SPLIT, rows)


def test_log_says_what_is_left_and_why(capfd):
    open_provider(SPLIT, "cpu", split=True)
    line = "node 'foreign' (Inverse) is left to other providers: the operator is not supported"
    assert read_log(capfd).count(f"{line} (com.microsoft, opset 1)") == 1
    with pytest.raises(Fail, match="fallback"):
        open_provider(SPLIT, "cpu")


def invert(source, target):
    return node("Inverse", source, target, domain="com.microsoft")


@pytest.mark.parametrize("seed", range(12))
def test_random_splits_have_no_cycles(seed, capfd):
    random, names, nodes = np.random.default_rng(seed), ["x"], []
    stages, ours = {"x": 0}, set()
    for index in range(14):
        name, (left, right) = f"v{index}", random.choice(names, 2)
        if random.random() < 0.3:
            nodes.append(invert(left, name))
            stages[name] = stages[left] + (left in ours)
        else:
            nodes.append(node("Add", f"{left} {right}", name))
            stages[name] = max(stages[left], stages[right])
            ours.add(name)
        names.append(name)
    feeds = {"x": np.eye(3, dtype=np.float32) + 0.05 * noise(3, 3)}
    model = make_model(nodes, feeds, dict.fromkeys(names[1:], feeds["x"]))
    session, partitions = open_counting(model, "cpu", capfd, split=True)
    assert partitions == len({stages[name] for name in ours})
    assert_same(session.run(None, feeds), run_reference(model, feeds))


def choice(then_node, before=()):
    sample = noise(3, 3)
    branches = {
        "then_branch": make_graph([then_node], outputs={"a": sample}),
        "else_branch": make_graph([node("Neg", "x", "b")], outputs={"b": sample}),
    }
    feeds = {"x": sample, "flag": np.array(True)}
    return make_model([*before, node("If", "flag", "y", **branches)], feeds, {"y": sample}), feeds


def test_control_flow_is_taken_whole(capfd):
    model, feeds = choice(node("Mul", "x r", "a"), [node("Relu", "x", "r")])
    session, partitions = open_counting(model, "cpu", capfd)
    assert partitions == 1
    assert_same(session.run(None, feeds), run_reference(model, feeds))


def test_control_flow_with_a_foreign_operator_is_left_whole(capfd):
    model, feeds = choice(invert("x", "a"))
    assert_same(
        open_provider(model, "cpu", split=True).run(None, feeds), run_reference(model, feeds)
    )
    assert "(If) is left to other providers: in its then_branch, node" in read_log(capfd)


def test_input_that_only_subgraphs_read(capfd, tmp_path):
    model, feeds = choice(node("Abs", "x", "a"))
    expected = run_reference(model, feeds)
    assert_same(open_provider(model, "cpu", split=not PASSES_CAPTURES).run(None, feeds), expected)
    assert ("before 1.27" in read_log(capfd)) != PASSES_CAPTURES
    config = {"ep.context_enable": 1, "ep.context_file_path": tmp_path / "context.onnx"}
    writer = open_provider(model, "cpu", config)
    if not PASSES_CAPTURES:
        with pytest.raises(Exception, match="open the context model that this session has written"):
            writer.run(None, feeds)
    assert_same(open_provider(tmp_path / "context.onnx", "cpu").run(None, feeds), expected)


def test_sequences_stay_inside_or_are_left(device, capfd):
    nodes = [node("Relu", "x", "r"), node("SequenceConstruct", "r x", "pair")]
    inside = make_model([*nodes, node("ConcatFromSequence", "pair", "y", axis=0)], X)
    assert_runs(open_provider(inside, device), inside)
    outside = make_model(nodes, X, {"pair": [X["x"]]})
    assert_runs(open_provider(outside, device, split=True), outside)
    assert "a plugin cannot return a sequence" in read_log(capfd)


def test_strings_cross_on_the_cpu_alone(device, capfd):
    feeds = {"a": np.array(["größe", ""], object), "b": np.array(["n", "x"], object)}
    model = make_model([node("StringConcat", "a b", "c")], feeds)
    session = open_provider(model, device, split=device != "cpu")
    assert session.run(None, feeds)[0].tolist() == ["größen", "x"]
    assert ("strings cannot be on the GPU" in read_log(capfd)) == (device != "cpu")


def test_weight_that_is_an_input_can_be_replaced():
    feeds = X | {"w": noise(24, 24, seed=1)}
    model = make_model([node("MatMul", "x w", "y")], feeds, weights={"w": noise(24, 24)})
    session = open_provider(model, "cpu")
    for given in (X, feeds):
        assert_same(session.run(None, given), run_reference(model, given))


def test_failure_is_not_hidden_by_a_run_on_the_cpu():
    feeds = X | {"shape": ints(5, 5)}
    model = make_model([node("Reshape", "x shape", "y")], feeds)
    session = ort.InferenceSession(model.SerializeToString(), session_options("cpu"))
    with pytest.raises(Exception, match=r"brazen: node .* \(Reshape\)"):
        session.run(None, feeds)
    assert session.run(None, X | {"shape": ints(8, 9)})[0].shape == (8, 9)
    assert session.get_providers()[0] == NAME


# --- Weights ---


def test_external_weights_are_mapped_or_copied(tmp_path):
    path = tmp_path / "modèles/model.onnx"
    path.parent.mkdir()
    onnx.save(
        onnx.load_from_string(LAYER.SerializeToString()),
        path,
        save_as_external_data=True,
        location="w.bin",
        size_threshold=0,
    )
    assert_runs(open_provider(path, "cpu"), LAYER)
    folder = {"session.model_external_initializers_file_folder_path": path.parent}
    assert_runs(open_provider(path.read_bytes(), "cpu", folder), LAYER)

    lent = bytearray(path.with_name("w.bin").read_bytes())
    path.with_name("w.bin").write_bytes(bytes(len(lent)))
    settings = session_options("cpu")
    settings.add_external_initializers_from_files_in_memory(["w.bin"], [lent], [len(lent)])
    session = open_with(path, settings)
    lent[:] = bytes(len(lent))
    assert_runs(session, LAYER)


def rotary_model(threshold, positions, width):
    """Like Phi-4's: an If chooses between two pairs of large tables by the length so far."""

    def branch(name, rows, seed):
        tables = {
            f"{kind}_{name}": noise(rows, width, seed=seed + i) for i, kind in enumerate("cs")
        }
        constants = [
            node("Constant", "", key, value=onnx.numpy_helper.from_array(table))
            for key, table in tables.items()
        ]
        return make_graph(constants, outputs=tables)

    branches = {
        "then_branch": branch("long", positions, 0),
        "else_branch": branch("short", threshold, 2),
    }
    nodes = [
        node("Greater", "length threshold", "is_long"),
        node("If", "is_long", "cos sin", **branches),
        node("RotaryEmbedding", "x position cos sin", "y", domain="com.microsoft", num_heads=2),
    ]
    inputs = {
        "x": helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 1, 4 * width]),
        "position": helper.make_tensor_value_info("position", TensorProto.INT64, [1, 1]),
        "length": np.array(0),
    }
    return make_model(nodes, inputs, {"y": noise(1, 1, 1)}, {"threshold": np.array(threshold)})


@pytest.mark.heavy
@pytest.mark.parametrize("compiles", [False, True])
def test_rotary_tables_in_branches(compiles, device, tmp_path):
    source = model = rotary_model(4096, 32768, 48)
    if compiles:
        source = tmp_path / "context.onnx"
        compiler(model, device).compile_to_file(str(source))
    session = open_provider(source, device)
    for length in (4096, 4097, 30000, 7):
        feeds = {
            "x": noise(1, 1, 192),
            "position": ints(length - 1)[None],
            "length": np.array(length),
        }
        assert_same(session.run(None, feeds), run_reference(model, feeds))


# --- Options ---


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trt_fp16_enabled": 1}, "there is no provider option 'trt_fp16_enabled'; choose among"),
        ({"trt_fp16_enable": "yes"}, "option trt_fp16_enable: it cannot be 'yes'"),
        ({"nv_max_workspace_size": "1GB"}, "give a whole number"),
        ({"precision": "fp8"}, "precision cannot be 'fp8'"),
        ({"architectures": "pascal"}, "pascal"),
        ({"trt_dump_ep_context_model": True}, "set the session option ep.context_enable"),
        ({"device": "cuda"}, "offers no GPU: BRAZEN_DEVICE is cpu"),
        ({"device_id": 1}, "offers no GPU"),
        ({"user_compute_stream": 4096}, "offers no GPU"),
        ({"nv_profile_opt_shapes": "typo:1x24"}, "typo"),
    ],
)
def test_wrong_option(options, message):
    with pytest.raises(Exception, match=message):
        open_provider(LAYER, "cpu", **options)


def test_device_must_be_the_one_added(gpu):
    for options in ({"device_id": 5}, {"device": "cpu"}):
        with pytest.raises(Exception, match="disagrees with the device"):
            open_provider(LAYER, gpu, **options)


def test_habitual_options_are_accepted():
    switches = """enable_cuda_graph nv_cuda_graph_enable trt_cuda_graph_enable trt_int8_enable
        trt_layer_norm_fp32_fallback nv_multi_profile_enable trt_timing_cache_enable"""
    options = dict.fromkeys(switches.split(), True) | {
        "device_id": 0,
        "has_user_compute_stream": 0,
        "nv_max_workspace_size": 0,
        "trt_max_workspace_size": 1 << 32,
        "trt_engine_cache_prefix": "mine",
        "trt_dump_ep_context_model": False,
    }
    assert_runs(open_provider(LAYER, "cpu", **options), LAYER)


def test_precision_switch(gpu):
    exact = run_reference(LAYER, X)[0]
    (half,) = open_provider(LAYER, gpu, precision="", trt_fp16_enable=True).run(None, X)
    assert 1e-5 < np.abs(half - exact).max() < 5e-2


def test_overflow_in_fp16_is_mended(gpu):
    nodes = [node("MatMul", "x w", "large"), node("MatMul", "large small", "y")]
    weights = {"w": 100 * noise(24, 24), "small": 0.01 * noise(24, 24)}
    model, feeds = make_model(nodes, X, weights=weights), {"x": 1000 * X["x"]}
    outputs = open_provider(model, gpu, precision="fp16").run(None, feeds)
    assert_same(outputs, run_reference(model, feeds), rtol=1e-2, atol=10)


@pytest.mark.parametrize("prefix", ["nv", "trt"])
@pytest.mark.parametrize("model", [LAYER, SPLIT], ids=["whole", "split"])
def test_profiles(prefix, model):
    bounds = {"min": "x:1x24,x:8x24", "opt": "x:2x24,x:9x24", "max": "x:3x24,x:9x24"}
    options = {f"{prefix}_profile_{bound}_shapes": shapes for bound, shapes in bounds.items()}
    session = open_provider(model, "cpu", split=model is SPLIT, **options)
    for rows in (1, 3, 9):
        assert_runs(session, model, rows)
    with pytest.raises(InvalidArgument, match="5x24"):
        session.run(None, {"x": noise(5, 24)})


def test_profile_for_a_name_with_a_colon():
    model = make_model([node("Relu", "input:0", "y")], {"input:0": noise(2)})
    session = open_provider(model, "cpu", nv_profile_opt_shapes="input:0:2")
    assert session.run(None, {"input:0": noise(2)})[0].shape == (2,)
    with pytest.raises(InvalidArgument, match="input:0"):
        session.run(None, {"input:0": noise(3)})


@pytest.mark.parametrize(
    ("options", "is_used"),
    [
        ({"nv_runtime_cache_path": None}, True),
        ({"trt_engine_cache_path": None, "trt_engine_cache_enable": True}, True),
        ({"trt_engine_cache_path": None}, False),
    ],
)
def test_cache_folder(gpu, options, is_used, tmp_path):
    options = {key: value or tmp_path for key, value in options.items()}
    assert_runs(open_provider(LAYER, gpu, **options), LAYER)
    assert any(tmp_path.iterdir()) == is_used
