"""GreedySearch around a small GPT-2, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import brazen
from support import make_graph, make_model, node, noise, open_session, run_reference

VOCABULARY, WIDTH, HEADS, PAD = 23, 16, 2, 0
PROMPTS = np.array([[PAD, PAD, 5, 9], [7, 3, 11, 4], [PAD, 20, 2, 2]], np.int32)


def decoder():
    def port(name, shape, kind=TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, kind, shape)

    inputs = [
        port(name, ["batch", None], TensorProto.INT32)
        for name in ("input_ids", "position_ids", "attention_mask")
    ]
    inputs.append(port("past_0", [2, "batch", HEADS, "past", WIDTH // HEADS]))
    outputs = [
        port("logits", ["batch", "new", VOCABULARY]),
        port("present_0", [2, "batch", HEADS, "total", WIDTH // HEADS]),
    ]
    weights = {
        "words": noise(VOCABULARY, WIDTH),
        "places": noise(64, WIDTH),
        "qkv": noise(WIDTH, 3 * WIDTH) / 4,
        "bias": noise(3 * WIDTH) / 4,
        "head": noise(WIDTH, VOCABULARY),
    }
    attention = {"domain": "com.microsoft", "num_heads": HEADS, "unidirectional": 1}
    nodes = [
        node("Gather", "words input_ids", "word"),
        node("Gather", "places position_ids", "place"),
        node("Add", "word place", "x"),
        node("Attention", "x qkv bias attention_mask past_0", "mixed present_0", **attention),
        node("Add", "x mixed", "y"),
        node("MatMul", "y head", "logits"),
    ]
    return make_graph(
        nodes, *({each.name: each for each in side} for side in (inputs, outputs)), weights
    )


def search(feeds, end=VOCABULARY - 1, **attributes):
    order = "input_ids max_length min_length penalty vocab_mask prefix_mask mask"
    names = " ".join(name if name in feeds else "_" for name in order.split())
    attributes |= {"eos_token_id": end, "pad_token_id": PAD, "decoder": decoder()}
    return make_model(
        [node("GreedySearch", names, "sequences", domain="com.microsoft", **attributes)], feeds
    )


def feeds_for(length, **others):
    return {"input_ids": PROMPTS, "max_length": np.array([length], np.int32), **others}


def expected_for(model, feeds):
    """ONNX Runtime leaves unwritten what follows the step at which the last sequence ends."""
    (sequences,) = run_reference(model, feeds)
    answers = sequences[:, PROMPTS.shape[1] :]
    answers[:, np.cumsum((answers == PAD).all(0)) > 0] = PAD
    return sequences


NO_PAD = (np.arange(VOCABULARY) != PAD).astype(np.int32)
CASES = {
    "plain": ({}, {}),
    "penalty": ({"penalty": np.array([4], np.float32)}, {}),
    "no repeated pair": ({}, {"no_repeat_ngram_size": 2}),
    "no repeated triple": ({}, {"no_repeat_ngram_size": 3}),
    "least length": ({"min_length": np.array([30], np.int32)}, {"end": 12}),
    "all end early": ({}, {"end": 13}),
    "masks": (
        {
            "vocab_mask": NO_PAD * (np.arange(VOCABULARY, dtype=np.int32) % 3 > 0),
            "prefix_mask": np.eye(3, VOCABULARY, 4, np.int32) + np.eye(3, VOCABULARY, 8, np.int32),
        },
        {},
    ),
    "given mask": ({"mask": np.tril(np.ones((3, 4), np.int32), 2)[:, ::-1].copy()}, {}),
    "first decoder": ({}, {"init_decoder": decoder()}),
}


@pytest.mark.heavy
@pytest.mark.parametrize("case", CASES)
def test_sequences_are_those_of_onnx_runtime(device, case):
    others, attributes = CASES[case]
    feeds = feeds_for(44, **{"vocab_mask": NO_PAD, **others})
    model = search(feeds, **attributes)
    session = open_session(model, device)
    for prompts in (PROMPTS, PROMPTS[::-1].copy()):
        feeds["input_ids"] = prompts
        assert session.run(None, feeds)[0].tolist() == expected_for(model, feeds).tolist()


def test_what_it_cannot_do_is_named():
    with pytest.raises(brazen.Error, match="for a model with an encoder; export a decoder"):
        open_session(search(feeds_for(9), model_type=1), "cpu").run(None, feeds_for(9))
    with pytest.raises(brazen.Error, match="max_length is 4"):
        open_session(search(feeds_for(4)), "cpu").run(None, feeds_for(4))
