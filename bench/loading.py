"""Measures the private host memory of loading a large model for the GPU, beyond the CUDA context.

    python bench/loading.py [--gigabytes 3]

The model is a chain of products, generated with its weights in an external file. Each row is a new
process that opens it and runs it once. It exits 1 if a result is wrong.
"""

import argparse
import math
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

import harness
import host

WIDTH = 4096


def generate(path: Path, gigabytes: float, x: Any) -> Any:
    """Writes the model, and returns what it makes of `x`."""
    matrix = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5
    count = math.ceil(gigabytes * 1e9 / matrix.nbytes)
    nodes, weights, y = [], [], x
    with path.with_name("weights.bin").open("wb") as file:
        for layer in range(count):
            matrix = np.roll(matrix, 1, 0)
            weight = TensorProto(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=matrix.shape)
            weight.data_location = TensorProto.EXTERNAL
            weight.external_data.add(key="location", value="weights.bin")
            weight.external_data.add(key="offset", value=str(file.tell()))
            weights.append(weight)
            matrix.tofile(file)
            is_turned = layer % 2
            operands = [f"x{layer}", weight.name]
            nodes.append(helper.make_node("Gemm", operands, [f"x{layer + 1}"], transB=is_turned))
            y = y @ (matrix.T if is_turned else matrix)
    first, last = (
        helper.make_tensor_value_info(f"x{layer}", TensorProto.FLOAT, x.shape)
        for layer in (0, count)
    )
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return y


def load(path: Path, precision: str, x: Any) -> tuple[float, float, Any]:
    host.start_gpu()
    start, cache = time.perf_counter(), str(path.with_name("cache"))
    with host.PeakMemory() as peak:
        session = host.open_session(path, device="cuda", precision=precision, cache_dir=cache)
        (y,) = session.run(None, {"x0": x})
    return peak.megabytes, time.perf_counter() - start, y


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=3.0)
    options = parser.parse_args()
    x = np.random.default_rng(1).standard_normal((16, WIDTH), np.float32)
    errors = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        expected = generate(path, options.gigabytes, x)
        print(f"{path.with_name('weights.bin').stat().st_size / 1e9:.2f} GB of float32 weights\n")
        print("| Precision | Kernel cache | Peak private memory, MB | First result, s | Error |")
        print("|---|---|---|---|---|")
        for precision in ("fp32", "fp16"):
            for cache in ("cold", "warm"):
                with multiprocessing.get_context("spawn").Pool(1) as process:
                    megabytes, seconds, y = process.apply(load, (path, precision, x))
                errors.append(harness.relative_error(y, expected))
                figures = f"{megabytes:.0f} | {seconds:.2f} | {errors[-1]:.1e}"
                print(f"| {precision} | {cache} | {figures} |", flush=True)
    return 0 if all(error < 1e-2 for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
