"""Resizing, warping and the operators of detectors, where ONNX's node tests leave off."""

import numpy as np
import pytest

from layers import Layer, floats, table, whole
from support import ints, noise

pytestmark = pytest.mark.heavy

IMAGE = (2, 3, 6, 7)
RULES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners"]


def resize(scales, x=IMAGE, rule="half_pixel", **attributes):
    return Layer(
        "Resize", x, None, floats(*scales), coordinate_transformation_mode=rule, **attributes
    )


@pytest.mark.parametrize("rule", [*RULES, "tf_half_pixel_for_nn"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest(rule, rounding, device):
    for scales in [(1, 1, 2, 4), (1, 1, 0.5, 1.25)]:
        resize(scales, rule=rule, nearest_mode=rounding).compare(device)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_blending(rule, mode, device):
    resize((1, 1, 2.3, 0.6), rule=rule, mode=mode).compare(device)


@table(
    upsample_7=Layer("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], opset=7),
    upsample_9=Layer("Upsample", IMAGE, floats(1, 1, 2, 3), mode="linear", opset=9),
    opset_10=Layer("Resize", IMAGE, floats(1, 1, 0.6, 1.7), opset=10),
    opset_11=Layer("Resize", IMAGE, floats(), floats(), ints(2, 3, 9, 4), mode="linear", opset=11),
    rounded_extent=resize((1, 1, 0.7, 0.7), (1, 1, 10, 20), mode="linear"),
    volume=resize((1, 1, 2, 1.5, 0.5), (1, 2, 3, 4, 6), mode="linear"),
    pillow=resize((1, 1, 0.3, 0.45), (1, 2, 20, 21), mode="cubic", antialias=1, exclude_outside=1),
    one_pixel=resize((1, 1, 4, 4), (1, 2, 1, 1), mode="cubic"),
    bytes=resize((1, 1, 1.5, 3), whole(0, 256, *IMAGE, dtype=np.uint8)),
    crop=Layer(
        "Resize",
        *(IMAGE, floats(0, 0, -0.2, 0.1, 1, 1, 0.9, 1.3), None, ints(2, 3, 5, 8)),
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
        mode="linear",
    ),
)
def test_resize(layer, device):
    layer.compare(device)


def test_coordinates_are_wider_than_half_floats(device):
    x = noise(1, 1, 1, 3000, dtype=np.float16)
    places = (np.arange(4500) + 0.5) / 1.5 - 0.5
    expected = np.interp(places, np.arange(3000), x.ravel()).reshape(1, 1, 1, -1)
    resize((1, 1, 1, 1.5), x, mode="linear").expect(device, expected, atol=4e-3)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample(mode, padding, corners, device):
    settings = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    Layer("GridSample", IMAGE, 2 * noise(2, 5, 4, 2), fed=2, **settings).compare(device, atol=5e-5)


REGIONS = floats([1, 2, 13, 9], [-6, -5, 4.5, 3], [8, 6, 30, 25], [3, 3, 3, 3], [40, 40, 50, 50])
BINS = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "fed": 3}
IMAGES = ints(0, 1, 1, 0, 1)


@table(
    adaptive=Layer("RoiAlign", IMAGE, REGIONS, IMAGES, **BINS),
    opset_10=Layer("RoiAlign", IMAGE, REGIONS, IMAGES, sampling_ratio=2, opset=10, **BINS),
    maximum=Layer("RoiAlign", IMAGE, REGIONS, IMAGES, mode="max", **BINS),
    no_regions=Layer("RoiAlign", IMAGE, REGIONS[:0], IMAGES[:0], **BINS),
    pool=Layer(
        "MaxRoiPool",
        IMAGE,
        np.c_[IMAGES, REGIONS].astype("f4"),
        fed=2,
        pooled_shape=[2, 3],
        spatial_scale=0.5,
    ),
)
def test_regions(layer, device):
    layer.compare(device)


def suppression(images, classes, count, limit, *least_score, **attributes):
    random = np.random.default_rng(count)
    corners = random.uniform(0, 100, (images, count, 2))
    boxes = np.concatenate([corners, corners + random.uniform(-20, 20, corners.shape)], -1)
    scores = random.permutation(images * classes * count).reshape(images, classes, count)
    operands = [
        boxes.astype("f4"),
        (scores / max(scores.size, 1)).astype("f4"),
        ints(limit),
        floats(0.3),
    ]
    return Layer("NonMaxSuppression", *operands, *map(floats, least_score), fed=2, **attributes)


def chain(count):
    """Each box overlaps only the next, which is the slowest case to settle."""
    boxes = np.arange(count)[None, :, None] * floats(0, 1, 0, 1) + floats(0, 0, 1, 2)
    scores = -np.arange(count, dtype="f4")[None, None]
    return Layer("NonMaxSuppression", boxes.astype("f4"), scores, ints(count), floats(0.2), fed=2)


@table(
    many_blocks=suppression(1, 1, 3000, 2**63 - 1),
    limited=suppression(2, 3, 1200, 20, 0.1),
    by_centre=suppression(1, 2, 90, 50, 0.5, center_point_box=1),
    nothing_passes=suppression(1, 2, 700, 50, 2.0),
    no_boxes=suppression(1, 2, 0, 50),
    chain=chain(70),
)
def test_suppression(layer, device):
    layer.compare(device)
