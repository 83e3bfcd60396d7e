"""Each template of GPU kernels, on float16 tensors of over 2^31 elements.

A model makes its own large batch out of three items, and gives a few of the results. They must be
those of a small batch on the CPU. Without a GPU, the kernels are only compiled.
"""

import numpy as np
import onnx
import pytest

from planner import compile_tactics, needs_planner
from support import exact, ints, make_model, node, relative_error, run

PADDED = {"pads": [1, 1, 1, 1]}
ATTENTION = [
    node("Transpose", "x", "keys", perm=[0, 2, 1]),
    node("MatMul", "x keys", "scores"),
    node("Softmax", "scores", "shares"),
    node("MatMul", "shares x", "y"),
]

# The shape of an item, the nodes from `x` to `y`, and the shapes of their weights.
LAYERS = {
    "conv": (
        (32, 64, 128),
        [node("Conv", "x v", "h", **PADDED), node("Conv", "h w", "y", **PADDED)],
        {"v": (32, 32, 3, 3), "w": (32, 32, 3, 3)},
    ),
    "depthwise": (
        (32, 64, 128),
        [node("Conv", "x w", "y", group=32, **PADDED)],
        {"w": (32, 1, 3, 3)},
    ),
    "matmul": ((1024, 256), [node("MatMul", "x w", "y")], {"w": (256, 256)}),
    "attention": ((256, 64), ATTENTION, {}),
    "norm": ((1024, 256), [node("LayerNormalization", "x w", "y")], {"w": (256,)}),
    "scan": ((1024, 256), [node("CumSum", "x last", "y")], {}),
    "turned": ((1024, 256), [node("CumSum", "x inner", "y")], {}),
}

TACTICS = {
    "conv_strip_32x1": "conv",
    "conv_chain": "conv",
    "conv_patch_32_1x2": "conv",
    "conv_wgmma_32_4x4x1": "conv",
    "conv_mma_32_4x4x1": "conv",
    "conv_tiled_32x32": "conv",
    "conv_direct": "depthwise",
    "conv_depthwise_8x4": "depthwise",
    "linear_128x256": "matmul",
    "matmul_wgmma_128x128": "matmul",
    "matmul_mma_128x128": "matmul",
    "matmul_tiled_64x64": "matmul",
    "cublaslt": "matmul",
    "attention_wgmma_128x128": "attention",
    "attention_mma_64x64": "attention",
    "decode": "attention",
    "rows": "norm",
    "scan": "scan",
    "transpose": "turned",
    "map": "norm",
}


def build(tactic):
    """The model, its feeds, and those of a small batch that gives the same."""
    shape, layer, weights = LAYERS[TACTICS[tactic]]
    nodes = [node("Gather", "items choices", "x"), *layer, node("Gather", "y picks", "picked")]
    weights = {name: exact(*each, scale=0.1).astype("f2") for name, each in weights.items()}
    batch = 2**31 // np.prod(shape) + 40
    choices, picks = np.arange(batch) % 3, ints(0, batch // 2, *range(batch - 42, batch))
    feeds = {"items": exact(3, *shape, scale=0.5).astype("f2"), "choices": choices, "picks": picks}
    model = make_model(nodes, feeds, None, weights | {"last": -1, "inner": 1})
    return model, feeds, feeds | {"choices": choices[:3], "picks": choices[picks]}


@needs_planner
@pytest.mark.parametrize("tactic", TACTICS)
def test_wide_kernels_compile(tactic, tmp_path, monkeypatch):
    model, feeds, _ = build(tactic)
    onnx.save(model, tmp_path / "model.onnx")
    monkeypatch.setenv("BRAZEN_TACTIC", tactic)
    shapes = ["x".join(map(str, feed.shape)) for feed in feeds.values()]
    named = ["--tactic", tactic] if tactic != "map" else []  # the first map is a small one
    options = ["--sm", 86 if "_mma" in tactic else 90, *named, "--dump", tmp_path]
    assert tactic in compile_tactics(*options, tmp_path / "model.onnx", *shapes)
    sources = "".join(path.read_text() for path in tmp_path.glob(f"*_{tactic}.cu"))
    assert tactic == "scan" or "using Index = int64_t" in sources


@pytest.mark.heavy
@pytest.mark.parametrize("tactic", TACTICS)
def test_wide_kernels_are_right(tactic, gpu, monkeypatch):
    """It takes up to 18 GB of the GPU's memory."""
    model, feeds, small = build(tactic)
    (expected,) = run(model, small, "cpu")
    monkeypatch.setenv("BRAZEN_TACTIC", tactic)
    kernels = "rtx" if "_mma" in tactic else "best"
    (actual,) = run(model, feeds, gpu, precision="model", kernels=kernels)
    assert max(map(relative_error, actual.astype("f4"), expected)) < 3e-3
