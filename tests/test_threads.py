"""Threads that share engines, caches and pools. `make test-threads` adds ThreadSanitizer."""

import subprocess

import numpy as np
import onnx
import pytest

import checkpoints
import videos
from command_line import succeed
from environment import EMULATED_BUILD, EMULATOR
from injection import files_in
from support import make_model, node, noise
from tokenizer_files import save_chat_tokenizer

pytestmark = pytest.mark.skipif(
    not (EMULATED_BUILD / "concurrent_use").exists(), reason="concurrent_use is not built"
)


def execute(program, *words):
    command = [*EMULATOR, EMULATED_BUILD / program, *map(str, words)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert process.returncode == 0, process.stderr


@pytest.fixture(autouse=True)
def _cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAZEN_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def checkpoint(tmp_path):
    return checkpoints.save_checkpoint(tmp_path / "checkpoint", checkpoints.random_weights())


def test_contexts_share_an_engine(device, stand_in, tmp_path):
    width = 16 if stand_in else 64
    nodes = [
        node("Mul", "filters gain", "scaled"),
        node("Conv", "x scaled", "sums", pads=[1] * 4),
        node("Softmax", "sums", "shares"),
        node("MatMul", "shares sums", "mixed"),
        node("ReduceMax", "sums", "most", keepdims=0),
        node("NonZero", "most", "places"),
    ]
    weights = {"filters": noise(width, 16, 3, 3), "gain": np.float32(0.1)}
    model = make_model(nodes, {"x": noise(1, 16, 1, 1)}, "mixed places", weights)
    onnx.save(model, tmp_path / "model.onnx")
    options = ["device", device, "threads", 3, "precision", "fp32", "max_shapes", "x:1x16x24x24"]
    options += ["min_shapes", "x:1x16x8x8"]
    execute("concurrent_use", "engine", tmp_path / "model.onnx", *options)


def test_generators_share_a_model(device, checkpoint):
    precision = "int4" if device == "cpu" else "fp32"
    folder = checkpoints.convert(checkpoint, precision, num_hidden_layers=1).parent
    options = ["device", device, "threads", 3, "precision", "fp32"]
    execute("concurrent_use", "generator", folder, *options)


def test_streams_share_a_tokenizer(tmp_path):
    execute("concurrent_use", "tokenizer", save_chat_tokenizer(tmp_path))


@pytest.mark.parametrize("tiles", [[], ["--tile", 16]], ids=["whole", "tiled"])
def test_the_video_pipeline(device, tiles, tmp_path):
    source, model = tmp_path / "in.y4m", videos.save_repeater(tmp_path / "model.onnx")
    source.write_bytes(videos.encode(videos.noise_frames(12, 40, 24)))
    words = ["--model", model, "--device", device, *tiles]
    execute("brazen", "upscale", source, tmp_path / "out.y4m", *words, "--streams", 3)
    succeed("upscale", source, tmp_path / "alone.y4m", *words, "--streams", 1)
    assert (tmp_path / "out.y4m").read_bytes() == (tmp_path / "alone.y4m").read_bytes()


def test_the_converter(checkpoint, tmp_path):
    words = ["convert", checkpoint, "-o", tmp_path / "out", "--threads"]
    succeed(*words, 1)
    alone = files_in(tmp_path / "out")
    execute("brazen", *words, 3)
    assert files_in(tmp_path / "out") == alone
