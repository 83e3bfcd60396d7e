"""Each allocation and each call of the driver fails in turn, and the same objects then work."""

import copy
import functools
import shutil

import numpy as np
import onnx
import pytest

import checkpoints
import engine_files
import environment
import generators
import injection
import node_cases
import provider
from brazen import genai, quantization
from brazen._engine import Engine, EngineOptions, open_options
from brazen._library import library
from brazen.quantization._model import write_quantized
from cut_graphs import PICK
from injection import ALLOCATOR, DISK, DRIVER, MEMORY, exhaust, files_in
from states import ROWS, STATE, UPDATE, placed, stateful
from support import (
    SampleReader,
    assert_same,
    ints,
    make_model,
    node,
    noise,
    open_session,
    run_bound,
    run_reference,
)
from tokenizer_files import save_chat_tokenizer

pytestmark = pytest.mark.faults
slow = pytest.mark.faults(slow=True)


def on_devices(host_kind):
    cases = [pytest.param(host_kind, "cpu", id=f"{host_kind.name}-cpu")]
    cases += [on_stand_in(kind) for kind in (host_kind, DRIVER)]
    return pytest.mark.parametrize(("kind", "device"), cases)


def on_stand_in(kind):
    marks = pytest.mark.faults(slow=True, stand_in=True)
    return pytest.param(kind, "cuda", id=f"{kind.name}-cuda", marks=marks)


@pytest.fixture(autouse=True)
def _watched():
    injection.watch(environment.built_library("brazen"))


@pytest.fixture
def _own_allocator(monkeypatch):
    """For all that reads JSON: json-c takes its memory from `malloc`, and crashes without it."""
    create, open_tokenizer = library.brazen_options_create, library.brazen_tokenizer_open

    def open_with_options(folder, _, tokenizer):
        with open_options(EngineOptions({})) as options:
            open_tokenizer(folder, options, tokenizer)

    monkeypatch.setattr(library, "brazen_tokenizer_open", open_with_options)
    monkeypatch.setattr(
        library, "brazen_options_create", lambda _, out: create(injection.allocator(), out)
    )


def running(model, inputs, open_model, **tolerances):
    """A scenario that opens a model, and runs it on each of the inputs."""
    expected = [run_reference(model, {"x": x}) for x in inputs]

    def scenario(attempt):
        session = attempt(open_model)
        for x, outputs in zip(inputs, expected, strict=True):
            assert_same(attempt(session.run, None, {"x": x}), outputs, **tolerances)

    return scenario


def writing(write, folder):
    """A scenario that writes the same files each time, over others."""
    write()
    expected = files_in(folder)

    def scenario(attempt):
        injection.restore(folder, dict.fromkeys(expected, b"old"))
        attempt(write)
        assert files_in(folder) == expected

    return scenario


# --- Engines and contexts ---

# A first launch, a new graph, its replay and a new shape; then shapes and branches from values.
RUNS = {
    "graphs": (provider.LAYER, [noise(rows, 24) for rows in (3, 3, 3, 5)]),
    "cuts": (PICK, [noise(8), -noise(8)]),
}


@on_devices(MEMORY)
@pytest.mark.parametrize("name", RUNS)
def test_runs(name, kind, device):
    model, inputs = RUNS[name]
    assert exhaust(kind, running(model, inputs, lambda: open_session(model, device, threads=1)))


@pytest.mark.faults(stand_in=True)
def test_a_lack_of_host_memory_does_not_choose_the_cpu():
    def scenario(attempt):
        engine = attempt(
            Engine, provider.LAYER.SerializeToString(), EngineOptions({"device": "auto"})
        )
        assert library.brazen_engine_property(engine.handle, b"device") == b"cuda:0"

    assert exhaust(MEMORY, scenario)


@on_devices(MEMORY)
def test_state_in_place(kind, device):
    model = stateful([UPDATE, node("ReduceSum", "next", "sum")], "next sum")
    expected = run_reference(model, {"state": STATE} | ROWS)
    values = placed(device, state=STATE, **ROWS)

    def scenario(attempt):
        session = attempt(open_session, model, device, threads=1)
        for _ in range(2):
            binding = attempt(run_bound, session, values, {"next": values["state"]})
            assert_same(attempt(binding.copy_outputs_to_cpu), expected)

    assert exhaust(kind, scenario)


@on_devices(MEMORY)
def test_a_run_that_overflows_and_repeats(kind, device):
    nodes = [node("MatMul", "x w", "h"), node("MatMul", "h w", "y")]
    x = np.full((2, 16), 2.0**14, np.float32)
    model = make_model(nodes, {"x": x}, weights={"w": np.ones((16, 16), np.float32)})
    options = {"precision": "fp16", "threads": 1}
    assert exhaust(kind, running(model, [x], lambda: open_session(model, device, **options)))


@pytest.mark.parametrize(("kind", "device"), list(map(on_stand_in, [MEMORY, DRIVER, DISK])))
def test_compiling_into_the_cache(kind, device, tmp_path):
    def open_cold():
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        return open_session(model, device, threads=1, cache_dir=tmp_path / "cache")

    def scenario(attempt):
        run(attempt)
        assert all(path.suffix == ".brazen-cache" for path in files_in(tmp_path))

    model = make_model([node("Softmax", "x", "y")], {"x": noise(2, 8)})
    run = running(model, [noise(2, 8)], open_cold)
    assert bool(exhaust(kind, scenario)) == (kind is not DISK)


@pytest.mark.parametrize(("kind", "device"), list(map(on_stand_in, [MEMORY, DRIVER])))
def test_timing_tactics(kind, device, tmp_path, monkeypatch):
    monkeypatch.setenv("BRAZEN_STANDIN_IDLE", "1")
    conv = node("Conv", "x w", "y", pads=[1] * 4)
    model = make_model([conv], {"x": noise(1, 64, 1, 1)}, weights={"w": noise(192, 64, 3, 3)})
    options = {"precision": "fp16", "kernels": "rtx", "opt_shapes": "x:1x64x12x16", "threads": 1}

    def scenario(attempt):
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        attempt(engine_files.build, model, device=device, cache_dir=tmp_path / "cache", **options)

    assert exhaust(kind, scenario)


@on_devices(MEMORY)
def test_building_an_engine_and_opening_it(kind, device, tmp_path):
    model, path = tmp_path / "model.onnx", tmp_path / "engine"
    onnx.save(copy.deepcopy(engine_files.MODEL), model, save_as_external_data=True)
    options = {"device": device, "threads": 1, "precision": "fp16", "fp32_nodes": "none"}
    options |= {"opt_shapes": "x:1x4x6x8"} | ({"architectures": 89} if device == "cuda" else {})
    x = engine_files.ramp(1, 4, 6, 8)
    run = running(model, [x], lambda: engine_files.load(path, device, threads=1))

    def scenario(attempt):
        attempt(engine_files.build, model, path, **options)
        run(attempt)

    assert exhaust(kind, scenario, tmp_path)


@slow
def test_the_operators():
    def scenario(attempt, name):
        attempt(node_cases.check_case, name, "cpu")

    seen = set()
    for name in node_cases.CASES:
        if not node_cases.with_known_failure(name).marks:
            exhaust(MEMORY, functools.partial(scenario, name=name), seen=seen)


@slow
@provider.needs_plugin
@on_devices(MEMORY)
def test_the_provider(kind, device, tmp_path):
    provider.ep_device(device)
    injection.watch(environment.built_library("brazen_onnxruntime"))
    # ONNX Runtime only logs a failure to choose nodes, and then finds nobody to run them.
    kind = kind._replace(message=kind.message + "|for EPContext.* node")
    context = tmp_path / "context.onnx"

    def compile_model():
        provider.compiler(provider.SPLIT, device, split=True).compile_to_file(str(context))

    def scenario(attempt):
        attempt(compile_model)
        run(attempt)

    run = running(
        provider.SPLIT, [noise(3, 24)], lambda: provider.open_provider(context, device, split=True)
    )
    assert exhaust(kind, scenario)


@provider.needs_plugin
def test_a_full_disk_keeps_a_context_model_and_its_side_file(tmp_path):
    provider.ep_device("cpu")
    injection.watch(environment.built_library("brazen_onnxruntime"))

    def compile_model():
        provider.compiler(provider.LAYER, "cpu").compile_to_file(str(tmp_path / "context.onnx"))

    assert exhaust(DISK, writing(compile_model, tmp_path), tmp_path)


# --- Language models ---


@pytest.fixture
def checkpoint(tmp_path):
    return checkpoints.save_checkpoint(tmp_path / "checkpoint", checkpoints.random_weights())


@pytest.mark.usefixtures("_own_allocator")
@pytest.mark.parametrize(
    ("kind", "device"), [pytest.param(ALLOCATOR, "cpu", id="allocator-cpu"), on_stand_in(DRIVER)]
)
def test_generating(kind, device, checkpoint):
    folder = checkpoints.convert(checkpoint, num_hidden_layers=1).parent
    weights, prompt = checkpoints.random_weights(), [5, 6]

    def logits_after(tokens):
        return checkpoints.expected_logits(weights, np.array([tokens]), layers=1)[0, -1]

    tokens = generators.greedy(logits_after, prompt, 4)
    logits = logits_after(tokens[:3]).astype(np.float32)

    def scenario(attempt):
        model = attempt(generators.open_model, folder, device, ends=[], threads=1)
        generator = attempt(genai.Generator, model, genai.GeneratorParams(model))
        attempt(generator.append_tokens, prompt)
        attempt(generator.generate_next_token)
        attempt(generator.generate_next_token)
        assert generator.get_sequence(0).tolist() == tokens
        attempt(generator.rewind_to, 3)
        assert_same(attempt(generator.get_logits)[0, 0], logits, atol=1e-4)
        assert_same(attempt(generator.get_output, "logits")[0, -1], logits, atol=1e-4)

    assert exhaust(kind, scenario)


@pytest.mark.usefixtures("_own_allocator")
def test_tokenizing_a_chat(tmp_path):
    save_chat_tokenizer(tmp_path)

    def scenario(attempt):
        tokenizer = attempt(genai.Tokenizer, tmp_path)
        text = attempt(tokenizer.apply_chat_template, [{"a": "aa a"}])
        assert text == "<s>" + '[["a", "aa a"]]' * 200
        ids = attempt(tokenizer.encode, text)
        assert attempt(tokenizer.decode, ids) == "<s>" + "a aa a" * 200
        stream = attempt(tokenizer.create_stream)
        assert "".join(attempt(stream.decode, token) for token in ids[:6]) == "<s>a aa a"

    assert exhaust(ALLOCATOR, scenario)


@pytest.mark.usefixtures("_own_allocator")
@slow
@pytest.mark.parametrize("experts", [False, True])
def test_converting(experts, tmp_path):
    weights, config = (
        checkpoints.random_mixtral() if experts else (checkpoints.random_weights(), {})
    )
    checkpoint = checkpoints.save_checkpoint(tmp_path / "checkpoint", weights, **config)

    def convert():
        checkpoints.convert(checkpoint, "int4", num_hidden_layers=1)

    assert exhaust(ALLOCATOR, writing(convert, tmp_path / "out"), tmp_path / "out")


# --- Quantization ---

NETWORK = make_model(
    [
        node("Conv", "x filters bias", "sums", pads=[1] * 4),
        node("Relu", "sums", "active"),
        node("Reshape", "active rows", "flat"),
        node("MatMul", "flat w", "y"),
    ],
    {"x": noise(1, 2, 4, 4)},
    {"y": noise(1, 16)},
    {"filters": noise(4, 2, 3, 3), "bias": noise(4), "rows": ints(-1, 64), "w": noise(64, 32)},
)


SAMPLES = [{"x": noise(1, 2, 4, 4, seed=seed)} for seed in range(2)]
ON_CPU = {"calibration_providers": ["CPUExecutionProvider"]}
QUANTIZERS = {
    "blocks": lambda *paths: write_quantized(*paths, ["external_data=on"]),
    "qdq": lambda *paths: write_quantized(*paths, ["form=qdq"]),
    "nf4": lambda *paths: write_quantized(*paths, ["form=nf4"]),
    "prepare": quantization.quant_pre_process,
    "dynamic": quantization.quantize_dynamic,
    "static": lambda *paths: quantization.quantize_static(*paths, SampleReader(SAMPLES), **ON_CPU),
    "percentile": lambda *paths: quantization.quantize_static(
        *paths,
        SampleReader(SAMPLES),
        calibrate_method=quantization.CalibrationMethod.Percentile,
        **ON_CPU,
    ),
}


@pytest.fixture
def paths(tmp_path):
    onnx.save(NETWORK, tmp_path / "model.onnx")
    (tmp_path / "out").mkdir()
    return tmp_path / "model.onnx", tmp_path / "out/model.onnx"


@pytest.mark.usefixtures("_own_allocator")
@slow
@pytest.mark.parametrize("name", QUANTIZERS)
def test_quantizing(name, paths):
    folder = paths[1].parent
    assert exhaust(ALLOCATOR, writing(lambda: QUANTIZERS[name](*paths), folder), folder)


@pytest.mark.usefixtures("_own_allocator")
@slow
def test_comparing_layers(paths):
    def compare():
        return quantization.layer_errors(*paths, SampleReader(SAMPLES), ["CPUExecutionProvider"])

    def scenario(attempt):
        assert attempt(compare) == expected

    QUANTIZERS["static"](*paths)
    expected = compare()
    assert exhaust(ALLOCATOR, scenario)
