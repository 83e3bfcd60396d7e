"""Tokens are drawn as often as the settings say they should be."""

import numpy as np
import pytest

from checkpoints import convert, expected_logits, random_weights, save_checkpoint
from generators import finish, open_model, start
from support import noise

PROMPT, BATCH, DRAWS = [5], 64, 50


def chances(logits, temperature=1.0, top_k=0, top_p=1.0):
    """As transformers has them."""
    order = np.argsort(-logits, kind="stable")[: top_k or None]
    weights = np.exp((logits[order].astype(np.float64) - logits.max()) / temperature)
    weights[np.cumsum(weights) - weights >= top_p * weights.sum()] = 0
    result = np.zeros(len(logits))
    result[order] = weights / weights.sum()
    return result


def assert_follows(tokens, expected):
    """Pearson's test, with the rare tokens pooled. A sound sampler fails one in a million."""
    counts, expected = (
        np.bincount(np.ravel(tokens), minlength=len(expected)),
        expected * np.size(tokens),
    )
    assert not counts[expected == 0].any()
    assert counts[expected > 15].all()
    common = expected > 10
    counts, expected = (np.append(each[common], each[~common].sum()) for each in (counts, expected))
    statistic = np.sum((counts - expected) ** 2 / np.maximum(expected, 5))
    assert statistic < len(counts) + 7 * np.sqrt(len(counts)) + 20


def build(folder, vocabulary):
    """Returns the model's folder, and its logits after the prompt."""
    weights = random_weights()
    weights["model.embed_tokens.weight"] = np.resize(
        weights["model.embed_tokens.weight"], (vocabulary, 64)
    )
    weights["lm_head.weight"] = (noise(vocabulary, 64) * 64).round() / 256
    checkpoint = save_checkpoint(folder / "checkpoint", weights, vocab_size=vocabulary)
    return convert(checkpoint).parent, expected_logits(weights, np.array([PROMPT]))[0, 0]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return build(tmp_path_factory.mktemp("small"), 1001)


def draw(model, batch, draws, **search):
    generator = start(
        model, [PROMPT] * batch, batch_size=batch, do_sample=True, random_seed=1, **search
    )
    tokens = []
    for _ in range(draws):
        generator.generate_next_token()
        tokens.append(generator.get_next_tokens())
        generator.rewind_to(1)
    return np.array(tokens)


SEARCHES = [
    {"top_k": 0},
    {"top_k": 0, "temperature": 0.6},
    {"top_k": 0, "top_p": 0.6},
    {"top_k": 0, "top_p": 0.05, "temperature": 3.0},
    {"top_k": 7},
    {"top_k": 50, "top_p": 0.8, "temperature": 1.5},
    {"top_k": 900, "temperature": 4.0},
    {"top_k": 5000},
]


@pytest.mark.heavy
@pytest.mark.parametrize("search", SEARCHES, ids=str)
def test_draws_follow_their_distribution(small, device, search):
    folder, logits = small
    tokens = draw(open_model(folder, device, ends=[]), BATCH, DRAWS, **search)
    assert_follows(tokens, chances(logits, **search))


@pytest.mark.heavy
def test_a_vocabulary_of_real_size(tmp_path, gpu):
    folder, logits = build(tmp_path, 200_064 + 37)
    model = open_model(folder, gpu, ends=[])
    assert draw(model, 1, 1, top_k=1) == np.argmax(logits)
    for search in ({"top_k": 50, "top_p": 0.9}, {"top_k": 0, "top_p": 0.3, "temperature": 0.7}):
        for batch in (1, 8):
            assert_follows(draw(model, batch, 2000 // batch, **search), chances(logits, **search))


def test_logits_that_are_set_are_sampled_too(small):
    logits = np.where(np.arange(1001) % 250 == 0, np.arange(1001) / 500, -np.inf).astype(np.float32)
    model = open_model(small[0], "cpu", ends=[])
    generator = start(model, [PROMPT] * BATCH, batch_size=BATCH, do_sample=True, random_seed=2)
    tokens = []
    for _ in range(DRAWS):
        generator.set_logits(np.tile(logits, (BATCH, 1, 1)))
        generator.generate_next_token()
        tokens.append(generator.get_next_tokens())
    assert_follows(tokens, chances(logits))
    for fault in (np.nan, np.inf, -np.inf):
        generator.set_logits(
            np.tile(np.where(logits == logits.max(), fault, logits + min(fault, 0)), (BATCH, 1, 1))
        )
        with pytest.raises(ValueError, match="not finite after 51 tokens; set no NaN"):
            generator.generate_next_token()


@pytest.mark.heavy
@pytest.mark.parametrize(
    "search", [{"top_k": 300, "top_p": 0.9}, {"top_k": 0, "repetition_penalty": 2}], ids=str
)
def test_a_seed_gives_one_text_on_every_device_and_in_a_batch(small, device, search):
    def sample(model, batch=1, seed=7):
        settings = {"batch_size": batch, "max_length": 9, "random_seed": seed, "do_sample": True}
        return finish(start(model, [PROMPT] * batch, **settings, **search))

    reference = open_model(small[0], "cpu", ends=[])
    first, second = sample(reference, batch=2)
    assert sample(open_model(small[0], device, ends=[])) == [first]
    others = [
        second,
        *sample(reference, seed=8),
        *sample(reference, seed=-1),
        *sample(reference, seed=-1),
    ]
    assert len({tuple(tokens) for tokens in [first, *others]}) == 5


@pytest.mark.parametrize(
    "search", [{"do_sample": False}, {"top_k": 1}, {"temperature": 0}], ids=str
)
def test_three_settings_mean_greedy(small, search):
    folder, logits = small
    settings = {"do_sample": True, "batch_size": BATCH} | search
    generator = start(open_model(folder, "cpu"), [PROMPT] * BATCH, **settings)
    generator.generate_next_token()
    assert set(generator.get_next_tokens()) == {np.argmax(logits)}
