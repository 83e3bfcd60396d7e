"""Engine files: what they hold, how they are written, and what is refused."""

import ctypes
import os
import random
import re
import resource
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import brazen
import engine_files
import node_cases
from brazen._engine import Engine, EngineOptions
from brazen._library import CWriter, WriteFunction, library
from command_line import port, refuse, succeed
from engine_files import MODEL, RANGE, build, content_of, flipped, header_of, load, parts_of, ramp
from environment import ROOT
from support import assert_same, make_model, node, noise, run_reference

UINT8 = onnx.TensorProto.UINT8
X = {"x": ramp(1, 4, 6, 8)}
EXPECTED = run_reference(MODEL, X)


@pytest.fixture
def model_path(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def save_table(path, count):
    """A model that looks values up in a table of 0, 1, 2..."""
    weights = {"table": np.arange(count, dtype=np.int32)}
    inputs = {"index": port("index", [1], onnx.TensorProto.INT64)}
    onnx.save(make_model([node("Gather", "table index", "y")], inputs, None, weights), path)
    return path


def look_up(engine, index):
    return load(engine).run(None, {"index": np.array([index])})[0].item()


# --- Contents ---


def test_an_engine_from_the_cpu_runs_anywhere_without_its_model(model_path, tmp_path, device):
    onnx.save(onnx.load(model_path), model_path, save_as_external_data=True, size_threshold=0)
    path = tmp_path / "elsewhere" / "any name"
    path.parent.mkdir()
    build(model_path, path, precision="fp16")
    for file in filter(os.path.isfile, list(tmp_path.iterdir())):
        file.unlink()
    assert_same(load(path, device).run(None, X), EXPECTED, 0, 0)
    assert_same(load(path.read_bytes(), device).run(None, X), EXPECTED, 0, 0)


def test_the_same_model_gives_the_same_bytes(model_path, tmp_path):
    engine = build(**RANGE)
    succeed(
        "build",
        model_path,
        "-o",
        tmp_path / "a",
        *[f"--{key}={spec}".replace("_", "-") for key, spec in RANGE.items()],
    )
    assert (tmp_path / "a").read_bytes() == engine
    assert build(engine) == engine


def test_the_layout_is_the_documented_one():
    engine = build(precision="bf16", threads=1)
    header = header_of(engine)
    assert (header.magic, header.version, header.size) == (b"\x89BRAZEN\n", 1, len(engine))
    assert content_of(engine, engine_files.OPTIONS_PART) == b"precision\0bf16\0"
    filters, bias = onnx.load_from_string(
        content_of(engine, engine_files.MODEL_PART)
    ).graph.initializer
    assert_same(numpy_helper.to_array(bias), ramp(8), 0, 0)
    place = {entry.key: entry.value for entry in filters.external_data}
    assert place == {"location": "brazen:weights", "offset": "0", "length": "1152"}
    assert header.weights % 1024 == 0
    assert engine[header.weights :] == ramp(8, 4, 3, 3).tobytes()


def test_tensors_are_aligned_and_a_tiny_engine_is_padded():
    weights = {name: noise(257, seed=seed) for seed, name in enumerate("abc")}
    engine = build(make_model([node("Sum", "a b c", "y")], weights=weights))
    assert [part.offset % 256 for part in parts_of(engine, engine_files.WEIGHTS_PART)] == [0] * 3
    assert len(build(make_model([node("Relu", "x", "y")], {"x": noise(1)}))) == 1024


def test_what_describes_a_model_survives():
    model = onnx.ModelProto()
    model.MergeFrom(MODEL)
    model.producer_name, model.domain, model.doc_string, model.model_version = "p", "d", "é", -7
    helper.set_model_props(model, {"key": "value", "empty": ""})
    before, after = load(model.SerializeToString()), load(build(model))
    assert after.get_modelmeta() == before.get_modelmeta()
    assert (after.get_inputs(), after.get_outputs()) == (before.get_inputs(), before.get_outputs())


@pytest.mark.skipif(not node_cases.CASES, reason="this onnx has no node tests")
def test_the_models_of_onnxs_node_tests_survive():
    """They have all sorts of attributes, ports and element types."""
    names, built = node_cases.CASES[::4], 0
    for name in names:
        original = onnx.load(node_cases.FOLDER / name / "model.onnx")
        try:
            engine = build(original, threads=1)
        except brazen.UnsupportedError:
            continue
        built += 1
        kept = onnx.load_from_string(content_of(engine, engine_files.MODEL_PART))
        assert outline(kept.graph) == outline(original.graph), name
    assert built > 0.95 * len(names)


def outline(graph):
    def value_of(attribute):
        value = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return value.data_type, value.dims
        return outline(value) if isinstance(value, onnx.GraphProto) else str(value)

    nodes = [
        (each.op_type, each.input, each.output, [(a.name, value_of(a)) for a in each.attribute])
        for each in graph.node
    ]
    return nodes, [each.name for each in (*graph.input, *graph.output, *graph.initializer)]


def test_functions_and_their_subgraphs_survive():
    constant = node("Constant", "", "c")
    kind = onnx.AttributeProto.FLOATS
    constant.attribute.add(name="value_floats", ref_attr_name="value_floats", type=kind)
    branch = helper.make_graph([node("Add", "a c", "r")], "branch", [], [port("r", None)])
    body = [constant, node("If", "go", "b", then_branch=branch, else_branch=branch)]
    defaults = [helper.make_attribute("value_floats", [1.0, 2.0])]
    function = helper.make_function(
        "own", "Shift", ["a", "go"], ["b"], body, MODEL.opset_import, attribute_protos=defaults
    )
    calls = [
        node("Shift", "x go", "t", domain="own"),
        node("Shift", "t go", "y", domain="own", value_floats=[10.0, 20.0]),
    ]
    feeds = {"x": np.zeros(2, np.float32), "go": np.array(True)}
    model = make_model(calls, feeds)
    model.functions.append(function)
    model.opset_import.append(helper.make_opsetid("own", 1))
    assert load(build(model)).run(None, feeds)[0].tolist() == [11, 22]


def test_options_are_kept_unless_they_are_overridden():
    def types(engine, **options):
        session = load(engine, **options)
        return session.get_inputs()[0].type, session.get_outputs()[0].type

    half, single = "tensor(float16)", "tensor(float)"
    engine = build(io_type="fp16")
    assert types(engine) == (half, half)
    assert types(engine, output_type="fp32") == (half, single)
    assert types(engine, io_type="model") == (single, single)
    assert types(build(engine, input_type="model")) == (single, half)


@pytest.mark.parametrize("version", range(1, header_of(build()).version + 1))
def test_an_engine_of_each_version_opens(version, device):
    session = load(engine_files.KEPT / f"version_{version}.engine", device, stored_kernels="ignore")
    assert session.get_profiles() == [{"x": ((1, 4, 0, 0), (1, 4, 6, 8), (1, 4, 12, 16))}]
    assert_same(session.run(None, X), [EXPECTED[0].astype(np.float16)], 0, 0)


def test_weights_beyond_two_gigabytes_are_streamed():
    """They overlap in one small buffer. bench/engines.py also loads an engine of this size."""
    size, count = 16 << 20, 130
    model = make_model([node("Max", " ".join(f"w{index}" for index in range(count)), "y")])
    for index in range(count):
        weight = model.graph.initializer.add(name=f"w{index}", dims=[size], data_type=UINT8)
        weight.data_location = onnx.TensorProto.EXTERNAL
        weight.external_data.add(key="location", value="lent")
        weight.external_data.add(key="offset", value=str(index))
    options = EngineOptions({"device": "cpu"}, {"lent": np.zeros(size + count, np.uint8)})
    engine, sizes, start = Engine(model.SerializeToString(), options), [], bytearray()

    def keep_the_start(_, address, length):
        sizes.append(length)
        start.extend(ctypes.string_at(address, length) if length < 1 << 20 else b"")
        return 0

    library.brazen_engine_write(engine.handle, CWriter(WriteFunction(keep_the_start)), None)
    header, last = header_of(start), parts_of(start, engine_files.WEIGHTS_PART)[-1]
    assert sum(sizes) == header.size == last.offset + last.size == header.weights + count * size
    assert max(sizes) == 8 << 20


def test_the_other_commands_take_an_engine(tmp_path):
    engine, picture = tmp_path / "upscaler.engine", ROOT / "examples" / "demo.png"
    model = ROOT / "cli" / "upscaler" / "upscaler_x2.onnx"
    succeed("build", model, "-o", engine, "--io-type=fp16", "--shapes=1x3x20x24")
    assert "Conv" in succeed("inspect", engine)
    assert "median" in succeed("bench", engine, "--seconds=0.01")  # at the profile's shape
    for source, name in ((model, "a.png"), (engine, "b.png")):
        succeed("upscale", "--model", source, picture, tmp_path / name)
    assert (tmp_path / "a.png").read_bytes() == (tmp_path / "b.png").read_bytes()


# --- Refusals ---


def test_every_truncation_is_refused():
    engine = build(**RANGE)
    for size in range(1, len(engine)):
        with pytest.raises(
            brazen.InvalidModelError,
            match=rf"serialization is truncated: it has {size} bytes.*; build",
        ):
            load(engine[:size])


def test_no_changed_bit_goes_unnoticed_but_in_the_padding():
    engine = build(**RANGE)
    (options,) = parts_of(engine, engine_files.OPTIONS_PART)
    padding = range(options.offset + options.size, header_of(engine).weights)
    for position in range(len(engine)):
        if position not in padding:
            cause = "not an ONNX model" if position < 8 else "serialization"
            with pytest.raises(brazen.Error, match=cause):
                load(flipped(engine, position))


def test_damage_deep_in_large_weights_is_found(tmp_path):
    engine = build(save_table(tmp_path / "model.onnx", 5 << 20))
    assert len(parts_of(engine, engine_files.WEIGHTS_PART)) == 3
    assert look_up(engine, 4_000_000) == 4_000_000
    with pytest.raises(brazen.InvalidModelError, match="damaged, in its weights; "):
        load(flipped(engine, 12 << 20))


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (b"\x89BRAZEN\n\x09", "serialization has version 9, and .* up to 1; update brazen"),
        (b"ftrt\0\0\0\0", "a TensorRT engine, whose serialization .*; use the .onnx file"),
    ],
)
def test_a_foreign_engine_is_explained(start, message, tmp_path):
    (tmp_path / "a.engine").write_bytes(start + build()[len(start) :])
    assert re.search(f"a.engine: .*{message}", refuse("bench", tmp_path / "a.engine"))


def test_inspect_shows_what_an_engine_holds():
    page = succeed("inspect", engine_files.KEPT / "version_1.engine")
    assert re.search(r"^engine, of version 1\n +precision +fp16\n", page, re.MULTILINE)
    assert re.search(r" max_shapes +x:1x4x12x16\n +stored kernels +sm_\d+\n", page)


def test_a_build_that_cannot_work_writes_nothing(model_path, tmp_path):
    assert "-o model.engine" in refuse("build", model_path)
    assert "no such file or folder" in refuse("build", model_path, "-o", tmp_path / "no" / "a")
    assert "would replace the model" in refuse("build", model_path, "-o", model_path)
    assert "choose among 75, " in refuse("build", model_path, "-o", "a", "--architectures=61")
    assert "cannot hold 'ada'" in refuse("build", model_path, "-o", "a", "--architectures=86,ada")
    assert list(tmp_path.iterdir()) == [model_path]
    assert onnx.load(model_path) == MODEL


def test_an_engine_replaces_an_engine_but_no_file_of_its_model(tmp_path):
    model = save_table(tmp_path / "model.onnx", 1000)
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="weights")
    (tmp_path / "link").symlink_to(model)
    for name in ("model.onnx", "weights", "link"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(brazen.InvalidArgumentError, match="would replace the model's file"):
            build(model, tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
    engine = tmp_path / "engine"
    build(model, engine)
    build(engine, engine)
    assert look_up(engine, 999) == 999


def test_a_limit_on_file_sizes_is_an_error_like_any_other(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))

    model = save_table(tmp_path / "model.onnx", 1000)
    assert "raise `ulimit -f`" in refuse("build", model, "-o", tmp_path / "a", preexec_fn=limit)
    assert list(tmp_path.iterdir()) == [model]


# --- Progress and interruption ---


def test_progress_rises_to_one_and_can_cancel_at_any_point(tmp_path):
    reports = []
    build(progress=lambda *report: reports.append(report), **RANGE)
    shares = [done for _, done in reports]
    assert shares == sorted(shares)
    assert (reports[0], reports[-1]) == (("checking", 0), ("writing", 1))

    path = tmp_path / "engine"
    path.write_bytes(b"before")
    for last in reports:

        def cancel(*report, last=last):
            if report == last:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            build(path=path, progress=cancel, **RANGE)
        assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"before"]


def test_bounds_that_repeat_opt_are_no_steps_of_the_progress():
    stages = []
    build(progress=lambda stage, _: stages.append(stage), opt_shapes="x:1x4x6x8")
    assert stages.count("checking") == 1


def test_ctrl_c_cancels_a_build_in_python(tmp_path, monkeypatch):
    noticed = threading.Event()

    class Watched(ThreadPoolExecutor):
        def shutdown(self, *arguments, **options):
            noticed.set()
            super().shutdown(*arguments, **options)

    def press(_stage, done):
        if done == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            noticed.wait(600)

    monkeypatch.setattr("brazen._job.ThreadPoolExecutor", Watched)
    with pytest.raises(KeyboardInterrupt):
        build(path=tmp_path / "engine", progress=press)
    assert not any(tmp_path.iterdir())


def test_a_writer_can_fail():
    engine = Engine(MODEL.SerializeToString(), EngineOptions({"device": "cpu"}))
    with pytest.raises(brazen.FileError, match="writer failed with 28; "):
        library.brazen_engine_write(engine.handle, CWriter(WriteFunction(lambda *_: 28)), None)


def has_nameless_files(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        return False
    return True


def test_a_new_engine_never_has_another_name(model_path, tmp_path):
    """A build that was killed while it had one would leave that file behind."""
    if not has_nameless_files(tmp_path):
        pytest.skip("this file system has no files without a name")
    libc, created_or_moved_in = ctypes.CDLL(None), 0x180
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb") as events:
        assert libc.inotify_add_watch(events.fileno(), bytes(tmp_path), created_or_moved_in) > 0
        build(model_path, tmp_path / "engine")
        names = events.read()[16:]  # after the first event's header
    assert names.rstrip(b"\0") == b"engine"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_build_leaves_the_whole_engine_or_nothing(number, command, tmp_path):
    model, folder = save_table(tmp_path / "model.onnx", 4 << 20), tmp_path / "out"
    folder.mkdir()
    words = [command, "build", model, "-o", folder / "engine", "--device=cpu"]
    start = time.monotonic()
    subprocess.run(words, check=True)
    seconds, whole = time.monotonic() - start, (folder / "engine").read_bytes()
    chance = random.Random(number)
    for _ in range(20):
        (folder / "engine").unlink(missing_ok=True)
        with subprocess.Popen(words) as process:
            time.sleep(chance.uniform(0, seconds))
            process.send_signal(number)
        left = folder.iterdir() if has_nameless_files(folder) else folder.glob("engine")
        assert [(file.name, file.read_bytes() == whole) for file in left] in (
            [],
            [("engine", True)],
        )
