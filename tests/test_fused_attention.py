"""Attention, however it is spelled, becomes one kernel, which agrees with ONNX Runtime.

These graphs are written by hand; test_attention_exports.py has the exporters' own.
"""

import numpy as np
import pytest

from planner import plan_tactics
from support import exact, make_model, node, relative_error, run, run_reference

LOWEST = np.finfo(np.float32).min


def heads(queries, keys, size, value_size=None, batch=2):
    return {
        "q": exact(batch, 2, queries, size),
        "k": exact(batch, 2, keys, size, seed=1),
        "v": exact(batch, 2, keys, value_size or size, seed=2),
    }


def spelled_out(feeds, mask=None, zeroes_nans=False, scales_operands=False):
    """A boolean mask is applied as by `masked_fill`, and any other is added."""
    nodes = [node("Transpose", "k", "kt", perm=[0, 1, 3, 2])]
    if scales_operands:
        nodes += [node("Mul", "q scale", "qs"), node("Mul", "kt scale", "ks")]
        nodes += [node("MatMul", "qs ks", "scores")]
    else:
        nodes += [node("MatMul", "q kt", "raw"), node("Mul", "raw scale", "scores")]
    if mask is not None and mask.dtype == bool:
        feeds["mask"] = mask
        nodes.append(node("Where", "mask hidden scores", "masked"))
    elif mask is not None:
        feeds["mask"] = mask.astype(np.float32)
        nodes.append(node("Add", "scores mask", "masked"))
    nodes.append(node("Softmax", nodes[-1].output[0], "weights", axis=-1))
    if zeroes_nans:
        nodes += [node("IsNaN", "weights", "blind"), node("Where", "blind zero weights", "seen")]
    nodes.append(node("MatMul", f"{nodes[-1].output[0]} v", "y"))
    scale = 0.5 if scales_operands else 3 / feeds["q"].shape[3] ** 0.5
    weights = {"scale": np.float32(scale), "zero": np.float32(0), "hidden": np.float32(-np.inf)}
    return make_model(nodes, feeds, weights=weights), feeds


def standard(feeds, mask, **attributes):
    feeds["mask"] = mask
    nodes = [node("Attention", "q k v mask", "y", **attributes)]
    return make_model(nodes, feeds, opset=23), feeds


def multi_head():
    feeds = {name: exact(2, 40, 32, seed=ord(name)) for name in "qkv"}
    feeds |= {"mask": (padding(40, [33, 9], 1) == 0)[:, 0, 0].astype(np.int32)}
    feeds |= {"bias": exact(1, 2, 40, 40)}
    attributes = {"domain": "com.microsoft", "num_heads": 2, "unidirectional": 1}
    nodes = [node("MultiHeadAttention", "q k v _ mask bias", "y", **attributes)]
    return make_model(nodes, feeds), feeds


def projecting():
    feeds = {"x": exact(2, 40, 96), "lengths": np.array([40, 17], np.int32)}
    weights = {"w": np.eye(96, dtype=np.float32), "b": np.zeros(96, np.float32)}
    nodes = [node("Attention", "x w b lengths", "y", domain="com.microsoft", num_heads=2)]
    return make_model(nodes, feeds, weights=weights), feeds


def padding(keys, lengths, penalty):
    return np.where(np.arange(keys) < np.array(lengths).reshape(2, 1, 1, 1), 0, penalty)


def outside_window(tokens, width):
    ages = np.arange(tokens)[:, None] - np.arange(tokens)
    return (ages < 0) | (ages >= width)


def window_with_hidden_rows():
    """A row that is all at the lowest float weighs every key alike, so none may be skipped."""
    mask = np.where(outside_window(260, 70), LOWEST, exact(260, 260))
    mask[5] = LOWEST
    return spelled_out(heads(260, 260, 16, batch=1), mask)


# Each has the kernels before attention: `map` makes a mask, and `rows` finds its range.
CASES = {
    "padded": ([], lambda: spelled_out(heads(70, 131, 32), padding(131, [0, 77], LOWEST))),
    "blind-rows": (
        [],
        lambda: spelled_out(heads(5, 70, 20, 7), padding(70, [0, 3], -np.inf), True),
    ),
    "scaled-operands": ([], lambda: spelled_out(heads(67, 67, 80), scales_operands=True)),
    "large-heads": ([], lambda: spelled_out(heads(3, 20, 256))),
    "added-window": (["rows"], window_with_hidden_rows),
    "filled-window": (
        ["rows"],
        lambda: spelled_out(heads(260, 260, 16, batch=1), outside_window(260, 100)),
    ),
    "operator": (
        [],
        lambda: standard(heads(40, 40, 16), exact(40, 40), is_causal=1, scale=0.25),
    ),
    "multi-head": (["map"], multi_head),
    "projecting": (["matmul", "map"], projecting),
}


@pytest.mark.parametrize("case", CASES)
def test_agrees_with_onnx_runtime(device, case):
    model, feeds = CASES[case][1]()
    (actual,) = run(model, feeds, device, precision="fp16")
    assert relative_error(actual, run_reference(model, feeds)[0]) < 2**-11


@pytest.mark.parametrize("case", CASES)
def test_is_one_kernel(tmp_path, case):
    others, make = CASES[case]
    *before, last = (name.split("_")[0] for name in plan_tactics(*make(), tmp_path))
    assert (before, last) == (others, "attention")


@pytest.mark.parametrize(
    ("architecture", "tokens", "tactic"),
    [("90", 70, "attention_mma"), ("86", 70, "attention_mma"), ("75", 9000, "decode")],
)
def test_float32_is_fused_as_tf32_or_where_the_scores_are_vast(
    tmp_path, architecture, tokens, tactic
):
    model, feeds = spelled_out(heads(tokens, tokens, 32))
    (only,) = plan_tactics(model, feeds, tmp_path, ("--sm", architecture))
    assert only.startswith(tactic)


def test_the_operator_zeroes_blind_rows_but_hides_no_nan(device):
    seen = np.ones((40, 40), bool)
    seen[3] = False
    model, feeds = standard(heads(40, 40, 16), seen)
    feeds["q"][:, :, 7] = np.nan
    (actual,) = run(model, feeds, device, precision="fp16")
    assert (actual[:, :, 3] == 0).all()
    assert np.isnan(actual).any(axis=(0, 1, 3)).nonzero()[0].tolist() == [7]
