"""Times quantized models against their float16 selves, both on brazen's own GPU kernels.

    python bench/low_precision.py [NAME ...] [--folder DIR]

It prints a Markdown table. The error is the distance between the two results, so it is mostly that
of the quantization. A folder keeps the models for the next time.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnxruntime import quantization

import harness

COLUMNS = ["Model", "float16, ms", "Quantized, ms", "Times as fast", "Error"]
SIDE = 4096


def noise(*shape: int, seed: int = 0) -> NDArray[np.float32]:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def save_input(model: Path, x: NDArray[Any]) -> None:
    onnx.save_tensor(numpy_helper.from_array(x), str(model.with_suffix(".pb")))


class Pictures:
    """What `quantize_static` calibrates on."""

    def __init__(self) -> None:
        self.feeds = iter([{"input": noise(1, 3, 224, 224, seed=seed)} for seed in range(2)])

    def get_next(self) -> dict[str, NDArray[np.float32]] | None:
        return next(self.feeds, None)


def make_resnet(wide: Path, narrow: Path) -> None:
    """The QDQ file is ONNX Runtime's, by its defaults but for a scale for each channel."""
    if not wide.exists():
        import workloads

        workloads.export("resnet50-b1", wide, {0: "batch"})
    quantization.quantize_static(wide, narrow, Pictures(), per_channel=True)
    for model in (wide, narrow):
        save_input(model, noise(32, 3, 224, 224).astype(np.float16))


def save_matmul(path: Path, x: NDArray[Any], weights: NDArray[Any]) -> None:
    """Codes go through DequantizeLinear. Either way the result is float16."""
    tensors = {"weights": weights}
    nodes = [helper.make_node("MatMul", ["input", "weights"], ["output"])]
    if x.itemsize == 1:
        tensors["scale"] = np.array(1, np.float16)
        nodes = [
            helper.make_node("DequantizeLinear", ["input", "scale"], ["a"]),
            helper.make_node("DequantizeLinear", ["weights", "scale"], ["b"]),
            helper.make_node("MatMul", ["a", "b"], ["output"]),
        ]
    graph = helper.make_graph(
        nodes,
        "matmul",
        [helper.make_tensor_value_info("input", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [helper.make_tensor_value_info("output", onnx.TensorProto.FLOAT16, x.shape)],
        [numpy_helper.from_array(data, name) for name, data in tensors.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)
    save_input(path, x)


def make_float8_matmul(wide: Path, narrow: Path) -> None:
    x, weights = noise(SIDE, SIDE), noise(SIDE, SIDE, seed=1)
    for path, dtype in ((wide, np.float16), (narrow, ml_dtypes.float8_e4m3fn)):
        save_matmul(path, x.astype(dtype), weights.astype(dtype))


# Each writes a float model and a quantized one, with an input beside each.
MAKERS: dict[str, Callable[[Path, Path], None]] = {
    "resnet50-b32-int8": make_resnet,
    "matmul-4096-float8": make_float8_matmul,
}


@dataclass
class Result:
    ms: float
    output: NDArray[np.float32]


def measure(model: Path, options: argparse.Namespace) -> Result:
    common = [str(model), "--input", f"input={model.with_suffix('.pb')}", "--device", "cuda"]
    common += ["--fp16", "--io-type", "fp16", "--kernels", options.kernels, "--no-vendor-libraries"]
    folder = model.with_suffix("")
    report = harness.bench(*common, "--seconds", options.seconds)
    harness.call("run", *common, "--output-dir", folder)
    return Result(report["median_ms"], np.load(folder / "output_0.npy").astype(np.float32))


def compare(name: str, folder: Path, options: argparse.Namespace) -> None:
    models = folder / f"{name}-float.onnx", folder / f"{name}.onnx"
    if not models[1].exists():
        MAKERS[name](*models)
    wide, narrow = (measure(model, options) for model in models)
    error = harness.relative_error(narrow.output, wide.output)
    speed = wide.ms / narrow.ms
    harness.row(name, f"{wide.ms:.3f}", f"{narrow.ms:.3f}", f"{speed:.2f}", f"{error:.1e}")


def main() -> None:
    parser = harness.parser_of_cases(__doc__, MAKERS)
    parser.add_argument("--kernels", default="best")
    parser.add_argument("--seconds", type=float, default=2.0)
    options = parser.parse_args()
    harness.heading(*COLUMNS)
    with harness.model_folder(options.folder) as folder:
        for name in options.names:
            compare(name, folder, options)


if __name__ == "__main__":
    main()
