"""Tokenizers against the `tokenizers` library, on small ones that it trains here."""

import json
import random
import unicodedata

import numpy as np
import pytest

import brazen
from brazen.genai import Tokenizer
from tokenizer_files import byte_level, stage

tokenizers = pytest.importorskip("tokenizers")

CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
O200K = (
    f"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
)
LLAMA3 = CONTRACTIONS + "|" + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES

PIECES = [
    *("the", "The", "THE", "quick", "fox", "camelCase", "don't", "WE'LL", "it'ſ", "aaaaa", "x_y"),
    *(" ", " ", " ", " ", "  ", "     ", "\n", "\n\n", "\r\n", "\t", "\0", "\x1c", "\x7f", "\x85"),
    *("\xa0", "\xad", "\u180e", "\u2003", "\u2028", "\u200d", "\u3000", "\ufeff", "▁", "Ġ"),
    *(
        "1",
        "42",
        "2024",
        "3.14159",
        "٣٤",
        "Ⅷ",
        "½",
        ".",
        ",",
        "!?",
        "//",
        "$",
        '"',
        "\\",
        "<",
        "|>",
    ),
    *("é", "e\u0301", "\u0323\u0307", "ﬁ", "ß", "привет", "日本語", "한", "\u1112\u1161\u11ab"),
    *("हिन्दी", "🙂", "👩\u200d🔬", "<0x41>"),
]
ADDED = {  # single_word, lstrip, rstrip, normalized, special
    "<s>": "00001", "</s>": "00101", "<|end|>": "00101", "<|end|>x": "00000", "<mask>": "01001",
    "word": "10000", "café": "00010", "<think>": "00000", "two parts": "01110", "¤¤": "00011",
}  # fmt: skip


def split(pattern, behavior="Isolated", *, invert=False, kind="Regex"):
    return stage("Split", pattern={kind: pattern}, behavior=behavior, invert=invert)


def replace(old, new, kind="String"):
    return stage("Replace", pattern={kind: old}, content=new)


def metaspace(scheme, *, splits):
    return stage("Metaspace", replacement="▁", prepend_scheme=scheme, split=splits)


FALLBACK = [replace("▁", " "), stage("ByteFallback"), stage("Fuse")]
STRIPPED = [*FALLBACK, stage("Strip", content=" ", start=1, stop=0)]
DIGITS = stage("Digits", individual_digits=True)

# The normalizers, the pre-tokenizers and the decoders.
FAMILIES = {
    "gpt2": ([], [byte_level(regex=True)], [byte_level()]),
    "prefixed": ([], [byte_level(regex=True, prefix=True)], [byte_level()]),
    "smollm2": ([], [DIGITS, byte_level(regex=True)], [byte_level()]),
    "phi4": ([], [split(O200K), byte_level()], [byte_level()]),
    "llama3": ([], [split(LLAMA3), byte_level()], [byte_level()]),
    "qwen": ([stage("NFC")], [split(LLAMA3.replace("{1,3}", "")), byte_level()], [byte_level()]),
    "llama2": ([stage("Prepend", prepend="▁"), replace(" ", "▁")], [], STRIPPED),
    "mistral": ([], [metaspace("first", splits=False)], STRIPPED),
    "gemma": ([replace(" ", "▁")], [split(" ", "MergedWithPrevious", kind="String")], FALLBACK),
    "unknowns": (
        [stage("NFKC")],
        [metaspace("always", splits=True)],
        [metaspace("always", splits=True)],
    ),
    "bare": ([replace(r"\s+", " ", "Regex")], [stage("Punctuation", behavior="Contiguous")], []),
}


def random_text(rng, pieces=(*PIECES, *ADDED), longest=24):
    """Its rare characters are old ones, as PCRE2 need not know the latest."""

    def character():
        chosen = chr(rng.randrange(0x3400 if rng.random() < 0.7 else 0xD800))
        return chosen if unicodedata.ucd_3_2_0.category(chosen) != "Cn" else "?"

    count = rng.randrange(longest)
    return "".join(rng.choice(pieces) if rng.random() < 0.9 else character() for _ in range(count))


def describe(family):
    """Train a family's tokenizer, and return its tokenizer.json."""
    keys = {"normalizer": "normalizers", "pre_tokenizer": "pretokenizers", "decoder": "decoders"}
    file = json.loads(tokenizers.Tokenizer(tokenizers.models.BPE()).to_str())
    for (key, list_key), stages in zip(keys.items(), FAMILIES[family], strict=True):
        file[key] = stage("Sequence", **{list_key: stages}) if stages else None
    spells_bytes = byte_level() in FAMILIES[family][2]
    falls_back = stage("ByteFallback") in FAMILIES[family][2]
    trained, rng = tokenizers.Tokenizer.from_str(json.dumps(file)), random.Random(0)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=900,
        show_progress=False,
        special_tokens=["<unk>", "<s>", *(f"<0x{byte:02X}>" for byte in range(256 * falls_back))],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet() if spells_bytes else [],
        limit_alphabet=256 if spells_bytes else 60,
    )
    trained.train_from_iterator([random_text(rng, PIECES) for _ in range(300)], trainer)
    file = json.loads(trained.to_str()) | {"added_tokens": []}
    file["model"] |= {
        "unk_token": None if spells_bytes else "<unk>",
        "byte_fallback": falls_back,
        "fuse_unk": family != "bare",
        "ignore_merges": family in ("llama3", "phi4"),
    }
    if file["model"]["ignore_merges"]:
        del file["model"]["merges"][::3]  # so that some tokens are out of their reach
    finished = tokenizers.Tokenizer.from_str(json.dumps(file))
    names = ("single_word", "lstrip", "rstrip", "normalized", "special")
    for content, digits in ADDED.items():
        flags = {name: digit == "1" for name, digit in zip(names, digits, strict=True)}
        finished.add_tokens([tokenizers.AddedToken(content, **flags)])
    ends = [(token, finished.token_to_id(token)) for token in ("<s>", "</s>")]
    around = tokenizers.processors.TemplateProcessing("<s> $A </s>", special_tokens=ends)
    finished.post_processor = tokenizers.processors.Sequence(
        [tokenizers.processors.ByteLevel(), around]
    )
    return json.loads(finished.to_str())


def open_both(folder, file, **style):
    (folder / "tokenizer.json").write_text(json.dumps(file, **style), encoding="utf-8")
    return Tokenizer(folder), tokenizers.Tokenizer.from_str(json.dumps(file))


def streamed(ours, ids):
    stream = ours.create_stream()
    return [stream.decode(token) for token in (*ids, -1)]


def assert_agree(ours, theirs, count=400):
    rng = random.Random(1)
    for turn in range(count):
        special = bool(turn % 2)
        ours.update_options(add_special_tokens=special, skip_special_tokens=not special)
        text = random_text(rng)
        ids = theirs.encode(text, add_special_tokens=special).ids
        assert ours.encode(text).tolist() == ids, ascii(text)
        assert "".join(streamed(ours, ids)) == theirs.decode(ids, not special), ascii(text)
        ids = [rng.randrange(400 if turn % 3 else theirs.get_vocab_size() + 9) for _ in range(6)]
        assert ours.decode(ids) == theirs.decode(ids, not special), ids


@pytest.fixture(scope="module")
def gpt2():
    return describe("gpt2")


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_and_text_are_the_library_s(tmp_path, family):
    ours, theirs = open_both(tmp_path, describe(family), ensure_ascii=False)
    assert_agree(ours, theirs)
    assert all(ours.to_token_id(token) == number for token, number in theirs.get_vocab().items())


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"])
def test_real_tokenizers(name):
    path = pytest.importorskip("huggingface_hub").try_to_load_from_cache(name, "tokenizer.json")
    if not isinstance(path, str):
        pytest.skip(f"{name} is not in the Hugging Face cache")
    assert_agree(
        Tokenizer(path.removesuffix("tokenizer.json")), tokenizers.Tokenizer.from_file(path)
    )


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
)
def test_split_behaviors(tmp_path, gpt2, behavior, invert):
    for pattern in (r"[ae\s]", r"\p{L}*", "(?=e)"):
        stages = [split(pattern, behavior, invert=invert), byte_level(prefix=True)]
        file = gpt2 | {"pre_tokenizer": stage("Sequence", pretokenizers=stages)}
        assert_agree(*open_both(tmp_path, file), count=40)


@pytest.mark.parametrize("form", ["NFC", "NFKD"])
def test_normal_forms_of_every_character(tmp_path, gpt2, form):
    ours, theirs = open_both(tmp_path, gpt2 | {"normalizer": stage(form), "added_tokens": []})
    points = [chr(point) for point in range(0x80, 0x30000) if not 0xD800 <= point < 0xE000]
    marks = [f"a\u0345{point}\u0334" for point in points if unicodedata.combining(point)]
    text = "".join([*points, *marks, "\uac00\u11a7", unicodedata.normalize("NFD", "".join(points))])
    assert ours.decode(ours.encode(text)).split() == theirs.normalizer.normalize_str(text).split()


def test_long_words(tmp_path):
    """Quadratic time would make this take hours."""
    for family in ("qwen", "llama2"):
        ours, theirs = open_both(tmp_path, describe(family))
        for unit in ("a", " ", "the", "\u0307\u0323"):
            assert (
                ours.encode(unit * 50_000).tolist()
                == theirs.encode(unit * 50_000, add_special_tokens=False).ids
            )


@pytest.mark.parametrize("family", ["gpt2", "llama2"])
def test_a_stream_gives_each_character_once_it_is_whole(tmp_path, family):
    ours, _ = open_both(tmp_path, describe(family))
    ids = ours.encode("🦀🦀").tolist()
    assert [part for part in streamed(ours, ids)[:-1] if part] == ["🦀", "🦀"]
    assert "\ufffd" in streamed(ours, ids[:-1])[-1]


def test_files_as_they_are_saved(tmp_path, gpt2):
    old = gpt2 | {
        "model": gpt2["model"] | {"merges": [" ".join(pair) for pair in gpt2["model"]["merges"]]}
    }
    _, theirs = open_both(tmp_path, gpt2)
    text = json.dumps(old, indent="\t", sort_keys=True).replace("\n", "\r\n")
    (tmp_path / "tokenizer.json").write_text(text, encoding="utf-8-sig")
    assert_agree(Tokenizer(tmp_path), theirs, count=50)


def test_batches_and_configured_ids(tmp_path, gpt2):
    ours, theirs = open_both(tmp_path, gpt2)
    ids = {"bos_token_id": 1, "eos_token_id": 7, "pad_token_id": 1}
    (tmp_path / "genai_config.json").write_text(json.dumps({"model": ids}))
    assert (ours.bos_token_id, ours.eos_token_ids.tolist(), ours.pad_token_id) == (1, [7], 1)
    texts = ["the quick fox", "the", ""]
    batch = ours.encode_batch(texts)
    assert batch.dtype == np.int32
    assert batch[1].tolist() == [theirs.token_to_id("the")] + [1] * (batch.shape[1] - 1)
    assert ours.decode_batch(batch) == texts


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"normalizer": stage("Precompiled")}, "the normalizer 'Precompiled'"),
        ({"pre_tokenizer": stage("BertPreTokenizer")}, "the pre_tokenizer 'BertPreTokenizer'"),
        ({"pre_tokenizer": split("[a[bc]]")}, r"the pattern at '\[bc"),
        ({"post_processor": stage("BertProcessing")}, "the post_processor 'BertProcessing'"),
        ({"decoder": stage("Sequence", decoders=STRIPPED[::-1])}, "use of the decoder 'Strip'"),
        (
            {"decoder": stage("Sequence", decoders=[*FALLBACK, stage("Strip", start=2**31 - 1)])},
            "use of the decoder 'Strip'",
        ),
        ({"model": stage("Unigram", vocab=[["a", 0.0]])}, "a model of the type 'Unigram'"),
        ({"model": stage("BPE", vocab={}, merges=[], dropout=0.1)}, "dropout"),
        (
            {"model": stage("BPE", vocab={}, merges=[], end_of_word_suffix="</w>")},
            "end_of_word_suffix",
        ),
    ],
)
def test_what_is_unsupported_is_named(tmp_path, gpt2, change, named):
    (tmp_path / "tokenizer.json").write_text(json.dumps(gpt2 | change))
    with pytest.raises(brazen.UnsupportedError, match=f"tokenizer.json: .*{named}.* not supported"):
        Tokenizer(tmp_path)


def test_bad_input(tmp_path, gpt2):
    with pytest.raises(brazen.FileError, match=r"there is no .*tokenizer\.json"):
        Tokenizer(tmp_path)
    ours, _ = open_both(tmp_path, gpt2)
    with pytest.raises(ValueError, match="no UTF-8 at byte 2"):
        ours.encode("ab\ud800")
    with pytest.raises(ValueError, match="is no token"):
        ours.to_token_id("no such token")
    growing = stage("Sequence", normalizers=[replace("a", "a" * 100)] * 9)
    (tmp_path / "tokenizer.json").write_text(
        json.dumps(gpt2 | {"normalizer": growing, "added_tokens": []})
    )
    with pytest.raises(brazen.InvalidModelError, match="times as long"):
        Tokenizer(tmp_path).encode("a")


def test_damaged_files_fail_cleanly(tmp_path, gpt2):
    whole, rng, failures = json.dumps(gpt2).encode(), random.Random(2), 0
    for turn in range(300):
        place = rng.randrange(3000 if turn % 2 else len(whole))
        rest = bytes([rng.choice(b'"\\{}[],: 9u\xff')]) + whole[place + 1 :] if turn % 5 else b""
        (tmp_path / "tokenizer.json").write_bytes(whole[:place] + rest)
        try:
            ours = Tokenizer(tmp_path)
        except brazen.Error:
            failures += 1
        else:
            assert rest
            ours.decode(ours.encode(random_text(rng)))
    assert failures > 150
