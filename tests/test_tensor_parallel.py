"""Generation on several ranks, against one process."""

import json
import re
import shutil
import sys

import numpy as np
import pytest

import rank_worker
from checkpoints import convert, expected_logits, random_mixtral, random_weights, save_checkpoint
from command_line import call, succeed
from ranks import mpirun, needs_mpi, perform
from support import exact, relative_error

pytestmark = needs_mpi
TEXT = {"prompt": [5, 99, 50, 51, 25, 26, 76, 100, 3], "steps": [7, 60, 98]}
ONE_GPU = {"CUDA_VISIBLE_DEVICES": "0"}
BLOCKS = {"int4_block_size": 16, "int4_accuracy_level": 0}


def with_parts(*parts):
    """Random weights with further vectors in each layer."""
    weights = random_weights()
    for at in (0, 1):
        for name, size in parts:
            weights[f"model.layers.{at}.{name}"] = exact(size, seed=len(weights))
    return weights


def families():
    """Weights, the changes to `LLAMA`, and the arguments of `convert`."""
    plain, tied, mixtral = (
        (random_weights(), {}),
        (random_weights(tied=True), {}),
        random_mixtral(128),
    )
    biases = [(f"self_attn.{part}_proj.bias", 128 if part == "q" else 64) for part in "qkvo"]
    norms = [(f"self_attn.{part}_norm.weight", 32) for part in "qk"]
    gemma = [(f"{side}_feedforward_layernorm.weight", 64) for side in ("pre", "post")]
    return {
        "fp32": (*plain, {}),
        "tied": (*tied, {}),
        "biases": (with_parts(*biases), {"attention_bias": True}, {}),
        "normed heads": (with_parts(*norms), {"model_type": "qwen3"}, {}),
        "normed sums": (with_parts(*gemma), {"model_type": "gemma2"}, {}),
        "int4": (*tied, {"precision": "int4", **BLOCKS}),
        "int4 fp16": (*tied, {"precision": "int4", "provider": "cuda"}),
        "int4 qdq": (*plain, {"precision": "int4", "use_qdq": True, **BLOCKS}),
        "int4 rtx": (*plain, {"precision": "int4", "provider": "NvTensorRtRtx"}),
        # These blocks are wider than a rank's share of the depth.
        "int4 zeros": (
            *plain,
            {"precision": "int4", "int4_is_symmetric": False, **BLOCKS, "int4_block_size": 64},
        ),
        "experts": (*mixtral, {}),
        "int4 experts": (*mixtral, {"precision": "int4", **BLOCKS}),
    }


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    made = {}
    for name, (weights, config, options) in families().items():
        checkpoint = save_checkpoint(tmp_path_factory.mktemp("ranks") / "in", weights, **config)
        made[name] = str(convert(checkpoint, **options).parent)
    return made


def compare(folder, folders, count, tolerances, variables=None, **options):
    tasks = {name: {"folder": folders[name], **TEXT, **options} for name in tolerances}
    cases = {name: [("generate", task)] * count for name, task in tasks.items()}
    results = perform(folder, cases, **variables or {})
    for name, tolerance in tolerances.items():
        alone = rank_worker.generate(**tasks[name], tensor_parallel="off")
        for rank, own in enumerate(results[name]):
            if "no NCCL was found" in str(own):
                pytest.skip("NCCL is not installed")
            assert not isinstance(own, str), own
            assert relative_error(np.array(own["logits"]), np.array(alone["logits"])) < tolerance, (
                name
            )
            heads = alone["keys"][:, 2 * rank // count :][:, : max(2 // count, 1)]
            assert own["keys"].shape == heads.shape
            assert relative_error(own["keys"], heads) < tolerance, name
            assert own["tokens"] == (alone if tolerance < 1e-3 else results[name][0])["tokens"]
    return results


@pytest.mark.parametrize("count", [2, 4])
def test_ranks_give_the_logits_of_one_process(count, folders, tmp_path):
    # Where the model's activations are float16, a last bit of theirs may differ.
    tolerances = {name: 2e-3 if name.endswith(("fp16", "rtx")) else 1e-5 for name in folders}
    results = compare(tmp_path, folders, count, tolerances, device="cpu")
    expected = expected_logits(random_weights(), np.array([TEXT["prompt"] + TEXT["steps"]]))
    assert relative_error(np.array(results["fp32"][0]["logits"]), expected[0, -4:]) < 1e-4


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["int4 fp16", "int4 rtx", "int4 experts"])
def test_two_ranks_generate_on_one_gpu(name, gpu, folders, tmp_path):
    compare(tmp_path, folders, 2, {name: 5e-3}, ONE_GPU, device=gpu, precision=None)


@pytest.mark.heavy
def test_one_rank_generates_through_nccl(gpu, folders, tmp_path):
    compare(tmp_path, folders, 1, {"int4 fp16": 5e-3}, device=gpu, precision=None)


def test_ranks_sample_alike_and_notice_when_they_differ(folders, tmp_path):
    def task(name="fp32", **changes):
        return ("generate", {"folder": folders[name], **TEXT, "device": "cpu", **changes})

    sampling = task(search={"do_sample": True, "temperature": 100.0, "top_k": 0})
    shutil.copy(f"{folders['fp32']}/genai_config.json", tmp_path)
    pairs = {
        "they have other models": [task(), task("tied")],
        "they have other tokens": [task(), task(prompt=TEXT["prompt"][::-1])],
        "they have other search options": [task(), task(search={"repetition_penalty": 1.01})],
        "temperature": [task(), task(search={"temperature": -1.0})],
        "token 5000 is outside": [task(), task(prompt=[5000] * len(TEXT["prompt"]))],
        "model.onnx": [task(), task(folder=str(tmp_path))],
    }
    results = perform(tmp_path, pairs | {"sampling": [sampling] * 2})
    assert results["sampling"][0]["tokens"] == results["sampling"][1]["tokens"]
    for complaint in pairs:
        assert all(complaint in str(result) for result in results[complaint]), results[complaint]


# --- The command, on a model whose weights outweigh its tables of rope ---

LETTERS = ["<pad>", "<s>", "</s>", "\n", *map(chr, range(32, 127))]
LARGER = {64: 256, 128: 512, 80: 1024, 96: 512, 101: 1001, 4: 4}


def larger(folder, weights, config, **options):
    weights = {
        name: exact(
            *(LARGER[n] for n in weight.shape), seed=seed, scale=0.05 * 20 ** (2 - weight.ndim)
        )
        for seed, (name, weight) in enumerate(weights.items())
    }
    sizes = {"hidden_size": 256, "num_attention_heads": 16, "num_key_value_heads": 8}
    sizes |= {"intermediate_size": LARGER[config.get("intermediate_size", 80)], "vocab_size": 1001}
    checkpoint = save_checkpoint(folder / "in", weights, **config | sizes)
    vocabulary = {letter: id for id, letter in enumerate(LETTERS + [f"<{n}>" for n in range(902)])}
    tokenizer = {
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        "decoder": {"type": "Fuse"},
    }
    (checkpoint / "tokenizer.json").write_text(json.dumps(tokenizer))
    (checkpoint / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.content }}{% endfor %}"
    )
    return convert(checkpoint, **options).parent


def weight_megabytes(profile):
    return float(re.findall(r"([\d.]+) MB of weights", profile)[-1])


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ((random_weights(), {}), {}),
        ((random_weights(tied=True), {}), {"precision": "int4", "int4_accuracy_level": 0}),
        ((random_weights(), {}), {"precision": "int4", "use_qdq": True}),
        (random_mixtral(), {"precision": "int4", "int4_accuracy_level": 0}),
    ],
    ids=["fp32", "int4", "qdq", "experts"],
)
def test_each_of_two_ranks_holds_half_and_sums_twice_a_layer(family, options, command, tmp_path):
    words = ["generate", larger(tmp_path, *family, **options), "-", "--max-tokens", 4, "--profile"]
    alone = call(*words, input=b"one two")
    log = tmp_path / "second.log"
    second = ["sh", "-c", 'exec "$@" 2> "$0"', log, command, *words, "--verbose"]
    job = mpirun([command, *words], second, input="one two")
    assert job.returncode == 0, job.stderr
    assert job.stdout == alone.stdout.decode()
    for profile in (job.stderr, log.read_text()):
        assert weight_megabytes(profile) < 0.6 * weight_megabytes(alone.stderr.decode())
        # Besides those of the two layers, there is one for the embedding and one for the logits.
        assert profile.split("The last step")[1].count(" collective ") == 2 * 2 + 2


@pytest.mark.heavy
def test_each_of_two_ranks_uploads_half(gpu, command, tmp_path):
    folder = larger(tmp_path, random_weights(tied=True), {}, precision="int4", provider="cuda")
    words = ["generate", folder, "one two", "--max-tokens", 4, "--profile", "--device", gpu]
    alone, job = call(*words), mpirun(*[[command, *words]] * 2, variables=ONE_GPU)
    assert job.returncode == 0, job.stderr
    assert weight_megabytes(job.stderr) < 0.6 * weight_megabytes(alone.stderr.decode())


def test_chat_reads_on_one_rank_and_heads_must_divide(command, tmp_path):
    words = ["chat", larger(tmp_path, random_weights(), {}), "--max-tokens", 3]
    job = mpirun(*[[command, *words]] * 4, input="one\n\ntwo")
    assert (job.returncode, job.stderr) == (0, "")
    assert job.stdout == succeed(*words, input=b"one\n\ntwo")
    job = mpirun(*[[command, *words]] * 3)
    assert job.returncode == 1
    assert (
        job.stderr.count("16 query heads and 8 key heads do not divide among 3 ranks; start 2") == 3
    )


# Has one turn with rank 0. Then it stops the process whose id is in a file, and tries another.
TYPIST = """
import os, pathlib, signal, subprocess, sys, time
chat = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
chat.stdin.write(b"one\\n")
chat.stdout.readline()
time.sleep(0.5)
os.kill(int(pathlib.Path(sys.argv[1]).read_text()), signal.SIGSTOP)
chat.communicate(b"two\\n")
sys.exit(chat.returncode)
"""


def test_chat_gives_up_on_a_rank_that_stops_while_the_user_types(command, tmp_path):
    words = [command, "chat", larger(tmp_path, random_weights(), {}), "--max-tokens", 3]
    job = mpirun(
        ["env", "BRAZEN_RANK_TIMEOUT=3", sys.executable, "-c", TYPIST, tmp_path / "id", *words],
        ["sh", "-c", 'echo $$ > "$0" && exec "$@"', tmp_path / "id", *words],
    )
    assert job.returncode == 1
    assert "on rank 0: another rank has not answered for 3 s;" in job.stderr
