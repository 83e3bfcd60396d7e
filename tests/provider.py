"""Opens models in ONNX Runtime with brazen's provider, and with both CPU fallbacks disabled."""

import ctypes
import functools
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

import environment  # it tells brazen where its library is

# isort: split
import brazen
from support import assert_same, make_model, node, noise, run_reference

NAME = "BrazenExecutionProvider"
NVIDIA = 0x10DE
LONG = bool(os.environ.get("BRAZEN_LONG"))
PASSES_CAPTURES = tuple(map(int, ort.__version__.split(".")[:2])) >= (1, 27)

needs_plugin = pytest.mark.skipif(
    not environment.built_library("brazen_onnxruntime").exists(),
    reason="the provider is not built, for want of ONNX Runtime's headers",
)


def layer(seed=0):
    nodes = [node("MatMul", "x w", "p"), node("Softmax", "p", "s"), node("MatMul", "s w", "y")]
    return make_model(
        nodes, {"x": noise(1, 24)}, {"y": noise(1, 24)}, {"w": noise(24, 24, seed=seed)}
    )


LAYER = layer()
# The second partition reads the first's result both directly and through an operator that we lack.
SPLIT = make_model(
    [
        node("Tanh", "x", "t"),
        node("Gemm", "t t eye", "square", transA=1),
        node("Inverse", "square", "inverse", domain="com.microsoft", name="foreign"),
        node("MatMul", "t inverse", "y"),
    ],
    {"x": noise(1, 24)},
    {"y": noise(1, 24)},
    {"eye": 10 * np.eye(24, dtype=np.float32)},
)


def assert_runs(session, model, rows=3, **tolerances):
    """Compares the session with ONNX Runtime's own run of `model`, which takes rows of 24."""
    feeds = {"x": noise(rows, 24)}
    assert_same(session.run(None, feeds), run_reference(model, feeds), **tolerances)


def release_of_onnxruntime(folder):
    """Lays the build's headers and the wheel's library out as a release does, if both are there."""
    cache = environment.BUILD / "CMakeCache.txt"
    headers = cache.exists() and re.search(r"ONNXRUNTIME_HEADERS:PATH=(.*)", cache.read_text())
    library = next(Path(ort.__file__).parent.glob("capi/libonnxruntime.so.*"), None)
    if not (headers and library and Path(headers[1]).is_dir()):
        return None
    (folder / "lib").mkdir(parents=True)
    (folder / "include").symlink_to(headers[1])
    for name in ("libonnxruntime.so", "libonnxruntime.so.1"):
        (folder / "lib" / name).symlink_to(library)
    return folder


@functools.cache
def ep_device(device):
    """The plugin offers the GPUs or the CPU, so it is registered once for each."""
    with mock.patch.dict(os.environ, BRAZEN_DEVICE=device):
        ort.register_execution_provider_library(
            f"brazen {device}", brazen.onnxruntime_plugin_path()
        )
    kind = ort.OrtHardwareDeviceType.CPU if device == "cpu" else ort.OrtHardwareDeviceType.GPU
    return [d for d in ort.get_ep_devices() if d.ep_name == NAME and d.device.type == kind][-1]


def session_options(device, config=None, /, *, split=False, **options):
    """Strict fp32 unless `options` say otherwise. Only `split` lets nodes run elsewhere."""
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "0" if split else "1")
    for key, value in (config or {}).items():
        settings.add_session_config_entry(key, str(value))
    chosen = {key: str(value) for key, value in ({"precision": "fp32"} | options).items()}
    settings.add_provider_for_devices([ep_device(device)], chosen)
    return settings


def source_of(model):
    if isinstance(model, onnx.ModelProto):
        return model.SerializeToString()
    return model if isinstance(model, bytes) else str(model)


def open_with(model, settings):
    return ort.InferenceSession(source_of(model), settings, enable_fallback=0)


def open_provider(model, device, config=None, /, **options):
    return open_with(model, session_options(device, config, **options))


def read_log(capfd):
    """What ONNX Runtime has logged since the last call. On Windows it writes UTF-16."""
    return capfd.readouterr().err.replace("\0", "")


def open_counting(model, device, capfd, **options):
    """The session, and how many partitions the log says that it has."""
    settings = session_options(device, **options)
    settings.log_severity_level = 1
    capfd.readouterr()
    session = open_with(model, settings)
    return session, read_log(capfd).count("] partition '")


def compiler(model, device, config=None, *, embed=False, **options):
    settings = session_options(device, config, **options)
    return ort.ModelCompiler(settings, source_of(model), embed_compiled_data_into_model=embed)


def on_gpu(array):
    return ort.OrtValue.ortvalue_from_numpy(array, "gpu", 0, vendor_id=NVIDIA)


def to_value(array):
    """ONNX Runtime's Python package takes the types that numpy lacks only as raw bytes."""
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    if array.dtype.isbuiltin == 1:
        return ort.OrtValue.ortvalue_from_numpy(np.require(array, requirements="C"))
    value = ort.OrtValue.ortvalue_from_shape_and_type(list(array.shape), kind)
    data = numpy_helper.from_array(array).raw_data
    ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def from_value(value):
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = onnx.TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=data)
    return numpy_helper.to_array(tensor)


def run_python(code, *arguments, **variables):
    """Runs code in a new process that can import the tests' modules, and gives what it prints."""
    process = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout
