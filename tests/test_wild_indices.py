"""No index, length or position that a run is given reaches outside a tensor.

The stand-in and the sanitizers see any such access. Besides, each tensor lies between margins of a
large number, which must stay as they are and out of the results.
"""

import contextlib
import os

import numpy as np
import pytest

import brazen
from experts import Experts
from kv_caches import Step
from layers import Layer, floats, fused, whole
from support import ints, open_session

STAND_IN_STRIDE = int(os.environ.get("BRAZEN_STAND_IN_STRIDE", "14"))
MARGIN, POISON = 4096, 1e30
INTEGERS = [4, 9, 64, 100, -1, -10, 2**31 - 1, -(2**31), 2**31, 2**32 + 1, 2**63 - 1, -(2**63)]
FLOATS = [9, -9, 2.0**31, -(2.0**31), 2.0**32, 2.0**63, 1e38, np.inf, -np.inf, np.nan]

X, IMAGE, TOKENS, HEADS = (4, 8), (2, 2, 4, 4), (2, 4, 8), (2, 2, 4, 4)
PAIR, SHORT_PAIR, PLACES = ints(1, 2), np.int32([1, 2]), whole(0, 4, 2, 4, dtype="i8")
BOX, CODES = floats(0, 0, 3, 3)[None], whole(0, 256, 4, 2, 16, dtype="u1")
TABLES = (4, 2), (4, 2)


def wild(layer, *places):
    """The model, its feeds, and the names of those that will be wild."""
    return layer.model, layer.feeds, [f"x{place}" for place in places]


def cache(step):
    return step.model(), step.feeds(unused=0), ["last"]


def experts(tokens, **settings):
    layer = Experts(4, 32, 32, k=2, **settings)
    return layer.model(layer.feeds(tokens)), layer.feeds(tokens), ["logits"]


ALL = {"fed": 9}
TWO_HEADS = {"num_heads": 2, **ALL}
CASES = {
    "Gather": wild(Layer("Gather", X, PAIR, **ALL), 1),
    "GridSample": wild(Layer("GridSample", IMAGE, (2, 2, 2, 2), **ALL), 1),
    "GatherElements": wild(Layer("GatherElements", X, PLACES, **ALL), 1),
    "GatherND": wild(Layer("GatherND", X, PAIR[None], **ALL), 1),
    "ScatterElements": wild(Layer("ScatterElements", X, PLACES, (2, 4), **ALL), 1),
    "loss": wild(Layer("NegativeLogLikelihoodLoss", (2, 4), PAIR, (4,), **ALL), 1),
    "TensorScatter": wild(Layer("TensorScatter", TOKENS, (2, 2, 8), PAIR, opset=24, **ALL), 2),
    "circular": wild(
        Layer("TensorScatter", TOKENS, (2, 2, 8), PAIR, opset=24, mode="circular", **ALL), 2
    ),
    "OneHot": wild(Layer("OneHot", PAIR, ints(4), (2,)), 0),
    "Slice": wild(Layer("Slice", X, PAIR, PAIR + 2, ints(0, 1), PAIR, **ALL), 1, 2, 4),
    "TopK": wild(Layer("TopK", X, ints(2), outputs=2, **ALL), 1),
    "Trilu": wild(Layer("Trilu", X, np.array(1), **ALL), 1),
    "ReverseSequence": wild(Layer("ReverseSequence", (4, 2), PAIR, **ALL), 1),
    "MaxUnpool": wild(Layer("MaxUnpool", (1, 1, 2), PAIR[None, None], kernel_shape=[2], **ALL), 1),
    "ScatterND": wild(Layer("ScatterND", X, PAIR[None], (1,), reduction="add", **ALL), 1),
    "features": wild(Layer("ArrayFeatureExtractor", X, PAIR, domain="ai.onnx.ml", **ALL), 1),
    "LSTM": wild(
        Layer("LSTM", (4, 2, 2), (1, 8, 2), (1, 8, 2), None, SHORT_PAIR, hidden_size=2,
              direction="reverse", **ALL), 4,
    ),
    "reflection": wild(
        Layer("GridSample", IMAGE, (2, 2, 2, 2), mode="cubic", padding_mode="reflection", **ALL), 1
    ),
    "DeformConv": wild(Layer("DeformConv", IMAGE, (2, 2, 2, 2), (2, 8, 3, 3), **ALL), 2),
    "RoiAlign": wild(Layer("RoiAlign", IMAGE, BOX, ints(0), sampling_ratio=2, **ALL), 1, 2),
    "MaxRoiPool": wild(
        Layer("MaxRoiPool", IMAGE, floats(0, 0, 0, 3, 3)[None], pooled_shape=[2, 2], **ALL), 1
    ),
    "Resize": wild(
        Layer("Resize", (4, 4), BOX[0], None, ints(3, 3), fed=2, mode="linear",
              coordinate_transformation_mode="tf_crop_and_resize"), 1,
    ),
    "rotary": wild(Layer("RotaryEmbedding", HEADS, *TABLES, PLACES, opset=23, **ALL), 3),
    "rotary_offset": wild(fused("RotaryEmbedding", HEADS, ints(0), *TABLES, **ALL), 1),
    "embedding": wild(
        fused("EmbedLayerNormalization", *[PLACES.astype("i4")] * 2, X, X, X, (8,), (8,), None,
              PLACES.astype("i4"), **ALL), 0, 1, 8,
    ),
    "key_counts": wild(Layer("Attention", *[HEADS] * 3, *[None] * 3, PAIR, opset=24, **ALL), 6),
    "mask_lengths": wild(
        fused("Attention", TOKENS, (8, 24), (24,), np.int32([4, 3, 0, 1]), **TWO_HEADS), 3
    ),
    "padding": wild(fused("MultiHeadAttention", *[TOKENS] * 3, None, SHORT_PAIR, **TWO_HEADS), 4),
    "decoding": cache(Step((3, 5))),
    "prefill": cache(Step((0, 5), new=20, kind="fp16", window=9)),
    "g_idx": wild(
        fused("MatMulNBits", (1, 64), CODES, (4, 2), None, whole(0, 2, 64), K=64, N=4,
              block_size=32, **ALL), 4,
    ),
    "table": wild(
        fused("GatherBlockQuantized", CODES.reshape(4, 32), PAIR, (4, 2), block_size=32, **ALL), 1
    ),
    "experts": experts(1, bits=4, block=32),
    "routed_experts": experts(40),
}  # fmt: skip


def between_margins(array):
    """The whole, and a view of it that equals the array."""
    whole = np.full(array.size + 2 * MARGIN, POISON if array.dtype == "f4" else 0, array.dtype)
    whole[MARGIN:-MARGIN] = array.ravel()
    return whole, whole[MARGIN:-MARGIN].reshape(array.shape)


def spoiled(array):
    """Copies with a wild number everywhere, and with one only in the last place."""
    for number in np.array(FLOATS if array.dtype.kind == "f" else INTEGERS).astype(array.dtype):
        yield np.full_like(array, number)
        yield np.append(array.ravel()[:-1], number).reshape(array.shape)


def assert_stays_inside(session, feeds):
    wholes, views = zip(*map(between_margins, feeds.values()), strict=True)
    before = [whole.tobytes() for whole in wholes]
    with contextlib.suppress(brazen.InvalidArgumentError, brazen.InvalidModelError):
        for result in session.run(None, dict(zip(feeds, views, strict=True))):
            assert not (np.abs(result.astype(np.float64)) > POISON / 1e10).any()
    assert [whole.tobytes() for whole in wholes] == before


@pytest.mark.parametrize("name", CASES)
def test_wild_numbers_stay_inside(name, device, stand_in):
    if stand_in and list(CASES).index(name) % STAND_IN_STRIDE:
        pytest.skip("not in the stand-in's sample")
    model, feeds, names = CASES[name]
    session = open_session(model, device, precision="model")
    tame = session.run(None, feeds)
    for each in names:
        for array in spoiled(feeds[each]):
            assert_stays_inside(session, feeds | {each: array})
    for again, first in zip(session.run(None, feeds), tame, strict=True):
        np.testing.assert_array_equal(again, first)
