"""One small case for each row of the tables of tactics: what `make test-gpu-sanitizer` runs.

The cases are ragged, so that edges are reached, and deep enough to go round each ring of buffers.
"""

import fnmatch

import numpy as np
import onnx
import pytest

import conv_graphs
import linear_graphs
import packed_forms
from attention_cases import Packed
from conv_graphs import single
from kv_caches import Step
from planner import PROGRAM, compile_tactics, needs_planner, plan_tactics
from support import exact, ints, make_model, node, relative_error, run, run_reference

pytestmark = needs_planner


def from_nodes(nodes, feeds, weights=None):
    model = make_model(nodes, feeds, weights=weights)
    return model, feeds, run_reference(model, feeds)[0]


def from_attention(case):
    return case.model(), case.feeds(), case.expected(case.feeds())[0]


def conv():
    return from_nodes(*single((1, 64, 11, 37), 72, (3, 3), pads=[1] * 4))


def packed(rows):
    nodes, weights, matrix = packed_forms.n_bits(640, 136)
    feeds = {"input": exact(rows, 640)}
    model = make_model([node("Neg", "input", "x"), *nodes], feeds, weights=weights)
    return model, feeds, -feeds["input"] @ matrix


def one(operator, inputs="x", outputs="y", weights=None, **attributes):
    nodes = [node(operator, inputs, outputs, **attributes)]
    return from_nodes(nodes, {"x": exact(37, 700)}, weights)


# The first pattern that a tactic matches gives its model, its feeds and its first output.
CASES = {
    "attention_*": lambda: from_attention(Packed(290, 64, batch=1, heads=1, causal=True)),
    "decode": lambda: from_attention(Step((5, 290), capacity=300, size=64, kind="fp16")),
    "conv_chain": lambda: from_nodes(*conv_graphs.residual((1, 48, 11, 70))),
    "conv_depthwise_*": lambda: from_nodes(*conv_graphs.DEPTHWISE["7x7"]()),
    "conv_*": conv,
    "packed_stream": lambda: packed(3),
    "packed_*": lambda: packed(70),
    "map": lambda: one("Tanh"),
    "rows": lambda: one("Softmax"),
    "transpose": lambda: one("Transpose"),
    "scan": lambda: one("CumSum", "x axis", weights={"axis": np.array(1)}),
    "sort": lambda: one("TopK", "x k", "y places", weights={"k": ints(300)}),
    "cublaslt": lambda: from_nodes(
        [node("Neg", "x", "a"), node("MatMul", "a w", "y")],
        {"x": exact(131, 584)},
        {"w": exact(584, 72)},
    ),
    "*": lambda: from_nodes(*linear_graphs.linear(131, 584, 72)[:3]),
}
# Shapes for which a tactic takes another way through its kernel.
VARIANTS = {"packed_stream with one row": lambda: packed(1)}
TACTICS = sorted(compile_tactics("--list")) if PROGRAM.exists() else []


def case_of(tactic):
    return next(make() for pattern, make in CASES.items() if fnmatch.fnmatchcase(tactic, pattern))


def is_for_rtx(tactic):
    return "_mma_" in tactic


@pytest.mark.parametrize("tactic", TACTICS)
def test_an_h100_would_run_it(tactic, monkeypatch, tmp_path):
    monkeypatch.setenv("BRAZEN_TACTIC", tactic)
    model, feeds, _ = case_of(tactic)
    if tactic == "cublaslt":  # which is chosen only where the library is
        onnx.save(model, tmp_path / "model.onnx")
        shapes = ["x".join(map(str, feed.shape)) for feed in feeds.values()]
        words = ["--fp16", "--dry-run", "--tactic", tactic, tmp_path / "model.onnx", *shapes]
        assert tactic in compile_tactics(*words)
    else:
        options = ["--fp16", "--rtx"] if is_for_rtx(tactic) else ["--fp16"]
        assert tactic in plan_tactics(model, feeds, tmp_path, options)


@pytest.mark.heavy
@pytest.mark.parametrize("name", [*TACTICS, *VARIANTS])
def test_launch(gpu, name, monkeypatch):
    tactic = name.split()[0]
    monkeypatch.setenv("BRAZEN_TACTIC", tactic)
    model, feeds, expected = VARIANTS[name]() if name in VARIANTS else case_of(tactic)
    kernels = "rtx" if is_for_rtx(tactic) else "best"
    actual = run(model, feeds, gpu, precision="fp16", kernels=kernels)[0]
    assert relative_error(actual, expected) < 2.0**-10
