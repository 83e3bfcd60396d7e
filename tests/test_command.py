"""The command line itself, `bench` and `inspect`, and the failures that all commands share."""

import json
import os
import re
import shlex
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from command_line import call, port, refuse, save_model, succeed
from environment import GPU, ROOT, owns_gpu
from support import make_graph, make_model, node

COMMANDS = ["upscale", "run", "bench", "build", "inspect"]
HOSTILE = 'a"\\\x1b[2J\n\u009b\u202eé'


def save_conv(path, name="conv"):
    nodes = [
        node("Conv", "in:0 filters", "sums", name=name, pads=[1] * 4),
        node("Relu", "sums", "y", name="relu"),
    ]
    inputs, outputs = [port("in:0", [1, 3, "height", None])], [port("y", [1, 8, None, None])]
    weights = {"filters": np.ones((8, 3, 3, 3), np.float32)}
    return save_model(path, nodes, inputs, outputs, weights=weights)


@pytest.fixture
def conv(tmp_path):
    return save_conv(tmp_path / "conv.onnx")


def bench(model, *words, **options):
    return json.loads(succeed("bench", model, "--json", "--seconds=0.01", *words, **options))


@pytest.mark.parametrize("name", [*COMMANDS, "convert", "generate", "chat", "quantize", "doctor"])
def test_help_has_an_example_and_only_documented_options(name):
    page = succeed(name, "--help")
    example = re.search(r"example:\n  (.*)", page)[1]
    assert example in succeed("--help")
    assert succeed(*shlex.split(example)[1:], "-h") == page
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert [option for option in re.findall(r"  (--\S+)", page) if option not in manual] == []


@pytest.mark.parametrize(
    ("module", "typo", "meant"),
    [("vapoursynth", "--no-rtr", "--no-trt"), ("genai.models.builder", "--ouput=a", "--output")],
)
def test_python_s_commands_have_an_example_and_suggestions_too(module, typo, meant):
    def start(word):
        words = sys.executable, "-m", f"brazen.{module}", word
        variables = os.environ | {"PYTHONPATH": str(ROOT / "python")}
        return subprocess.run(words, capture_output=True, text=True, env=variables, check=False)

    assert f"example:\n  python -m brazen.{module} " in start("--help").stdout
    assert f"did you mean '{meant}'?" in start(typo).stderr


def test_version():
    assert re.fullmatch(r"brazen \d+\.\d+\.\d+\n", succeed("--version"))
    assert succeed("bench", "--version") == succeed("--version")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", "no command given"),
        ("upscael a b", "did you mean 'upscale'?"),
        ("trtexc", "did you mean 'trtexec'?"),
        ("frobnicate", "unknown command 'frobnicate'"),
        ("bench m --shpaes=a:1", "did you mean '--shapes'?"),
        ("bench m -fp16", "did you mean '--fp16'?"),
        ("bench m --fp61", "did you mean '--fp16'?"),
        ("run m --output x", "did you mean '--output-dir'?"),
        ("run m --seconds 1", "see 'brazen run --help'"),
        ("bench", "MODEL is missing"),
        ("upscale in.png", "OUT is missing"),
        ("inspect a b", "'b' is one word too many"),
        ("bench m --shapes", "--shapes needs a value"),
        ("bench m --shapes --json", "--shapes needs a value"),
        ("bench m --json=yes", "--json takes no value"),
        ("bench m --seconds nan", "'nan' is no duration"),
        ("bench m --device tpu", "tpu"),
        ("bench m --threads=-1", "--threads"),
        ("run m", "--output-dir"),
        ("inspect -- --absent.onnx", "'--absent.onnx': no such file"),
    ],
)
def test_refuses_a_wrong_command_line(line, expected):
    assert expected in refuse(*line.split())


def test_bench_reports_the_time_and_each_kernel(conv, device):
    report = bench(conv, "--shapes", "in:0:1x3x16x24", "--profile", device=device)
    assert report["device"].startswith(device)
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["max_ms"]
    assert 0 < report["context_seconds"] < report["first_result_seconds"]
    assert report["runs"] >= 3
    if device == "cpu" or owns_gpu():
        assert report["device_memory_bytes"] >= 4 * 8 * 16 * 24
    (kernel,) = report["kernels"]
    assert sorted(kernel["nodes"]) == ["conv", "relu"]
    operations = kernel["tflops"] * 1e12 * kernel["ms"] / 1e3
    assert operations == pytest.approx(2 * 8 * 27 * 16 * 24, rel=1e-3)


def test_bench_prints_a_table(conv):
    page = succeed("bench", conv, "--shapes=1x3x8x8", "--seconds", "0.01", "--profile")
    assert re.search(r"TFLOP/s +GB/s +tactic +nodes\n +0 .*conv", page)
    assert re.search(r"^median +\d+\.\d+ ms", page, re.MULTILINE)


def test_no_fusion_gives_each_step_a_kernel(conv):
    assert len(bench(conv, "--shapes=1x3x8x8", "--profile", "--no-fusion")["kernels"]) >= 2


@pytest.mark.parametrize(
    "spec",
    [
        "in:0:1x3x5x7",
        "'in:0':1x3x5x7",
        "in*:1x3x5x7",
        "*:0:1x3x5x7",
        "in:0:1x3x5x7,*:1x3x9x9",
        '"in:0":1x3x5x7',
        '"in:0:1x3x5x7,*:1x3x9x9"',
        "\"'in:0':1x3x5x7\"",
        "'in:0:1x3x5x7'\r",
    ],
)
def test_shape_specs(conv, spec):
    (kernel,) = bench(conv, "--shapes", spec, "--profile")["kernels"]
    assert kernel["tflops"] * 1e9 * kernel["ms"] == pytest.approx(2 * 8 * 27 * 5 * 7, rel=1e-3)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("input:1x3x8x8", "no input 'input'; use 'in:0'"),
        ("in:0:1x3x8x", "is no shape"),
        ("in:0:1x3x-1x8", "is no shape"),
        ("in:0:1x3x99999999999999999999x8", "is no shape"),
        ("in:0:1x3x4000000000x4000000000", "does not fit in memory"),
        ("in:0:1x4x8x8", "1x4x8x8"),
        ("in:0:scalar", "scalar"),
    ],
)
def test_refuses_a_wrong_shape(conv, spec, expected):
    assert expected in refuse("bench", conv, "--shapes", spec)


def test_a_free_extent_becomes_one_with_a_warning(conv):
    result = call("bench", conv, "--seconds=0.01")
    assert result.returncode == 0
    assert b"warning: input 'in:0' has free extents, so it runs as 1x3x1x1" in result.stderr


def test_random_integers_are_valid_indices(tmp_path):
    nodes, weights = [node("Gather", "table ids", "y")], {"table": np.ones((2, 4), np.float32)}
    ports = [port("ids", [500], TensorProto.INT64)], [port("y", None)]
    model = save_model(tmp_path / "model.onnx", nodes, *ports, weights=weights)
    assert bench(model)["median_ms"] > 0


def test_model_text_stays_text(tmp_path):
    model = save_conv(tmp_path / "model.onnx", HOSTILE + "??")
    model.write_bytes(model.read_bytes().replace(b"??", b"\xff\xc3"))
    (kernel,) = bench(model, "--shapes=1x3x8x8", "--profile")["kernels"]
    assert HOSTILE + "\ufffd\ufffd" in kernel["nodes"]
    page = succeed("inspect", model, "--shapes=1x3x8x8")
    assert 'a"\\\\u001b[2J\\u000a\\u009b\\u202eé\\xff\\xc3' in page
    assert refuse("bench", model, "--shapes", f"{HOSTILE}:1").isprintable()


def test_inspect(conv):
    page = succeed("inspect", conv)
    assert re.search(r"inputs\n  in:0 +float32 1x3x<height>x\?\n", page)
    assert re.search(r"outputs\n  y +float32 1x8x\?x\?\n", page)
    assert page.endswith("operators\n       1  Conv\n       1  Relu\n")
    with_kernels = succeed("inspect", conv, "--shapes=1x3x8x8")
    assert with_kernels.startswith(page)
    assert re.search(r"\n +0 .*conv(.|\n)*MB of weights", with_kernels)


@pytest.fixture
def unsupported(tmp_path):
    known, unknown = (make_graph([node(name, "a", "b")]) for name in ("Abs", "Odd"))
    nodes = [
        node("Splat", "x", "s", domain="acme"),
        node("Twice", "s", "a", domain="acme"),
        node("If", "c", "y", then_branch=known, else_branch=unknown),
    ]
    model = make_model(nodes, {"x": np.float32(0), "c": np.True_})
    model.opset_import.append(helper.make_opsetid("acme", 1))
    body = [node("Abs", "p", "q")]
    model.functions.append(
        helper.make_function("acme", "Twice", "p", "q", body, model.opset_import)
    )
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_inspect_marks_unsupported_operators(unsupported):
    lines = succeed("inspect", unsupported).partition("operators\n")[2].splitlines()
    assert [" ".join(line.split()) for line in lines] == [
        "2 Abs",
        "1 If",
        "1 Odd (unsupported)",
        "1 acme.Splat (unsupported)",
        "1 acme.Twice (function)",
    ]


def test_one_message_lists_all_unknown_operators(unsupported):
    message = refuse("bench", unsupported)
    assert "Splat" in message
    assert "Odd" in message


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.parametrize("cause", ["truncated", "not an ONNX model"])
def test_refuses_a_file_that_is_no_model(conv, tmp_path, name, cause):
    demo = ROOT / "examples" / "demo.png"
    conv.write_bytes(conv.read_bytes()[:500] if cause == "truncated" else demo.read_bytes())
    words = {"upscale": [demo, "out.png", "--model"], "run": ["--output-dir=out"]}.get(name, [])
    message = refuse(name, *words, conv, cwd=tmp_path)
    assert str(conv) in message
    assert cause in message
    assert list(tmp_path.iterdir()) == [conv]


def test_only_auto_falls_back_to_the_cpu(conv):
    hidden = {"LD_LIBRARY_PATH": "", "CUDA_VISIBLE_DEVICES": ""}
    words = ["bench", conv, "--shapes=1x3x8x8", "--seconds=0.01", "--json"]
    assert re.search("driver|GPU", refuse(*words, "--device=cuda", variables=hidden))
    result = call(*words, "--device=auto", variables=hidden)
    assert json.loads(result.stdout)["device"] == "cpu"
    assert b"running on the CPU" in result.stderr


@pytest.mark.skipif(GPU != "stand-in", reason="only the stand-in can play other GPUs")
@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("ARCHITECTURE", "61", "too old"),
        ("DRIVER", "11040", "driver"),
        ("MEGABYTES", "1", "memory"),
        ("DRIVER", "12080", "no NVRTC"),  # this driver cannot use the stand-in's, which is 13
    ],
)
def test_refuses_a_gpu_that_will_not_do(tmp_path, name, value, cause):
    words = ["upscale", ROOT / "examples" / "demo.png", tmp_path / "out.png"]
    variables = {f"BRAZEN_STANDIN_{name}": value, "BRAZEN_CACHE_DIR": str(tmp_path / "cache")}
    message = refuse(*words, device="cuda", variables=variables)
    if cause == "no NVRTC" and "cuModuleLoadData" in message:
        pytest.skip("this machine has NVRTC 12")
    assert cause in message
    assert [path for path in tmp_path.iterdir() if path.name != "cache"] == []
