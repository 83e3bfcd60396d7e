"""What is particular to Windows: the packages, paths, pipes, large files and NVIDIA's DLLs.

`make test-windows` runs these, and the suites that it names, in a Python for Windows under Wine.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import brazen
from brazen._library import library
from brazen.genai import Tokenizer
from checkpoints import assert_logits, expected_logits, random_weights, save_checkpoint
from command_line import port, refuse, save_model, succeed
from environment import BUILD, ROOT, WINDOWS
from support import node, noise, relative_error

pytestmark = pytest.mark.skipif(not WINDOWS, reason="it is for Windows; run `make test-windows`")

FOREIGN = "映像 é 🎬"
X = noise(2, 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, whose name is in no one code page."""
    folder = tmp_path / FOREIGN
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("BRAZEN_CACHE_DIR", str(folder / "cache"))
    save_model("relu.onnx", [node("Relu", "x", "y")], [port("x", X.shape)], [port("y", X.shape)])
    np.save("x.npy", X)
    return folder


def unpack(pattern, folder):
    (archive,) = (BUILD / "dist").glob(pattern)
    with zipfile.ZipFile(archive) as files:
        files.extractall(folder)
    return folder


def start(*words, **variables):
    environment = {**os.environ, **variables}
    return subprocess.run(words, capture_output=True, env=environment, encoding="utf-8", timeout=60)


def finish(*words, **variables):
    result = start(*words, **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


# --- The packages ---


def test_the_dll_exports_the_api_and_not_what_lies_beneath():
    declared = re.findall(r"\b(brazen_\w+)\(", (ROOT / "include/brazen.h").read_text())
    beneath = ["arena_release", "os_seconds", "json_object_put", "utf8proc_iterate"]
    assert [name for name in (*declared, *beneath) if not hasattr(library, name)] == beneath


def test_the_zip_builds_an_engine_with_trtexec(folder):
    home = unpack("*.zip", folder / "brazen")
    assert (home / "include/brazen.h").exists() and (home / "lib/brazen.lib").exists()
    engine, log = folder / f"{FOREIGN}.engine", folder / f"{FOREIGN}.log"
    words = "--fp16", f"--onnx={folder / 'relu.onnx'}", f"--saveEngine={engine}"
    finish(home / "trtexec.exe", *words, BRAZEN_DEVICE="cpu", TRTEXEC_LOG_FILE=str(log))
    assert "PASSED" in log.read_text(encoding="utf-8")
    (y,) = brazen.InferenceSession(engine).run(None, {"x": X})
    np.testing.assert_allclose(y, np.maximum(X, 0), rtol=1e-3)


def test_the_wheel_installs_and_sets_vapoursynth_up(folder, monkeypatch):
    (wheel,) = (BUILD / "dist").glob("*.whl")
    finish(sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "-t", "site", wheel)
    monkeypatch.delenv("BRAZEN_LIBRARY")
    monkeypatch.setenv("PYTHONPATH", str(folder / "site"))
    monkeypatch.setenv("PYTHONUTF8", "1")
    monkeypatch.setenv("VAPOURSYNTH_EXTRA_PLUGIN_PATH", str(folder / "plugins"))
    failed = start(sys.executable, "-m", "brazen", "inspect", f"{FOREIGN}.onnx")
    assert failed.returncode == 1 and f"'{FOREIGN}.onnx': no such file" in failed.stderr

    setup = sys.executable, "-m", "brazen.vapoursynth", "--plugin-dir", "plugins"
    finish(*setup, "install")
    finish(*setup, "install")
    assert "TensorRT" in finish(folder / "plugins/vsmlrt-cuda/trtexec.exe", "--help")
    script = "from vapoursynth import core; core.brazen.Model, core.trt.Model, core.trt_rtx.Model"
    finish(sys.executable, "-c", script)
    finish(*setup, "uninstall")
    assert not any((folder / "plugins").iterdir())


# --- Paths, pipes and large files ---


def test_pictures_in_a_folder_with_a_long_path(folder):
    deep = folder / ("a" * 200) / ("b" * 200)
    os.makedirs(rf"\\?\{deep}")
    with Image.open(ROOT / "examples/demo.png") as demo:
        small = demo.convert("RGB").crop((40, 40, 72, 64))
    for extension in ("png", "jpg"):
        small.save(rf"\\?\{deep}\{FOREIGN}.{extension}")
    succeed("upscale", deep, "large")
    for extension in ("png", "jpg"):
        with Image.open(f"large/{FOREIGN}.{extension}") as large:
            assert large.size == (64, 48)
            assert np.abs(np.asarray(large.reduce(2), int) - np.asarray(small)).mean() < 8


def test_pipes_carry_every_byte():
    shape = [1, 1, "height", "width"]
    save_model("same.onnx", [node("Identity", "x", "y")], [port("x", shape)], [port("y", shape)])
    frames = (b"FRAME\n" + bytes(range(256)) + b"\r\n\x1a\n" * 64) * 3
    video = b"YUV4MPEG2 W32 H16 F25:1 Ip A1:1 Cmono XCOLORRANGE=FULL\n" + frames
    words = BUILD / "brazen", "upscale", "-", "-", "--model", "same.onnx"
    result = subprocess.run(words, input=video, capture_output=True, timeout=60)
    assert result.stdout.partition(b"\n")[2] == frames, result.stderr


def test_weights_and_an_engine_of_over_2_gb(folder):
    count = 2**29 + 2**20
    with open("table.bin", "wb") as file:
        file.seek(4 * (count - 1))
        file.write(np.float32(7).tobytes())
    table = onnx.TensorProto(name="table", data_type=onnx.TensorProto.FLOAT, dims=[count])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    ports = [port("index", [2], onnx.TensorProto.INT64)], [port("y", [2])]
    model = onnx.load(save_model("large.onnx", [node("Gather", "table index", "y")], *ports))
    model.graph.initializer.append(table)
    (folder / "large.onnx").write_bytes(model.SerializeToString())
    try:
        succeed("build", "large.onnx", "-o", "large.engine")
        assert os.path.getsize("large.engine") > 4 * count
        (y,) = brazen.InferenceSession("large.engine").run(
            None, {"index": np.int64([0, count - 1])}
        )
        assert y.tolist() == [0, 7]
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.parametrize("location", [r"..\secret.bin", r"{}\secret.bin", r"\secret.bin"])
def test_external_data_stays_in_the_models_folder(location, folder):
    (folder.parent / "secret.bin").write_bytes(X.tobytes())
    model = onnx.load("relu.onnx")
    x = model.graph.initializer.add(name="x", data_type=onnx.TensorProto.FLOAT, dims=X.shape)
    x.data_location = onnx.TensorProto.EXTERNAL
    x.external_data.add(key="location", value=location.format(folder.parent))
    (folder / "thief.onnx").write_bytes(model.SerializeToString())
    assert "not a relative path inside the model's folder" in refuse("inspect", "thief.onnx")


def test_a_checkpoint_is_converted():
    weights = random_weights()
    succeed(
        "convert", save_checkpoint(Path(FOREIGN), weights), "-o", "模型", "-p", "fp32", "-e", "cpu"
    )
    assert_logits(Path("模型/model.onnx"), expected_logits(weights))


@pytest.mark.parametrize(
    "words", [["--bits", "8", "--external-data"], ["--static", "--calibration", "样本"]]
)
def test_a_model_is_quantized(words):
    x, weights = noise(4, 64), {"w": noise(64, 32, seed=1)}
    ports = [port("x", x.shape)], [port("y", [4, 32])]
    save_model("product.onnx", [node("MatMul", "x w", "y")], *ports, weights=weights)
    os.mkdir("样本")
    np.save(f"样本/{FOREIGN}.npy", x)
    succeed("quantize", "product.onnx", "-o", f"{FOREIGN}.onnx", *words)
    (y,) = brazen.InferenceSession(f"{FOREIGN}.onnx").run(None, {"x": x})
    assert 1e-4 < relative_error(y, x @ weights["w"]) < 2e-2


def test_a_tokenizer_normalizes_with_utf8proc_and_splits_with_pcre2(folder):
    tokens = ["映", "像", "é", "1", "像1", "映像"]
    merges = [["像", "1"], ["映", "像"]]  # the first would win, were the words not split
    model = {
        "type": "BPE",
        "vocab": {token: id for id, token in enumerate(tokens)},
        "merges": merges,
    }
    split = {
        "type": "Split",
        "pattern": {"Regex": r"\p{L}+"},
        "behavior": "Isolated",
        "invert": False,
    }
    parts = {"normalizer": {"type": "NFC"}, "pre_tokenizer": split, "decoder": {"type": "Fuse"}}
    (folder / "tokenizer.json").write_text(json.dumps({"model": model, **parts}))
    tokenizer = Tokenizer(folder)
    assert tokenizer.encode("映像1e\u0301").tolist() == [5, 3, 2]
    assert tokenizer.decode([5, 3, 2]) == "映像1é"


# --- NVIDIA's DLLs ---


def place(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(BUILD / "standin" / name, folder)


@pytest.fixture
def run_on_gpu(folder, monkeypatch):
    """Runs a model with a copy of the command in site/brazen, and the driver on the PATH."""
    place("nvcuda.dll", folder / "system")
    monkeypatch.setenv("PATH", str(folder / "system"), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_PATH", str(folder / "toolkit"))
    (folder / "site/brazen").mkdir(parents=True)
    command = shutil.copy(BUILD / "brazen.exe", folder / "site/brazen")
    words = "run", "relu.onnx", "--input", "x=x.npy", "--output-dir", "out", "--device", "cuda"
    return lambda **variables: start(command, *words, **variables)


@pytest.mark.parametrize(
    "home", ["system", "site/brazen", "site/nvidia/cu13/bin/x86_64", "toolkit/bin/x64"]
)
def test_nvrtc_is_found(home, folder, run_on_gpu):
    place("nvrtc64_130_0.dll", folder / home)
    result = run_on_gpu()
    assert result.returncode == 0, result.stderr
    assert "the driver loads the stand-in's code" in result.stdout


def test_the_doctor_says_which_nvrtc_it_finds(folder, run_on_gpu):
    place("nvrtc64_130_0.dll", folder / "toolkit/bin")
    report = finish(BUILD / "brazen", "doctor", "--device", "cuda")
    assert f"{FOREIGN}/toolkit/bin/nvrtc64_130_0.dll" in report
    assert "ok       cache" in report and "ok       PCRE2" in report


def test_missing_dlls_are_named_and_not_taken_from_the_working_folder(folder, run_on_gpu):
    for name in ("nvcuda.dll", "nvrtc64_130_0.dll"):
        place(name, folder)
    assert "no NVIDIA driver was found (nvcuda.dll)" in run_on_gpu(PATH="C:\\").stderr
    assert "too old, at CUDA 11.8" in run_on_gpu(BRAZEN_STANDIN_DRIVER="11080").stderr
    assert "(nvrtc64_120_0.dll)" in run_on_gpu(BRAZEN_STANDIN_DRIVER="12080").stderr
    assert "(nvrtc64_130_0.dll)" in run_on_gpu().stderr
