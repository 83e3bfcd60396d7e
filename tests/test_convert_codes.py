"""The builder on checkpoints that numpy writes as GPTQ and AWQ do."""

import json

import numpy as np
import onnx
import pytest

import brazen
from block_weights import codes, packed
from checkpoints import (
    assert_logits,
    convert,
    expected_logits,
    random_mixtral,
    random_weights,
    save_checkpoint,
)
from support import exact

AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM"}
FLOAT_HEAD = {"accuracy_level": 0, "nodes_to_exclude": "/lm_head/MatMul"}


def words(values, bits):
    return np.ascontiguousarray(packed(values, bits)).view(np.int32)


def quantized_module(outputs, inputs, settings, seed, order_seed):
    """Random tensors of a module, and the matrix that they stand for."""
    bits, size = settings["bits"], settings["group_size"]
    groups = np.arange(inputs, dtype=np.int32) // (size if size > 0 else inputs)
    if settings.get("desc_act"):
        np.random.default_rng(order_seed).shuffle(groups)
    grid = (groups.max() + 1, outputs)
    values, scales = codes(bits, inputs, outputs, seed=seed), exact(*grid, scale=0.3 / 2**bits)
    zeros = np.maximum(codes(bits, *grid, seed=seed), 1)
    if settings.get("sym"):
        zeros[:] = 2 ** (bits - 1)
    matrix = ((values.astype(np.float32) - zeros[groups]) * scales[groups]).T
    if settings["quant_method"] == "awq":
        order = np.arange(outputs).reshape(-1, 8)[:, AWQ_ORDER].ravel()
        tensors = {"qweight": words(values[:, order], 4), "qzeros": words(zeros[:, order], 4)}
    else:
        zeros -= settings.get("checkpoint_format") != "gptq_v2"
        tensors = {"qweight": words(values.T, bits).T, "qzeros": words(zeros, bits)}
        tensors["g_idx"] = groups
    return tensors | {"scales": scales}, matrix


def quantized_checkpoint(folder, settings, *, experts=False, orders_differ=False, spoil=dict):
    """Gives the checkpoint, and its weights as floats."""
    weights, config = random_mixtral() if experts else (random_weights(), {"intermediate_size": 96})
    stored = dict(weights)
    for seed, name in enumerate(list(weights)):
        if "_proj" in name or ".experts." in name:
            shape = [96 if extent == 80 else extent for extent in stored.pop(name).shape]
            tensors, weights[name] = quantized_module(*shape, settings, seed, seed * orders_differ)
            stored |= {name.replace("weight", part): data for part, data in spoil(tensors).items()}
    return save_checkpoint(folder / "in", stored, quantization_config=settings, **config), weights


@pytest.mark.parametrize("use_qdq", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        GPTQ | {"sym": True},
        GPTQ | {"desc_act": True, "group_size": 64},
        GPTQ | {"bits": 3, "checkpoint_format": "gptq_v2"},
        GPTQ | {"bits": 2, "group_size": -1},
        AWQ,
    ],
    ids=["symmetric", "act-order", "3-bit", "whole-rows", "awq"],
)
def test_codes_are_kept(tmp_path, settings, use_qdq):
    checkpoint, weights = quantized_checkpoint(tmp_path, settings)
    path = convert(checkpoint, "int4", use_qdq=use_qdq, **FLOAT_HEAD)
    assert_logits(path, expected_logits(weights))
    names = [tensor.name for tensor in onnx.load(path).graph.initializer]
    assert sum(name.endswith("_Q4") for name in names) == 10
    assert any(name.endswith("zero_points") for name in names) != settings.get("sym", False)


@pytest.mark.parametrize(
    ("settings", "kind", "precision", "options"),
    [
        (GPTQ | {"desc_act": True}, {"orders_differ": True}, "int4", FLOAT_HEAD),
        (GPTQ | {"bits": 8, "desc_act": True}, {}, "int8", FLOAT_HEAD | {"block_size": 16}),
        (GPTQ | {"desc_act": True}, {"experts": True}, "fp32", {}),
        (GPTQ | {"sym": True}, {"experts": True}, "int4", FLOAT_HEAD),
        (AWQ, {"experts": True}, "int4", FLOAT_HEAD | {"block_size": 16}),
        (AWQ, {}, "fp32", {}),
    ],
)
def test_other_conversions(tmp_path, settings, kind, precision, options):
    checkpoint, weights = quantized_checkpoint(tmp_path, settings, **kind)
    assert_logits(convert(checkpoint, precision, **options), expected_logits(weights))


def test_settings_in_a_file_of_their_own(tmp_path):
    checkpoint, weights = quantized_checkpoint(tmp_path, GPTQ)
    config = json.loads((checkpoint / "config.json").read_text())
    del config["quantization_config"]
    (checkpoint / "config.json").write_text(json.dumps(config))
    (checkpoint / "quantize_config.json").write_text('{"bits": 4, "group_size": 32}')
    assert_logits(convert(checkpoint, "int4", **FLOAT_HEAD), expected_logits(weights))


@pytest.mark.parametrize(
    ("settings", "kind", "options", "cause"),
    [
        (AWQ | {"version": "gemv"}, {}, {}, "order 'gemv'"),
        (GPTQ | {"checkpoint_format": "marlin"}, {}, {}, "order 'marlin'"),
        (GPTQ | {"bits": 8}, {}, {}, "ask for int8"),
        (GPTQ, {}, {"algo_config": "k_quant_mixed"}, "int4 in every layer"),
        (GPTQ, {}, {"block_size": 64}, "do not divide"),
        (GPTQ, {}, {"adapter_path": "."}, "adapter cannot be merged"),
        (GPTQ | {"desc_act": True}, {"experts": True}, {}, "has act-order"),
        (GPTQ, {"spoil": lambda parts: parts | {"g_idx": parts["g_idx"] * 0}}, {}, "groups of 32"),
        (GPTQ, {"spoil": lambda parts: parts | {"qzeros": parts["qzeros"][1:]}}, {}, "not fit"),
        (AWQ, {"spoil": lambda parts: {"qweight": parts["qweight"]}}, {}, "not fit"),
    ],
)
def test_what_cannot_be_kept_is_refused(tmp_path, settings, kind, options, cause):
    checkpoint, _ = quantized_checkpoint(tmp_path, settings, **kind)
    with pytest.raises(brazen.Error, match=cause):
        convert(checkpoint, "int4", **options)
