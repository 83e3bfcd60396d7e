"""EPContext models: writing them, shipping them, and opening them again."""

import itertools
import os
import shutil
import subprocess

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper
from onnxruntime.capi import _pybind_state as binding

import brazen
import environment
from provider import (
    LAYER,
    LONG,
    NAME,
    SPLIT,
    assert_runs,
    compiler,
    ep_device,
    layer,
    needs_plugin,
    open_provider,
    open_with,
    read_log,
    release_of_onnxruntime,
    run_python,
    session_options,
)
from support import assert_same, make_model, node, noise, open_session, run_reference

pytestmark = needs_plugin
X = {"x": noise(3, 24)}
Verdict = binding.OrtCompiledModelCompatibility


def write_context(model, path, device="cpu", config=None, **options):
    compiler(model, device, config, **options).compile_to_file(str(path))
    return path


def attributes(context_node):
    return {item.name: helper.get_attribute_value(item) for item in context_node.attribute}


def change_attribute(path, name, value):
    model = onnx.load(path)
    (attribute,) = [item for item in model.graph.node[0].attribute if item.name == name]
    attribute.s = value.encode()
    onnx.save(model, path)


# --- Writing and reloading ---

RELOAD = """
import sys, pathlib
from provider import *
for path in pathlib.Path(sys.argv[1]).glob("*/context.onnx"):
    assert_runs(open_provider(path, sys.argv[2], precision=""), LAYER)
    config = {"ep.context_file_path": path}
    assert_runs(open_provider(path.read_bytes(), sys.argv[2], config), LAYER)
    print(path)
"""


def test_eight_combinations(device, tmp_path):
    for from_file, to_file, embed in itertools.product([True, False], repeat=3):
        folder = tmp_path / "made" / f"{from_file} {to_file} {embed}"
        folder.mkdir(parents=True)
        original, context = folder / "model.onnx", folder / "context.onnx"
        onnx.save(LAYER, original)
        config = {} if from_file or to_file or embed else {"ep.context_file_path": context}
        compiling = compiler(original if from_file else LAYER, device, config, embed=embed)
        if to_file:
            compiling.compile_to_file(str(context))
        else:
            context.write_bytes(compiling.compile_to_bytes())
        original.unlink()
        assert len(list(folder.iterdir())) == (1 if embed else 2)
        graph = onnx.load(context).graph
        assert ([item.op_type for item in graph.node], list(graph.initializer)) == (
            ["EPContext"],
            [],
        )
    shipped = (tmp_path / "made").rename(tmp_path / "shipped")
    assert len(run_python(RELOAD, shipped, device).splitlines()) == 8


@pytest.mark.parametrize("embed", [0, 1])
def test_session_writes_a_context_with_several_partitions(embed, device, tmp_path):
    onnx.save(SPLIT, tmp_path / "model.onnx")
    config = {"ep.context_enable": 1, "ep.context_embed_mode": embed}
    config["ep.context_node_name_prefix"] = "mine_"
    assert_runs(open_provider(tmp_path / "model.onnx", device, config, split=True), SPLIT)
    (tmp_path / "model.onnx").unlink()
    nodes = onnx.load(tmp_path / "model_ctx.onnx").graph.node
    assert sorted(item.op_type for item in nodes) == ["EPContext", "EPContext", "Inverse"]
    for found in (attributes(item) for item in nodes if item.op_type == "EPContext"):
        assert (found["source"].decode(), found["embed_mode"]) == (NAME, embed)
        assert found["partition_name"].startswith(b"mine_")
    assert_runs(open_provider(tmp_path / "model_ctx.onnx", device, split=True), SPLIT)
    with pytest.raises(brazen.UnsupportedError, match="only a part of the model"):
        open_session(tmp_path / "model_ctx.onnx", "cpu")


def test_contexts_share_weights(tmp_path):
    weights = {"w": noise(24, 4096)}
    models = [
        make_model([node("MatMul", "x w", "p"), node(kind, "p", "y")], X, weights=weights)
        for kind in ("Relu", "Tanh", "Neg")
    ]
    for index, model in enumerate(models):  # the third starts another group
        config = {"ep.share_ep_contexts": 1, "ep.stop_share_ep_contexts": int(index > 0)}
        write_context(model, tmp_path / f"{index}.onnx", config=config)
    sizes = {path.name: path.stat().st_size for path in tmp_path.glob("*.bin")}
    assert sizes.keys() == {"0_brazen.bin", "2_brazen.bin"}
    assert sizes["0_brazen.bin"] < 1.05 * weights["w"].nbytes
    for index, model in enumerate(models):
        assert_runs(
            open_provider(tmp_path / f"{index}.onnx", "cpu", {"ep.share_ep_contexts": 1}), model
        )
        assert_runs(open_session(tmp_path / f"{index}.onnx", "cpu"), model)

    with (tmp_path / "0_brazen.bin").open("r+b") as file:
        file.seek(100_000)
        file.write(b"damage")
    with pytest.raises(Exception, match="damaged"):
        open_provider(tmp_path / "1.onnx", "cpu")
    with pytest.raises(Exception, match="embedded contexts cannot share"):
        compiler(LAYER, "cpu", {"ep.share_ep_contexts": 1}, embed=True).compile_to_bytes()


def test_context_keeps_its_profile(tmp_path):
    path = write_context(LAYER, tmp_path / "context.onnx", trt_profile_opt_shapes="x:3x24")
    session = open_provider(path, "cpu")
    assert_runs(session, LAYER)
    with pytest.raises(Exception, match="4x24"):
        assert_runs(session, LAYER, 4)


@pytest.mark.parametrize("embed", [False, True])
def test_brazen_opens_a_context_by_itself(embed, command, tmp_path):
    feeds = {"unused": noise(2), "b": noise(3, 24, seed=1), "a": noise(3, 24)}
    nodes = [node("MatMul", "a w", "first"), node("Sub", "first b", "second")]
    model = make_model(nodes, feeds, {"second": X["x"], "first": X["x"]}, {"w": noise(24, 24)})
    helper.set_model_props(model, {"character": "abc"})
    path, expected = tmp_path / "context.onnx", run_reference(model, feeds)
    write_context(model, path, embed=embed)
    for source in (path, path.read_bytes()):
        session = open_session(source, "cpu", data_dir=tmp_path)
        assert [port.name for port in session.get_inputs()] == list(feeds)
        assert session.get_modelmeta().custom_metadata_map["character"] == "abc"
        assert_same(session.run(None, feeds), expected)

    words = [command, "run", path, "--device", "cpu", "--output-dir", tmp_path]
    for name, array in feeds.items():
        np.save(tmp_path / name, array)
        words += ["--input", f"{name}={tmp_path / name}.npy"]
    subprocess.run(words, check=True)
    assert_same([np.load(tmp_path / f"output_{index}.npy") for index in range(2)], expected)


@pytest.mark.parametrize("opener", [open_provider, open_session])
@pytest.mark.parametrize("name", ["embedded", "first", "second"])
def test_contexts_of_version_1_still_open(name, opener, device):
    """Each adds 0, 1, 2... to its input. The last two share a side file. Never write them anew."""
    session = opener(environment.ROOT / "tests/contexts/1" / f"{name}.onnx", device)
    assert_same(session.run(None, {"x": noise(256)}), [noise(256) + np.arange(256, dtype="f4")])


# --- Side files ---


def test_bytes_need_a_path_for_their_side_file(tmp_path):
    with pytest.raises(Exception, match=r"no folder; set the session option ep\.context_file_path"):
        compiler(LAYER, "cpu").compile_to_bytes()
    path = write_context(LAYER, tmp_path / "context.onnx")
    with pytest.raises(Exception, match=r"set the session option ep\.context_file_path"):
        open_provider(path.read_bytes(), "cpu")


@pytest.mark.parametrize("opener", [open_provider, open_session])
def test_side_file_must_lie_under_the_models_folder(opener, tmp_path):
    (tmp_path / "model/sub").mkdir(parents=True)
    path = write_context(LAYER, tmp_path / "model/context.onnx")
    outside = (tmp_path / "model/context_brazen.bin").rename(tmp_path / "outside.bin")
    with pytest.raises(Exception, match=r"context_brazen\.bin' is missing"):
        opener(path, "cpu")
    (tmp_path / "model/link.bin").symlink_to(outside)
    for location in (str(outside), "../outside.bin", "link.bin"):
        change_attribute(path, "ep_cache_context", location)
        with pytest.raises(Exception, match="not a relative path inside the model's folder"):
            opener(path, "cpu")
    shutil.copy(outside, tmp_path / "model/sub/inside.bin")
    change_attribute(path, "ep_cache_context", "sub/inside.bin")
    assert_runs(opener(path, "cpu"), LAYER)

    # As in a Hugging Face cache, where both files are links into another folder.
    (tmp_path / "snapshot/sub").mkdir(parents=True)
    for name in ("context.onnx", "sub/inside.bin"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "model" / name)
    assert_runs(opener(tmp_path / "snapshot/context.onnx", "cpu"), LAYER)


def test_wrong_or_damaged_side_file(tmp_path):
    path, side = write_context(LAYER, tmp_path / "a.onnx"), tmp_path / "a_brazen.bin"
    whole = side.read_bytes()
    for size in range(0, len(whole), 97):
        side.write_bytes(whole[:size])
        with pytest.raises(brazen.InvalidModelError):
            open_session(path, "cpu")
    write_context(layer(seed=1), tmp_path / "b.onnx")
    shutil.copy(tmp_path / "b_brazen.bin", side)
    with pytest.raises(Exception, match="comes from another compilation"):
        open_provider(path, "cpu")


def test_another_providers_context_is_left_alone(tmp_path, capfd):
    path = write_context(LAYER, tmp_path / "context.onnx", embed=True)
    change_attribute(path, "source", "OtherExecutionProvider")
    with pytest.raises(Exception, match="EPContext") as caught:
        open_provider(path, "cpu", split=True)
    assert "brazen" not in str(caught.value)
    assert "left to other providers: another provider compiled it" in read_log(capfd)
    with pytest.raises(brazen.UnsupportedError, match="another provider, 'OtherExecutionProvider'"):
        open_session(path, "cpu")


# --- Compatibility ---


def compatibility_line(path):
    return {item.key: item.value for item in onnx.load(path).metadata_props}[
        f"ep_compatibility_info.{NAME}"
    ]


def judge(device, line):
    return binding.get_model_compatibility_for_ep_devices([ep_device(device)], line)


def test_context_for_named_architectures(gpu, tmp_path):
    """It is compiled without a GPU, and then starts on one with no compilation."""
    own = ep_device(gpu).device.metadata["architecture"]
    other = "sm_89" if own == "sm_75" else "sm_75"
    lines = {}
    for name, names in {"both": f"{other},{own}", "other": other, "none": ""}.items():
        path = tmp_path / f"{name}.onnx"
        write_context(LAYER, path, architectures=names, opt_shapes="x:3x24")
        assert attributes(onnx.load(path).graph.node[0])["hardware_architecture"].decode() == names
        lines[name] = compatibility_line(path)
        assert judge("cpu", lines[name]) == Verdict.EP_SUPPORTED_OPTIMAL
        cache = tmp_path / name
        assert_runs(open_provider(path, gpu, cache_dir=cache), LAYER)
        has_compiled = cache.exists() and any(cache.iterdir())
        assert has_compiled == (name != "both")
        assert judge(gpu, lines[name]) == (
            Verdict.EP_SUPPORTED_PREFER_RECOMPILATION
            if has_compiled
            else Verdict.EP_SUPPORTED_OPTIMAL
        )
    older = lines["both"].replace(brazen.__version__, "0.0.1")
    assert judge(gpu, older) == Verdict.EP_SUPPORTED_PREFER_RECOMPILATION
    assert judge(gpu, lines["both"].replace("engine=1", "engine=99")) == Verdict.EP_UNSUPPORTED
    assert judge(gpu, "another provider's") == Verdict.EP_NOT_APPLICABLE


# --- Large models ---

ROW = 1 << 12


def tables_model(count, rows):
    """Sums a row of each of `count` tables, which are in the external files 0.bin and on."""
    nodes = [node("Gather", f"t{index} row", f"g{index}") for index in range(count)]
    nodes.append(node("Sum", " ".join(f"g{index}" for index in range(count)), "y"))
    model = make_model(nodes, {"row": np.zeros(1, np.int64)}, {"y": noise(1, ROW)})
    for index in range(count):
        table = model.graph.initializer.add(name=f"t{index}", data_type=TensorProto.FLOAT)
        table.dims.extend([rows, ROW])
        table.data_location = TensorProto.EXTERNAL
        for key, value in {"location": f"{index}.bin", "length": rows * ROW * 4}.items():
            table.external_data.add(key=key, value=str(value))
    return model


def test_embedding_over_2_gb_is_refused_up_front(tmp_path):
    onnx.save(tables_model(3, 50_000), tmp_path / "model.onnx")
    for index in range(3):
        (tmp_path / f"{index}.bin").touch()
        os.truncate(tmp_path / f"{index}.bin", 50_000 * ROW * 4)
    with pytest.raises(Exception, match="embed_mode=0"):
        write_context(tmp_path / "model.onnx", tmp_path / "context.onnx", embed=True)
    assert not list(tmp_path.glob("context*"))


def test_large_model_from_bytes_and_buffers(tmp_path):
    """With BRAZEN_LONG=1 it has 3 GB of weights, and else 3 MB."""
    rows = 1 << (16 if LONG else 6)
    model, chosen = tables_model(3, rows), np.array([0, rows // 2, rows - 1])
    tables = [np.zeros((rows, ROW), np.float32) for _ in range(3)]
    for index, table in enumerate(tables):
        table[chosen] = noise(3, ROW, seed=index)
    expected = sum(table[chosen] for table in tables)

    def lending():
        settings = session_options("cpu")
        names, sizes = [f"{index}.bin" for index in range(3)], [table.nbytes for table in tables]
        settings.add_external_initializers_from_files_in_memory(names, tables, sizes)
        return settings

    assert_same(open_with(model, lending()).run(None, {"row": chosen}), [expected])
    path = tmp_path / "context.onnx"
    ort.ModelCompiler(lending(), model.SerializeToString()).compile_to_file(str(path))
    code = """
import sys
from provider import *
feeds = {"row": np.array(sys.argv[2:], np.int64)}
np.save(sys.argv[1], open_provider(sys.argv[1], "cpu").run(None, feeds)[0])
"""
    run_python(code, path, *chosen)
    (tmp_path / "context_brazen.bin").unlink()
    assert_same(np.load(f"{path}.npy"), expected)


# --- From C++ ---


def test_example(tmp_path):
    release = release_of_onnxruntime(tmp_path / "onnxruntime")
    if not (release and shutil.which("c++")):
        pytest.skip("it needs a C++ compiler, and ONNX Runtime's headers and library")
    program, source = tmp_path / "example", environment.ROOT / "examples/onnxruntime_context.cpp"
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-isystem", release / "include"]
    linking = [f"-L{release}/lib", "-lonnxruntime", f"-Wl,-rpath,{release}/lib"]
    subprocess.run(["c++", *flags, source, *linking, "-o", program], check=True)

    start = [program, brazen.onnxruntime_plugin_path()]
    model, context = tmp_path / "model.onnx", tmp_path / "context.onnx"
    declared = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", 24])
    onnx.save(make_model(LAYER.graph.node, {"x": declared}, weights={"w": noise(24, 24)}), model)
    options = ["precision=fp32", "nv_profile_opt_shapes=x:1x24"]
    subprocess.run([*start, "compile", model, context, *options], check=True)
    model.unlink()
    printed = subprocess.check_output([*start, "run", context], text=True)
    assert "is ready for this device" in printed
    (expected,) = run_reference(LAYER, {"x": np.ones((1, 24), np.float32)})
    assert float(printed.split()[-1]) == pytest.approx(expected.sum(), rel=1e-3)
