"""Small tokenizers, as files."""

import json


def stage(kind, **members):
    return {"type": kind, **members}


def byte_level(*, prefix=False, regex=False):
    return stage("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=regex)


def save_chat_tokenizer(folder):
    """A tiny one, whose template has a macro and filters."""
    model = stage("BPE", vocab={"a": 0, "Ġ": 1, "aa": 2}, merges=[["a", "a"]])
    file = {"model": model, "added_tokens": [{"content": "<s>", "normalized": True}]}
    file |= {"normalizer": stage("NFC"), "pre_tokenizer": byte_level(regex=True)}
    (folder / "tokenizer.json").write_text(json.dumps(file | {"decoder": byte_level()}))
    source = "{% macro f(m) %}{{ m | dictsort | tojson * 200 }}{% endmacro %}"
    config = {"bos_token": "<s>", "chat_template": source + "{{ bos_token ~ f(messages[0]) }}"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder
