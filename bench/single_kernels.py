"""Times single kernels on a GPU: attention, norms, softmax and transposes.

    python bench/single_kernels.py [NAME ...] [-- OPTION ...]

The options go to `brazen bench`, as `--kernels rtx`. It prints a Markdown table. Causal attention
counts half of its products.
"""

import math
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import harness

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    """One operator, whose result has the shape of its first input."""

    operator: str
    inputs: list[Shape]
    weights: list[Shape] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    dtype: type[np.floating] = np.float16
    operations: float = 0

    def model(self) -> onnx.ModelProto:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        inputs = [
            helper.make_tensor_value_info(f"x{index}", kind, shape)
            for index, shape in enumerate(self.inputs)
        ]
        weights = [
            numpy_helper.from_array(
                np.random.default_rng(0).random(shape).astype(self.dtype), f"w{index}"
            )
            for index, shape in enumerate(self.weights)
        ]
        names = [value.name for value in inputs] + [value.name for value in weights]
        node = helper.make_node(self.operator, names, ["y"], **self.attributes)
        outputs = [helper.make_empty_tensor_value_info("y")]
        graph = helper.make_graph([node], "case", inputs, outputs, weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10)

    def bytes(self) -> int:
        return sum(map(math.prod, [self.inputs[0], *self.inputs])) * np.dtype(self.dtype).itemsize


def attention(batch: int, tokens: int, heads: int, size: int, causal_kv_heads: int = 0) -> Case:
    keys = (batch, causal_kv_heads or heads, tokens, size)
    return Case(
        "Attention",
        [(batch, heads, tokens, size), keys, keys],
        attributes={"is_causal": int(causal_kv_heads > 0)},
        operations=(2 if causal_kv_heads else 4) * batch * heads * tokens**2 * size,
    )


def rows(operator: str, width: int, weights: int, dtype: type[np.floating] = np.float16) -> Case:
    return Case(operator, [(2**26 // width, width)], [(width,)] * weights, dtype=dtype)


CASES = {
    "attention-1x128-12x64": attention(1, 128, 12, 64),
    "attention-32x128-12x64": attention(32, 128, 12, 64),
    "attention-8x197-12x64": attention(8, 197, 12, 64),
    "attention-2x4096-10x64": attention(2, 4096, 10, 64),
    "attention-2x4096-16x128": attention(2, 4096, 16, 128),
    "attention-1x4096-8x256": attention(1, 4096, 8, 256),
    "causal-1x2048-24x128": attention(1, 2048, 24, 128, 8),
    "layer-norm-96": rows("LayerNormalization", 96, 2, np.float32),
    "layer-norm-180": rows("LayerNormalization", 180, 2, np.float32),
    "layer-norm-768": rows("LayerNormalization", 768, 2),
    "rms-norm-3072": rows("RMSNormalization", 3072, 1),
    "softmax-197": rows("Softmax", 197, 0, np.float32),
    "softmax-1024": rows("Softmax", 1024, 0),
    "transpose": Case("Transpose", [(8192, 8192)]),
    "channels-last": Case("Transpose", [(16, 180, 128, 128)], attributes={"perm": [0, 2, 3, 1]}),
}


def seconds_of(case: Case, options: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "case.onnx"
        onnx.save(case.model(), path)
        return float(harness.bench(path, "--device", "cuda", *options)["median_ms"]) / 1e3


def main() -> None:
    words = [*sys.argv[1:], "--"]
    names, options = words[: words.index("--")], words[words.index("--") + 1 : -1]
    if not set(names) <= set(CASES):
        sys.exit(f"{__doc__}\nThe names are: {', '.join(CASES)}")
    harness.heading("Kernel", "us", "TFLOP/s", "GB/s")
    for name in names or CASES:
        case = CASES[name]
        seconds = seconds_of(case, options)
        rate = f"{case.operations / seconds / 1e12:.0f}" if case.operations else ""
        harness.row(
            f"`{name}`", f"{seconds * 1e6:.1f}", rate, f"{case.bytes() / seconds / 1e9:.0f}"
        )


if __name__ == "__main__":
    main()
