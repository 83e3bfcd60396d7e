"""The CUDA runtime: its messages, its caches, and its graphs."""

import ctypes
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import brazen
import environment
from marks import needs_stand_in
from support import assert_same, check, make_model, node, noise, open_session, run_reference

NODES = [
    node("MatMul", "x w", "product"),
    node("Softmax", "product", "shares"),
    node("MatMul", "shares w", "y"),
]
MODEL = make_model(NODES, {"x": noise(1, 24)}, weights={"w": noise(24, 24)})


def expected_for(x):
    return run_reference(MODEL, {"x": x})[0]


@pytest.fixture
def run_command(command, tmp_path):
    """Runs MODEL with the command, which has a cache of its own, and gives the process."""
    onnx.save(MODEL, tmp_path / "model.onnx")

    def start(device="cuda", rows=5, program=command, **variables):
        np.save(tmp_path / "x.npy", noise(rows, 24))
        words = [program, "run", "model.onnx", "--input", "x=x.npy", "--output-dir", ".", "--fp32"]
        variables = os.environ | {"BRAZEN_CACHE_DIR": str(tmp_path / "cache")} | variables
        process = subprocess.run(
            [*words, "--device", device, "--verbose"],
            cwd=tmp_path,
            env=variables,
            capture_output=True,
            text=True,
            check=False,
        )
        if process.returncode == 0:
            assert_same(np.load(tmp_path / "output_0.npy"), expected_for(noise(rows, 24)))
        return process

    return start


# --- Messages ---


@needs_stand_in
@pytest.mark.parametrize(
    ("settings", "cause", "remedy"),
    [
        ({"BRAZEN_STANDIN_GPUS": "0"}, "finds no GPU", "CUDA_VISIBLE_DEVICES"),
        ({"device": "cuda:3"}, "no GPU cuda:3, as the driver finds 1", "choose a number"),
        ({"BRAZEN_STANDIN_ARCHITECTURE": "61"}, "compute capability 6.1", "7.5 or later"),
        ({"BRAZEN_STANDIN_DRIVER": "11080"}, "too old, at CUDA 11.8", "545 or later"),
        (
            {"BRAZEN_STANDIN_MEGABYTES": "5", "rows": 50000},
            "4.8 MB more are needed, and the GPU stand-in has 0.8 MB free",
            "smaller inputs",
        ),
    ],
)
def test_an_unfit_gpu_gets_a_cause_and_a_remedy(run_command, settings, cause, remedy):
    process = run_command(**settings)
    assert process.returncode == 1
    message = process.stderr.splitlines()[-1]
    assert cause in message
    assert remedy in message.split(cause)[1].split("; ", 1)[1]


def test_without_a_driver_only_auto_takes_the_cpu(run_command, tmp_path):
    (tmp_path / "libcuda.so.1").touch()  # hides any other
    refused = run_command("cuda", LD_LIBRARY_PATH=str(tmp_path))
    assert refused.returncode == 1
    assert "no NVIDIA driver was found (libcuda.so.1); install" in refused.stderr
    accepted = run_command("auto", LD_LIBRARY_PATH=str(tmp_path))
    assert accepted.returncode == 0
    assert "no NVIDIA driver" in accepted.stderr


@needs_stand_in
def test_nvrtc_is_needed_only_while_the_cache_is_cold(run_command):
    # A driver for CUDA 12 cannot use the stand-in's NVRTC, which is version 13.
    cold = run_command(BRAZEN_STANDIN_DRIVER="12080")
    if "no NVRTC" not in cold.stderr and "cuModuleLoadData" in cold.stderr:
        pytest.skip("this machine has NVRTC 12")
    assert cold.returncode == 1
    assert "no NVRTC for this driver was found (libnvrtc.so.12)" in cold.stderr
    assert "nvidia-cuda-nvrtc-cu12" in cold.stderr
    assert run_command().returncode == 0
    assert run_command(BRAZEN_STANDIN_DRIVER="12080").returncode == 0


@needs_stand_in
@pytest.mark.parametrize("folder", ["brazen", "nvidia/cuda_nvrtc/lib", "toolkit/lib64"])
def test_nvrtc_is_found_off_the_loaders_path(run_command, command, tmp_path, folder):
    for needed in ("brazen", folder):
        (tmp_path / needed).mkdir(parents=True, exist_ok=True)
    shutil.copy(environment.STAND_IN / "libnvrtc.so.13", tmp_path / folder / "libnvrtc.so.12")
    process = run_command(
        program=shutil.copy(command, tmp_path / "brazen"),
        BRAZEN_STANDIN_DRIVER="12080",
        CUDA_HOME=str(tmp_path / "toolkit"),
    )
    assert process.returncode == 0, process.stderr


@needs_stand_in
def test_an_nvrtc_older_than_the_gpu_is_named(run_command):
    process = run_command(BRAZEN_STANDIN_ARCHITECTURE="990")
    assert process.returncode == 1
    assert "older than this GPU (sm_990); update" in process.stderr


# --- Caches ---


@pytest.mark.usefixtures("gpu")
def test_a_spoilt_cache_is_rebuilt(run_command, tmp_path):
    assert "compiled" in run_command().stderr
    assert "compiled" not in run_command().stderr
    for entry in (tmp_path / "cache").rglob("*"):
        if entry.is_file():
            entry.write_bytes(entry.read_bytes()[:-9])
    again = run_command()
    assert again.returncode == 0
    assert "compiled" in again.stderr


@needs_stand_in
def test_the_cache_tells_architectures_apart(run_command, events):
    run_command()
    compiled = events()["compile"]
    assert compiled > 0
    assert run_command().returncode == 0
    assert not events()["load"]
    assert run_command(BRAZEN_STANDIN_ARCHITECTURE="75").returncode == 0
    assert events()["compile"] == compiled


@needs_stand_in
def test_a_new_size_compiles_nothing(events, tmp_path):
    session = open_session(MODEL, "cuda", cache_dir=tmp_path / "cache")
    session.run(None, {"x": noise(67, 24)})
    assert events()["compile"] > 0
    for rows in (69, 75, 91, 113):
        x = noise(rows, 24)
        assert_same(session.run(None, {"x": x})[0], expected_for(x))
    assert events()["compile"] == 0


def test_threads_share_the_first_compilation(gpu, tmp_path):
    session = open_session(MODEL, gpu, cache_dir=tmp_path)
    inputs = [noise(rows, 24) for rows in range(33, 49)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda x: session.run(None, {"x": x})[0], inputs))
    assert_same(outputs, [expected_for(x) for x in inputs])


def test_like_layers_keep_their_own_weights_and_geometry(gpu):
    layers = [{"pads": [1, 1, 1, 1]}] * 2 + [{"pads": [2, 0, 0, 2]}, {"pads": [1, 1, 1, 1]}]
    nodes = [node("Conv", f"x{n} w{n}", f"x{n + 1}", **layer) for n, layer in enumerate(layers)]
    weights = {f"w{n}": noise(4, 4, 3, 3, seed=n) / 6 for n in range(len(layers))}
    check(nodes, {"x0": noise(1, 4, 9, 9)}, gpu, weights=weights)


# --- Graphs, streams and contexts ---


def test_a_graph_follows_alternating_addresses(gpu, events):
    session = open_session(MODEL, gpu)
    binding = session.io_binding()
    sources = [brazen.OrtValue.ortvalue_from_numpy(noise(7, 24), gpu) for _ in range(2)]
    targets = [brazen.OrtValue.ortvalue_from_numpy(noise(7, 24), gpu) for _ in range(3)]
    for turn in range(8):
        x = noise(7, 24, seed=turn)
        sources[turn % 2].update_inplace(x)
        binding.bind_ortvalue_input("x", sources[turn % 2])
        binding.bind_ortvalue_output("y", targets[turn % 3])
        events()
        session.run_with_iobinding(binding)
        done = events()
        assert_same(targets[turn % 3].numpy(), expected_for(x))
        if environment.GPU == "stand-in" and turn > 0:
            assert done == (
                {"replay": 1, "update": 2} if turn > 1 else {"instantiate": 1, "replay": 1}
            )


@pytest.fixture
def caller(gpu):
    """The driver, the primary context and a stream, as another library in the process has them."""
    cuda = ctypes.CDLL(f"lib{gpu}.so.1")
    context, stream = ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    cuda.cuCtxPushCurrent_v2(context)
    assert cuda.cuStreamCreate(ctypes.byref(stream), 1) == 0
    cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
    return cuda, context, stream


def test_it_works_on_a_callers_stream_and_restores_the_context(caller):
    cuda, _, stream = caller
    before, after = ctypes.c_void_p(), ctypes.c_void_p()
    cuda.cuCtxGetCurrent(ctypes.byref(before))
    for handle in (stream.value, 1):  # the second is the legacy default stream
        session = open_session(MODEL, "cuda", user_compute_stream=handle)
        for seed in range(3):
            x = noise(7, 24, seed=seed)
            assert_same(session.run(None, {"x": x})[0], expected_for(x))
    cuda.cuCtxGetCurrent(ctypes.byref(after))
    assert after.value == before.value


def test_a_caller_can_capture_a_run_in_its_own_graph(caller, monkeypatch):
    cuda, context, stream = caller
    session = open_session(MODEL, "cuda", user_compute_stream=stream.value)
    x, y = (brazen.OrtValue.ortvalue_from_numpy(noise(7, 24), "cuda") for _ in range(2))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    graph, executable = ctypes.c_void_p(), ctypes.c_void_p()

    def capture(handle):
        enqueue = ctypes.CDLL(os.environ["BRAZEN_LIBRARY"]).brazen_context_enqueue
        assert cuda.cuStreamBeginCapture_v2(stream, 0) == 0
        failure = enqueue(ctypes.cast(handle, ctypes.c_void_p))
        assert (failure, cuda.cuStreamEndCapture(stream, ctypes.byref(graph))) == (0, 0)

    cuda.cuCtxPushCurrent_v2(context)
    with monkeypatch.context() as patch:
        patch.setattr(brazen.library, "brazen_context_run", capture)
        session.run_with_iobinding(binding)
    x.update_inplace(noise(7, 24, seed=1))
    flags = ctypes.c_ulonglong(0)
    assert cuda.cuGraphInstantiateWithFlags(ctypes.byref(executable), graph, flags) == 0
    assert cuda.cuGraphLaunch(executable, stream) == cuda.cuStreamSynchronize(stream) == 0
    cuda.cuGraphExecDestroy(executable)
    cuda.cuGraphDestroy(graph)
    cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
    assert_same(y.numpy(), expected_for(noise(7, 24, seed=1)))


def test_our_declarations_are_nvidias():
    include = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"
    header = include / "cuda.h"
    if not shutil.which("g++") or not header.exists() or "VERSION 13" not in header.read_text():
        pytest.skip("the headers of CUDA 13 are not installed")
    root = environment.ROOT
    folders = [f"-I{folder}" for folder in (include, root / "include", root / "src")]
    source = root / "tests/standin/declarations.cpp"
    # Our headers are C, which lets a field have the name of a type.
    subprocess.run(
        ["g++", "-std=c++17", "-fsyntax-only", "-fpermissive", *folders, source], check=True
    )
