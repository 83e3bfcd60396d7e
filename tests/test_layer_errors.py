"""What the layers of networks say to inputs and attributes that do not fit."""

import re

import numpy as np
import pytest

import brazen
from layers import Layer, floats, fused
from support import ints

IMAGE, TOKENS = (1, 4, 5, 5), (1, 5, 8)

MISFITS = {
    "feed it 4 axes, with 3 channels on axis 1": Layer("Conv", IMAGE, (2, 3, 3, 3)),
    "feed it 3 axes, with 4 channels": Layer("ConvTranspose", IMAGE, (4, 3, 3)),
    "large enough to leave it 7": Layer("Conv", IMAGE, (2, 4, 7, 7)),
    "do not split into 0 groups": Layer("Conv", IMAGE, (2, 4, 3, 3), group=0),
    "'strides' holds 0": Layer("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[1, 0]),
    "'pads' has 2 numbers": Layer("AveragePool", IMAGE, kernel_shape=[2, 2], pads=[1, 1]),
    "'kernel_shape' is missing": Layer("LpPool", IMAGE),
    "feed it 6 elements on the first operand's last axis": Layer("MatMul", TOKENS, (6, 2)),
    "feed it 3 channels on axis 1": Layer("BatchNormalization", IMAGE, *[(3,)] * 4),
    "feed it a multiple of 3": Layer("GroupNormalization", IMAGE, (4,), (4,), num_groups=3),
    "a scale is -2": Layer("Resize", IMAGE, None, floats(1, 1, -2, 2)),
    "'sizes' has 2 numbers": Layer("Resize", IMAGE, None, None, ints(9, 9)),
    "the grid is 1x3x3x3; feed it 1x?x?x2": Layer("GridSample", IMAGE, (1, 3, 3, 3)),
    "X is 1x5x8; feed it ?x?x6": Layer("GRU", TOKENS, (1, 6, 6), (1, 6, 2), hidden_size=2),
    "in pieces of at most": Layer("RNN", (200_000, 1, 1), (1, 1, 1), (1, 1, 1), hidden_size=1),
    "x a multiple of 3": fused("MultiHeadAttention", TOKENS, TOKENS, TOKENS, num_heads=3),
    "does not match the rank": Layer("Einsum", TOKENS, equation="ij->i"),
    "unknown or repeated label": Layer("Einsum", TOKENS, equation="ijk->il"),
    "different extents": Layer("Einsum", TOKENS, equation="ijj"),
    "feed it at least 16": Layer("STFT", (1, 9, 1), np.int64(4), (16,)),
    "an index is out of range": Layer("SoftmaxCrossEntropyLoss", (2, 3), ints(0, 3), fed=2),
}


@pytest.mark.parametrize(("message", "layer"), MISFITS.items(), ids=MISFITS)
def test_message(message, layer):
    with pytest.raises(brazen.Error, match=re.escape(message)):
        layer.run("cpu")
