"""Measures what input shapes that BERT-base has not seen cost on the GPU: time, and memory.

    python bench/shapes.py [--model FILE]

It runs a thousand shapes in random order: lengths up to 512, in batches of 1 and then of 2. A
shape's cost is the time of its first run less that of its third, which replays a CUDA graph. So it
also counts whatever the first run loses by launching its kernels one by one.
"""

import argparse
import logging
import logging.handlers
import tempfile
import time
from pathlib import Path

import numpy as np

import host

LENGTHS, LONGEST = 500, 512
EARLY, SETTLED = 50, 200  # while the cache of plans fills, which takes fresh memory, and well after


def export_bert(path: Path) -> None:
    import workloads

    workloads.export("bert-b1", path, free_axes={0: "batch", 1: "length"})


class Sweep:
    """Runs shapes on a session whose kernel cache starts empty."""

    def __init__(self, model: Path, precision: str, cache: Path) -> None:
        self.session = host.open_session(
            model, verbose=True, device="cuda", precision=precision, cache_dir=str(cache)
        )
        self.costs_ms: list[float] = []
        self.compiling: list[int] = []  # the numbers of the shapes that compiled or timed kernels
        self.log = logging.handlers.BufferingHandler(1 << 20)
        logging.getLogger("brazen").addHandler(self.log)
        logging.getLogger("brazen").setLevel(logging.DEBUG)

    def run_ms(self, shape: tuple[int, int]) -> float:
        """The output stays on the GPU."""
        feeds = {port.name: np.ones(shape, np.int64) for port in self.session.get_inputs()}
        start = time.perf_counter()
        self.session.run_with_ort_values(None, feeds)
        return (time.perf_counter() - start) * 1e3

    def visit(self, shapes: list[tuple[int, int]]) -> None:
        for shape in shapes:
            self.log.flush()
            first, _, third = (self.run_ms(shape) for _ in range(3))
            self.costs_ms.append(first - third)
            if self.log.buffer:
                self.compiling.append(len(self.costs_ms))

    def memory(self) -> tuple[float, float]:
        """On the host and on the GPU, after the largest shape."""
        self.run_ms((2, LONGEST))
        return host.private_megabytes(), -host.free_gpu_megabytes()


def measure(model: Path, precision: str, cache: Path) -> None:
    random = np.random.default_rng(0)
    shapes = [
        (batch, int(length) + 1)
        for batch in (1, 2)
        for length in random.permutation(LONGEST)[:LENGTHS]
    ]
    sweep = Sweep(model, precision, cache)
    sweep.visit(shapes[:SETTLED])
    before = sweep.memory()
    sweep.visit(shapes[SETTLED:])
    host_growth, device_growth = np.subtract(sweep.memory(), before)
    median, high = np.percentile(sweep.costs_ms[:LENGTHS], [50, 90])
    early = np.median(sweep.costs_ms[:EARLY])
    compiling = ", ".join(f"{n} ({shapes[n - 1][1]})" for n in sweep.compiling if n <= LENGTHS)
    print(
        f"| {precision} | {median:.2f} | {high:.2f} | {early:.2f} | {host_growth:+.0f} "
        f"| {device_growth:+.0f} | {compiling} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="one whose inputs are int64 [batch, length]")
    parser.add_argument("--precisions", nargs="+", default=["fp16"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = options.model or Path(folder) / "bert.onnx"
        if not options.model:
            export_bert(model)
        print(
            "| Precision | A new length, median ms | 90th percentile "
            f"| Median of the first {EARLY} | Host MB from shape {SETTLED} to {2 * LENGTHS} "
            f"| GPU MB | Which of the {LENGTHS} compiled or timed (length) |\n{'|---' * 7}|"
        )
        for precision in options.precisions:
            measure(model, precision, Path(folder) / precision)


if __name__ == "__main__":
    main()
