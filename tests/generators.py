"""Opens language models, and drives their generators."""

import json

import numpy as np

from brazen import genai


def open_model(folder, device, ends=None, **options):
    """In strict fp32, unless the precision is None. `ends` replace the tokens that end a text."""
    config = genai.Config(folder)
    for key, value in {"device": device, "precision": "fp32", **options}.items():
        if value is not None:
            config.set_provider_option("brazen", key, value)
    if ends is not None:
        config.overlay(json.dumps({"model": {"eos_token_id": ends}}))
    return genai.Model(config)


def start(model, tokens, module=genai, **search):
    params = module.GeneratorParams(model)
    params.set_search_options(**search)
    generator = module.Generator(model, params)
    generator.append_tokens(tokens)
    return generator


def finish(generator):
    """Generates to the end, and returns the sequences."""
    while not generator.is_done():
        generator.generate_next_token()
    count = len(generator.get_next_tokens())
    return [generator.get_sequence(row).tolist() for row in range(count)]


def greedy(logits_after, prompt, length, end=None):
    tokens = list(prompt)
    while len(tokens) < length and (token := int(np.argmax(logits_after(tokens)))) != end:
        tokens.append(token)
    return tokens
