"""Times brazen and PyTorch on the same GPU, one after the other, and checks brazen's output.

    python bench/gpu.py [NAME ...]

It prints a Markdown table, and exits 1 if an output is further from fp32 than twice PyTorch's own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import peer
import workloads

BUILD = Path(os.environ.get("BRAZEN_BUILD") or Path(__file__).resolve().parents[1] / "build")
COLUMNS = [
    "Network",
    "Kernels",
    "ms",
    "PyTorch, ms",
    "Times PyTorch",
    "Error",
    "PyTorch's error",
    "Memory, MB",
    "Cold start, s",
    "Warm start, s",
]


class Brazen:
    """The command, on one model and one input, with a kernel cache that starts empty."""

    def __init__(self, model: Path, x: Tensor, kernels: str) -> None:
        self.folder = model.with_suffix(f".{kernels}")
        self.folder.mkdir()
        np.save(self.folder / "input.npy", x.cpu().contiguous().numpy())
        self.arguments = [str(model), "--input", f"input={self.folder / 'input.npy'}"]
        self.arguments += ["--device", "cuda", "--fp16", "--io-type", "fp16", "--kernels", kernels]

    def call(self, command: str, *arguments: str) -> bytes:
        return subprocess.check_output(
            [BUILD / "brazen", command, *self.arguments, *arguments],
            env=os.environ
            | {"BRAZEN_CACHE_DIR": str(self.folder / "cache"), "CUDA_CACHE_DISABLE": "1"},
        )

    def bench(self, seconds: float) -> Any:
        return json.loads(self.call("bench", "--json", "--seconds", str(seconds)))

    def output(self) -> Tensor:
        self.call("run", "--output-dir", str(self.folder))
        return torch.from_numpy(np.load(self.folder / "output_0.npy")).cuda()


def start_seconds(report: Any) -> float:
    return float(report["first_result_seconds"] - report["context_seconds"])


def distance(actual: Tensor, expected: Tensor) -> float:
    return float((actual.float() - expected).norm() / expected.norm())


@torch.no_grad()
def compare(name: str, folder: Path, options: argparse.Namespace) -> bool:
    """Prints a row for each family of kernels, and returns whether all outputs were right."""
    workload = workloads.WORKLOADS[name]
    workloads.export(name, folder / f"{name}.onnx")
    model, x = peer.in_half(workload.model(), workload.example())
    torch.backends.cudnn.allow_tf32 = False
    expected = workload.model().cuda()(x.float() if x.is_floating_point() else x)
    peer_error = distance(model(x), expected)
    peer_ms = min(peer.time_mode(model, x, mode, options.seconds) for mode in options.modes)

    errors = []
    for kernels in options.kernels:
        brazen = Brazen(folder / f"{name}.onnx", x, kernels)
        cold, warm = brazen.bench(0.05), brazen.bench(options.seconds)
        errors.append(distance(brazen.output(), expected))
        ms = warm["median_ms"]
        print(
            f"| {name} | {kernels} | {ms:.2f} | {peer_ms:.2f} | {peer_ms / ms:.2f} "
            f"| {errors[-1]:.1e} | {peer_error:.1e} | {warm['device_memory_bytes'] / 1e6:.0f} "
            f"| {start_seconds(cold):.2f} | {start_seconds(warm):.2f} |",
            flush=True,
        )
    return all(error <= 2 * peer_error for error in errors)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["compact-1080p", "span-1080p"])
    parser.add_argument("--modes", nargs="+", choices=peer.MODES, default=list(peer.MODES))
    parser.add_argument("--kernels", nargs="+", default=["best", "rtx"])
    parser.add_argument("--seconds", type=float, default=2.0)
    options = parser.parse_args()
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__, end="\n\n")
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    with tempfile.TemporaryDirectory() as folder:
        results = [compare(name, Path(folder), options) for name in options.names]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
