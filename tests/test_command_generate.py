"""`brazen generate`, `brazen chat` and the example program, on a small random model."""

import json
import os
import re
import shutil
import signal
import subprocess

import numpy as np
import pytest

from checkpoints import (
    LETTERS,
    convert,
    expected_logits,
    random_weights,
    save_checkpoint,
    spell_by_letters,
)
from command_line import build_example, call, refuse, succeed
from environment import BUILD
from generators import greedy

WEIGHTS = random_weights()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    checkpoint = save_checkpoint(tmp_path_factory.mktemp("command") / "checkpoint", WEIGHTS)
    spell_by_letters(checkpoint)
    return convert(checkpoint).parent


def answer(prompt, count):
    tokens = [LETTERS.index(letter) for letter in prompt]
    tokens = greedy(
        lambda so_far: expected_logits(WEIGHTS, np.array([so_far]))[0, -1],
        tokens,
        len(tokens) + count,
    )
    assert min(tokens) > 2
    return "".join(LETTERS[token] for token in tokens[len(prompt) :])


def test_generate_continues_a_prompt_or_its_input(folder):
    expected = answer("café au", 9) + "\n"
    assert succeed("generate", folder, "café au", "--max-tokens", 9) == expected
    assert (
        succeed("generate", folder, "-", "--max-tokens=9", input="\ufeffcafé au".encode())
        == expected
    )
    cut = call("generate", folder, "café au", "--search", "max_length=16")
    assert cut.stdout.decode() == expected
    assert b"warning: the answer is cut off" in cut.stderr


def test_sampling_repeats_with_its_seed_and_cannot_drive_the_terminal(folder):
    def sample(seed):
        return succeed(
            "generate",
            folder,
            "a",
            "--temperature",
            100,
            "--top-k",
            0,
            "--seed",
            seed,
            "--search",
            "min_length=64",
        )

    texts = [sample(seed) for seed in (0, 0, 1, 2, 3, 4)]
    assert texts[0] == texts[1]
    assert len(set(texts)) == 5
    assert "\\u001b" in "".join(texts)
    assert "\x1b" not in "".join(texts)


def test_rates_and_kernels_go_to_standard_error(folder):
    result = call("generate", folder, "hello", "--max-tokens", 9, "--rates", "--profile")
    assert result.stdout.decode() == answer("hello", 9) + "\n"
    report = result.stderr.decode()
    assert re.search(r"^prompt  5 tokens in .* a second$", report, re.MULTILINE)
    assert re.search(r"^answer  6 tokens in .* a second$", report, re.MULTILINE)
    assert report.count("/lm_head/MatMul") == 2


@pytest.mark.heavy
def test_a_shared_table_is_on_the_gpu_once(folder, tmp_path, gpu):
    table = np.resize(WEIGHTS["model.embed_tokens.weight"], (16384, 64))
    weights = random_weights(tied=True) | {"model.embed_tokens.weight": table}
    checkpoint = save_checkpoint(tmp_path / "checkpoint", weights, vocab_size=len(table))
    shutil.copy(folder / "tokenizer.json", checkpoint)
    tied = convert(checkpoint, "int4", "cuda").parent
    result = call("generate", tied, "a", "--max-tokens", 1, "--profile", device=gpu)
    megabytes = float(re.findall(r"([\d.]+) MB of weights", result.stderr.decode())[-1])
    packed = len(table) * 128 / 2 / 1e6  # rows are padded to 128 codes
    assert packed < megabytes < 1.5 * packed


def test_a_chat_reads_only_what_is_new(folder):
    first = answer("s:be\nu:hi\na:", 4)
    second = answer(f"s:be\nu:hi\na:{first}\nu:so\na:", 4)
    words = ("chat", folder, "--system", "be", "--max-tokens", 4, "--rates")
    result = call(*words, input=b"\xef\xbb\xbfhi\r\n\r\nso")
    assert result.stdout.decode() == f"{first}\n{second}\n"
    assert re.findall(r"prompt  (\d+)", result.stderr.decode()) == ["12", "8"]


def test_ctrl_c_stops_an_answer_and_keeps_the_chat(folder, tmp_path):
    checkpoint = save_checkpoint(tmp_path / "checkpoint", WEIGHTS, max_position_embeddings=1 << 16)
    for name in ("tokenizer.json", "chat_template.jinja"):
        shutil.copy(folder / name, checkpoint)
    words = ["chat", convert(checkpoint).parent, "--device=cpu", "--search", "min_length=65536"]
    keyboard, terminal = os.openpty()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([BUILD / "brazen", *words], stdin=terminal, **pipes) as chat:
        os.write(keyboard, b"hi\n\x04")
        assert chat.stdout.read(1)
        chat.send_signal(signal.SIGINT)
        printed, errors = chat.communicate()
    os.close(keyboard)
    os.close(terminal)
    assert (chat.returncode, errors) == (0, b"")
    assert printed.endswith(b"\n")


def test_a_brace_too_many_does_not_hide_the_settings_after_it(folder, tmp_path):
    file = shutil.copytree(folder, tmp_path / "copy") / "genai_config.json"
    model = json.loads(file.read_text())["model"]
    file.write_text(json.dumps({"model": model}) + ', "search": {"max_length": 9}}')
    with pytest.raises(json.JSONDecodeError) as fault:
        json.loads(file.read_text())
    assert f"its JSON is broken at byte {fault.value.pos};" in refuse("generate", file.parent, "a")


def test_a_chat_names_a_line_that_is_no_utf_8(folder):
    assert "user message is no UTF-8 at byte 3" in refuse("chat", folder, input=b"caf\xe9\n")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([""], "a prompt is empty"),
        (["a" * 65], "65 tokens, and no answer fits within 64; shorten it, or use a model"),
        (["abc", "--search", "max_length=3"], "raise max_length with --search"),
        (["a", "--top-p", 2], "top_p is 2; give a number from 0 to 1"),
        (["a", "--temperature", "hot"], "--temperature cannot be 'hot'"),
        (["a", "--search", "batch_size=2"], "the command writes one text"),
        (["a", "--search", "top_k=5x"], "setting 'top_k=5x': no such value"),
        (["a", "--io-type", "fp16"], "leave those options out"),
    ],
)
def test_bad_requests_are_refused(folder, words, message):
    assert message in refuse("generate", folder, *words)


def test_a_model_is_named_by_its_folder(folder):
    assert "is no folder with a genai_config.json" in refuse("chat", folder / "model.onnx")


def test_the_example_program(folder, tmp_path):
    words = [build_example("generate", tmp_path), folder, "hello", "max_length=14"]
    printed = subprocess.check_output(words, env=os.environ | {"BRAZEN_DEVICE": "cpu"})
    assert printed.decode() == answer("hello", 9) + "\n"
