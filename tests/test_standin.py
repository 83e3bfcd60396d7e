"""The GPU stand-in computes as a GPU does, and shows the mistakes that it is there to show."""

import ctypes
import os
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
FOLDER = Path(os.environ.get("BRAZEN_BUILD", ROOT / "build")) / "standin"

pytestmark = pytest.mark.skipif(
    not (FOLDER / "libcuda.so.1").exists() or os.environ.get("BRAZEN_TEST_GPU") == "real",
    reason="the GPU stand-in is not in use",
)

SOURCE = """
#include "ptx.cuh"
struct Arguments { char *data; };
extern "C" __global__ void __launch_bounds__(64) probe(const Arguments arguments) {
    float *floats = (float *)arguments.data;
    const unsigned lane = threadIdx.x, shared = shared_address(dynamic_shared_memory());
    %s
}
"""


class Launch(ctypes.Structure):
    _fields_ = (("sizes", ctypes.c_uint * 7), ("rest", ctypes.c_void_p * 3))


def run(body, data, threads=64):
    """Runs two blocks on `data`, and gives it back; None if the stand-in reports a fault."""
    cuda = ctypes.CDLL(str(FOLDER / "libcuda.so.1"))
    nvrtc = ctypes.CDLL(str(FOLDER / "libnvrtc.so.13"))
    program, context, module, function, memory = (ctypes.c_void_p() for _ in range(5))
    image = ctypes.create_string_buffer(16384)
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), (SOURCE % body).encode(), b"probe", 0, 0, 0)
    failed = nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"-arch=sm_86"))
    (nvrtc.nvrtcGetProgramLog if failed else nvrtc.nvrtcGetCUBIN)(program, image)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert not failed, image.value.decode()

    size, host = ctypes.c_size_t(data.nbytes), ctypes.c_void_p(data.ctypes.data)
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxPushCurrent_v2(context)
    assert cuda.cuModuleLoadData(ctypes.byref(module), image) == 0
    assert cuda.cuModuleGetFunction(ctypes.byref(function), module, b"probe") == 0
    cuda.cuMemAlloc_v2(ctypes.byref(memory), size)
    cuda.cuMemcpyHtoDAsync_v2(memory, host, size, None)
    launch = Launch((2, 1, 1, threads, 1, 1, 1024))
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(memory))
    failed = cuda.cuLaunchKernelEx(ctypes.byref(launch), function, parameters, None)
    failed |= cuda.cuMemcpyDtoHAsync_v2(host, memory, size, None)
    cuda.cuMemFree_v2(memory)
    cuda.cuModuleUnload(module)
    cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
    cuda.cuDevicePrimaryCtxRelease_v2(0)
    return None if failed else data


def test_tensor_cores_multiply_matrices():
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 16, 16)).astype(np.float16)
    data = np.concatenate([a.ravel(), b.ravel(), np.zeros(256, np.float16)]).view(np.float32)
    body = """
        for (int part = lane; part < 64; part += 32)
            copy_async(shared + 16 * part, arguments.data + 16 * part, true);
        commit_copies();
        wait_for_copies<0>();
        __syncwarp();
        unsigned a[4], b[4];
        load_matrices(a, shared + lane % 16 * 32 + lane / 16 * 16);
        load_matrices(b, shared + 512 + lane % 8 * 32 + lane / 8 % 2 * 16);
        float sums[4] = {};
        multiply_16x8x16<false>(sums, a, b[0], b[1]);
        for (int i = 0; i < 4; i++) floats[256 + i / 2 * 64 + 2 * lane + i % 2] = sums[i];
    """
    np.testing.assert_array_equal(run(body, data, 32)[256:].reshape(16, 8), a @ b[:8].T)


def test_halves_round_as_numpy_does():
    bits = np.random.default_rng(0).integers(0x32000000, 0x48000000, 4096, np.uint32)
    bits[:2048] &= 0xFFFFF000
    values = np.concatenate([bits.view(np.float32), -bits.view(np.float32)])
    with np.errstate(over="ignore"):
        expected = values.astype(np.float16).astype(np.float32)
    body = """
        for (int i = lane; i < 8192; i += 64) floats[i] = float_from_half(half_pair(floats[i], 0));
    """
    np.testing.assert_array_equal(run(body, values), expected)


@pytest.mark.parametrize(
    ("body", "remedy"),
    [
        (
            "__shared__ float seen[64]; seen[lane] = 1; %s floats[lane] += seen[63 - lane];",
            "__syncthreads();",
        ),
        (
            "copy_async(shared + 16 * lane, floats, false); commit_copies(); %s"
            "floats[lane] += 1 + ((float *)dynamic_shared_memory())[4 * lane];",
            "wait_for_copies<0>();",
        ),
    ],
)
def test_a_missing_wait_gives_nans(body, remedy):
    assert np.isnan(run(body % "", np.zeros(64, np.float32))).any()
    assert (run(body % remedy, np.zeros(64, np.float32)) == 2).all()


@pytest.mark.parametrize(
    ("body", "threads", "complaint"),
    [
        ("floats[0] = floats[lane + 1];", 64, "outside every allocation"),
        ("*(float4 *)floats = *(float4 *)(floats + 6);", 64, "not aligned at generated:7"),
        ("__shared__ int few[8]; few[lane] = 1; floats[0] = few[0];", 64, "outside its array"),
        ("if (lane % 2) __syncwarp(); else __syncthreads();", 64, "all threads wait"),
        ("copy_async(shared + 1024, floats, true);", 64, "outside the block's 1024 bytes"),
        ("dynamic_shared_memory()[1024] = 0;", 64, "writes past its shared memory"),
        ("", 96, "cannot have 2 blocks of 96 threads"),
    ],
)
def test_a_fault_is_reported(body, threads, complaint, capfd):
    assert run(body, np.zeros(64, np.float32), threads) is None
    assert complaint in capfd.readouterr().err
