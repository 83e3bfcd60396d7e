"""The generator on a real chat model, and on what onnxruntime-genai's builder writes."""

import json
from pathlib import Path

import numpy as np
import pytest

from brazen import genai
from checkpoints import SIZES, TOKENS, logits_of
from command_line import succeed
from generators import open_model, start
from language_cases import CASES, THRESHOLD
from marks import needs_transformers
from support import open_reference, relative_error

pytestmark = [pytest.mark.filterwarnings("ignore"), needs_transformers]


@pytest.fixture(scope="module")
def smol():
    hub = pytest.importorskip("huggingface_hub")
    files = ["*.json", "model.safetensors"]
    return Path(hub.snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files))


def test_a_small_chat_model_answers_in_int4(smol, tmp_path):
    succeed("convert", smol, "-o", tmp_path)
    questions = b"What is the capital of France?\nAnd of Germany?\n"
    first, second = succeed("chat", tmp_path, "--max-tokens", 20, input=questions).splitlines()
    assert "Paris" in first
    assert "Berlin" in second


def test_in_float32_it_writes_what_transformers_writes(smol, tmp_path):
    transformers = pytest.importorskip("transformers")
    question = "Explain in two sentences why the sky is blue."
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}],
        add_generation_prompt=True,
        return_dict=True,
        return_tensors="pt",
    )
    reference = transformers.AutoModelForCausalLM.from_pretrained(smol).float()
    tokens = reference.generate(**prompt, max_new_tokens=48, do_sample=False)[0]
    expected = tokenizer.decode(tokens[prompt["input_ids"].shape[1] :], skip_special_tokens=True)
    succeed("convert", smol, "-o", tmp_path, "-p", "fp32")
    assert succeed("chat", tmp_path, "--max-tokens", 48, input=question.encode()) == expected + "\n"

    model = open_model(tmp_path, "cpu")
    words = genai.Tokenizer(model)
    messages = json.dumps([{"role": "user", "content": question}])
    generator = start(
        model, words.encode(words.apply_chat_template(messages)), max_length=len(tokens)
    )
    stream, pieces = words.create_stream(), []
    while not generator.is_done():
        generator.generate_next_token()
        pieces.append(stream.decode(generator.get_next_tokens()[0]))
    assert "".join(pieces) == expected


def build_upstream(smol, folder, kind, precision, provider, **sizes):
    """Returns a random model of transformers, and writes it to the folder."""
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    builder = pytest.importorskip("onnxruntime_genai.models.builder")
    settings = json.loads(json.dumps(SIZES | CASES[kind])) | {"intermediate_size": 96} | sizes
    settings |= {"rope_scaling": None} if kind == "qwen3" else {}
    config = transformers.AutoConfig.for_model(kind, **settings)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.1 if weight.ndim == 2 else 0.7)
    checkpoint, cache = str(folder / "checkpoint"), str(folder / "cache")
    model.eval().save_pretrained(checkpoint)
    transformers.AutoTokenizer.from_pretrained(smol).save_pretrained(checkpoint)
    builder.create_model("", checkpoint, str(folder), precision, provider, cache, hf_token="false")
    return lambda tokens: model(torch.tensor(tokens)).logits.detach().numpy()


def assert_follows(folder, logits_for, tolerance):
    generator = start(open_model(folder, "cpu", ends=[]), TOKENS[0])
    while generator.token_count() < THRESHOLD + 4:
        generator.generate_next_token()
        expected = logits_for(generator.get_sequence(0).astype(np.int64)[None])
        assert relative_error(generator.get_logits(), expected[:, -1:]) < tolerance


@pytest.mark.parametrize("kind", ["phi3", "qwen3"])
@pytest.mark.parametrize(("precision", "provider"), [("fp32", "cpu"), ("fp16", "NvTensorRtRtx")])
def test_upstream_models_follow_transformers(smol, tmp_path, kind, precision, provider):
    logits_for = build_upstream(smol, tmp_path, kind, precision, provider)
    assert_follows(tmp_path, logits_for, 1e-4 if precision == "fp32" else 1e-2)


@pytest.mark.parametrize("kind", ["phi3", "qwen3"])
@pytest.mark.parametrize("key_heads", [2, 4])
def test_upstream_multi_head_attention_follows_transformers(smol, tmp_path, kind, key_heads):
    logits_for = build_upstream(smol, tmp_path, kind, "fp32", "cuda", num_key_value_heads=key_heads)
    assert_follows(tmp_path, logits_for, 1e-4)


@pytest.mark.parametrize("kind", ["phi3", "gemma2"])
@pytest.mark.parametrize("provider", ["cuda", "NvTensorRtRtx"])
def test_upstream_int4_models_follow_onnx_runtime(smol, tmp_path, kind, provider):
    build_upstream(smol, tmp_path, kind, "int4", provider)
    session = open_reference(tmp_path / "model.onnx")
    assert_follows(tmp_path, lambda tokens: logits_of(session, tokens), 1e-2)
