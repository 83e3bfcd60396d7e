"""The generator, through `brazen.genai`, against a numpy decoder and ONNX Runtime."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import brazen
from brazen import genai
from checkpoints import (
    convert,
    expected_logits,
    expected_states,
    logits_of,
    random_weights,
    save_checkpoint,
)
from generators import finish, greedy, open_model, start
from support import assert_same, open_reference, relative_error, weights_of

WEIGHTS = random_weights()
CONTEXT = 300
PROMPTS = [np.random.default_rng(count).integers(3, 101, count).tolist() for count in (12, 3, 9)]
PROMPT = PROMPTS[0]


def numpy_logits(tokens):
    return expected_logits(WEIGHTS, np.array([tokens]))[0, -1]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generate") / "checkpoint"
    return save_checkpoint(folder, WEIGHTS, max_position_embeddings=CONTEXT)


@pytest.fixture(scope="module")
def folder(checkpoint):
    return convert(checkpoint, include_hidden_states=True).parent


@pytest.fixture(scope="module")
def models():
    return {}


@pytest.fixture
def model(folder, device, models):
    """Without a token that ends a text. Tests share it, and so its kernels."""
    if device not in models:
        models[device] = open_model(folder, device, ends=[])
    return models[device]


def test_greedy_tokens_and_logits_are_those_of_numpy(model):
    generator = start(model, PROMPT, max_length=20)
    expected = greedy(numpy_logits, PROMPT, 20)
    for length in range(len(PROMPT), 20):
        assert not generator.is_done()
        if length % 3 == 0:
            assert (
                relative_error(generator.get_logits()[0, 0], numpy_logits(expected[:length])) < 1e-4
            )
        generator.generate_next_token()
        assert generator.get_next_tokens().tolist() == [expected[length]]
    assert generator.is_done()
    assert generator.get_sequence(0).tolist() == expected
    assert generator.token_count() == 20
    with pytest.raises(ValueError, match="every sequence has ended; append tokens, or rewind"):
        generator.generate_next_token()


def test_a_step_is_one_replay_and_no_copy(model, stand_in, events):
    if not stand_in:
        pytest.skip("only the stand-in counts what it does")
    generator = start(model, PROMPT)
    for step in range(8):
        generator.generate_next_token()
        if step == 2:
            events()
    assert events() == {"replay": 5}


def test_chunks_of_a_prompt_give_what_the_whole_gives(model):
    prompt = [*PROMPT, *PROMPT, *PROMPTS[2]]
    logits = start(model, prompt, chunk_size=16).get_logits()
    assert relative_error(logits[0, 0], numpy_logits(prompt)) < 1e-4


@pytest.mark.heavy
def test_the_cache_keeps_its_content_as_it_grows(model):
    prompts = [(PROMPT * 30)[:252], PROMPTS[1]]
    generator = start(model, prompts, batch_size=2)
    for _ in range(8):
        generator.generate_next_token()
    for row, prompt in enumerate(prompts):
        assert generator.get_sequence(row).tolist() == greedy(numpy_logits, prompt, len(prompt) + 8)
    assert finish(start(model, (PROMPT * 30)[: CONTEXT - 2]))[0] == greedy(
        numpy_logits, (PROMPT * 30)[: CONTEXT - 2], CONTEXT
    )


def test_a_chat_appends_and_rewinds(model):
    generator = start(model, PROMPTS[1])
    for _ in range(3):
        generator.generate_next_token()
    generator.append_tokens(PROMPTS[2])
    tokens = [*greedy(numpy_logits, PROMPTS[1], 6), *PROMPTS[2]]
    assert relative_error(generator.get_logits()[0, 0], numpy_logits(tokens)) < 1e-4
    generator.generate_next_token()
    generator.rewind_to(8)
    for _ in range(3):
        generator.generate_next_token()
    assert generator.get_sequence(0).tolist() == greedy(numpy_logits, tokens[:8], 11)
    generator.rewind_to(0)
    generator.append_tokens(PROMPT)
    assert relative_error(generator.get_logits()[0, 0], numpy_logits(PROMPT)) < 1e-4


@pytest.mark.heavy
def test_sequences_of_a_batch_end_by_themselves_and_go_on_when_fed(folder, device):
    end = greedy(numpy_logits, PROMPT, 15)[-1]
    expected = [greedy(numpy_logits, prompt, 16, end) for prompt in PROMPTS]
    assert [len(tokens) for tokens in expected] == [13, 16, 9]
    generator = start(
        open_model(folder, device, ends=[1000, end]), PROMPTS, batch_size=3, max_length=16
    )
    steps = []
    while not generator.is_done():
        generator.generate_next_token()
        steps.append(generator.get_next_tokens()[0])
    assert steps == [expected[0][-1], end] + [0] * 11
    assert finish(generator) == expected
    generator.append_tokens([[], [], [7, 8]])
    assert finish(generator) == [*expected[:2], greedy(numpy_logits, [*expected[2], 7, 8], 16, end)]


def test_padding_on_the_right_is_no_part_of_a_prompt(folder):
    padded = np.array([prompt + [0] * (12 - len(prompt)) for prompt in PROMPTS])
    model = open_model(folder, "cpu", ends=[])
    for tokens in (padded, padded.reshape(-1)):
        generator = start(model, tokens, batch_size=3, max_length=14)
        assert finish(generator) == [greedy(numpy_logits, prompt, 14) for prompt in PROMPTS]


def test_the_end_waits_for_the_least_length(folder):
    end = greedy(numpy_logits, PROMPT, 13)[-1]
    model = open_model(folder, "cpu", ends=end)
    assert finish(start(model, PROMPT, min_length=12)) == [PROMPT]
    runner_up = np.argsort(numpy_logits(PROMPT))[-2]
    assert finish(start(model, PROMPT, min_length=13, max_length=13)) == [[*PROMPT, runner_up]]


@pytest.mark.heavy
def test_the_penalty_follows_the_sequence(model):
    def penalized(tokens):
        logits = numpy_logits(tokens)
        logits[tokens] = np.where(logits[tokens] < 0, logits[tokens] * 3, logits[tokens] / 3)
        return logits

    expected = greedy(penalized, PROMPT, 40)
    assert expected != greedy(numpy_logits, PROMPT, 40)
    generator = start(model, PROMPT, repetition_penalty=3, max_length=40)
    assert finish(generator) == [expected]
    generator.rewind_to(13)
    assert finish(generator) == [expected]


def test_logits_that_are_set_choose_the_token(model):
    generator = start(model, PROMPT)
    generator.generate_next_token()
    logits = np.full_like(generator.get_logits(), -np.inf)
    logits[..., 77] = -5
    generator.set_logits(logits)
    assert_same(generator.get_logits(), logits)
    for _ in range(3):
        generator.generate_next_token()
    forced = [*greedy(numpy_logits, PROMPT, 13), 77]
    assert generator.get_sequence(0).tolist() == greedy(numpy_logits, forced, 16)


@pytest.mark.heavy
def test_outputs_are_given_for_the_latest_positions(model, folder):
    generator = start(model, PROMPTS[:2], batch_size=2, chunk_size=5)
    logits, states = (generator.get_output(name) for name in ("logits", "hidden_states"))
    assert logits.shape == (2, 12, 101)
    assert not logits[1, 3:].any()
    for row, prompt in enumerate(np.array([each]) for each in PROMPTS[:2]):
        assert relative_error(logits[row, : prompt.size], expected_logits(WEIGHTS, prompt)) < 1e-4
        assert relative_error(states[row, : prompt.size], expected_states(WEIGHTS, prompt)) < 1e-4
    generator.generate_next_token()
    assert_same(generator.get_output("logits"), generator.get_logits())

    tokens, reference = generator.get_sequence(0)[None], open_reference(folder / "model.onnx")
    feeds = {port.name: np.zeros((1, 2, 0, 32), np.float32) for port in reference.get_inputs()}
    feeds |= {"input_ids": tokens.astype(np.int64), "attention_mask": np.ones((1, 13), np.int64)}
    (keys,) = reference.run(["present.1.key"], feeds)
    assert relative_error(generator.get_output("present.1.key")[:1], keys) < 1e-4


def test_threads_share_a_model(model):
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda prompt: finish(start(model, prompt, max_length=15))[0], PROMPTS)
        assert list(results) == [greedy(numpy_logits, prompt, 15) for prompt in PROMPTS]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("precision", "provider", "options"),
    [
        ("int4", "cpu", {"accuracy_level": 0}),
        ("int4", "cuda", {"prune_lm_head": True}),
        ("int4", "NvTensorRtRtx", {}),
        ("fp16", "cuda", {}),
    ],
)
def test_each_form_gives_the_logits_of_onnx_runtime(
    checkpoint, device, precision, provider, options
):
    path = convert(checkpoint, precision, provider, f"{precision}-{provider}", **options)
    generator = start(open_model(path.parent, device, ends=[], precision=None), PROMPT)
    for _ in range(3):
        generator.generate_next_token()
    expected = logits_of(open_reference(path), generator.get_sequence(0)[None].astype(np.int64))
    tolerance = 1e-4 if provider == device == "cpu" else 1e-2
    assert relative_error(generator.get_logits()[0, 0], expected[0, -1]) < tolerance
    assert generator.get_output("logits").shape == (1, 1, 101)


# --- Long rope and windows ---

THRESHOLD = 16
ROPE = {"type": "longrope", "short_factor": [1.0] * 16, "long_factor": [3.0] * 16}
ROPE |= {"original_max_position_embeddings": THRESHOLD}


def respell(path, spelling):
    """Turns our two Ifs into the one If, or into the joined tables, of other builders."""
    model = onnx.load(path)
    graph = model.graph
    weights = weights_of(graph)
    choices = [node for node in graph.node if node.op_type == "If"]
    names, place = [node.output[0] for node in choices], list(graph.node).index(choices[0])
    tables = {
        length: [weights[f"{name}_cache_{length}"] for name in ("cos", "sin")]
        for length in ("short", "long")
    }

    def branch(length):
        values = [numpy_helper.from_array(table) for table in tables[length]]
        ports = [helper.make_empty_tensor_value_info(f"{name}_{length}") for name in names]
        nodes = [
            helper.make_node("Constant", [], [port.name], value=value)
            for port, value in zip(ports, values, strict=True)
        ]
        return helper.make_graph(nodes, length, [], ports)

    for node in choices:
        graph.node.remove(node)
    if spelling == "one If":
        branches = {"then_branch": branch("long"), "else_branch": branch("short")}
        graph.node.insert(place, helper.make_node("If", choices[0].input, names, **branches))
    else:
        for name, *parts in zip(names, tables["short"], tables["long"], strict=True):
            graph.initializer.append(numpy_helper.from_array(np.concatenate(parts), name))
    onnx.save(model, path)


@pytest.mark.heavy
@pytest.mark.parametrize("spelling", ["two Ifs", "one If", "joined"])
def test_long_rope_changes_tables_at_its_threshold(tmp_path, device, spelling):
    config = {"model_type": "mistral", "rope_scaling": ROPE, "sliding_window": 7}
    checkpoint = save_checkpoint(tmp_path / "checkpoint", WEIGHTS, **config)
    reference = open_reference(convert(checkpoint, name="reference"))
    path = convert(checkpoint, provider="NvTensorRtRtx" if spelling == "two Ifs" else "cpu")
    if spelling != "two Ifs":
        respell(path, spelling)

    def check():
        expected = logits_of(reference, generator.get_sequence(0)[None].astype(np.int64))
        assert relative_error(generator.get_logits()[0, 0], expected[0, -1]) < 1e-4

    generator = start(open_model(path.parent, device, ends=[]), PROMPT)
    while generator.token_count() < THRESHOLD + 3:
        generator.generate_next_token()
        check()
    generator.rewind_to(THRESHOLD - 3)
    check()
    generator.append_tokens(PROMPTS[1])
    check()
    generator.append_tokens(PROMPTS[1])
    check()


@pytest.mark.heavy
def test_a_threshold_of_4096_tokens(tmp_path, device):
    rope = ROPE | {"original_max_position_embeddings": 4096}
    config = {"rope_scaling": rope, "max_position_embeddings": 8192}
    path = convert(save_checkpoint(tmp_path / "checkpoint", WEIGHTS, **config), num_hidden_layers=1)
    prompt = np.random.default_rng(0).integers(3, 101, 4093)
    generator, reference = (
        start(open_model(path.parent, device, ends=[]), prompt),
        open_reference(path),
    )
    for count in (3, 1, 2):
        for _ in range(count):
            generator.generate_next_token()
        expected = logits_of(reference, generator.get_sequence(0)[None].astype(np.int64))
        assert relative_error(generator.get_logits()[0, 0], expected[0, -1]) < 1e-4


# --- Faults ---


def test_logits_that_overflow_are_reported_with_the_remedy(tmp_path):
    weights = WEIGHTS | {"model.norm.weight": WEIGHTS["model.norm.weight"] * 0 + 2**15}
    weights["lm_head.weight"] = WEIGHTS["lm_head.weight"] * 64
    checkpoint = save_checkpoint(tmp_path / "checkpoint", weights)
    generator = start(
        open_model(convert(checkpoint, "fp16", "cuda").parent, "cpu", precision=None), PROMPT
    )
    with pytest.raises(ValueError, match=r"not finite after 12 tokens; .* -p bf16"):
        generator.generate_next_token()
    assert generator.get_sequence(0).tolist() == PROMPT
    wide = start(open_model(convert(checkpoint, "bf16", "cuda", "wide").parent, "cpu"), PROMPT)
    wide.generate_next_token()
    assert wide.token_count() == 13


@pytest.mark.heavy
def test_a_quantized_model_leaves_float16_when_that_overflows(tmp_path, gpu, caplog):
    name = "model.layers.0.post_attention_layernorm.weight"
    checkpoint = save_checkpoint(tmp_path / "checkpoint", WEIGHTS | {name: WEIGHTS[name] * 2**10})
    folder = convert(checkpoint, "int4", accuracy_level=0).parent
    prompt = PROMPT * 3
    expected = finish(start(open_model(folder, "cpu"), prompt, max_length=40))
    assert finish(start(open_model(folder, gpu, precision=None), prompt, max_length=40)) == expected
    assert "the text is read again in float32" in caplog.text


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"num_beams": 4}, "num_beams is 4, which is not supported; make it 1"),
        ({"top_p": 1.5}, "top_p is 1.5; give a number from 0 to 1"),
        ({"top_k": 2.5}, "give a whole number"),
        ({"temperature": float("nan")}, "no such value"),
        ({"max_length": 301}, "keep it within the model's context of 300"),
        ({"max_length": 5}, "12 tokens after 0 exceed the max_length of 5"),
        ({"topk": 5}, "'topk=5.0': it is unknown"),
        ({"batch_size": 5}, "not for 5 sequences"),
    ],
)
def test_bad_settings_are_refused(folder, search, message):
    with pytest.raises(brazen.Error, match=message):
        start(open_model(folder, "cpu"), PROMPT, **search)


def test_a_refused_call_changes_nothing(folder):
    model = open_model(folder, "cpu", ends=[])
    generator = genai.Generator(model, genai.GeneratorParams(model))
    for call in (generator.generate_next_token, generator.get_logits):
        with pytest.raises(ValueError, match="no tokens yet; append a prompt"):
            call()
    generator.append_tokens(PROMPT)
    for call, argument, message in [
        (generator.append_tokens, [5, 101], "token 101 is outside the vocabulary of 101"),
        (generator.append_tokens, [2**32 + 5], "these are no tokens"),
        (generator.append_tokens, "text", "these are no tokens"),
        (generator.rewind_to, 13, "cannot rewind to 13 tokens, as it has 12"),
        (generator.set_logits, np.zeros(100), "give float32 1x1x101"),
        (generator.get_output, "nothing", "no output 'nothing'"),
        (generator.get_sequence, 1, "no sequence 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(argument)
    generator.generate_next_token()
    assert generator.get_sequence(0).tolist() == greedy(numpy_logits, PROMPT, 13)


def test_folders_that_cannot_generate_are_refused(checkpoint, folder, tmp_path):
    with pytest.raises(
        brazen.Error, match=r"genai_config.json.*give a folder that 'brazen convert'"
    ):
        genai.Model(checkpoint)
    with pytest.raises(brazen.Error, match="build it without exclude_embeds"):
        genai.Model(convert(checkpoint, name="headless", exclude_lm_head=True).parent)
    copy = shutil.copytree(folder, tmp_path / "copy")
    config = json.loads((copy / "genai_config.json").read_text())
    config["model"]["vocab_size"] = 99
    (copy / "genai_config.json").write_text("\ufeff" + json.dumps(config))
    with pytest.raises(brazen.Error, match="it has 101 logits, but 'vocab_size' is 99"):
        genai.Model(copy)


def test_a_config_chooses_the_device_and_the_search(folder):
    config = genai.Config(folder)
    config.clear_providers()
    config.overlay('{"search": {"max_length": 14}, "model": {"eos_token_id": []}}')
    model = genai.Model(config)
    assert (model.type, model.device_type) == ("llama", "CPU")
    assert genai.GeneratorParams(model).get_search_options()["max_length"] == 14
    assert finish(start(model, PROMPT)) == [greedy(numpy_logits, PROMPT, 14)]
    with pytest.raises(ValueError, match="no provider 'dml'; choose"):
        config.append_provider("dml")


@pytest.mark.parametrize("name", ["Images", "Audios"])
def test_media_have_their_names_and_are_refused(name):
    with pytest.raises(brazen.Error, match=f"takes no {name.lower()}"):
        getattr(genai, name).open("file")
