"""Generating from MultiHeadAttention, as onnxruntime-genai's builder has it for fp32 on CUDA."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import brazen
from checkpoints import TOKENS, convert, expected_logits, random_weights, save_checkpoint
from command_line import port
from generators import finish, greedy, open_model, start
from support import node

WEIGHTS = random_weights()
CONSTANTS = {
    "widths": [128, 64, 64],
    "key_heads": [0, 0, 2, 32],
    "third": [2],
    "twice": [1, 1, 2, 1, 1],
    "all_heads": [0, 4, -1, 32],
    "joined": [0, 0, 128],
}


def cache_and_repeat(x, past, present):
    return [
        node("Reshape", f"{x} key_heads", f"{x}1"),
        node("Transpose", f"{x}1", f"{x}2", perm=[0, 2, 1, 3]),
        node("Concat", f"{past} {x}2", present, axis=2),
        node("Unsqueeze", f"{present} third", f"{x}3"),
        node("Expand", f"{x}3 twice", f"{x}4"),
        node("Reshape", f"{x}4 all_heads", f"{x}5"),
        node("Transpose", f"{x}5", f"{x}6", perm=[0, 2, 1, 3]),
        node("Reshape", f"{x}6 joined", f"{x}_repeated"),
    ]


def ungroup(attention, mask):
    q, k, v = (f"{attention.name}/{part}" for part in "qkv")
    angles, domain = " ".join(["position_ids", *attention.input[7:9]]), {"domain": "com.microsoft"}
    inputs = f"{q}_turned {k}_turned_repeated {v}_repeated _ _ {mask} _ _"
    return [
        node("Split", f"{attention.input[0]} widths", f"{q} {k} {v}", axis=2),
        *(node("RotaryEmbedding", f"{x} {angles}", f"{x}_turned", **domain) for x in (q, k)),
        *cache_and_repeat(f"{k}_turned", attention.input[3], attention.output[1]),
        *cache_and_repeat(v, attention.input[4], attention.output[2]),
        node("MultiHeadAttention", inputs, attention.output[0], num_heads=4, **domain),
    ]


def open_ungrouped(folder, mask):
    """The mask is known by its name, so any node may stand in for those that compute it."""
    path = convert(save_checkpoint(folder / "checkpoint", WEIGHTS))
    model = onnx.load(path)
    graph = model.graph
    nodes = [node("Cast", "attention_mask", mask, to=TensorProto.FLOAT)]
    for each in graph.node:
        nodes += ungroup(each, mask) if each.op_type == "GroupQueryAttention" else [each]
    graph.CopyFrom(
        onnx.helper.make_graph(
            nodes,
            graph.name,
            [*graph.input, port("position_ids", ["batch", "length"], TensorProto.INT64)],
            graph.output,
            [*graph.initializer]
            + [numpy_helper.from_array(np.int64(value), name) for name, value in CONSTANTS.items()],
        )
    )
    onnx.save(model, path)
    return open_model(path.parent, "cpu", ends=[])


def test_greedy_tokens_are_those_of_numpy(tmp_path):
    model = open_ungrouped(tmp_path, "/model/attn_mask_reformat/Tile/output_0")
    prompts = [TOKENS[0].tolist(), TOKENS[0, :5].tolist()]
    assert finish(start(model, prompts, batch_size=2, max_length=16)) == [
        greedy(lambda tokens: expected_logits(WEIGHTS, np.array([tokens]))[0, -1], prompt, 16)
        for prompt in prompts
    ]


def test_another_mask_is_not_taken_for_a_causal_one(tmp_path):
    with pytest.raises(brazen.Error, match="it has no GroupQueryAttention"):
        open_ungrouped(tmp_path, "windowed_mask")
