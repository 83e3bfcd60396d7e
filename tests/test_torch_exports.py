"""Small transformers with random weights, as PyTorch exports them, against ONNX Runtime.

They need torch and transformers but no network, so they also run on a GPU machine without one.
"""

import functools
import io

import numpy as np
import pytest

from marks import exports_slowly
from support import noise, open_reference, open_session, relative_error

pytestmark = [pytest.mark.filterwarnings("ignore"), exports_slowly]

LAYERS, HEADS, WIDTH, WORDS = 2, 4, 64, 100
BOUNDS = {"fp32": 1e-4, "fp16": 1e-2}
ENCODER_DECODER = {"d_model": WIDTH} | {
    f"{half}_{key}": value
    for half in ("encoder", "decoder")
    for key, value in {"layers": LAYERS, "attention_heads": HEADS, "ffn_dim": 2 * WIDTH}.items()
}


def words(*shape):
    return np.random.default_rng(shape).integers(1, WORDS, shape)


def mask(batch, length):
    """Each row is padded by one more than the row before."""
    return (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64)


# Each architecture gives a model, how to call it, the free axes of each input, and some feeds.


def bert(transformers):
    config = transformers.BertConfig(
        vocab_size=WORDS,
        hidden_size=WIDTH,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        intermediate_size=4 * WIDTH,
        initializer_range=0.1,
    )
    return (
        transformers.BertModel(config),
        lambda model, ids, mask: model(ids, mask).to_tuple(),
        {"ids": [0, 1], "mask": [0, 1]},
        [(words(*shape), mask(*shape)) for shape in [(2, 8), (1, 1), (3, 37)]],
    )


def gpt2_with_its_past(transformers):
    def call(model, ids, mask, past):
        cache = transformers.DynamicCache()
        for layer in range(LAYERS):
            cache.update(past[layer, 0], past[layer, 1], layer)
        logits = model(ids, attention_mask=mask, past_key_values=cache).logits
        return logits, cache.layers[-1].keys, cache.layers[-1].values

    def feeds(batch, new, old):
        past = noise(LAYERS, 2, batch, HEADS, old, WIDTH // HEADS)
        return words(batch, new), mask(batch, old + new), past

    config = transformers.GPT2Config(
        vocab_size=WORDS, n_embd=WIDTH, n_layer=LAYERS, n_head=HEADS, initializer_range=0.1
    )
    return (
        transformers.GPT2LMHeadModel(config),
        call,
        {"ids": [0, 1], "mask": [0, 1], "past": [2, 4]},
        [feeds(2, 3, 5), feeds(1, 7, 0), feeds(1, 1, 7), feeds(2, 1, 40)],
    )


def whisper(transformers):
    def call(model, sound, ids, mask):
        return model(sound, None, ids, mask, use_cache=False).logits

    config = transformers.WhisperConfig(
        vocab_size=WORDS, max_source_positions=50, pad_token_id=0, init_std=0.1, **ENCODER_DECODER
    )
    return (
        transformers.WhisperForConditionalGeneration(config),
        call,
        {"sound": [0], "ids": [0, 1], "mask": [0, 1]},
        [(noise(shape[0], 80, 100), words(*shape), mask(*shape)) for shape in [(2, 4), (1, 9)]],
    )


def detr(transformers):
    backbone = transformers.ResNetConfig(
        embedding_size=16, hidden_sizes=[32, 64], depths=[1, 1], out_features=["stage2"]
    )
    config = transformers.DetrConfig(
        backbone_config=backbone,
        backbone=None,
        use_timm_backbone=False,
        use_pretrained_backbone=False,
        num_queries=10,
        init_std=0.1,
        **ENCODER_DECODER,
    )
    return (
        transformers.DetrForObjectDetection(config),
        lambda model, picture: model(picture).to_tuple()[:2],
        {"picture": [0, 2, 3]},
        [(noise(*shape),) for shape in [(2, 3, 64, 48), (1, 3, 75, 101)]],
    )


@functools.cache
def export(architecture):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers", minversion="5")  # 4's masks do not trace
    torch.manual_seed(0)
    model, call, free_axes, cases = architecture(transformers)

    class Positional(torch.nn.Module):
        def forward(self, *inputs):
            return call(self.model, *inputs)

    module, file = Positional(), io.BytesIO()
    module.model = model
    torch.onnx.export(
        module.eval(),
        tuple(map(torch.from_numpy, cases[0])),
        file,
        input_names=list(free_axes),
        dynamic_axes=free_axes,
        opset_version=17,
        dynamo=False,
    )
    return file.getvalue(), [dict(zip(free_axes, case, strict=True)) for case in cases]


@pytest.mark.parametrize("architecture", [bert, gpt2_with_its_past, whisper, detr])
def test_it_matches_onnx_runtime(architecture, device):
    model, cases = export(architecture)
    reference = open_reference(model)
    for precision, bound in BOUNDS.items():
        session = open_session(model, device, precision=precision)
        for feeds in cases:
            outputs = session.run(None, feeds)
            for output, expected in zip(outputs, reference.run(None, feeds), strict=True):
                assert output.shape == expected.shape
                assert relative_error(output, expected) < bound
