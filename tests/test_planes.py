"""What lies between a GPU's convolutions, and the convolutions that are not plain ones."""

import re

import numpy as np
import pytest

import environment
from conv_graphs import (
    DEPTHWISE,
    SAME,
    assert_close,
    between,
    filters,
    schedule_of,
    single,
    upsample,
)
from support import exact, ints, make_model, node, relative_error, run, run_reference


def pools():
    return between(
        [
            node("MaxPool", "a", "peaks", kernel_shape=[5, 5], pads=[2] * 4),
            node("AveragePool", "peaks", "b", kernel_shape=[3, 3], strides=[2, 2], **SAME),
        ]
    )


def split():
    nodes = [
        node("Relu", "a", "whole"),
        node("Split", "whole sizes", "kept worked", axis=1),
        node("Conv", "worked w", "more", **SAME),
        node("Concat", "kept worked more", "b", axis=1),
    ]
    return between(nodes, 48, sizes=ints(16, 16), w=filters(16, 16, 3, 3))


def squeeze_excite():
    nodes = [
        node("GlobalAveragePool", "a", "means"),
        node("Conv", "means w", "raw"),
        node("Sigmoid", "raw", "gate"),
        node("Mul", "a gate", "b"),
    ]
    return between(nodes, w=filters(32, 32, 1, 1))


def group_norm():
    nodes = [
        node("Reshape", "a grouped", "rows"),
        node("InstanceNormalization", "rows scale bias", "normal"),
        node("Reshape", "normal picture", "b"),
    ]
    shapes = {"grouped": ints(2, 4, -1), "picture": ints(2, 32, 9, 11)}
    return between(nodes, scale=exact(4), bias=exact(4), **shapes)


def layer_norm():
    nodes = [
        node("Transpose", "a", "pixels", perm=[0, 2, 3, 1]),
        node("LayerNormalization", "pixels scale bias", "normal"),
        node("Transpose", "normal", "b", perm=[0, 3, 1, 2]),
    ]
    return between(nodes, scale=exact(32), bias=exact(32))


def narrow_norms():
    """Of channels that do not fill their planes."""
    nodes = [
        node("Conv", "a narrowing", "few"),
        node("InstanceNormalization", "few scale bias", "normal"),
        node("Conv", "normal w", "fewer"),
        node("Transpose", "fewer", "tokens", perm=[0, 2, 3, 1]),
        node("LayerNormalization", "tokens gain", "even"),
        node("Transpose", "even", "b", perm=[0, 3, 1, 2]),
    ]
    weights = {"narrowing": filters(24, 32, 1, 1), "w": filters(21, 24, 1, 1), "gain": exact(21)}
    return between(nodes, 21, scale=exact(24), bias=exact(24, seed=1), **weights)


def dense_block(layers=11):
    """As in DenseNet, whose layers activate a concat of all the pictures before them."""
    nodes, pieces, weights = [], ["a"], {}
    for at in range(layers):
        weights[f"w{at}"] = filters(16, 32 + 16 * at, 1, 1)
        nodes += [
            node("Concat", " ".join(pieces), f"all{at}", axis=1),
            node("Relu", f"all{at}", f"active{at}"),
            node("Conv", f"active{at} w{at}", f"new{at}"),
        ]
        pieces.append(f"new{at}")
    nodes.append(node("Concat", " ".join(pieces), "b", axis=1))
    return between(nodes, 32 + 16 * layers, (1, 32, 4, 5), **weights)


def attention():
    """As in YOLO11, with the tokens last: the values are multiplied by the weights' transpose."""
    nodes = [
        node("Conv", "a projecting", "qkv"),
        node("Reshape", "qkv by_head", "heads"),
        node("Split", "heads sizes", "q k v", axis=2),
        node("Transpose", "q", "queries", perm=[0, 1, 3, 2]),
        node("MatMul", "queries k", "raw"),
        node("Mul", "raw scale", "scores"),
        node("Softmax", "scores", "weights", axis=-1),
        node("Transpose", "weights", "turned", perm=[0, 1, 3, 2]),
        node("MatMul", "v turned", "mixed"),
        node("Reshape", "mixed picture", "b"),
    ]
    shapes = {"by_head": ints(2, 2, 64, -1), "picture": ints(2, 64, 9, 11)}
    weights = {"projecting": filters(128, 32, 1, 1), "scale": np.float32(0.25)}
    return between(nodes, 64, sizes=ints(16, 16, 32), **shapes, **weights)


def bilinear():
    nodes = [node("Resize", "a _ scales", "b", mode="linear")]
    return between(nodes, scales=np.array([1, 1, 1.5, 2], np.float32))


def transposed():
    nodes = [node("ConvTranspose", "a w bias", "b", strides=[2, 2], **SAME)]
    return between(nodes, 16, w=filters(32, 16, 4, 4), bias=exact(16))


def shuffled_twice():
    """As a frame interpolator's blocks end. The second shuffle is left to what reads it."""
    nodes = [
        node("ConvTranspose", "x w", "large", strides=[2, 2], **SAME),
        node("DepthToSpace", "large", "y", blocksize=2, mode="CRD"),
    ]
    return nodes, {"x": exact(1, 32, 9, 11)}, {"w": filters(32, 24, 4, 4)}


def warp():
    nodes, feeds, weights = between([node("GridSample", "a grid", "b")])
    return nodes, feeds | {"grid": exact(2, 7, 5, 2, scale=0.6)}, weights


# With the kernels that each takes, that which puts the input in planes included.
NETWORKS = {
    "pools": (pools, 6),
    "split": (split, 4),
    "squeeze-excite": (squeeze_excite, 6),
    "group-norm": (group_norm, 4),
    "layer-norm": (layer_norm, 4),
    "narrow-norms": (narrow_norms, 7),
    "attention": (attention, 5),
    "bilinear": (bilinear, 4),
    "transposed": (transposed, 4),
    "upsample": (upsample, 4),
    "uneven-upsample": (lambda: upsample((3, 2), (5, 2), (4, 0, 0, 1)), 4),
    "warp": (warp, 4),
    "patches": (lambda: single((2, 3, 17, 24), 20, (8, 8), strides=[8, 8]), 2),
    "frames": (lambda: single((2, 1, 900), 20, (200,), strides=[40], pads=[100, 70]), 2),
}
TILES = ["8x1", "8x4", "4x2", "4x4", "4x7", "2x7"]
TILED = {
    "groups": lambda: single((2, 128, 6, 19), 128, (3, 3), 32, **SAME),
    "wide-groups": lambda: single((1, 96, 6, 19), 192, (1, 1), 3),
    "ragged-groups": lambda: single((1, 18, 6, 19), 21, (3, 3), 3, strides=[2, 1]),
    "volume": lambda: single((2, 20, 5, 6, 7), 24, (3, 3, 3), pads=[1] * 6, strides=[2, 1, 1]),
    "thin-volume": lambda: single(
        (2, 3, 6, 6, 7), 16, (2, 3, 3), dilations=[2, 1, 1], pads=[1] * 6
    ),
    "grouped-volume": lambda: single((1, 32, 3, 4, 5), 32, (3, 1, 2), 2, pads=[1, 0, 0] * 2),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_networks_on_the_cpu(name):
    assert_close(NETWORKS[name][0], "cpu", 1e-5)


@pytest.mark.parametrize("name", NETWORKS)
def test_networks_on_the_gpu(gpu, name):
    assert_close(NETWORKS[name][0], gpu, 2.0**-10, precision="fp16")


@pytest.mark.parametrize("name", NETWORKS)
def test_networks_convert_only_at_their_ends(tmp_path, name):
    case, count = NETWORKS[name]
    *kernels, _ = schedule_of(case, tmp_path)
    assert len(kernels) == count
    plain = [word for kernel in kernels for word in kernel.split() if word.endswith(":float32")]
    assert len(plain) == len(case()[1]) + 1


def test_a_norm_clears_the_padding_of_its_planes(gpu):
    """Another branch leaves NaNs all over the memory, and a weight of zero does not hide one."""
    nodes = [
        node("Conv", "spoilt wide", "rot"),
        node("Conv", "rot wide", "z"),
        node("Conv", "x first", "a"),
        node("InstanceNormalization", "a gain gain", "b"),
        node("Conv", "b last", "y"),
    ]
    feeds = {"spoilt": exact(2, 32, 9, 11) * np.nan, "x": exact(2, 3, 9, 11)}
    weights = {"wide": filters(32, 32, 1, 1), "first": filters(24, 3, 1, 1), "gain": exact(24)}
    model = make_model(nodes, feeds, "y z", weights | {"last": filters(16, 24, 1, 1)})
    actual = run(model, feeds, gpu, precision="fp16")[0]
    assert relative_error(actual, run_reference(model, feeds)[0]) < 2.0**-10


def test_a_long_dense_block_stays_in_planes(tmp_path):
    *kernels, _ = schedule_of(lambda: dense_block(24), tmp_path)
    assert len(kernels) <= 2 * 24 + 6
    assert " ".join(kernels).count(":float32") == 2


@pytest.mark.heavy
def test_a_long_dense_block(gpu):
    assert_close(dense_block, gpu, 2.0**-10, precision="fp16")


def test_many_pieces_keep_their_order(gpu):
    feeds = {"x": exact(2, 67 * 9, 3)}
    pieces = [f"piece{at}" for at in range(67)]
    nodes = [
        node("Split", "x", " ".join(pieces), axis=1, num_outputs=67),
        node("Concat", " ".join(reversed(pieces)), "y", axis=1),
    ]
    (actual,) = run(make_model(nodes, feeds), feeds, gpu)
    assert np.array_equal(actual, np.concatenate(np.split(feeds["x"], 67, 1)[::-1], 1))


def test_memory_is_little_more_than_what_is_live(tmp_path):
    """Each result is larger than the last, so it fits in no gap that an earlier one leaves."""

    def widening():
        widths = [3, 64, 96, 128, 160, 192, 224, 16]
        nodes = [node("Conv", f"v{at} w{at}", f"v{at + 1}") for at in range(len(widths) - 1)]
        weights = {f"w{at}": filters(widths[at + 1], widths[at], 1, 1) for at in range(len(nodes))}
        return nodes, {"v0": exact(1, 3, 64, 64)}, weights

    scratch, live = map(int, re.findall(r"\d+", schedule_of(widening, tmp_path)[-1]))
    assert live == (192 + 224) * 64 * 64 * 2
    assert live <= scratch <= 1.2 * live


def test_a_second_pixel_shuffle_has_a_kernel_of_its_own(tmp_path, gpu):
    assert schedule_of(shuffled_twice, tmp_path)[-2].startswith("map")
    assert_close(shuffled_twice, gpu, 2.0**-11, precision="fp16")


def test_a_large_warp_and_its_way_into_planes(gpu):
    """Large enough for one thread to take all the channels of a pixel."""

    nodes = [
        node("GridSample", "x grid", "warped", padding_mode="border"),
        node("Concat", "warped flow", "both", axis=1),
        node("Conv", "both w", "y", strides=[8, 8]),
    ]
    grid = exact(1, 128, 130, 2, scale=0.7)
    grid[0, 0, [0, 8]] = [[3e9, -3e9], [-1e20, 1e20]]
    feeds = {"x": exact(1, 3, 20, 30), "grid": grid, "flow": exact(1, 11, 128, 130)}
    model = make_model(nodes, feeds, weights={"w": filters(16, 14, 1, 1)})
    (actual,) = run(model, feeds, gpu, precision="fp16")
    # Every place beyond the border is the same, and ONNX Runtime's integers overflow far out.
    (expected,) = run_reference(model, feeds | {"grid": grid.clip(-9, 9)})
    assert relative_error(actual, expected) < 2.0**-10


@pytest.mark.parametrize("name", DEPTHWISE)
@pytest.mark.parametrize("tile", TILES)
def test_depthwise(gpu, monkeypatch, tile, name):
    if (
        environment.GPU == "stand-in"
        and name != list(DEPTHWISE)[-TILES.index(tile) % len(DEPTHWISE)]
    ):
        pytest.skip("the stand-in runs a sample")
    monkeypatch.setenv("BRAZEN_TACTIC", f"conv_depthwise_{tile}")
    assert_close(DEPTHWISE[name], gpu, 2.0**-18, precision="fp16")


@pytest.mark.parametrize("name", TILED)
@pytest.mark.parametrize("kernels", ["best", "rtx"])
def test_groups_and_volumes(gpu, name, kernels):
    assert_close(TILED[name], gpu, 2.0**-18, precision="fp16", kernels=kernels)


@pytest.mark.parametrize("name", TILED)
def test_groups_and_volumes_take_the_tensor_cores(tmp_path, name):
    assert "_wgmma_" in schedule_of(TILED[name], tmp_path)[-2].split()[0]
