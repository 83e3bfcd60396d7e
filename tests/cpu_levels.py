"""Fixtures that hold the CPU backend to one level of the instruction set after the other."""

import functools
import json

import onnx
import pytest

import brazen
from command_line import succeed
from support import make_model, node, noise, run

WIDTHS = ["avx512", "avx2", "portable"]
WITH_BYTES = ["avx512-vnni", "avx2-vnni", "neon-i8mm", "neon-dot", *WIDTHS]
WITH_BFLOAT16 = ["avx512-bf16", "neon-bf16"]


def compute(nodes, weights=None, precision="fp32", **feeds):
    return run(make_model(nodes, feeds, weights=weights), feeds, "cpu", precision=precision)[0]


def tactics(model, feeds, folder):
    """Those of the kernels that run a model on one thread."""
    onnx.save(model, folder / "model.onnx")
    shapes = ",".join(f"{name}:{'x'.join(map(str, x.shape))}" for name, x in feeds.items())
    words = ["--shapes", shapes, "--threads", 1, "--seconds", 0.001, "--json", "--profile"]
    report = json.loads(succeed("bench", folder / "model.onnx", *words))
    return [kernel["tactic"] for kernel in report["kernels"]]


@functools.cache
def _is_present(_name):
    try:
        compute([node("Relu", "x", "y")], x=noise(1))
    except brazen.Error as error:
        if "which this processor lacks" not in str(error):
            raise
        return False
    return True


def fixture_over(names):
    @pytest.fixture(params=names)
    def fixture(request, monkeypatch):
        monkeypatch.setenv("BRAZEN_CPU_LEVEL", request.param)
        if not _is_present(request.param):
            pytest.skip(f"this processor lacks {request.param}")

    return fixture
