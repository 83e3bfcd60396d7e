"""What the layers of networks say to inputs and attributes that do not fit."""

import copy
import re
from random import Random

import numpy as np
import pytest

import brazen
import test_convolutions
import test_resampling
import test_sequence_layers
from layers import Layer, floats, fused
from support import ints, run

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


EXTREMES = [0, -1, 1, 2, 13, 2**40, 2**63 - 1, -(2**63)]


def mutate(layer, random):
    """The layer's model, with an integer attribute or the shape of an operand changed."""
    model = copy.deepcopy(layer.model)
    feeds = dict(layer.feeds)
    numbers = [a for a in model.graph.node[0].attribute if a.type in {a.INT, a.INTS}]
    if numbers and random.random() < 0.5:
        attribute = random.choice(numbers)
        if attribute.ints:
            attribute.ints[random.randrange(len(attribute.ints))] = random.choice(EXTREMES)
        else:
            attribute.i = random.choice(EXTREMES)
        return model, feeds
    port = random.choice(model.graph.input)
    port.type.tensor_type.ClearField("shape")
    shape = list(feeds[port.name].shape)
    place = random.randrange(len(shape))
    shape[place : place + 1] = random.choice([[], [0], [1], [5], [1, 2], [1] * (13 - len(shape))])
    feeds[port.name] = np.resize(feeds[port.name], shape)
    return model, feeds


def tabled_layers(module):
    marks = [mark for test in vars(module).values() for mark in getattr(test, "pytestmark", [])]
    return [layer for mark in marks if mark.args[0] == "layer" for layer in mark.args[1]]


@pytest.mark.parametrize("module", [test_convolutions, test_resampling, test_sequence_layers])
def test_a_damaged_layer_runs_or_gives_a_remedy(module):
    layers = [layer for layer in tabled_layers(module) if layer.operands[0].size < 1000]
    random, refusals = Random(0), []
    for layer in layers * 8:
        try:
            run(*mutate(layer, random), "cpu")
        except brazen.Error as error:
            refusals.append(error)
    assert 0 < len(refusals) < 8 * len(layers)
    # The base class stands for an internal error.
    assert not [
        error for error in refusals if type(error) is brazen.Error or "; " not in str(error)
    ]
