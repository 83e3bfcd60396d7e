"""Consecutive thin convolutions in one kernel.

BRAZEN_TACTIC=conv_chain chains them however small the pictures are.
"""

import numpy as np
import pytest

from conv_graphs import filters, residual, schedule_of, stack
from support import make_model, node, relative_error, run, run_reference


def inner_picture_is_kept():
    ending = [node("Concat", "v1 v3", "both", axis=1), node("Conv", "both w", "y")]
    return stack((1, 32, 70, 61), [32] * 3, ending, w=filters(8, 64, 1, 1))


# With the kinds of their kernels, after that which puts the input in planes.
CASES = {
    "residual": (residual, ["chain"]),
    "one-pixel": (lambda: residual((1, 48, 1, 1)), ["chain"]),
    "tall": (lambda: residual((3, 48, 700, 60)), ["chain"]),
    "pairs-of-64": (lambda: stack((1, 64, 150, 125), [64] * 4), ["chain", "chain"]),
    "ragged-widths": (lambda: stack((2, 70, 9, 62), [12, 28, 40, 9, 3]), ["chain", "chain"]),
    "inner-picture-is-kept": (inner_picture_is_kept, ["chain", "conv"]),
    "reads-an-inner-picture": (
        lambda: stack((1, 16, 9, 70), [16] * 3, [node("Add", "v3 v1", "y")]),
        ["chain", "conv"],
    ),
    "too-wide": (lambda: stack((1, 32, 9, 11), [80, 32]), ["conv", "conv"]),
}


@pytest.fixture
def chained(monkeypatch):
    monkeypatch.setenv("BRAZEN_TACTIC", "conv_chain")


def kinds(lines):
    return ["chain" if line.startswith("conv_chain") else "conv" for line in lines[1:-1]]


@pytest.mark.usefixtures("chained")
@pytest.mark.parametrize("name", CASES)
def test_what_is_chained(tmp_path, name):
    case, expected = CASES[name]
    assert kinds(schedule_of(case, tmp_path)) == expected


@pytest.mark.parametrize(("height", "expected"), [(64, ["conv"] * 3), (512, ["chain"])])
def test_only_pictures_that_outgrow_the_cache_are_chained(tmp_path, height, expected):
    lines = schedule_of(lambda: residual((1, 48, height, 512)), tmp_path)
    assert kinds(lines) == expected
    pictures = 1 if expected == ["chain"] else 2
    assert lines[-1].startswith(f"scratch {pictures * 48 * height * 512 * 2} bytes")


@pytest.mark.heavy
@pytest.mark.usefixtures("chained")
@pytest.mark.parametrize(("precision", "rounding"), [("fp16", 2.0**-11), ("bf16", 2.0**-8)])
@pytest.mark.parametrize("name", CASES)
def test_values(gpu, name, precision, rounding):
    nodes, feeds, weights = CASES[name][0]()
    model = make_model(nodes, feeds, weights=weights)
    (actual,) = run(model, feeds, gpu, precision=precision)
    (expected,) = run_reference(model, feeds)
    assert relative_error(actual, expected) < 2 * rounding
    assert np.abs(actual - expected).max() < 8 * rounding * np.abs(expected).max()


@pytest.mark.heavy
@pytest.mark.usefixtures("chained")
def test_an_overflow_between_links_is_noticed(gpu):
    nodes, feeds, weights = stack((1, 16, 9, 70), [16, 16])
    weights |= {"b0": weights["b0"] + 1e5, "w1": weights["w1"] * 2.0**-8}
    model = make_model(nodes, feeds, weights=weights)
    (actual,) = run(model, feeds, gpu, precision="fp16")
    assert relative_error(actual, run_reference(model, feeds)[0]) < 2.0**-10
