"""The builder of language models, on checkpoints that numpy writes and evaluates."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import brazen
from checkpoints import (
    TOKENS,
    assert_logits,
    convert,
    empty_past,
    expected_logits,
    expected_states,
    logits_of,
    random_weights,
    rounded,
    rounded_weights,
    save_checkpoint,
    save_tensors,
)
from command_line import call, refuse, succeed
from environment import ROOT
from support import exact, noise, open_reference, open_session, relative_error, weights_of

WEIGHTS, TIED = random_weights(), random_weights(tied=True)


@pytest.fixture
def checkpoint(tmp_path):
    return save_checkpoint(tmp_path / "checkpoint", WEIGHTS)


@pytest.fixture
def tied(tmp_path):
    return save_checkpoint(tmp_path / "tied", TIED)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def operators(path):
    return {node.name: node for node in onnx.load(path, load_external_data=False).graph.node}


@pytest.mark.parametrize("provider", ["cpu", "NvTensorRtRtx"])
def test_float32_matches_numpy_through_the_cache(checkpoint, provider):
    assert_logits(convert(checkpoint, "fp32", provider), expected_logits(WEIGHTS), steps=2)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_narrow_floats(checkpoint, precision):
    logits = logits_of(open_session(convert(checkpoint, precision, "cuda"), "cpu"))
    assert logits.dtype == (np.float16 if precision == "fp16" else np.float32)
    bound = 3e-3 if precision == "fp16" else 3e-2
    assert relative_error(logits, expected_logits(WEIGHTS)) < bound


@pytest.mark.parametrize(
    ("precision", "options", "form"),
    [
        ("int4", {}, {}),
        ("int4", {"use_qdq": "true"}, {}),
        ("int4", {"int4_is_symmetric": False}, {"symmetric": False}),
        ("int4", {"is_symmetric": "0", "use_qdq": True}, {"symmetric": False}),
        ("int4", {"block_size": 16, "int4_block_size": "64"}, {"block": 16}),
        ("int8", {"block_size": 128}, {"bits": 8, "block": 128}),
        ("int8", {"is_symmetric": False}, {"bits": 8, "symmetric": False}),
        ("int4", {"op_types_to_quantize": ("MatMul", "Gather")}, {"kept": ()}),
        ("int4", {"nodes_to_exclude": ["/lm_head/MatMul"]}, {"kept": ("embed", "head")}),
    ],
)
def test_quantized_models_compute_with_rounded_weights(checkpoint, precision, options, form):
    path = convert(checkpoint, precision, accuracy_level=0, **options)
    assert_logits(path, expected_logits(rounded_weights(WEIGHTS, **form)))


@pytest.mark.parametrize("precision", ["fp32", "int4"])
def test_a_tied_table_is_stored_once(tied, precision):
    options = {"accuracy_level": 0} if precision == "int4" else {}
    path = convert(tied, precision, **options)
    assert_logits(path, expected_logits(rounded_weights(TIED, ()) if options else TIED))
    apart = convert(tied, precision, name="apart", shared_embeddings=False, **options)
    sizes = [len(contents(each.parent)["model.onnx.data"]) for each in (path, apart)]
    assert sizes[1] - sizes[0] >= TIED["model.embed_tokens.weight"].nbytes - 4096


def test_mixed_precision_gives_the_head_8_bits(checkpoint):
    path = convert(checkpoint, "int4", algo_config="rtn_last", accuracy_level=0)
    head = {"lm_head.weight": rounded(WEIGHTS["lm_head.weight"], 8)}
    assert_logits(path, expected_logits(rounded_weights(WEIGHTS) | head))


@pytest.mark.parametrize("symmetric", [True, False])
def test_searching_lowers_the_error_of_the_results(checkpoint, symmetric):
    path = convert(checkpoint, "int4", algo_config="search", is_symmetric=symmetric, use_qdq=True)
    stored = weights_of(onnx.load(path))
    codes, scales, zeros = (
        stored.get(f"lm_head.weight_DQ_{part}", np.zeros((2, 1))).astype(np.float32)
        for part in ("Q4", "scales", "zero_points")
    )
    found = ((codes - zeros.repeat(32, 0)) * scales.repeat(32, 0)).T
    head, inputs = (
        WEIGHTS["lm_head.weight"],
        noise(64, 1000) * WEIGHTS["model.norm.weight"][:, None],
    )
    plain = rounded(head, symmetric=symmetric)
    errors = [relative_error(each @ inputs, head @ inputs) for each in (found, plain)]
    assert errors[0] < 0.9 * errors[1]


def test_the_search_finds_the_inputs_that_are_loud(tmp_path):
    """No norm's gain tells of this channel; only the embedding makes it large."""
    table = WEIGHTS["model.embed_tokens.weight"].copy()
    table[:, 5] = 32
    checkpoint = save_checkpoint(tmp_path / "loud", WEIGHTS | {"model.embed_tokens.weight": table})
    path = convert(checkpoint, "int4", algo_config="search", use_qdq=True)
    stored = weights_of(onnx.load(path))
    for name in ("model.layers.1.mlp.up_proj.weight", "lm_head.weight"):
        found = stored[f"{name}_DQ_Q4"].astype(np.float32) * stored[f"{name}_DQ_scales"].repeat(
            32, 0
        )
        errors = np.square(found.T - WEIGHTS[name]).mean(0)
        assert errors[5] < 0.25 * errors[:32].mean()


def test_every_entry_point_writes_the_same_qdq_model(tied, tmp_path):
    path = convert(tied, "int4", "NvTensorRtRtx", use_qdq="true")
    target = ["-p", "int4", "-e", "NvTensorRtRtx"]
    succeed("convert", tied, "-o", tmp_path / "c", *target, "--extra-options", "use_qdq=false")
    module = [sys.executable, "-m", "brazen.genai.models.builder"]
    words = [*module, "-i", tied, "-o", tmp_path / "python", *target]
    subprocess.run(words, check=True, env=os.environ | {"PYTHONPATH": str(ROOT / "python")})
    assert contents(tmp_path / "c") == contents(tmp_path / "python") == contents(path.parent)

    onnx.checker.check_model(path)
    assert "MatMulNBits" not in {node.op_type for node in operators(path).values()}
    config = json.loads((path.parent / "genai_config.json").read_text())
    assert config["model"]["decoder"]["session_options"]["provider_options"] == [
        {"NvTensorRtRtx": {"enable_cuda_graph": "1"}}
    ]
    head = {"lm_head.weight": TIED["model.embed_tokens.weight"]}
    expected = expected_logits(rounded_weights(TIED | head))
    for session in (open_reference(path), open_session(path, "cpu")):
        assert relative_error(logits_of(session), expected) < 5e-3


def test_the_ends_can_be_changed(checkpoint):
    path = convert(checkpoint, exclude_embeds=True, exclude_lm_head=True, num_hidden_layers=1)
    session = open_reference(path)
    embedded = WEIGHTS["model.embed_tokens.weight"][TOKENS]
    feeds = {"inputs_embeds": embedded, "attention_mask": np.ones_like(TOKENS)}
    states, *present = session.run(None, feeds | empty_past(session))
    np.testing.assert_allclose(states, expected_states(WEIGHTS, TOKENS, 1), atol=1e-4)
    assert len(present) == 2

    path = convert(checkpoint, prune_lm_head="1", include_hidden_states="1", filename="a b.onnx")
    assert_logits(path, expected_logits(WEIGHTS)[:, -1:])
    assert open_reference(path).get_outputs()[1].name == "hidden_states"


def test_config_only_needs_no_weights(checkpoint):
    (checkpoint / "model.safetensors").unlink()
    generation = {"eos_token_id": [7, 9], "temperature": 0.6, "do_sample": True}
    (checkpoint / "generation_config.json").write_text(json.dumps(generation))
    files = contents(convert(checkpoint, config_only=True).parent)
    assert set(files) == {"genai_config.json", "tokenizer.json"}
    config = json.loads(files["genai_config.json"])
    assert (config["model"]["eos_token_id"], config["model"]["vocab_size"]) == ([7, 9], 101)
    assert (config["search"]["temperature"], config["search"]["do_sample"]) == (0.6, True)


def test_shards_of_any_type_and_files_from_windows_change_nothing(checkpoint):
    clean = contents(convert(checkpoint, "int4").parent)
    (checkpoint / "model.safetensors").unlink()
    kinds = {name: ("BF16", "F16", "F32")[at % 3] for at, name in enumerate(WEIGHTS)}
    for kind in set(kinds.values()):
        shard = {name: WEIGHTS[name] for name in WEIGHTS if kinds[name] == kind}
        save_tensors(checkpoint / kind, shard, kind)
    (checkpoint / "model.safetensors.index.json").write_text(json.dumps({"weight_map": kinds}))
    for path in checkpoint.glob("*.json"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert contents(convert(checkpoint, "int4", name="again").parent) == clean


def test_an_adapter_is_merged(checkpoint, tmp_path):
    module, down, up = "model.layers.1.self_attn.v_proj", exact(4, 64), exact(64, 4, scale=0.05)
    factors = {f"base_model.model.{module}.lora_{a}.weight": b for a, b in [("A", down), ("B", up)]}
    save_tensors(tmp_path / "adapter_model.safetensors", factors)
    settings = {"peft_type": "LORA", "lora_alpha": 2, "r": 4, "alpha_pattern": {}}
    (tmp_path / "adapter_config.json").write_text(json.dumps(settings))
    merged = {f"{module}.weight": WEIGHTS[f"{module}.weight"] + up @ down / 2}
    assert_logits(convert(checkpoint, adapter_path=tmp_path), expected_logits(WEIGHTS | merged))

    save_tensors(tmp_path / "adapter_model.safetensors", factors | {"lm_head.weight": up})
    with pytest.raises(brazen.UnsupportedError, match=r"'lm_head\.weight' is no LoRA factor"):
        convert(checkpoint, adapter_path=tmp_path)


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        ("int4 cpu", {"exclude_lm_head": True, "include_hidden_states": True}, "contradict"),
        ("int8 NvTensorRtRtx", {}, "no int8"),
        ("int4 cpu", {"blocksize": 32}, "unknown option 'blocksize'"),
        ("int4 cpu", {"int4_block_size": 48}, "16 32 64 128 256"),
        ("int4 cpu", {"use_qdq": "yes"}, "no such value"),
        ("fp16 cuda", {"block_size": 32}, "a float model"),
        ("int4 cpu", {"shared_embeddings": True}, "needs a tied model"),
        ("int4 cpu", {"nodes_to_exclude": "/lm_head/Matmul"}, "'/lm_head/Matmul'"),
        ("int4 cpu", {"use_cuda_bf16": True}, "on a GPU"),
        ("int4 cpu", {"num_hidden_layers": 3}, "has 2 layers"),
        ("int4 cpu", {"filename": "../model.onnx"}, "no plain name"),
        (
            "int4 cpu",
            {"op_types_to_quantize": "Gather", "is_symmetric": 0, "block_size": 64},
            "even",
        ),
        ("int4 cpu", {"use_8bits_moe": True}, "has no experts"),
        ("fp16 cuda", {"moe_quant_type": "int8"}, "quantized MatMuls"),
        ("int3 cpu", {}, "unknown precision"),
        ("int4 dml", {}, "no form for the provider"),
    ],
)
def test_bad_options_are_refused(checkpoint, tmp_path, target, options, cause):
    with pytest.raises(ValueError, match=cause):
        convert(checkpoint, *target.split(), **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("weights", "config", "cause"),
    [
        ({}, {"model_type": "gpt2"}, "'gpt2' is not supported"),
        ({}, {"hidden_size": "64"}, "'hidden_size' has the type string"),
        ({}, {"num_attention_heads": 0}, "'num_attention_heads' is 0"),
        ({}, {"intermediate_size": 96}, "is 80x64, not 96x64"),
        ({}, {"num_hidden_layers": 3}, "lacks 'model.layers.2."),
        ({}, {"rope_scaling": {"type": "dynamic"}}, "'dynamic' is not supported"),
        ({}, {"quantization_config": {"quant_method": "fp8"}}, "quantized by 'fp8'"),
        ({"lm_head.weight": np.full((101, 64), np.nan)}, {}, "not finite"),
        ({"model.norm.weight": np.full(64, 1e5)}, {}, "not finite as float16"),
    ],
)
def test_a_bad_checkpoint_leaves_the_old_model(checkpoint, tmp_path, weights, config, cause):
    folder = convert(checkpoint).parent
    before = contents(folder)
    bad = save_checkpoint(tmp_path / "bad", WEIGHTS | weights, **config)
    assert cause in refuse("convert", bad, "-o", folder, "-e", "cuda")
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("share", [0, 0.005, 0.9])
def test_a_file_that_is_cut_short_is_named(checkpoint, tmp_path, name, share):
    whole = (checkpoint / name).read_bytes()
    (checkpoint / name).write_bytes(whole[: int(share * len(whole))])
    assert name in refuse("convert", checkpoint, "-o", tmp_path / "out")


def test_the_command_refuses_what_it_would_ignore(checkpoint, tmp_path):
    words = ["convert", checkpoint, "-o", tmp_path / "out"]
    assert "--fp16 is for running" in refuse(*words, "--fp16")
    assert "not supported" in refuse(*words, "--extra-options", "use_paged_attention=true")


def test_the_text_part_of_a_model_with_vision(checkpoint, tmp_path):
    renamed = {f"language_model.{name}": weight for name, weight in WEIGHTS.items()}
    whole = save_checkpoint(tmp_path / "whole", renamed | {"vision_tower.x": exact(2, 2, 2)})
    config = {"model_type": "llama", "text_config": json.loads((whole / "config.json").read_text())}
    (whole / "config.json").write_text(json.dumps(config))
    assert contents(convert(whole, name="text").parent) == contents(convert(checkpoint).parent)


def test_a_shared_table_whose_rows_do_not_fill_a_block(tied):
    path = convert(tied, "int4", block_size=128, accuracy_level=0)
    assert_logits(path, expected_logits(rounded_weights(TIED, (), block=128)))


@pytest.mark.parametrize("block", [32, 64])
def test_zero_points_are_shared_only_in_whole_bytes(tied, block):
    path = convert(tied, "int4", block_size=block, is_symmetric=False, accuracy_level=0)
    weights = TIED | {"lm_head.weight": TIED["model.embed_tokens.weight"]}
    kept = () if block == 32 else ("embed",)
    assert_logits(
        path, expected_logits(rounded_weights(weights, kept, block=block, symmetric=False))
    )


def test_a_head_that_differs_from_its_tied_table_is_kept(tmp_path):
    checkpoint = save_checkpoint(tmp_path / "both", WEIGHTS, tie_word_embeddings=True)
    assert_logits(convert(checkpoint), expected_logits(WEIGHTS))


def test_sensitive_layers_get_8_bits(checkpoint):
    nodes = operators(convert(checkpoint, "int4", algo_config="k_quant_mixed"))
    wide = {
        name
        for name, node in nodes.items()
        if any(each.name == "bits" and each.i == 8 for each in node.attribute)
    }
    modules = ["lm_head", "model/layers.1/attn/qkv_proj", "model/layers.1/mlp/down_proj"]
    assert wide == {f"/{module}/MatMul" for module in modules}


def test_a_step_on_the_gpu(tied, gpu):
    path = convert(tied, "int4", "cuda", num_hidden_layers=1)
    expected = expected_logits(rounded_weights(TIED, ()), TOKENS[:, :3], layers=1)
    session = open_session(path, gpu, precision="model")
    assert relative_error(logits_of(session, TOKENS[:, :3]), expected) < 5e-3


def test_the_template_for_tools_is_copied_and_an_older_one_is_named(tmp_path):
    checkpoint = save_checkpoint(tmp_path / "checkpoint", random_weights())
    name = "additional_chat_templates/tool_use.jinja"
    (checkpoint / name).parent.mkdir()
    (checkpoint / name).write_text("{{ tools }}")
    words = ("convert", checkpoint, "-o", tmp_path / "out")
    assert b"warning" not in call(*words).stderr
    assert (tmp_path / "out" / name).read_text() == "{{ tools }}"
    (checkpoint / name).unlink()
    assert f"{name}' is not from this checkpoint" in call(*words).stderr.decode()
