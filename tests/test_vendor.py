"""cuBLASLt competes for heavy matmuls where it is installed, and nothing needs it."""

import os
import subprocess

import numpy as np
import onnx
import pytest

from support import (
    check,
    exact,
    make_model,
    node,
    noise,
    open_session,
    relative_error,
    run_reference,
)


def test_asking_for_it_works_with_or_without_it(gpu, monkeypatch):
    monkeypatch.setenv("BRAZEN_TACTIC", "cublaslt")
    check([node("MatMul", "x w", "y")], {"x": noise(5, 8)}, gpu, weights={"w": noise(8, 12)})


def layers():
    """A narrow result with an activation, a wide one with a residual, and a bare batched one."""
    nodes = [
        node("Neg", "x", "stored"),
        node("Gemm", "stored up bias", "sum"),
        node("Relu", "sum", "active"),
        node("MatMul", "active down", "product"),
        node("Add", "product stored", "residual"),
        node("Reshape", "residual heads", "split"),
        node("Transpose", "split", "keys", perm=[0, 2, 1]),
        node("MatMul", "split keys", "y"),
    ]
    weights = {"up": exact(100, 264, scale=0.1), "bias": exact(264), "down": exact(264, 100)}
    weights["heads"] = np.array([3, -1, 100])
    return make_model(nodes, {"x": exact(1, 1)}, weights=weights)


@pytest.fixture
def bench(gpu, command, tmp_path):
    """Gives the profile and the log of a model or an engine, with a cache of its own."""

    def call(path, *options, verb="bench", **variables):
        timing = ["--profile", "--seconds", "0.01"] if verb == "bench" else []
        variables |= {"BRAZEN_CACHE_DIR": str(tmp_path / str(len(list(tmp_path.iterdir()))))}
        words = [command, verb, path, "--device", gpu, "--verbose", *timing, *options]
        process = subprocess.run(
            words, env=os.environ | variables, capture_output=True, text=True, check=True
        )
        return process.stdout, process.stderr

    return call


@pytest.fixture
def saved(bench, tmp_path):
    """The layers' file. It skips the test unless cuBLASLt is installed."""
    path = tmp_path / "layers.onnx"
    onnx.save(layers(), path)
    profile, _ = bench(path, "--fp16", "--shapes", "x:96x100", BRAZEN_TACTIC="cublaslt")
    if "cublaslt" not in profile:
        pytest.skip("cuBLASLt is not installed")
    assert "matmul_" not in profile
    return path


@pytest.mark.parametrize(
    ("precision", "most"), [("fp16", 2e-3), ("bf16", 1e-2), ("model", 2e-3), ("fp32", 1e-6)]
)
@pytest.mark.heavy
def test_results_directly_and_in_the_graph(gpu, saved, monkeypatch, precision, most):
    monkeypatch.setenv("BRAZEN_TACTIC", "cublaslt")
    session = open_session(saved, gpu, precision=precision)
    for seed in range(3):
        feeds = {"x": noise(96, 100, seed=seed)}
        (expected,) = run_reference(layers(), feeds)
        assert relative_error(session.run(None, feeds)[0], expected) < most


@pytest.mark.heavy
def test_an_overflow_of_the_product_is_caught(gpu, saved, monkeypatch, caplog):
    monkeypatch.setenv("BRAZEN_TACTIC", "cublaslt")
    feeds = {"x": np.full((96, 100), 60000, np.float32)}
    (actual,) = open_session(saved, gpu, precision="fp16").run(None, feeds)
    assert relative_error(actual, run_reference(layers(), feeds)[0]) < 1e-5
    assert "float16" in caplog.text


@pytest.mark.heavy
def test_it_wins_by_timing_unless_it_is_off(saved, bench, tmp_path):
    path = tmp_path / "large.onnx"
    nodes, weights = [node("MatMul", "x w", "y")], {"w": noise(1024, 1024)}
    onnx.save(make_model(nodes, {"x": noise(1, 1)}, weights=weights), path)
    options = ["--fp32", "--shapes", "x:2048x1024"]
    assert "cublaslt" in bench(path, *options)[0]
    assert "cublaslt" not in "".join(bench(path, *options, "--no-vendor-libraries"))


@pytest.mark.heavy
def test_an_engine_that_chose_it_runs_without_it(saved, bench, tmp_path):
    engine = tmp_path / "layers.engine"
    options = ["--fp16", "-o", engine, "--opt-shapes", "x:96x100"]
    bench(saved, *options, verb="build", BRAZEN_TACTIC="cublaslt")
    profile, log = bench(engine, "--no-vendor-libraries")
    assert "cublaslt" not in profile
    assert "compiled" not in log
