"""Tactics are timed once for each bucket of sizes, and the winner is remembered on disk."""

import os
import subprocess

import onnx

import environment
from support import make_model, node, noise


def test_a_heavy_kernel_is_timed_once_a_bucket(gpu, command, tmp_path):
    model = tmp_path / "model.onnx"
    weights = {"w": noise(192, 64, 3, 3)}
    conv = node("Conv", "x w", "y", pads=[1] * 4)
    onnx.save(make_model([conv], {"x": noise(1, 64, 1, 1)}, weights=weights), model)

    def is_timed(size):
        options = ["--fp16", "--kernels", "rtx", "--verbose", "--shapes", f"x:1x64x{size}"]
        log = subprocess.run(
            [command, "inspect", model, "--device", gpu, *options],
            env=os.environ | {"BRAZEN_CACHE_DIR": str(tmp_path / "cache")},
            capture_output=True,
            text=True,
            check=True,
        )
        return "is the fastest of" in log.stderr

    # The sizes at which several tactics come close depend on the number of multiprocessors.
    height, width = (12, 16) if environment.GPU == "stand-in" else (200, 300)
    assert not is_timed("2x16")
    assert is_timed(f"{height}x{width}")
    assert not is_timed(f"{height}x{width}")
    assert not is_timed(f"{height + 1}x{width + 1}")
