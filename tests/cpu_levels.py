"""Fixtures that hold the CPU backend to one level of the instruction set after the other."""

import functools

import pytest

import brazen
from support import make_model, node, noise, run

WIDTHS = ["avx512", "avx2", "portable"]
WITH_BYTES = ["avx512-vnni", "avx2-vnni", "neon-i8mm", "neon-dot", *WIDTHS]
WITH_BFLOAT16 = ["avx512-bf16", "neon-bf16"]


def compute(nodes, weights=None, precision="fp32", **feeds):
    return run(make_model(nodes, feeds, weights=weights), feeds, "cpu", precision=precision)[0]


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
