"""A command that runs out of memory, of disk or of its GPU says so, and loses no file."""

import functools
import resource
import shutil

import numpy as np
import onnx
import pytest

import checkpoints
import png_files
import videos
from command_line import call, succeed
from injection import DISK, DRIVER, MEMORY, each_outcome, files_in, restore
from support import make_model, node, noise

pytestmark = pytest.mark.faults

UPSCALE = "upscale --model repeater.onnx --streams 1"
COMMANDS = {
    "run": "run model.onnx --input x=x.npy --output-dir out",
    "build": "build model.onnx -o out/engine --opt-shapes x:2x64",
    "trtexec": "--onnx=model.onnx --saveEngine=out/engine --optShapes=x:2x64 --skipInference",
    "png": f"{UPSCALE} in.png out/large.png",
    "jpeg": f"{UPSCALE} in.jpg out/large.jpg",
    "y4m": f"{UPSCALE} in.y4m out/large.y4m",
    "quantize": "quantize model.onnx -o out/model.onnx --external-data",
    "convert": "convert checkpoint -o out",
}
READ_JSON = ("quantize", "convert")  # see test_failures.py


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    nodes = [node("MatMul", "x w", "y"), node("Softmax", "y", "z")]
    model = make_model(nodes, {"x": noise(2, 64)}, "y z", {"w": noise(64, 64)})
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "x.npy", noise(2, 64))
    videos.save_repeater(folder / "repeater.onnx")
    (folder / "in.y4m").write_bytes(videos.encode(videos.noise_frames(3, 16, 12)))
    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 3))
    (folder / "in.png").write_bytes(
        png_files.encode(pixels, 8, before=png_files.chunk(b"gAMA", b"\0\0\xb1\x8f"))
    )
    succeed(*UPSCALE.split(), "in.png", "in.jpg", cwd=folder)
    checkpoints.save_checkpoint(folder / "checkpoint", checkpoints.random_weights())
    return folder


@pytest.fixture
def out(sources, tmp_path, monkeypatch):
    shutil.copytree(sources, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def command_of(name, device="cpu"):
    threads = [] if name == "trtexec" else ["--threads", 1]
    return functools.partial(call, *COMMANDS[name].split(), *threads, device=device)


def check(kind, name, out, device="cpu", kept=slice(None)):
    """Each run writes all that a good one does, or leaves the `kept` of those files alone."""
    command = command_of(name, device)
    assert command().returncode == 0
    new = files_in(out)
    old = dict.fromkeys(sorted(new)[kept], b"old")
    restore(out, old)
    failures = 0
    for process, files in each_outcome(kind, command, out):
        failures += process.returncode
        if name == "y4m" and process.returncode and kind is not DISK and files != old:
            ((path, video),) = files.items()  # the frames so far
            assert new[path].startswith(video)
            assert videos.decode(video).frames
        else:
            assert files == (old if process.returncode else new), process.stderr.decode()
    assert failures


@pytest.mark.faults(slow=True)
@pytest.mark.parametrize("name", [name for name in COMMANDS if name not in READ_JSON])
def test_out_of_memory(name, out):
    check(MEMORY, name, out)


@pytest.mark.faults(slow=True, stand_in=True)
@pytest.mark.parametrize("name", ["png", "y4m"])
def test_a_failing_driver(name, out):
    check(DRIVER, name, out, "cuda")


@pytest.mark.parametrize("name", COMMANDS)
def test_a_full_disk(name, out):
    check(DISK, name, out)


@pytest.mark.parametrize("name", ["run", "quantize", "convert"])
def test_a_full_disk_where_only_some_files_are_there(name, out):
    check(DISK, name, out, kept=slice(1, None, 2))


def test_a_full_disk_under_the_log_of_trtexec_is_a_warning(out):
    process = command_of("trtexec")(variables={"TRTEXEC_LOG_FILE": "/dev/full"})
    assert process.returncode == 0
    assert b"[W] the log in TRTEXEC_LOG_FILE is incomplete; free" in process.stderr
    assert (out / "engine").exists()


@videos.needs_ffmpeg
@pytest.mark.parametrize("name", ["large.mkv", "large.mp4"])
def test_a_full_disk_under_ffmpeg(name, out):
    words = [*UPSCALE.split(), "in.y4m", out / name, "--encode", "-c:v mpeg4"]
    succeed(*words)
    old = files_in(out)
    for room in (100, len(old[out / name]) - 1):
        limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
        process = call(*words, preexec_fn=limit)
        assert process.returncode == 1
        assert b"; check that the disk has room" in process.stderr
        assert files_in(out) == old
