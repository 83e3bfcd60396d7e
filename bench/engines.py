"""Times building and starting engines, and what a range of shapes and float16's guard cost.

    python bench/engines.py [--parts starts range guard sums large] [NAME ...]

NAME is a workload, for the part `starts`. Times to the first result leave out the CUDA context.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import harness
import workloads
from harness import row

HALF = ["--fp16", "--io-type=fp16"]
SIZES = {"480p": "1x3x480x720", "720p": "1x3x720x1280", "1080p": "1x3x1080x1920"}
RANGE = ["--min-shapes=1x3x64x64", "--opt-shapes=1x3x1080x1920", "--max-shapes=1x3x2160x3840"]
ROUNDS = 3


class Bench:
    """Calls the command in one folder. A cache is known by a name, and starts empty."""

    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder = folder
        self.options = options

    def model(self, name: str) -> Path:
        path = self.folder / f"{name}.onnx"
        if not path.exists():
            workloads.export(name, path)
        return path

    def call(self, *words: object, cache: str = "shared", device: str = "") -> Any:
        variables = {
            "BRAZEN_CACHE_DIR": str(self.folder / f"cache {cache}"),
            "BRAZEN_DEVICE": device or self.options.device,
            "CUDA_CACHE_DISABLE": "1",
        }
        return harness.call(*words, cwd=self.folder, env=os.environ | variables)

    def build(self, model: Path, engine: str, *words: str, **settings: str) -> float:
        start = time.perf_counter()
        self.call("build", model, "-o", engine, *words, **settings)
        return time.perf_counter() - start

    def bench(self, *words: object, seconds: float, **settings: str) -> Any:
        return json.loads(self.call("bench", *words, "--json", f"--seconds={seconds}", **settings))

    def first_result(self, engine: str, **settings: str) -> float:
        return harness.start_seconds(self.bench(engine, seconds=0.01, **settings))

    def compare(self, label: str, *sides: list[object]) -> None:
        """Prints a row with the milliseconds of two calls, which take turns, and their ratio."""
        rounds = [
            [self.bench(*side, seconds=self.options.seconds)["median_ms"] for side in sides]
            for _ in range(ROUNDS)
        ]
        ours, theirs = np.median(rounds, axis=0)
        row(label, f"{ours:.3f}", f"{theirs:.3f}", f"{ours / theirs - 1:+.1%}")


def heading(*cells: str) -> None:
    print()
    harness.heading(*cells)


def starts(bench: Bench) -> None:
    heading(
        "Network",
        "Build, no GPU, s",
        "Its first result, s",
        "Tuned build, s",
        "Its first result, s",
    )
    for name in bench.options.names:
        model = bench.model(name)
        words = [*HALF, "--shapes=" + "x".join(map(str, workloads.WORKLOADS[name].shape))]
        seconds = [
            bench.build(model, "plain", *words, device="cpu"),
            bench.first_result("plain", cache=f"plain {name}"),
            bench.build(model, "tuned", *words, cache=f"build {name}"),
            bench.first_result("tuned", cache=f"tuned {name}"),
        ]
        row(name, *(f"{each:.2f}" for each in seconds))


def ranges(bench: Bench) -> None:
    heading("Compact", "From 64x64 to 2160x3840, ms", "For this size, ms", "Difference")
    model = bench.model("compact-1080p")
    bench.build(model, "range", *HALF, *RANGE)
    for name, shape in SIZES.items():
        bench.build(model, name, *HALF, f"--shapes={shape}", cache=name)
        bench.compare(name, ["range", f"--shapes={shape}"], [name])


def guard(bench: Bench) -> None:
    """A float16 file has the same kernels with and without --fp16, but for the guard."""
    heading("Compact, 1080p", "With the overflow guard, ms", "Without, ms", "Difference")
    model = onnx.load(bench.model("compact-1080p"))
    for weight in model.graph.initializer:
        narrow = numpy_helper.to_array(weight).astype(np.float16)
        weight.CopyFrom(numpy_helper.from_array(narrow, weight.name))
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.elem_type = TensorProto.FLOAT16
    onnx.save(model, bench.folder / "half.onnx")
    for kernels in ("best", "rtx"):
        words: list[object] = ["half.onnx", f"--shapes={SIZES['1080p']}", f"--kernels={kernels}"]
        bench.compare(kernels, [*words, "--fp16"], words)


def sums(bench: Bench) -> None:
    heading("Error against float32", "Sums in float32", "Sums in float16")
    np.save(bench.folder / "x.npy", np.random.default_rng(0).random((1, 3, 128, 128), np.float32))

    def output(name: str, *words: str) -> Any:
        bench.call("run", bench.model(name), "--input=x.npy", "--output-dir=.", *words)
        return np.load(bench.folder / "output_0.npy")

    for name in ("compact-1080p", "span-1080p"):
        expected = output(name, "--fp32", "--device=cpu")
        outputs = [
            output(name, "--fp16", "--kernels=rtx", f"--accumulate={kind}")
            for kind in ("fp32", "fp16")
        ]
        row(name, *(f"{harness.relative_error(each, expected):.1e}" for each in outputs))


def large(bench: Bench) -> None:
    """A table of 3 GB, of which a run on the CPU reads the last element."""
    heading("3 GB of weights", "Build, s", "First result, s")
    count = 3 << 28
    with (bench.folder / "table").open("wb") as file:
        file.seek(4 * (count - 1))
        file.write(np.int32(77).tobytes())
    table = TensorProto(name="table", dims=[count], data_type=TensorProto.INT32)
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")
    index = helper.make_tensor_value_info("index", TensorProto.INT64, [1])
    value = helper.make_tensor_value_info("value", TensorProto.INT32, [1])
    gather = helper.make_node("Gather", ["table", "index"], ["value"])
    model = helper.make_model(helper.make_graph([gather], "large", [index], [value], [table]))
    (bench.folder / "large.onnx").write_bytes(model.SerializeToString())
    seconds = bench.build(bench.folder / "large.onnx", "large", device="cpu")
    np.save(bench.folder / "index.npy", np.array([count - 1]))
    bench.call("run", "large", "--input=index.npy", "--output-dir=.", device="cpu")
    if np.load(bench.folder / "output_0.npy") != 77:
        raise SystemExit("the large engine gives a wrong result")
    row("CPU", f"{seconds:.2f}", f"{bench.first_result('large', device='cpu'):.2f}")


PARTS = {"starts": starts, "range": ranges, "guard": guard, "sums": sums, "large": large}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["compact-1080p", "span-1080p"])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seconds", type=float, default=0.3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in options.parts:
            PARTS[part](Bench(Path(folder), options))


if __name__ == "__main__":
    main()
