"""Attention as exporters spell it becomes one kernel, which agrees with ONNX Runtime."""

import json
import subprocess

import numpy as np
import onnx
import pytest

from support import exact, make_model, node, relative_error, run, run_reference


def spelled_out(queries, keys, size, value_size=None, mask=None, zeroes_nans=False):
    feeds = {
        "q": exact(2, 2, queries, size),
        "k": exact(2, 2, keys, size, seed=1),
        "v": exact(2, 2, keys, value_size or size, seed=2),
    }
    nodes = [
        node("Transpose", "k", "kt", perm=[0, 1, 3, 2]),
        node("MatMul", "q kt", "raw"),
        node("Mul", "raw scale", "scores"),
    ]
    if mask is not None:
        feeds["mask"] = mask.astype(np.float32)
        nodes.append(node("Add", "scores mask", "masked"))
    nodes.append(node("Softmax", nodes[-1].output[0], "weights", axis=-1))
    if zeroes_nans:
        nodes += [node("IsNaN", "weights", "blind"), node("Where", "blind zero weights", "seen")]
    nodes.append(node("MatMul", f"{nodes[-1].output[0]} v", "y"))
    weights = {"scale": np.float32(3 / size**0.5), "zero": np.float32(0)}
    return make_model(nodes, feeds, weights=weights), feeds


def padding(keys, lengths, penalty):
    return np.where(np.arange(keys) < np.array(lengths).reshape(2, 1, 1, 1), 0, penalty)


CASES = {
    "padded": lambda: spelled_out(70, 131, 32, mask=padding(131, [0, 77], np.finfo("f").min)),
    "blind-rows": lambda: spelled_out(5, 70, 20, 7, padding(70, [0, 3], -np.inf), True),
    "causal": lambda: spelled_out(67, 67, 80, mask=np.triu(np.full((67, 67), -np.inf), 1)),
    "large-heads": lambda: spelled_out(3, 20, 256),
}


@pytest.mark.parametrize("case", CASES)
def test_agrees_with_onnx_runtime(device, case):
    model, feeds = CASES[case]()
    (actual,) = run(model, feeds, device, precision="fp16")
    assert relative_error(actual, run_reference(model, feeds)[0]) < 2**-11


@pytest.mark.parametrize("case", ["padded", "blind-rows"])
def test_is_one_kernel(gpu, command, tmp_path, case):
    model, feeds = CASES[case]()
    onnx.save(model, tmp_path / "model.onnx")
    shapes = ",".join(f"{name}:{'x'.join(map(str, x.shape))}" for name, x in feeds.items())
    options = ["--shapes", shapes, "--fp16", "--seconds", "0.001", "--profile", "--json"]
    report = subprocess.check_output(
        [command, "bench", tmp_path / "model.onnx", "--device", gpu, *options]
    )
    assert [kernel["tactic"] for kernel in json.loads(report)["kernels"]] == ["attention"]
