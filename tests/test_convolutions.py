"""Convolutions, matrix products and pools, where ONNX's node tests leave off."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from layers import Layer, floats, fused, table, whole
from support import ints, noise

pytestmark = pytest.mark.heavy

IMAGE = (2, 4, 7, 9)
BYTES = whole(0, 256, *IMAGE, dtype=np.uint8)


@table(
    line=Layer("Conv", (2, 3, 11), (5, 3, 4), (5,), strides=[3], pads=[2, 1], opset=7),
    grouped=Layer("Conv", IMAGE, (6, 2, 3, 2), (6,), group=2, dilations=[2, 3], pads=[1, 0, 2, 3]),
    depthwise=Layer("Conv", IMAGE, (8, 1, 3, 3), group=4, strides=[2, 1], auto_pad="SAME_UPPER"),
    same_lower=Layer("Conv", IMAGE, (3, 4, 2, 4), strides=[2, 2], auto_pad="SAME_LOWER"),
    volume=Layer("Conv", (1, 2, 5, 6, 7), (3, 2, 2, 3, 2), (3,), strides=[1, 2, 3], pads=[1] * 6),
    four_axes=Layer("Conv", (1, 4, 3, 4, 3, 4), (2, 2, 2, 2, 1, 3), group=2, pads=[1, 0] * 4),
    fed_weights=Layer("Conv", IMAGE, (3, 4, 3, 3), (3,), fed=3),
    no_images=Layer("Conv", (0, 4, 7, 9), (3, 4, 3, 3), (3,)),
    relu=fused("FusedConv", IMAGE, (3, 4, 3, 3), (3,), (2, 3, 5, 7), activation="Relu"),
    clip=fused("FusedConv", IMAGE, (3, 4, 1, 1), activation="Clip", activation_params=[-0.5, 1.0]),
    integers=Layer("ConvInteger", BYTES, BYTES[:, :2, :3, :3], np.uint8(7), group=2, pads=[1] * 4),
)
def test_conv(layer, device):
    layer.compare(device)


@table(
    doubling=Layer("ConvTranspose", IMAGE, (4, 3, 4, 4), (3,), strides=[2, 2], pads=[1] * 4),
    tiling=Layer("ConvTranspose", IMAGE, (4, 3, 2, 2), strides=[2, 2], opset=7),
    uneven=Layer(
        "ConvTranspose", IMAGE, (4, 3, 3, 5), strides=[2, 3], pads=[1] * 4, output_padding=[1, 2]
    ),
    gaps=Layer("ConvTranspose", IMAGE, (4, 1, 1, 2), (4,), strides=[3, 4], group=4),
    dilated=Layer("ConvTranspose", IMAGE, (4, 3, 3, 3), strides=[2, 1], dilations=[3, 2], group=2),
    wide_pads=Layer("ConvTranspose", (1, 2, 20), (2, 3, 3), strides=[2], pads=[9, 6]),
    same_upper=Layer("ConvTranspose", IMAGE, (4, 2, 3, 4), strides=[2, 3], auto_pad="SAME_UPPER"),
    same_lower=Layer("ConvTranspose", IMAGE, (4, 2, 3, 4), strides=[2, 3], auto_pad="SAME_LOWER"),
    shaped=Layer("ConvTranspose", IMAGE, (4, 2, 3, 3), strides=[2, 2], output_shape=[14, 16]),
    volume=Layer("ConvTranspose", (1, 2, 3, 4, 3), (2, 3, 2, 3, 4), (3,), strides=[2, 2, 3]),
    dynamic_pads=fused(
        "ConvTransposeWithDynamicPads", IMAGE, (4, 2, 3, 3), ints(1, 0, 2, 1), (2,), strides=[2, 2]
    ),
)
def test_conv_transpose(layer, device):
    layer.compare(device)


def test_quantized_conv_with_a_scale_for_each_channel(device):
    weights = whole(-100, 100, 3, 4, 3, 3, dtype=np.int8)
    operands = [BYTES, np.float32(0.02), np.uint8(120), weights, floats(0.01, 0.02, 0.005)]
    operands += [np.zeros(3, np.int8), np.float32(0.11), np.uint8(128), whole(-999, 999, 3)]
    Layer("QLinearConv", *operands, pads=[1] * 4).compare(device)


@table(
    grouped=Layer(
        "DeformConv",
        *(IMAGE, (6, 2, 2, 3), (2, 24, 4, 7), (6,), (2, 12, 4, 7)),
        fed=5,
        group=2,
        offset_group=2,
        strides=[2, 1],
        pads=[1, 0, 1, 0],
        kernel_shape=[2, 3],
    )
)
def test_deformed_conv(layer, device):
    layer.expect(device, *ReferenceEvaluator(layer.model).run(None, layer.feeds))


@table(
    vectors=Layer("MatMul", (5,), (5,)),
    vector_first=Layer("MatMul", (5,), (2, 3, 5, 4)),
    broadcast=Layer("MatMul", (3, 1, 4, 5), (2, 5, 6), fed=2),
    no_depth=Layer("MatMul", (3, 0), (0, 2), fed=2),
    integers=Layer(
        "MatMul", whole(-(2**28), 2**28, 3, 4, dtype="i8"), whole(0, 2**28, 4, 2, dtype="i8")
    ),
    doubles=Layer(
        "Gemm", (5, 3), (4, 5), (3, 1), transA=1, transB=1, beta=0.5, dtype="f8", opset=7
    ),
    by_column=Layer(
        "MatMulInteger", BYTES[0], BYTES[1, 0].T.copy(), np.uint8(3), BYTES[0, 0, 0, :7]
    ),
    leaky=fused("FusedGemm", (3, 5), (5, 4), (4,), activation="LeakyRelu", activation_alpha=0.2),
    transposed=fused("FusedMatMul", (2, 5, 3), (2, 4, 5), transA=1, transB=1, alpha=0.5),
    rows_first=fused(
        "FusedMatMul", (4, 2, 3, 5), (6, 2, 3, 5), transBatchA=1, transBatchB=1, transB=1
    ),
    determinants=Layer("Det", (2, 3, 6, 6)),
    singular=Layer("Det", floats([0, 1, 2], [0, 3, 4], [0, 5, 7])),
    columns=Layer("Col2Im", (2, 12, 12), ints(5, 6), ints(2, 3), strides=[2, 1], pads=[1, 0, 0, 0]),
)
def test_matrices(layer, device):
    layer.compare(device)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...j,j->...i", [(2, 3, 4, 5), (5,)]),
        ("iij,jkk->", [(3, 3, 2), (2, 4, 4)]),
        ("bA,cd", [(2, 3), (4, 5)]),
        ("ab,ab,ab->b", [(2, 3), (1, 3), (2, 3)]),
        (",i->i", [(), (3,)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes, device):
    layer = Layer("Einsum", *shapes, fed=len(shapes), equation=equation)
    layer.expect(device, np.einsum(equation, *layer.operands))


CODES, UNITS = whole(-60, 60, 6, 3, dtype=np.int8), floats(0.1, 0.2, 0.3)


@table(
    dynamic=fused("DynamicQuantizeMatMul", (2, 4, 6), CODES, UNITS, np.int8([1, 0, -2]), (3,)),
    given=fused(
        "MatMulIntegerToFloat",
        *(whole(0, 256, 4, 6, dtype=np.uint8), CODES, floats(0.05), UNITS, np.uint8([120])),
    ),
)
def test_quantized_products_that_give_floats(layer, device):
    layer.compare(device)


WINDOW = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 1, 1]}


@table(
    old_maximum=Layer("MaxPool", IMAGE, opset=7, **WINDOW),
    indices=Layer("MaxPool", IMAGE, outputs=2, dilations=[2, 1], ceil_mode=1, **WINDOW),
    by_column=Layer("MaxPool", (2, 2, 4, 5, 3), outputs=2, kernel_shape=[2, 3, 2], storage_order=1),
    ties=Layer("MaxPool", BYTES // 128 + 1, outputs=2, **WINDOW),
    by_axes=Layer("MaxPool", IMAGE, kernel_shape=[5, 3], pads=[2, 1, 2, 0], dilations=[1, 2]),
    wide=Layer("MaxPool", (1, 2, 40), kernel_shape=[17], strides=[3], pads=[8, 2], ceil_mode=1),
    average=Layer("AveragePool", IMAGE, opset=7, **WINDOW),
    dilated=Layer("AveragePool", IMAGE, dilations=[2, 2], ceil_mode=1, **WINDOW),
    cubes=Layer("LpPool", IMAGE, p=3, **WINDOW),
    global_norm=Layer("GlobalLpPool", IMAGE, p=1),
    unpool=Layer(
        "MaxUnpool", (1, 1, 2, 2), ints([[[0, 3], [11, 17]]]), ints(1, 1, 5, 5), kernel_shape=[2, 2]
    ),
)
def test_pool(layer, device):
    layer.compare(device)


def test_uneven_padding_counts_in_an_average(device):
    layer = Layer("AveragePool", IMAGE, count_include_pad=1, **WINDOW)
    padded = np.pad(layer.operands[0], [(0, 0), (0, 0), (1, 1), (0, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (2, 3))
    layer.expect(device, windows[:, :, ::2, ::3].mean((4, 5)))


def test_average_of_half_floats_does_not_overflow(device):
    x = (noise(1, 2, 16, 16) * 100 + 3000).astype(np.float16)
    mean = x.astype(np.float64).mean((2, 3), keepdims=True)
    Layer("AveragePool", x, kernel_shape=[16, 16]).expect(device, mean, rtol=1e-3)
    Layer("GlobalAveragePool", x).expect(device, mean, rtol=1e-3)
