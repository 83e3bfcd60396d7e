"""Every kind of convolution, in both 16-bit types and in each family of kernels."""

import pytest

import environment
from conv_graphs import SAME, assert_close, between, filters, schedule_of, single, upsample
from layers import floats
from support import exact, node


def transposed(shape, outputs, taps, group=1, **attributes):
    weights = {"w": filters(shape[1], outputs // group, *taps), "b": exact(outputs)}
    nodes = [node("ConvTranspose", "x w b", "y", group=group, **attributes)]
    return nodes, {"x": exact(*shape)}, weights


def batch_norms():
    """One after a convolution, and one before the next, as in a pre-activated block."""
    nodes = [
        node("BatchNormalization", "a scale shift mean variance", "normal"),
        node("Conv", "normal w", "raw", **SAME),
        node("Add", "raw a", "sum"),
        node("BatchNormalization", "sum shift scale mean variance", "again"),
        node("Relu", "again", "b"),
    ]
    statistics = {"scale": exact(32), "shift": exact(32, seed=1), "mean": exact(32, seed=2)}
    return between(nodes, w=filters(32, 32, 3, 3), variance=abs(exact(32)) + 1, **statistics)


def dense_block(layers=4, **attributes):
    nodes, weights, seen = [], {}, ["a"]
    for layer in range(layers):
        weights[f"w{layer}"] = filters(16, 32 + 16 * layer, 3, 3)
        nodes += [
            node("Concat", " ".join(seen), f"all{layer}", axis=1),
            node("Conv", f"all{layer} w{layer}", f"grown{layer}", **(attributes or SAME)),
        ]
        seen.append(f"grown{layer}")
    return between(
        [*nodes, node("Concat", " ".join(seen), "b", axis=1)], 32 + 16 * layers, **weights
    )


def upsample_and_skip(taps):
    """The way up through a U-Net or a feature pyramid."""
    nodes = [
        node("Conv", "a down", "small", strides=[2, 2]),
        node("Resize", "small _ scales", "large", mode="nearest"),
        node("Concat", "large a", "both", axis=1),
        node("Conv", "both w bias", "b", pads=[taps // 2] * 4),
    ]
    weights = {"w": filters(32, 64, taps, taps), "bias": exact(32), "scales": floats(1, 1, 2, 2)}
    return between(nodes, down=filters(32, 32, 2, 2), shape=(2, 32, 10, 12), **weights)


IMAGE, LINE, VOLUME = (2, 32, 19, 21), (2, 64, 150), (1, 32, 4, 6, 7)

# With the kernels that each takes, that which puts the input in planes included.
KINDS = {
    "1x1": (lambda: single(IMAGE, 40, (1, 1)), 2),
    "wide": (lambda: single((1, 1040, 5, 6), 272, (3, 3), **SAME), 2),
    "thin": (lambda: single((2, 1, 19, 21), 3, (3, 3)), 1),
    "large": (lambda: single(IMAGE, 32, (13, 13), pads=[6] * 4), 2),
    "large-thin": (lambda: single((1, 3, 47, 51), 32, (11, 11), strides=[4, 4], pads=[2] * 4), 2),
    "strided": (lambda: single(IMAGE, 64, (3, 3), strides=[2, 2], **SAME), 2),
    "dilated": (lambda: single(IMAGE, 32, (3, 3), dilations=[36, 36], pads=[36] * 4), 2),
    "grouped": (lambda: single(IMAGE, 64, (3, 3), 4, strides=[2, 2], **SAME), 2),
    "grouped-dilated": (lambda: single(IMAGE, 32, (3, 3), 2, dilations=[18] * 2, pads=[18] * 4), 2),
    "depthwise": (lambda: single(IMAGE, 32, (5, 5), 32, pads=[2] * 4), 2),
    "depthwise-large": (lambda: single(IMAGE, 32, (31, 31), 32, pads=[15] * 4), 2),
    "depthwise-doubling": (lambda: single(IMAGE, 64, (3, 3), 32), 2),
    "line": (lambda: single(LINE, 48, (11,), dilations=[5], pads=[25, 25]), 2),
    "line-grouped": (lambda: single(LINE, 64, (41,), 4, strides=[4], pads=[20, 20]), 2),
    "line-long": (lambda: single(LINE, 64, (128,), 2, pads=[64, 64]), 2),
    "waveform": (lambda: single((2, 1, 999), 32, (10,), strides=[5]), 1),
    "volume": (lambda: single(VOLUME, 32, (3, 3, 3), pads=[1] * 6), 2),
    "transposed": (lambda: transposed(IMAGE, 16, (4, 4), strides=[2, 2], **SAME), 2),
    "transposed-grouped": (lambda: transposed(IMAGE, 32, (3, 3), 2, strides=[2, 2]), 2),
    "transposed-depthwise": (lambda: transposed(IMAGE, 32, (4, 4), 32, strides=[2, 2]), 2),
    "transposed-line": (lambda: transposed(LINE, 32, (16,), strides=[8], pads=[4, 4]), 2),
    "transposed-volume": (lambda: transposed(VOLUME, 16, (2, 2, 2), strides=[2, 2, 2]), 2),
    "batch-norms": (batch_norms, 4),
    "dense-block": (dense_block, 7),
    "dense-dilated": (lambda: dense_block(2, dilations=[24, 24], pads=[24] * 4), 5),
    "upsample": (upsample, 4),
    "upsample-and-skip-1x1": (lambda: upsample_and_skip(1), 6),
    "upsample-and-skip-3x3": (lambda: upsample_and_skip(3), 6),
}
GENERAL = ("conv_direct", "conv_tiled")


@pytest.mark.parametrize("gpu_type", ["75 --fp16", "86 --bf16", "90 --fp16", "90 --bf16"])
@pytest.mark.parametrize("name", KINDS)
def test_no_kind_takes_a_general_kernel_or_a_copy(tmp_path, name, gpu_type):
    case, count = KINDS[name]
    *kernels, _ = schedule_of(case, tmp_path, "--sm", *gpu_type.split())
    assert not [kernel for kernel in kernels if kernel.startswith(GENERAL)]
    assert len(kernels) == count, kernels


@pytest.mark.parametrize("kernels", ["best", "rtx", "rtx20"])
@pytest.mark.parametrize(("precision", "rounding"), [("fp16", 2.0**-11), ("bf16", 2.0**-8)])
@pytest.mark.parametrize("name", KINDS)
def test_values(gpu, name, precision, rounding, kernels):
    sample = [
        ("grouped-dilated", "bf16", "rtx"),
        ("upsample-and-skip-1x1", "fp16", "rtx"),
        ("dense-dilated", "fp16", "rtx20"),
    ]
    if environment.GPU == "stand-in" and (name, precision, kernels) not in sample:
        pytest.skip("the stand-in runs a sample")
    case, count = KINDS[name]
    # A lone convolution's operands are exact, and its result is not narrowed.
    error = 2 * rounding if count > 2 else 2.0**-17
    assert_close(case, gpu, error, precision=precision, kernels=kernels)


@pytest.mark.parametrize("name", KINDS)
def test_values_on_the_cpu(name):
    assert_close(KINDS[name][0], "cpu", 1e-5)
