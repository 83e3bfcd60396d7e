"""Measures what ONNX Runtime adds to a run, and how soon a context model is ready.

python bench/onnxruntime_provider.py [--device cpu] [--size 1080x1920] [MODEL]

MODEL is an RGB upscaler by 4, from `input` to `output`; by default, Compact with random weights.
"""

import argparse
import ctypes
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

import host
from brazen._library import CUDA, HOST, CTensor, library

NAME = "BrazenExecutionProvider"
SCALE = 4


def compact() -> onnx.ModelProto:
    """Real-ESRGAN's SRVGGNetCompact: 18 convolutions of 64 channels, in fp16."""
    random, nodes, weights, last = np.random.default_rng(0), [], {}, "input"
    widths = [3, *[64] * 17, 3 * SCALE**2]
    for layer, (before, after) in enumerate(itertools.pairwise(widths)):
        weights[f"w{layer}"] = random.standard_normal((after, before, 3, 3)) / (3 * before**0.5)
        weights[f"b{layer}"] = np.zeros(after)
        inputs, last = [last, f"w{layer}", f"b{layer}"], f"conv{layer}"
        nodes.append(helper.make_node("Conv", inputs, [last], pads=[1] * 4))
        if after == 64:
            weights[f"s{layer}"] = np.full((after, 1, 1), 0.25)
            nodes.append(helper.make_node("PRelu", [last, f"s{layer}"], [last := f"act{layer}"]))
    nodes += [
        helper.make_node("DepthToSpace", [last], ["detail"], blocksize=SCALE, mode="CRD"),
        helper.make_node("Resize", ["input", "", "scales"], ["base"]),
        helper.make_node("Add", ["detail", "base"], ["output"]),
    ]
    tensors = [numpy_helper.from_array(w.astype(np.float16), name) for name, w in weights.items()]
    tensors.append(numpy_helper.from_array(np.array([1, 1, SCALE, SCALE], np.float32), "scales"))
    return graph_model(nodes, tensors, TensorProto.FLOAT16)


def graph_model(nodes: list[Any], tensors: list[Any], kind: int) -> onnx.ModelProto:
    ports = [
        [helper.make_tensor_value_info(name, kind, [1, 3, None, None])]
        for name in ("input", "output")
    ]
    graph = helper.make_graph(nodes, "bench", ports[0], ports[1], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def session_options(**options: str) -> Any:
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    devices = [device for device in ort.get_ep_devices() if device.ep_name == NAME]
    settings.add_provider_for_devices(devices[:1], options)
    return settings


def value(array: Any, device: str) -> Any:
    if device == "cpu":
        return ort.OrtValue.ortvalue_from_numpy(array)
    return ort.OrtValue.ortvalue_from_numpy(array, "gpu", 0, vendor_id=0x10DE)


def bound_run(session: Any, x: Any, y: Any) -> Callable[[], None]:
    binding = session.io_binding()
    binding.bind_ortvalue_input("input", x)
    binding.bind_ortvalue_output("output", y)
    return lambda: session.run_with_iobinding(binding)


def own_run(model: bytes, x: Any, y: Any, device: str) -> Callable[[], None]:
    """`brazen_context_run` on the same tensors, with nothing but ctypes before it."""
    engine, context = ctypes.c_void_p(), ctypes.c_void_p()
    library.brazen_engine_open_memory(model, len(model), None, ctypes.byref(engine))
    library.brazen_context_create(engine, None, ctypes.byref(context))
    memory = HOST if device == "cpu" else CUDA
    source, target = (
        CTensor(v.data_ptr(), memory, v.element_type(), 4, (ctypes.c_int64 * 4)(*v.shape()))
        for v in (x, y)
    )
    library.brazen_context_bind_input(context, b"input", source, 1)
    library.brazen_context_bind_output(context, b"output", target)
    return lambda: library.brazen_context_run(context)


def report_overhead(name: str, model: bytes, array: Any, device: str) -> None:
    """The two ways take turns, so that a drifting clock affects both alike."""
    session = ort.InferenceSession(model, session_options(), enable_fallback=0)
    x, y = value(array, device), value(session.run(None, {"input": array})[0], device)
    runs = [own_run(model, x, y, device), bound_run(session, x, y)]
    seconds: list[list[float]] = [[], []]
    end = time.perf_counter() + 2
    while time.perf_counter() < end or len(seconds[0]) < 5:
        for run, times in zip(runs, seconds, strict=True):
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
    own, plugged = (1e6 * statistics.median(times) for times in seconds)
    print(f"| {name} | {own:.1f} | {plugged:.1f} | {plugged - own:.1f} |", flush=True)


def report_start(context: str, size: list[int], device: str) -> None:
    """In a new process with an empty cache. Making the tensors creates the GPU's context."""
    kind = onnx.load(context).graph.input[0].type.tensor_type.elem_type
    dtype = helper.tensor_dtype_to_np_dtype(kind)
    x, y = (
        value(np.zeros((1, 3, *(scale * extent for extent in size)), dtype), device)
        for scale in (1, SCALE)
    )
    start = time.perf_counter()
    session = ort.InferenceSession(context, session_options(), enable_fallback=0)
    opened = time.perf_counter()
    bound_run(session, x, y)()
    print(f"The context model opens in {opened - start:.3f} s, ", end="")
    print(f"and has its first result after {time.perf_counter() - start:.3f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--size", default="1080x1920")
    parser.add_argument("--start", help=argparse.SUPPRESS)
    options = parser.parse_args()
    size = [int(extent) for extent in options.size.split("x")]
    os.environ["BRAZEN_DEVICE"] = options.device
    ort.register_execution_provider_library("brazen", host.brazen.onnxruntime_plugin_path())
    if options.start:
        report_start(options.start, size, options.device)
        return

    model = onnx.load(options.model) if options.model else compact()
    dtype = helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
    relu = graph_model([helper.make_node("Relu", ["input"], ["output"])], [], TensorProto.FLOAT)
    print(f"ONNX Runtime {ort.__version__}, on {options.device}\n")
    print("| Model, with bound tensors | C API, us | Provider, us | More, us |\n|---|---|---|---|")
    for name, timed, kind in [("Relu", relu, np.dtype("f4")), ("Upscaler", model, dtype)]:
        array = np.ones((1, 3, 64, 64), kind)
        report_overhead(f"{name}, 64x64", timed.SerializeToString(), array, options.device)

    with tempfile.TemporaryDirectory() as folder:
        context, start = f"{folder}/context.onnx", time.perf_counter()
        settings = session_options(nv_profile_opt_shapes=f"input:1x3x{options.size}")
        ort.ModelCompiler(settings, model.SerializeToString()).compile_to_file(context)
        print(
            f"\nCompiling for {options.size} takes {time.perf_counter() - start:.2f} s.", flush=True
        )
        for attempt in range(3):
            variables = os.environ | {"BRAZEN_CACHE_DIR": f"{folder}/cache{attempt}"}
            subprocess.run(
                [sys.executable, *sys.argv, "--start", context], env=variables, check=True
            )


if __name__ == "__main__":
    main()
