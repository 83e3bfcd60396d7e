"""Each architecture that the builder knows, with random weights, against transformers."""

import json

import numpy as np
import pytest

from checkpoints import SIZES, TOKENS, convert, logits_of
from generators import finish, open_model, start
from language_cases import (
    CASES,
    THRESHOLD,
)
from marks import needs_transformers
from provider import needs_plugin, open_provider
from support import open_reference, open_session, relative_error

pytestmark = [pytest.mark.filterwarnings("ignore"), needs_transformers]


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module", params=CASES)
def saved(request, torch, tmp_path_factory):
    """A model, and the folder that it is saved to in shards."""
    transformers = pytest.importorskip("transformers")
    settings = json.loads(json.dumps(SIZES | CASES[request.param]))
    config = transformers.AutoConfig.for_model(request.param, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    torch.manual_seed(0)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.1 if weight.ndim > 1 else 0.7)
    model.lm_head.weight.data[SIZES["eos_token_id"]] = 0  # so that no text ends early
    folder = tmp_path_factory.mktemp(request.param) / "checkpoint"
    model.eval().requires_grad_(requires_grad=False).save_pretrained(folder, max_shard_size="100KB")
    return model, folder


def skip_sparse_mixer(model):
    if model.config.model_type == "phimoe":
        pytest.skip("ONNX Runtime's CPU kernels ignore use_sparse_mixer")


def expected(torch, model, tokens=TOKENS):
    return model(torch.tensor(tokens)).logits.detach().numpy()


@pytest.mark.parametrize("provider", ["cpu", "NvTensorRtRtx"])
def test_float32_logits(saved, torch, provider):
    model, folder = saved
    path = convert(folder, "fp32", provider)
    long = np.tile(TOKENS, 2)
    references = [] if model.config.model_type == "phimoe" else [open_reference(path)]
    for session in (*references, open_session(path, "cpu")):
        for tokens in (long[:, :THRESHOLD], long):
            logits = logits_of(session, tokens, steps=2)
            np.testing.assert_allclose(logits, expected(torch, model, tokens), atol=1e-4, rtol=0)


def test_a_sparse_config_of_the_old_kind_means_the_same(saved, tmp_path):
    model, folder = saved
    old = tmp_path / "old"
    old.mkdir()
    for path in folder.glob("model*"):
        (old / path.name).hardlink_to(path)
    kind = model.config.model_type
    (old / "config.json").write_text(json.dumps(SIZES | CASES[kind] | {"model_type": kind}))
    for name in ("model.onnx", "model.onnx.data"):
        first, second = (convert(each).with_name(name).read_bytes() for each in (folder, old))
        assert first == second


def test_onnxruntime_genai_gives_the_same_tokens(saved, torch):
    genai = pytest.importorskip("onnxruntime_genai")
    model, folder = saved
    skip_sparse_mixer(model)
    search = {"max_length": THRESHOLD, "do_sample": False}
    for precision, options in (("int4", {"accuracy_level": 0}), ("fp32", {})):
        written = convert(folder, precision, **options).parent
        theirs = finish(start(genai.Model(str(written)), TOKENS[0, :4], genai, **search))
        assert finish(start(open_model(written, "cpu"), TOKENS[0, :4], **search)) == theirs
    assert len(theirs[0]) == THRESHOLD
    assert theirs[0][4:] == expected(torch, model, theirs)[0, 3:-1].argmax(-1).tolist()


@pytest.mark.parametrize("provider", ["cpu", "NvTensorRtRtx"])
def test_the_generator_follows_transformers_past_thresholds_and_windows(saved, torch, provider):
    model, folder = saved
    generator = start(open_model(convert(folder, "fp32", provider).parent, "cpu"), TOKENS[0])
    for _ in range(THRESHOLD):
        generator.generate_next_token()
        logits = expected(torch, model, generator.get_sequence(0)[None])[:, -1:]
        np.testing.assert_allclose(generator.get_logits(), logits, atol=1e-4, rtol=0)


def test_the_int4_forms_agree(saved):
    model, folder = saved
    skip_sparse_mixer(model)
    options = {"accuracy_level": 0, "shared_embeddings": False}
    ours = logits_of(open_session(convert(folder, "int4", **options), "cpu"))
    for use_qdq in (False, True):
        path = convert(folder, "int4", name=f"qdq-{use_qdq}", use_qdq=use_qdq, **options)
        np.testing.assert_allclose(logits_of(open_reference(path)), ours, atol=1e-4, rtol=0)
    path = convert(folder, "int4", "NvTensorRtRtx", name="rtx")
    assert (
        relative_error(logits_of(open_session(path, "cpu")), logits_of(open_reference(path))) < 1e-2
    )


@needs_plugin
@pytest.mark.parametrize(("provider", "tolerance"), [("cpu", 1e-5), ("NvTensorRtRtx", 1e-2)])
def test_the_qdq_form_runs_whole_in_our_provider(saved, provider, tolerance):
    """The second form computes in fp16, which each runtime rounds at other places."""
    skip_sparse_mixer(saved[0])
    path = convert(saved[1], "int4", provider, name="provided", use_qdq=True)
    ours = logits_of(open_session(path, "cpu"), steps=2)
    for session in (open_provider(path, "cpu"), open_reference(path)):
        assert relative_error(logits_of(session, steps=2), ours) < tolerance


def test_searching_brings_the_logits_closer(saved, torch):
    """Random networks are chaotic, so it takes many texts to tell."""
    model, folder = saved
    texts = np.random.default_rng(1).integers(3, SIZES["vocab_size"], (64, THRESHOLD))
    errors = {}
    for method in ("search", "default"):
        path = convert(folder, "int4", name=method, algo_config=method, accuracy_level=0)
        session = open_session(path, "cpu")
        logits = np.concatenate([logits_of(session, text[None]) for text in texts])
        errors[method] = relative_error(logits, expected(torch, model, texts))
    assert errors["search"] < errors["default"]


def test_an_adapter_from_peft(saved, torch, tmp_path):
    peft = pytest.importorskip("peft")
    model, folder = saved
    settings = {"target_modules": "all-linear", "init_lora_weights": False, "use_rslora": True}
    if hasattr(model.config, "num_experts_per_tok"):
        settings["target_modules"] = ["q_proj", "v_proj"]
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=1, **settings))
    adapted.save_pretrained(tmp_path)
    logits = expected(torch, adapted)
    adapted.unload()
    session = open_session(convert(folder, adapter_path=tmp_path), "cpu")
    np.testing.assert_allclose(logits_of(session), logits, atol=1e-4, rtol=0)
