"""Normalizations, recurrences, attention and spectra, where ONNX's node tests leave off."""

import numpy as np
import pytest

from layers import Layer, fused, table, whole
from support import ints, noise

pytestmark = pytest.mark.heavy

IMAGE, TOKENS = (2, 6, 4, 5), (2, 5, 8)
MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32)


def standardize(x, axes, epsilon=1e-5):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


@table(
    batch_7=Layer("BatchNormalization", IMAGE, (6,), (6,), (6,), abs(noise(6)), opset=7),
    by_pixel=Layer(
        "BatchNormalization", IMAGE, *[IMAGE[1:]] * 3, abs(noise(6, 4, 5)), spatial=0, opset=7
    ),
    batch_of_rows=Layer("BatchNormalization", (3, 6), (6,), (6,), (6,), abs(noise(6))),
    instance=Layer("InstanceNormalization", (2, 6, 9), (6,), (6,), opset=7),
    early_layer=Layer("LayerNormalization", TOKENS, (8,), (8,), opset=12),
    simplified=Layer("SimplifiedLayerNormalization", TOKENS, (8,), opset=14),
    response=Layer("LRN", IMAGE, size=3, alpha=0.5),
    unit_sum=Layer("LpNormalization", IMAGE, p=1, axis=1),
    mean_variance=Layer("MeanVarianceNormalization", IMAGE, across_channels=1, opset=8),
    skip=fused("SkipLayerNormalization", TOKENS, (1, 5, 8), (8,), (8,), (8,), fed=2),
    skip_simplified=fused("SkipSimplifiedLayerNormalization", TOKENS, TOKENS, (8,), (8,), fed=2),
    embed=fused(
        "EmbedLayerNormalization",
        *(whole(0, 11, 2, 5), whole(0, 2, 2, 5), (11, 8), (7, 8), (2, 8), (8,), (8,), MASK),
        fed=2,
        outputs=3,
    ),
)
def test_normalization(layer, device):
    layer.compare(device)


def test_skip_norm_gives_its_sum_and_statistics(device):
    layer = fused("SkipLayerNormalization", TOKENS, TOKENS, (8,), None, (8,), fed=2, outputs=4)
    x, skip, gain, _, bias = layer.operands
    total = x + skip + bias
    statistics = [total.mean(-1, keepdims=True), 1 / total.std(-1, keepdims=True)]
    layer.expect(device, standardize(total, -1, 0) * gain, *statistics, total)


def test_variance_of_half_floats_does_not_overflow(device):
    x, gain = (400 * noise(3, 64)).astype(np.float16), noise(64, dtype=np.float16)
    Layer("LayerNormalization", x, gain).expect(device, standardize(x, -1) * gain, rtol=2e-3)


def test_group_norms(device):
    x, gain, bias, skip = noise(2, 4, 5, 6), noise(6), noise(6, seed=1), noise(2, 6)
    total = x + skip[:, None, None]
    y = standardize(total.reshape(2, 20, 3, 2), (1, 3)).reshape(x.shape) * gain + bias
    settings = {"groups": 3, "activation": 1}
    fused("GroupNorm", total, gain, bias, **settings).expect(device, y / (1 + np.exp(-y)))
    settings = {"groups": 3, "activation": 0, "outputs": 2}
    fused("SkipGroupNorm", x, gain, bias, skip, **settings).expect(device, y, total)


def recurrence(operator, direction="bidirectional", lengths=(6, 2, 4), **attributes):
    gates, sides = ({"RNN": 1, "GRU": 3, "LSTM": 4}[operator], 1 + (direction == "bidirectional"))
    operands = [
        (6, 3, 4),
        (sides, gates * 5, 4),
        noise(sides, gates * 5, 5) / 2,
        (sides, gates * 10),
    ]
    operands += [np.array(lengths, np.int32) if lengths else None, (sides, 3, 5)]
    operands += [(sides, 3, 5), (sides, 15)] if operator == "LSTM" else []
    outputs = 2 + (operator == "LSTM")
    return Layer(
        operator, *operands, outputs=outputs, direction=direction, hidden_size=5, **attributes
    )


@table(
    plain=recurrence("RNN", opset=7),
    leaky=recurrence(
        "RNN", "reverse", activations=["LeakyRelu"], activation_alpha=[0.3], activation_beta=[0.0]
    ),
    gru=recurrence("GRU"),
    late_reset=recurrence("GRU", "reverse", None, linear_before_reset=1),
    lstm=recurrence("LSTM"),
    clipped=recurrence("LSTM", "forward", None, clip=0.7),
    coupled=recurrence("LSTM", "forward", input_forget=1),
    hard=recurrence(
        "LSTM",
        "forward",
        activations=["HardSigmoid", "Softsign", "ScaledTanh"],
        activation_alpha=[0.3, 1.5],
        activation_beta=[0.4, 0.8],
    ),
)
def test_recurrence(layer, device):
    layer.compare(device)


def test_quantized_lstm_is_that_of_its_dequantized_weights(device):
    w, r = whole(0, 256, 2, 5, 12, dtype=np.uint8), whole(0, 256, 2, 3, 12, dtype=np.uint8)
    scale, zero_point = abs(noise(2, 12)) / 200, np.full((2, 12), 128, np.uint8)
    settings = {"hidden_size": 3, "direction": "bidirectional", "outputs": 3}
    operands = [(4, 2, 5), w, r, (2, 24), *[None] * 4, *[scale, zero_point] * 2]
    layer = fused("DynamicQuantizeLSTM", *operands, **settings)
    real = [((codes - np.float32(128)) * scale[:, None]).transpose(0, 2, 1) for codes in (w, r)]
    layer.expect(device, *Layer("LSTM", (4, 2, 5), *real, (2, 24), **settings).compare("cpu"))
    layer.compare(device, atol=0.02)  # ONNX Runtime also rounds the activations


def test_a_recurrence_of_thousands_of_steps(device):
    Layer("LSTM", (3000, 1, 4), (1, 16, 4), (1, 16, 4), hidden_size=4).compare(device)


def projecting(*operands, width=24, **attributes):
    weights = noise(8, width) / 3
    return fused("Attention", TOKENS, weights, (width,), *operands, num_heads=2, **attributes)


def multi_head(*operands, **attributes):
    return fused("MultiHeadAttention", TOKENS, *operands, fed=3, num_heads=2, **attributes)


@table(
    masked=projecting(MASK),
    lengths=projecting(np.int32([5, 2]), None, (1, 2, 5, 5), scale=0.3),
    starts=projecting(np.int32([5, 4, 1, 0])),
    square_mask=projecting(np.tril(np.ones((2, 5, 5), np.int32))),
    past=projecting(None, (2, 2, 2, 3, 4), unidirectional=1, outputs=2),
    wide_values=projecting(width=28, qkv_hidden_sizes=[8, 8, 12]),
    crossed=multi_head((2, 7, 8), (2, 7, 12), (28,)),
    cached=multi_head((2, 2, 7, 4), (2, 2, 7, 4), (24,)),
    padded=multi_head(TOKENS, TOKENS, None, MASK, (2, 1, 5, 5)),
    decoding=multi_head(
        TOKENS, TOKENS, (24,), None, None, (2, 2, 3, 4), (2, 2, 3, 4), outputs=3, unidirectional=1
    ),
    rotary=fused("RotaryEmbedding", TOKENS, whole(0, 9, 2, 5, dtype="i8"), (9, 2), (9, 2), fed=2),
    offset=fused("RotaryEmbedding", (2, 3, 5, 4), ints(3), (9, 2), (9, 2), fed=2, interleaved=1),
    partial=fused(
        "RotaryEmbedding", (2, 5, 12), ints(0), (9, 2), (9, 2), num_heads=2, rotary_embedding_dim=4
    ),
)
def test_attention(layer, device):
    layer.compare(device)


@pytest.mark.parametrize("cap", [0.0, 2.0])
def test_left_padding_stays_hidden_and_gives_no_nan(cap, device):
    heads, seen = (1, 2, 5, 4), np.tile(np.arange(5) >= 2, (5, 1))
    layer = Layer("Attention", heads, heads, heads, seen, fed=4, is_causal=1, softcap=cap, opset=23)
    query, key, value, _ = layer.operands
    scores = query @ key.swapaxes(2, 3) / 2
    odds = np.exp(cap * np.tanh(scores / cap) if cap else scores) * np.tril(seen)
    layer.expect(device, odds @ value / np.maximum(odds.sum(-1, keepdims=True), 1e-30))


def test_packed_heads_attend_as_separate_ones_do(device):
    packed = noise(2, 5, 2, 3, 4)
    query, key, value = (packed[:, :, :, part].reshape(TOKENS) for part in range(3))
    separate = fused("MultiHeadAttention", query, key, value, fed=3, num_heads=2).compare(device)
    fused("MultiHeadAttention", packed, num_heads=2).expect(device, *separate)
    pairs = packed[:, :, :, 1:].copy()
    fused("MultiHeadAttention", query, pairs, fed=2, num_heads=2).expect(device, *separate)


def as_complex(x):
    return x[..., 0] + 1j * x[..., 1].astype(np.float64)


def as_parts(x):
    return np.stack([x.real, x.imag], -1)


@pytest.mark.parametrize("length", [1, 7, 400, 1031, 2 * 1031, 2**15])
def test_dft_of_any_length(length, device):
    x, tolerance = noise(2, length, 2), 1e-5 * length**0.5
    Layer("DFT", x).expect(device, as_parts(np.fft.fft(as_complex(x))), atol=tolerance)
    Layer("DFT", x, inverse=1).expect(device, as_parts(np.fft.ifft(as_complex(x))), atol=1e-6)
    real = Layer("DFT", x[..., :1].copy(), onesided=1, opset=17)
    real.expect(device, as_parts(np.fft.rfft(x[..., 0])), atol=tolerance)


@pytest.mark.parametrize("length", [6, 9, 15])
def test_dft_cuts_or_pads_its_input(length, device):
    x = noise(6, 3, 2)
    operands = [x, np.int64(length), np.int64(0)]
    Layer("DFT", *operands).expect(device, as_parts(np.fft.fft(as_complex(x), length, 0)))
    real = np.fft.irfft(as_complex(x), length, 0)[..., None]
    Layer("DFT", *operands, inverse=1, onesided=1).expect(device, real)


def test_stft(device):
    layer = Layer("STFT", (2, 900, 1), np.int64(160), (400,))
    signal, step, window = layer.operands
    frames = np.lib.stride_tricks.sliding_window_view(signal[..., 0], 400, 1)[:, ::step]
    layer.expect(device, as_parts(np.fft.rfft(frames * window.astype(np.float64))), atol=5e-5)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_real_transforms(count, device):
    x, axes = noise(2, 3, 5, 8), range(-count, 0)
    spectrum = as_parts(np.fft.rfftn(x, axes=axes)).astype(np.float32)
    fused("Rfft", x, signal_ndim=count).expect(device, spectrum)
    fused("Irfft", spectrum, signal_ndim=count).expect(device, x)


def test_complex_product(device):
    a, b = noise(3, 1, 2), noise(4, 2)
    fused("ComplexMul", a, b).expect(device, as_parts(as_complex(a) * as_complex(b)))
