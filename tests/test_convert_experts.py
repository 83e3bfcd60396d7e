"""The builder on mixtures of experts. test_language_exports.py holds each against transformers."""

import numpy as np
import onnx
import pytest

import brazen
import environment
from checkpoints import (
    TOKENS,
    assert_logits,
    convert,
    expected_logits,
    logits_of,
    random_mixtral,
    rounded,
    rounded_weights,
    save_checkpoint,
)
from generators import finish, greedy, open_model, start
from support import exact, open_session, relative_error

WEIGHTS, CONFIG = random_mixtral()
KEPT = ("embed", "moe.gate")


@pytest.fixture
def checkpoint(tmp_path):
    return save_checkpoint(tmp_path / "checkpoint", WEIGHTS, **CONFIG)


def test_float32_with_a_bias_in_one_expert(tmp_path):
    weights = WEIGHTS | {"model.layers.0.block_sparse_moe.experts.2.w3.bias": exact(96)}
    path = convert(save_checkpoint(tmp_path / "checkpoint", weights, **CONFIG))
    assert_logits(path, expected_logits(weights), steps=2)


@pytest.mark.parametrize(
    ("options", "bits"),
    [
        ({}, 4),
        ({"use_qdq": True, "is_symmetric": False, "block_size": 16}, 4),
        ({"use_8bits_moe": True}, 8),
        ({"use_8bits_moe": True, "moe_quant_type": "int4"}, 4),
        ({"nodes_to_exclude": "/model/layers.0/moe/MoE,/model/layers.1/moe/MoE"}, 0),
    ],
)
def test_quantized_experts_compute_with_rounded_weights(checkpoint, options, bits):
    form = {"symmetric": options.get("is_symmetric", True), "block": options.get("block_size", 32)}
    weights = rounded_weights(WEIGHTS, KEPT, **form)
    for name in (name for name in WEIGHTS if ".experts." in name):
        weights[name] = rounded(WEIGHTS[name], bits, **form) if bits else WEIGHTS[name]
    path = convert(checkpoint, "int4", accuracy_level=0, **options)
    assert_logits(path, expected_logits(weights))


@pytest.mark.parametrize(
    ("provider", "mark"), [("cuda", "weights_prepacked"), ("NvTensorRtRtx", "__weights_prepacked")]
)
def test_the_forms_for_a_gpu_say_that_their_codes_are_plain(checkpoint, provider, mark):
    path = convert(checkpoint, "int4", provider)
    layers = [node for node in onnx.load(path).graph.node if node.op_type == "QMoE"]
    marks = [onnx.helper.get_node_attr_value(node, mark) for node in layers]
    assert marks == [0, 0]
    expected = expected_logits(rounded_weights(WEIGHTS, KEPT))
    assert relative_error(logits_of(open_session(path, "cpu")), expected) < 1e-2


def test_searching_lowers_the_error_of_the_logits(checkpoint):
    errors = []
    for method in ("search", "default"):
        path = convert(checkpoint, "int4", name=method, algo_config=method, accuracy_level=0)
        texts = np.random.default_rng(1).integers(3, 101, (16, 1, 12))
        session = open_session(path, "cpu")
        errors.append(
            sum(
                relative_error(logits_of(session, text), expected_logits(WEIGHTS, text))
                for text in texts
            )
        )
    assert errors[0] < errors[1]


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.heavy)])
def test_generation(request, checkpoint, where):
    device = request.getfixturevalue("gpu") if where == "cuda" else where
    model = open_model(convert(checkpoint).parent, device, ends=[])
    (tokens,) = finish(start(model, TOKENS[0], max_length=20, do_sample=False))
    after = lambda tokens: expected_logits(WEIGHTS, np.array([tokens]))[0, -1]  # noqa: E731
    assert tokens == greedy(after, TOKENS[0], 20)


@pytest.mark.parametrize(
    ("config", "options", "cause"),
    [
        ({}, {"moe_quant_type": "nvfp4"}, "not supported"),
        ({}, {"block_size": 64}, "96 inputs fill no whole blocks"),
        ({"num_experts_per_tok": 5}, {}, "more experts than there are"),
        ({"num_local_experts": 5}, {}, "is 4x64, not 5x64"),
        ({"model_type": "phimoe", "router_jitter_noise": 0.1}, {}, "fixed margin"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, config, options, cause):
    checkpoint = save_checkpoint(tmp_path / "checkpoint", WEIGHTS, **CONFIG | config)
    with pytest.raises(brazen.Error, match=cause):
        convert(checkpoint, "int4", **options)


def test_a_step_is_one_replay(gpu, checkpoint, events):
    """Routing reads nothing back."""
    if environment.GPU != "stand-in":
        pytest.skip("only the stand-in counts what it does")
    folder = convert(checkpoint, "int4", "cuda", num_hidden_layers=1).parent
    generator = start(open_model(folder, gpu, ends=[], precision=None), TOKENS[0, :1])
    for step in range(6):
        generator.generate_next_token()
        if step == 2:
            events()
    assert events() == {"replay": 3}
