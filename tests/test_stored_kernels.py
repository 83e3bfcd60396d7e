"""The compiled kernels in an engine file."""

import os
import random
import subprocess
import time

import numpy as np
import onnx
import pytest

from command_line import call, succeed
from engine_files import KEPT, KERNELS_PART, MODEL, build, flipped, load, parts_of, ramp
from marks import needs_stand_in
from support import assert_same, make_model, node, run_reference

pytestmark = pytest.mark.usefixtures("gpu")

RANGE = {"min_shapes": "x:1x4x1x1", "opt_shapes": "x:1x4x6x8", "max_shapes": "x:1x4x40x70"}
SIZES = [(1, 1), (6, 8), (40, 70)]
# A driver for CUDA 12 cannot use the stand-in's NVRTC, which is version 13.
NO_NVRTC = {"BRAZEN_STANDIN_DRIVER": "12080"}


@pytest.fixture
def run_cold(tmp_path):
    """Runs an engine with no cache, checks the result, and gives the log."""

    def run(engine, size=(6, 8), *words, model=MODEL, channels=4, fails=False, **variables):
        x = ramp(1, channels, *size)
        np.save(tmp_path / "x.npy", x)
        (tmp_path / "engine").write_bytes(engine)
        words = ["engine", "--input=x.npy", "--output-dir=.", "--verbose", *words]
        variables |= {"BRAZEN_CACHE_DIR": str(tmp_path / "engine" / "no folder")}
        process = call("run", *words, device="cuda", variables=variables, cwd=tmp_path)
        assert process.returncode == fails, process.stderr.decode()
        if not fails:
            assert_same(np.load(tmp_path / "output_0.npy"), run_reference(model, {"x": x})[0], 1e-3)
        return process.stderr.decode()

    return run


@pytest.fixture(scope="module")
def engine():
    return build(device="cuda", precision="fp16", **RANGE)


@pytest.mark.parametrize("size", SIZES)
def test_min_opt_and_max_need_no_compiler(engine, run_cold, size):
    assert "compiled" not in run_cold(engine, size, **NO_NVRTC)


@pytest.mark.parametrize(("choice", "compiles"), [("use", False), ("ignore", True)])
def test_stored_kernels_can_be_ignored(engine, tmp_path, choice, compiles):
    session = load(engine, "cuda", stored_kernels=choice, cache_dir=tmp_path)
    session.run(None, {"x": ramp(1, 4, 6, 8)})
    assert any(tmp_path.iterdir()) == compiles


def test_an_engine_that_is_built_again_keeps_its_kernels(engine, run_cold):
    assert "compiled" not in run_cold(build(engine, device="cuda"))


def test_damaged_kernels_are_rebuilt(engine, run_cold):
    (part,) = parts_of(engine, KERNELS_PART)
    log = run_cold(flipped(engine, part.offset + part.size // 2))
    assert "the engine's kernels are damaged, so they are rebuilt" in log
    assert "compiled" in log


def test_the_kernels_of_an_earlier_release_do_no_harm(run_cold):
    run_cold((KEPT / "version_1.engine").read_bytes(), (6, 8), "--io-type=model")


@needs_stand_in
def test_another_gpus_kernels_are_rebuilt(engine, run_cold):
    log = run_cold(engine, BRAZEN_STANDIN_ARCHITECTURE="89")
    assert "are for other GPUs, so they are rebuilt for sm_89" in log


@needs_stand_in
def test_any_other_kernel_needs_nvrtc_and_the_error_says_so(engine, run_cold):
    log = run_cold(engine, (6, 8), "--fp32", fails=True, **NO_NVRTC)
    if "cuModuleLoadData" in log:
        pytest.skip("this machine has NVRTC 12")
    assert "the engine lacks a kernel for these shapes and this GPU: no NVRTC" in log


def test_kernels_compiled_without_the_gpu_serve_it(engine, run_cold):
    (part,) = parts_of(engine, KERNELS_PART)
    blind = build(precision="fp16", architectures=part.architecture, **RANGE)
    assert "compiled" not in run_cold(blind, SIZES[-1])


@needs_stand_in
def test_named_architectures_need_no_gpu(run_cold):
    engine = build(precision="fp16", architectures="sm_86, 8.9,86", **RANGE)
    assert [part.architecture for part in parts_of(engine, KERNELS_PART)] == [86, 89]
    for architecture, size in zip(("86", "89", "89"), SIZES, strict=True):
        log = run_cold(engine, size, BRAZEN_STANDIN_ARCHITECTURE=architecture, **NO_NVRTC)
        assert "compiled" not in log


def test_each_architecture_reports_progress_and_can_cancel(tmp_path):
    shares = []

    def cancel_at_min(stage, done):
        assert stage == "compiling"
        shares.append(done)
        if len(shares) == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build(precision="fp16", architectures="86,89", progress=cancel_at_min, **RANGE)
    assert shares == pytest.approx([0, 0.1, 0.2, 0.3, 0.4])

    onnx.save(MODEL, tmp_path / "model.onnx")
    result = call("build", "model.onnx", "-o", "engine", "--architectures=86", cwd=tmp_path)
    assert b" 0% compiling" in result.stderr


def test_timed_tactics_are_stored_and_not_timed_again(run_cold, tmp_path):
    weights = {"filters": ramp(32, 32, 3, 3)}
    nodes = [node("Conv", "x filters", "y", pads=[1] * 4)]
    model, size = make_model(nodes, {"x": ramp(1, 32, 1, 1)}, None, weights), (40, 56)
    onnx.save(model, tmp_path / "model.onnx")
    words = ["model.onnx", "-o", "tuned", "--fp16", "--verbose", "--shapes=1x32x40x56"]
    variables = {"BRAZEN_CACHE_DIR": str(tmp_path / "cache")}
    built = call("build", *words, device="cuda", variables=variables, cwd=tmp_path)
    assert b"is the fastest of" in built.stderr
    log = run_cold((tmp_path / "tuned").read_bytes(), size, model=model, channels=32)
    assert "compiled" not in log
    assert "fastest" not in log


def test_eight_builds_share_a_cache_that_killed_ones_have_used(command, run_cold, tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    variables = os.environ | {"BRAZEN_CACHE_DIR": str(tmp_path / "cache")}

    def start(name):
        words = ["build", "model.onnx", "-o", name, "--device=cuda", "--fp16", "--shapes=1x4x6x8"]
        return subprocess.Popen([command, *words], cwd=tmp_path, env=variables)

    run_cold(build(precision="fp16"))  # so that no kill orphans the stand-in's slow compiler
    chance = random.Random(0)
    for _ in range(8):
        with start("killed") as process:
            time.sleep(chance.uniform(0, 0.02))
            process.kill()
    for entry in list((tmp_path / "cache").glob("*"))[::2]:
        entry.unlink()
    names = ["same"] * 4 + list("abcd")
    assert [process.wait() for process in [start(name) for name in names]] == [0] * 8
    for name in set(names):
        assert "compiled" not in run_cold((tmp_path / name).read_bytes())
    cached = {"BRAZEN_CACHE_DIR": variables["BRAZEN_CACHE_DIR"]}
    succeed(
        "run",
        "model.onnx",
        "--fp16",
        "--input=x.npy",
        "--output-dir=.",
        device="cuda",
        variables=cached,
        cwd=tmp_path,
    )
    assert_same([np.load(tmp_path / "output_0.npy")], run_reference(MODEL, {"x": ramp(1, 4, 6, 8)}))
