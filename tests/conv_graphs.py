"""Small convolutional graphs. Each case is a function that gives nodes, feeds and weights."""

import numpy as np

from planner import plan_schedule
from support import exact, make_model, node, relative_error, run, run_reference

SAME = {"pads": [1] * 4}


def filters(outputs, inputs, *taps, seed=0):
    return exact(outputs, inputs, *taps, seed=seed, scale=(inputs * np.prod(taps)) ** -0.5)


def single(shape, outputs, taps, group=1, **attributes):
    weights = {"w": filters(outputs, shape[1] // group, *taps), "b": exact(outputs)}
    return [node("Conv", "x w b", "y", group=group, **attributes)], {"x": exact(*shape)}, weights


def between(nodes, channels=32, shape=(2, 32, 9, 11), **weights):
    """`nodes` make `b`, which has `channels`, from `a`; a convolution stands on either side."""
    first, last = node("Conv", "x first", "a"), node("Conv", "b last", "y")
    weights |= {"first": filters(32, shape[1], 1, 1), "last": filters(16, channels, 1, 1)}
    return [first, *nodes, last], {"x": exact(*shape)}, weights


def upsample(scales=(2, 2), taps=(3, 3), pads=(1, 1, 1, 1)):
    nodes = [
        node("Resize", "a _ scales", "large", mode="nearest"),
        node("Conv", "large w bias", "b", pads=pads),
    ]
    scales = np.array([1, 1, *scales], np.float32)
    return between(nodes, scales=scales, w=filters(32, 32, *taps), bias=exact(32))


def assert_close(case, device, error, **options):
    nodes, feeds, weights = case()
    model = make_model(nodes, feeds, weights=weights)
    (actual,) = run(model, feeds, device, **options)
    (expected,) = run_reference(model, feeds)
    assert actual.shape == expected.shape
    assert relative_error(actual, expected) < error


def schedule_of(case, folder, *options):
    nodes, feeds, weights = case()
    return plan_schedule(
        make_model(nodes, feeds, weights=weights), feeds, folder, "--fp16", *options
    )


def stack(shape, widths, ending=(), **weights):
    """Convolutions from `v0` through `v1` and so on, each with a bias and an activation."""
    nodes = []
    for at, (inputs, outputs) in enumerate(zip([shape[1], *widths], widths, strict=False)):
        weights |= {f"w{at}": filters(outputs, inputs, 3, 3, seed=at), f"b{at}": exact(outputs)}
        nodes += [
            node("Conv", f"v{at} w{at} b{at}", f"sum{at}", **SAME),
            node("LeakyRelu", f"sum{at}", f"v{at + 1}", alpha=0.25),
        ]
    return [*nodes, *ending], {"v0": exact(*shape)}, weights


def residual(shape=(2, 48, 37, 131)):
    return stack(shape, [48] * 3, [node("Add", "v3 v0", "y")])


DEPTHWISE = {
    "7x7": lambda: single((2, 40, 9, 15), 40, (7, 7), 40, pads=[3] * 4),
    "strided": lambda: single((1, 64, 9, 15), 64, (3, 3), 64, strides=[2, 2], pads=[0, 1, 1, 0]),
    "dilated": lambda: single((1, 17, 40), 17, (3,), 17, dilations=[9], pads=[9, 9]),
    "volume": lambda: single((2, 16, 4, 5, 6), 16, (3, 2, 3), 16, pads=[1] * 6),
}
