"""Writes an int4 decoder of Phi-4-mini's size with random weights, in a second or two.

    python bench/random_decoder.py FOLDER [--form cuda|NvTensorRtRtx|cpu] [--shared] [--layers N]

The graph is the one that `brazen convert` writes. Its matrices overlap in the file, each at an
offset of its own, so that they all differ and little has to be drawn. The tokenizer gives a token
for each ASCII character, and no token ends a text.
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

LAYERS, HIDDEN, HEADS, KV_HEADS, HEAD, ROTARY, MLP, VOCAB = 32, 3072, 24, 8, 128, 96, 8192, 200064
CONTEXT, ORIGINAL_CONTEXT, BLOCK, EPSILON = 131072, 4096, 32, 1e-5
FORMS = ("cuda", "NvTensorRtRtx", "cpu")
DATA, MICROSOFT = "model.onnx.data", "com.microsoft"
STAGGER, MOST_MATRICES = 4096, 1024  # the bytes between the starts of overlapping tensors


class Draft:
    def __init__(self, form: str, file: BinaryIO) -> None:
        self.form, self.file = form, file
        self.dtype = np.dtype(np.float32 if form == "cpu" else np.float16)
        self.type = helper.np_dtype_to_tensor_dtype(self.dtype)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.random = np.random.default_rng(0)
        # Codes have a deviation of 4.6, so these scales keep a layer's results near its inputs.
        scales = self.random.choice([-1, 1], 1 << 20) * self.random.uniform(0.002, 0.004, 1 << 20)
        spare = STAGGER * MOST_MATRICES
        codes = self.random.integers(0, 256, (1 << 24) + 1, np.uint8)
        self.codes = self.write(codes, VOCAB * HIDDEN // 2 + spare)
        self.scales = self.write(scales.astype(self.dtype), VOCAB * HIDDEN // BLOCK + spare)

    def write(self, values: NDArray[Any], count: int | None = None) -> int:
        """Repeats the values up to `count`, and returns their offset."""
        start = self.file.seek(-self.file.tell() % STAGGER, 1)
        for done in range(0, count or values.size, values.size):
            self.file.write(values.reshape(-1)[: (count or values.size) - done].data)
        return start

    def external(self, kind: int, shape: tuple[int, ...], offset: int) -> str:
        itemsize = (
            0.5 if kind == TensorProto.INT4 else helper.tensor_dtype_to_np_dtype(kind).itemsize
        )
        tensor = TensorProto(name=f"weight_{len(self.weights)}", data_type=kind, dims=shape)
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": DATA, "offset": offset, "length": int(math.prod(shape) * itemsize)}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.weights.append(tensor)
        return tensor.name

    def floats(self, values: NDArray[Any]) -> str:
        return self.external(self.type, values.shape, self.write(values.astype(self.dtype)))

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        name = f"constant_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def add(self, operator: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def matrix(self, inputs: int, outputs: int) -> tuple[str, str]:
        shift, blocks = STAGGER * (len(self.weights) % MOST_MATRICES), inputs // BLOCK
        if self.form == "NvTensorRtRtx":
            codes = self.external(TensorProto.INT4, (inputs, outputs), self.codes + shift)
            return codes, self.external(self.type, (blocks, outputs), self.scales + shift)
        codes = self.external(TensorProto.UINT8, (outputs, blocks, BLOCK // 2), self.codes + shift)
        return codes, self.external(self.type, (outputs, blocks), self.scales + shift)

    def project(
        self, name: str, x: str, inputs: int, outputs: int, matrix: tuple[str, str] | None = None
    ) -> str:
        matrix = matrix or self.matrix(inputs, outputs)
        if self.form == "NvTensorRtRtx":
            floats = self.add("DequantizeLinear", *matrix, axis=0, block_size=BLOCK)
            return self.add("MatMul", x, floats, name=name)
        sizes = {"K": inputs, "N": outputs, "bits": 4, "block_size": BLOCK}
        level = 4 if self.form == "cpu" else 0
        return self.add(
            "MatMulNBits", x, *matrix, name=name, domain=MICROSOFT, accuracy_level=level, **sizes
        )

    def add_and_norm(self, residual: str, x: str | None) -> tuple[str, str]:
        """Returns the sum, and its norm."""
        gains = self.floats(self.random.uniform(0.8, 1.2, HIDDEN))
        if self.form != "NvTensorRtRtx" and x:
            operator = "SkipSimplifiedLayerNormalization"
            y = self.add(operator, residual, x, gains, domain=MICROSOFT, epsilon=EPSILON)
            self.nodes[-1].output.extend(["", "", f"{y}_sum"])
            return f"{y}_sum", y
        if self.form != "NvTensorRtRtx":
            y = self.add("SimplifiedLayerNormalization", residual, gains, epsilon=EPSILON)
            return residual, y
        residual = self.add("Add", residual, x) if x else residual
        wide = self.add("Cast", residual, to=TensorProto.FLOAT)
        y = self.add("Pow", wide, self.constant(2, np.float32))
        y = self.add("ReduceMean", y, self.constant([-1]))
        y = self.add("Sqrt", self.add("Add", y, self.constant(EPSILON, np.float32)))
        y = self.add("Mul", wide, self.add("Div", self.constant(1, np.float32), y))
        return residual, self.add("Mul", self.add("Cast", y, to=self.type), gains)


def add_positions(draft: Draft) -> list[str]:
    """The last four inputs of each attention."""
    one = draft.constant([1])
    lengths = draft.add("ReduceSum", "attention_mask", one, keepdims=0)
    width = draft.add("Gather", draft.add("Shape", "attention_mask"), draft.constant(1))
    inputs = [
        draft.add("Cast", each, to=TensorProto.INT32)
        for each in (draft.add("Sub", lengths, one), width)
    ]
    is_long = draft.add("Greater", width, draft.constant(ORIGINAL_CONTEXT))
    frequencies = 1e4 ** -np.linspace(0, 1, ROTARY // 2, endpoint=False, dtype=np.float32)
    for function in (np.cos, np.sin):
        branches = {}
        for branch, rows, factor in (("then", CONTEXT, 32), ("else", ORIGINAL_CONTEXT, 1)):
            angles = np.outer(np.arange(rows, dtype=np.float32), frequencies / factor)
            table = draft.floats(function(angles))
            result = helper.make_tensor_value_info(f"{table}_chosen", draft.type, None)
            node = helper.make_node("Identity", [table], [result.name])
            branches[f"{branch}_branch"] = helper.make_graph([node], branch, [], [result])
        inputs.append(draft.add("If", is_long, **branches))
    return inputs


def add_embedding(draft: Draft, shared: tuple[str, str] | None) -> str:
    if shared:
        rows = draft.add("Reshape", shared[0], draft.constant([0, -1]))
        layout: dict[str, Any] = {
            "bits": 4,
            "block_size": BLOCK,
            "gather_axis": 0,
            "quantize_axis": 1,
        }
        inputs = (rows, "input_ids", shared[1])
        return draft.add("GatherBlockQuantized", *inputs, domain=MICROSOFT, **layout)
    values = draft.random.standard_normal((1 << 22) + 1, np.float32).astype(draft.dtype)
    table = draft.external(draft.type, (VOCAB, HIDDEN), draft.write(values, VOCAB * HIDDEN))
    return draft.add("Gather", table, "input_ids")


def add_layer(draft: Draft, layer: int, residual: str, x: str | None, positions: list[str]) -> Any:
    """Returns the residual, and what is yet to be added to it."""
    residual, x = draft.add_and_norm(residual, x)
    x = draft.project(f"{layer}/qkv", x, HIDDEN, (HEADS + 2 * KV_HEADS) * HEAD)
    past = [f"past_key_values.{layer}.{part}" for part in ("key", "value")]
    heads = {"num_heads": HEADS, "kv_num_heads": KV_HEADS, "do_rotary": 1}
    inputs = (x, "", "", *past, *positions)
    x = draft.add("GroupQueryAttention", *inputs, name=f"{layer}/attn", domain=MICROSOFT, **heads)
    draft.nodes[-1].output.extend(f"present.{layer}.{part}" for part in ("key", "value"))
    residual, x = draft.add_and_norm(residual, draft.project(f"{layer}/o", x, HIDDEN, HIDDEN))
    gate, up = (draft.project(f"{layer}/{name}", x, HIDDEN, MLP) for name in ("gate", "up"))
    x = draft.add("Mul", draft.add("Mul", gate, draft.add("Sigmoid", gate)), up)
    return residual, draft.project(f"{layer}/down", x, MLP, HIDDEN)


def make_model(draft: Draft, layers: int, *, shared: bool) -> onnx.ModelProto:
    table = draft.matrix(HIDDEN, VOCAB)
    residual, x = add_embedding(draft, table if shared else None), None
    positions = add_positions(draft)
    for layer in range(layers):
        residual, x = add_layer(draft, layer, residual, x, positions)
    draft.project("logits", draft.add_and_norm(residual, x)[1], HIDDEN, VOCAB, table)

    port = helper.make_tensor_value_info
    inputs = [
        port("input_ids", TensorProto.INT64, ["batch", "sequence"]),
        port("attention_mask", TensorProto.INT64, ["batch", "total"]),
    ]
    outputs = [port("logits", draft.type, ["batch", "sequence", VOCAB])]
    for part in (f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")):
        inputs.append(
            port(f"past_key_values.{part}", draft.type, ["batch", KV_HEADS, "past", HEAD])
        )
        outputs.append(port(f"present.{part}", draft.type, ["batch", KV_HEADS, "total", HEAD]))
    graph = helper.make_graph(draft.nodes, "decoder", inputs, outputs, draft.weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--form", choices=FORMS, default=FORMS[0])
    parser.add_argument("--shared", action="store_true", help="one quantized table at both ends")
    parser.add_argument("--layers", type=int, default=LAYERS)


def write_decoder(folder: Path, arguments: argparse.Namespace) -> Path:
    if arguments.shared and arguments.form == "NvTensorRtRtx":
        raise SystemExit("QDQ has no quantized Gather; share the table in another form")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / DATA).open("wb") as file:
        graph = make_model(Draft(arguments.form, file), arguments.layers, shared=arguments.shared)
    onnx.save(graph, folder / "model.onnx")
    model = {"type": "phi3", "vocab_size": VOCAB, "context_length": CONTEXT, "eos_token_id": []}
    config = {"model": model | {"decoder": {"head_size": HEAD}}, "search": {}}
    (folder / "genai_config.json").write_text(json.dumps(config))
    vocabulary = {"type": "BPE", "vocab": {chr(id): id for id in range(1, 128)}, "merges": []}
    (folder / "tokenizer.json").write_text(json.dumps({"version": "1.0", "model": vocabulary}))
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    add_arguments(parser)
    arguments = parser.parse_args()
    write_decoder(arguments.folder, arguments)
