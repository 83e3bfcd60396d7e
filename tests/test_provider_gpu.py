"""The provider's memory and streams, and the faults that other providers have been known for."""

import ctypes
import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import environment
from provider import (
    LAYER,
    LONG,
    SPLIT,
    assert_runs,
    ep_device,
    layer,
    needs_plugin,
    on_gpu,
    open_provider,
    run_python,
)
from support import assert_same, make_model, node, noise, run_bound, run_reference

pytestmark = needs_plugin


class Driver:
    """Calls the CUDA driver in the first GPU's context, as an application would."""

    def __init__(self):
        self.library, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        self.cuInit(0)
        self.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        self.cuCtxPushCurrent_v2(context)

    def __getattr__(self, name):
        def call(*arguments):
            assert getattr(self.library, name)(*arguments) == 0, name

        return call

    def free_bytes(self):
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        return free.value


@pytest.fixture
def driver(gpu):
    ep_device(gpu)
    entered = Driver()
    yield entered
    entered.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))
    entered.cuDevicePrimaryCtxRelease_v2(0)


def value_on(device, array):
    return ort.OrtValue.ortvalue_from_numpy(array) if device == "cpu" else on_gpu(array)


def expected_for(x):
    return run_reference(LAYER, {"x": x})[0]


# --- Memory ---


def test_allocator_reuses_its_blocks(gpu):
    ep_device(gpu)
    first, other = on_gpu(noise(1000)), on_gpu(noise(1000, seed=1))
    address = first.data_ptr()
    assert other.data_ptr() != address
    del first
    again = on_gpu(noise(990))
    assert again.data_ptr() == address
    assert_same([again.numpy(), other.numpy()], [noise(990), noise(1000, seed=1)], 0, 0)


def test_offers_pinned_memory_and_copies_in_a_stream(gpu):
    offer = ep_device(gpu)
    pinned = offer.memory_info(ort.OrtDeviceMemoryType.HOST_ACCESSIBLE)
    assert pinned.name == "BrazenPinned"
    stream, x = offer.create_sync_stream(), noise(3, 24)
    there, y = on_gpu(np.zeros_like(x)), on_gpu(np.zeros_like(x))
    ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(x)], [there], stream)
    session = open_provider(LAYER, gpu, user_compute_stream=stream.get_handle())
    run_bound(session, {"x": there}, {"y": y})
    assert_same(y.numpy(), expected_for(x))


@pytest.mark.skipif(environment.GPU != "stand-in", reason="only the stand-in logs its copies")
def test_bound_tensors_are_not_copied(gpu, tmp_path, monkeypatch):
    session = open_provider(LAYER, gpu)
    binding, y = session.io_binding(), on_gpu(noise(3, 24))
    binding.bind_ortvalue_input("x", on_gpu(noise(3, 24)))
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    monkeypatch.setenv("BRAZEN_STANDIN_LOG", str(tmp_path / "log"))
    session.run_with_iobinding(binding)
    assert "copy" not in (tmp_path / "log").read_text()
    assert_same(y.numpy(), expected_for(noise(3, 24)))
    assert "copy" in (tmp_path / "log").read_text()


def test_empty_and_data_dependent_outputs(device):
    model = make_model([node("NonZero", "x", "y")], {"x": noise(4)})
    session = open_provider(model, device)
    for x in ([0, 1, 0, 2], [0, 0, 0, 0], []):
        (found,) = session.run(None, {"x": np.array(x, np.float32)})
        assert found.tolist() == [np.flatnonzero(x).tolist()]


# --- Known faults ---


def test_cache_tells_weights_and_shapes_apart(device, tmp_path):
    for model, rows in [(layer(seed=1), 3), (layer(seed=2), 3), (layer(seed=2), 5)]:
        assert_runs(open_provider(model, device, nv_runtime_cache_path=tmp_path), model, rows)


def cache_files(folder):
    return {path.name: path.stat().st_ino for path in folder.rglob("*") if path.is_file()}


def test_cache_key_is_the_same_in_each_run(gpu, tmp_path):
    assert_runs(open_provider(LAYER, gpu, nv_runtime_cache_path=tmp_path), LAYER)
    files = cache_files(tmp_path)
    code = """
import sys
from provider import *
assert_runs(open_provider(LAYER, "cuda", nv_runtime_cache_path=sys.argv[1]), LAYER)
"""
    run_python(code, tmp_path)
    assert files
    assert cache_files(tmp_path) == files


def test_half_written_cache_file(gpu, tmp_path):
    assert_runs(open_provider(LAYER, gpu, nv_runtime_cache_path=tmp_path), LAYER)
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        os.truncate(path, path.stat().st_size // 2)
    assert_runs(open_provider(LAYER, gpu, nv_runtime_cache_path=tmp_path), LAYER)


def test_graph_follows_addresses_and_shapes(gpu):
    session, held = open_provider(LAYER, gpu, enable_cuda_graph=True), []
    for seed, rows in enumerate([3, 3, 3, 5, 3, 5, 5, 3]):
        x = noise(rows, 24, seed=seed)
        held += [on_gpu(x), on_gpu(np.zeros_like(x))]
        run_bound(session, {"x": held[-2]}, {"y": held[-1]})
        assert_same(held[-1].numpy(), expected_for(x))
        assert_same(session.run(None, {"x": -x})[0], expected_for(-x))


def test_state_advances_once_in_each_run(device):
    session, expected = open_provider(LAYER, device), noise(3, 24)
    state = value_on(device, expected.copy())
    for _ in range(3):
        expected = expected_for(expected)
        run_bound(session, {"x": state}, {"y": state})
        assert_same(state.numpy(), expected)


@pytest.mark.parametrize("model", [LAYER, SPLIT], ids=["whole", "split"])
def test_concurrent_runs(device, model):
    session = open_provider(model, device, split=model is SPLIT)
    feeds = [{"x": noise(3, 24, seed=seed)} for seed in range(48)]
    with ThreadPoolExecutor(6) as pool:
        outputs = list(pool.map(lambda given: session.run(None, given), feeds))
    assert_same(outputs, [run_reference(model, given) for given in feeds])


@pytest.mark.skipif(environment.GPU != "stand-in", reason="it needs two GPUs")
def test_second_gpu_from_another_thread():
    code = """
from concurrent.futures import ThreadPoolExecutor
from provider import *
session = open_provider(LAYER, "cuda:1", device_id=1)
ThreadPoolExecutor().submit(assert_runs, session, LAYER).result()
"""
    run_python(code, BRAZEN_STANDIN_GPUS="2")


def test_sessions_created_concurrently(device):
    ep_device(device)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: assert_runs(open_provider(LAYER, device), LAYER), range(12)))


def test_run_follows_the_work_in_the_users_stream(gpu, driver):
    stream, non_blocking = ctypes.c_void_p(), 1
    driver.cuStreamCreate(ctypes.byref(stream), non_blocking)
    session = open_provider(LAYER, gpu, has_user_compute_stream=1, user_compute_stream=stream.value)
    x, y, ballast = on_gpu(noise(3, 24)), on_gpu(noise(3, 24)), on_gpu(noise(2, 1 << 20))
    for seed in range(1, 4):
        source = on_gpu(noise(3, 24, seed=seed))
        delay = [(ballast.data_ptr(), ballast.data_ptr() + (4 << 20), 4 << 20)]
        copies = delay * (500 if environment.GPU == "real" else 0)
        for target, origin, size in [*copies, (x.data_ptr(), source.data_ptr(), 3 * 24 * 4)]:
            addresses = map(ctypes.c_void_p, (target, origin))
            driver.cuMemcpyDtoDAsync_v2(*addresses, ctypes.c_size_t(size), stream)
        run_bound(session, {"x": x}, {"y": y})
        assert_same(y.numpy(), expected_for(noise(3, 24, seed=seed)))
    del session
    driver.cuStreamDestroy_v2(stream)


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def test_memory_is_flat_as_sessions_come_and_go(device, request):
    """A hundred sessions, or with BRAZEN_LONG=1 a thousand."""
    driver = request.getfixturevalue("driver") if device == "cuda" else None
    model, x, count = LAYER.SerializeToString(), {"x": noise(3, 24)}, 1000 if LONG else 100

    def cycle(times):
        for _ in range(times):
            open_provider(model, device).run(None, x)
        return np.array([resident_bytes(), -driver.free_bytes() if driver else 0])

    before = cycle(count)  # a real driver's own pools grow by a few MB at first
    host, gpu = cycle(count) - before
    print(f"{count} sessions: {host} more bytes on the host, and {gpu} on the GPU")
    # Other processes share a real GPU's count, and AddressSanitizer holds freed memory back.
    assert gpu == 0 or not environment.owns_gpu()
    assert host < 1 << 20 or "asan" in os.environ.get("LD_PRELOAD", "")
