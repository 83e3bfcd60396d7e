"""Times one layer of experts, and quantized matmuls of one row, at Mixtral's sizes on a GPU.

    python bench/experts.py [NAME ...] [--tokens 1 4096] [--experts 8] [--folder DIR] [--profile]

It prints a Markdown table. Bytes are those of the weights and scales that one token needs, and
operations those of the chosen experts. Weights are random, and no model's fit in an L2 cache. A
folder keeps the models for the next time; they take 1.2 GB.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

import harness

COLUMNS = ["Model", "Tokens", "ms", "TB/s", "TFLOP/s"]
HIDDEN, INNER, CHOSEN = 4096, 14336, 2
MATMULS = 8  # in a row, widening and narrowing by turns
HALF, BYTE = TensorProto.FLOAT16, TensorProto.UINT8
NOISE_BYTES, SHIFT_BYTES = (1 << 22) + 64, 4096


class Model:
    """Its tensors are windows on files of noise, so it is quick to make and takes little disk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[TensorProto] = []
        self.bytes = 0.0  # that one token reads
        self.weights = 0  # that it is multiplied by

    def _fill(self, path: Path, size: int, spread: float) -> None:
        random = np.random.default_rng(0)
        halves = (random.standard_normal(NOISE_BYTES // 2) * spread).astype(np.float16)
        noise = halves.tobytes() if spread else random.bytes(NOISE_BYTES)
        with path.open("ab") as file:
            while file.tell() < size:
                file.write(noise)

    def tensor(self, *shape: int, spread: float = 0, share: float = 1) -> str:
        """float16 with that deviation, or else bytes. One token reads `share` of it."""
        size, offset = int(np.prod(shape)) * (2 if spread else 1), len(self.tensors) * SHIFT_BYTES
        path = self.folder / f"noise-{spread:g}.data"
        self._fill(path, offset + size, spread)
        name, kind = f"tensor{len(self.tensors)}", HALF if spread else BYTE
        tensor = TensorProto(name=name, data_type=kind, dims=shape)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": path.name, "offset": offset, "length": size}.items():
            tensor.external_data.add(key=key, value=str(value))
        self.tensors.append(tensor)
        self.bytes += size * share
        return name

    def apply(self, operator: str, inputs: list[str], **attributes: int | str) -> str:
        output = f"value{len(self.nodes)}"
        node = helper.make_node(operator, inputs, [output], domain="com.microsoft")
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        self.nodes.append(node)
        return output

    def save(self, path: Path) -> None:
        names = "input", self.nodes[-1].output[0]
        ports = [[helper.make_tensor_value_info(name, HALF, ["tokens", HIDDEN])] for name in names]
        graph = helper.make_graph(self.nodes, path.stem, ports[0], ports[1], self.tensors)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        path.write_bytes(helper.make_model(graph, opset_imports=opsets).SerializeToString())


def add_experts(model: Model, count: int, bits: int) -> None:
    """With its router. Quantized weights have a scale for each 128."""
    router = model.tensor(HIDDEN, count, spread=1 / 64, share=0)
    model.nodes.append(helper.make_node("MatMul", ["input", router], ["logits"]))
    inputs, tensor = ["input", "logits"], partial(model.tensor, count, share=CHOSEN / count)
    for outputs, depth in (INNER, HIDDEN), (HIDDEN, INNER), (INNER, HIDDEN):
        if bits == 16:
            inputs += [tensor(outputs, depth, spread=1 / 64), ""]
        else:
            scales = tensor(outputs, depth // 128, spread=2.0 ** (-4 - bits))
            inputs += [tensor(outputs, depth * bits // 8), scales, ""]
        model.weights += CHOSEN * outputs * depth
    codes = {"expert_weight_bits": bits, "block_size": 128, "weights_prepacked": 0}
    operator, attributes = ("MoE", {}) if bits == 16 else ("QMoE", codes)
    attributes |= {"k": CHOSEN, "normalize_routing_weights": 1}
    model.apply(operator, inputs, activation_type="silu", **attributes)


def add_matmuls(model: Model, _: int, operator: str, bits: int, block: int, **format: int) -> None:
    x = "input"
    for outputs, depth in [(INNER, HIDDEN), (HIDDEN, INNER)] * (MATMULS // 2):
        count, spread = outputs * depth, 2.0**-13 if bits == 8 else 1 / 64
        weights = [model.tensor(count * bits // 8), model.tensor(count // block, spread=spread)]
        attributes = format or {"bits": bits}
        x = model.apply(operator, [x, *weights], K=depth, N=outputs, block_size=block, **attributes)
        model.weights += count


MAKERS = {
    "experts-4-bit": partial(add_experts, bits=4),
    "experts-8-bit": partial(add_experts, bits=8),
    "experts-float16": partial(add_experts, bits=16),
    "matmuls-bnb4": partial(add_matmuls, operator="MatMulBnb4", bits=4, block=64, quant_type=1),
    "matmuls-8-bit": partial(add_matmuls, operator="MatMulNBits", bits=8, block=32),
}


def measure(path: Path, model: Model, tokens: int, options: argparse.Namespace) -> None:
    words = ["--shapes", f"input:{tokens}x{HIDDEN}", "--device", "cuda", "--fp16"]
    words += ["--kernels", options.kernels, "--seconds", options.seconds]
    report = harness.bench(path, *words, *["--profile"] * options.profile)
    ms = report["median_ms"]
    speed = f"{model.bytes / ms / 1e9:.2f}" if tokens == 1 else ""
    work = f"{2 * model.weights * tokens / ms / 1e9:.0f}" if tokens > 1 else ""
    harness.row(path.stem, tokens, f"{ms:.4f}", speed, work)
    for kernel in report["kernels"] if options.profile else []:
        harness.row(f"- {kernel['tactic']}", "", f"{kernel['ms']:.4f}", "", "")


def main() -> None:
    parser = harness.parser_of_cases(__doc__, MAKERS)
    parser.add_argument("--tokens", type=int, nargs="*", default=[1, 4096])
    parser.add_argument("--experts", type=int, default=8)
    parser.add_argument("--kernels", default="best")
    parser.add_argument("--seconds", type=float, default=1.0)
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args()
    harness.heading(*COLUMNS)
    with harness.model_folder(options.folder) as folder:
        for name in options.names:
            model, path = Model(folder), folder / f"{name}.onnx"
            MAKERS[name](model, options.experts)
            model.save(path)
            for tokens in options.tokens:
                measure(path, model, tokens, options)


if __name__ == "__main__":
    main()
