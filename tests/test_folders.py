"""Language models read only the files of their own folders. test_external_data.py has ONNX's."""

import json
import os
import shutil

import numpy as np
import pytest

import brazen
from brazen import genai
from checkpoints import TOKENS, convert, random_weights, save_checkpoint, save_tensors
from command_line import refuse
from generators import open_model, start
from support import exact

ESCAPE = "is not a plain file inside the model's folder"
SHARD = "model-1.safetensors"
TEXTS = {
    "tokenizer.json": '{"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}',
    "tokenizer_config.json": "{}",
    "special_tokens_map.json": "{}",
    "chat_template.jinja": "usual",
    "additional_chat_templates/tool_use.jinja": "tools",
}


def write_index(folder, shard):
    shards = {"weight_map": dict.fromkeys(random_weights(), str(shard))}
    (folder / "model.safetensors.index.json").write_text(json.dumps(shards))


@pytest.fixture
def checkpoint(tmp_path):
    """In shards, and with an adapter."""
    folder = save_checkpoint(tmp_path / "checkpoint", random_weights())
    (folder / "model.safetensors").rename(folder / SHARD)
    write_index(folder, SHARD)
    (folder / "additional_chat_templates").mkdir()
    adapter = {"adapter_config.json": '{"lora_alpha": 2}'}
    for name, text in (
        TEXTS | adapter | {"generation_config.json": "{}", "vocab.json": "{}"}
    ).items():
        (folder / name).write_text(text)
    factors = {"A": exact(4, 64), "B": exact(101, 4)}
    tensors = {f"lm_head.lora_{side}.weight": factor for side, factor in factors.items()}
    save_tensors(folder / "adapter_model.safetensors", tensors)
    return folder


def files_of(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def assert_links_are_refused(files, outside, read):
    """Each file in turn moves away and leaves a link."""
    for path in files:
        path.rename(outside)
        path.symlink_to(outside)
        with pytest.raises(brazen.Error, match="inside the model's folder"):
            read()
        outside.replace(path)
    read()


def test_no_file_of_a_checkpoint_may_link_outside(checkpoint, tmp_path):
    assert_links_are_refused(
        files_of(checkpoint),
        tmp_path / "checkpoint2",
        lambda: convert(checkpoint, adapter_path=checkpoint),
    )


def test_no_file_of_a_tokenizer_may_link_outside(checkpoint, tmp_path):
    files = [checkpoint / name for name in (*TEXTS, "additional_chat_templates")]
    assert_links_are_refused(files[:-1], tmp_path / "outside", lambda: genai.Tokenizer(checkpoint))
    files[-1].rename(tmp_path / "door")
    files[-1].symlink_to(tmp_path / "door")
    with pytest.raises(brazen.Error, match=ESCAPE):
        genai.Tokenizer(checkpoint)


def test_no_file_of_a_decoder_may_link_outside(checkpoint, tmp_path):
    folder = convert(checkpoint).parent
    files = [folder / name for name in ("genai_config.json", "model.onnx", "model.onnx.data")]
    assert_links_are_refused(files, tmp_path / "outside", lambda: open_model(folder, "cpu"))


def test_an_index_may_not_name_a_shard_elsewhere(checkpoint, tmp_path):
    outside = shutil.copy(checkpoint / SHARD, tmp_path)
    for shard in (f"../{SHARD}", outside):
        write_index(checkpoint, shard)
        with pytest.raises(brazen.Error, match="is in another folder"):
            convert(checkpoint)


def test_a_configuration_may_name_a_decoder_only_under_its_folder(checkpoint):
    folder = convert(checkpoint).parent
    convert(checkpoint, name="other"), convert(checkpoint, name="out/inner")
    config = genai.Config(folder)
    config.clear_providers()
    config.overlay('{"model": {"decoder": {"filename": "../other/model.onnx"}}}')
    with pytest.raises(brazen.Error, match=ESCAPE):
        genai.Model(config)
    config.overlay('{"model": {"decoder": {"filename": "inner/model.onnx"}}}')
    assert genai.Model(config).type == "llama"


def test_a_pipe_is_not_waited_for(checkpoint, tmp_path):
    os.mkfifo(checkpoint / "merges.txt")
    assert ESCAPE in refuse("convert", checkpoint, "-o", tmp_path / "out")


def as_snapshot(folder, cache):
    """As huggingface_hub lays it out. Weights link on, into a store that repositories share."""
    repository = cache / f"models--owner--{folder.name}"
    snapshot = repository / "snapshots/main/subfolder"
    for number, path in enumerate(files_of(folder)):
        link, blob = snapshot / path.relative_to(folder), repository / f"blobs/{number}"
        shared = cache / f"blobs/ab/{folder.name}{number}"
        for each in (link, blob, shared):
            each.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix in (".safetensors", ".data"):
            blob.symlink_to(os.path.relpath(shutil.copy(path, shared), blob.parent))
        else:
            shutil.copy(path, blob)
        link.symlink_to(os.path.relpath(blob, link.parent))
    return snapshot


def test_a_hugging_face_cache_gives_what_plain_folders_give(checkpoint, tmp_path):
    plain = convert(checkpoint, adapter_path=checkpoint).parent
    snapshot = as_snapshot(checkpoint, tmp_path / "cache")
    converted = convert(snapshot, adapter_path=snapshot).parent
    assert [path.read_bytes() for path in files_of(converted)] == [
        path.read_bytes() for path in files_of(plain)
    ]
    snapshot = as_snapshot(plain, tmp_path / "cache")
    logits = [start(open_model(each, "cpu"), TOKENS).get_logits() for each in (plain, snapshot)]
    np.testing.assert_array_equal(*logits)
    assert genai.Tokenizer(snapshot).apply_chat_template([]) == "usual"


def test_a_cache_whose_blobs_are_a_link_opens_no_door(checkpoint, tmp_path):
    snapshot = as_snapshot(checkpoint, tmp_path / "cache")
    blobs = snapshot.parents[2] / "blobs"
    blobs.symlink_to(blobs.rename(tmp_path / "private"))
    with pytest.raises(brazen.Error, match=ESCAPE):
        genai.Tokenizer(snapshot)
