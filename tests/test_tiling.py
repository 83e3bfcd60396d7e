"""Tiles and padding, for frames and for pictures."""

import io
import re

import numpy as np
import pytest
from PIL import Image

import videos
from command_line import call, refuse
from support import node
from videos import distance, encode, noise_frames, upscale

EXACT, BLENDED = "all that the model looks at", "the seams are blended"


def blur(size, channels=3):
    """Filters whose furthest taps count, and whose result stays in range."""
    filters = np.random.default_rng(size).random((channels, channels, size, size), np.float32)
    return filters / filters.sum((1, 2, 3), keepdims=True)


def conv(source, result, **attributes):
    return node("Conv", f"{source} filters", result, **{"pads": [1] * 4, **attributes})


def resize(source, result, mode="nearest"):
    return node("Resize", f"{source} _ twice", result, mode=mode)


def save(tmp_path, nodes, channels=3, **options):
    weights = {"filters": blur(3, channels), "twice": np.float32([1, 1, 2, 2])}
    return videos.save_planes_model(tmp_path / "model.onnx", nodes, channels, **weights, **options)


# The nodes, and the overlap that a 4:4:4 frame needs.
NETWORKS = {
    "stack": ([conv("x", "a"), conv("a", "b"), resize("b", "y")], 2),
    "dilated": ([conv("x", "y", dilations=[5, 5], pads=[5] * 4)], 5),
    "after resizing": ([resize("x", "a", "cubic"), conv("a", "y")], 2),
    "pooled": ([node("MaxPool", "x", "y", kernel_shape=[7, 7], pads=[3] * 4)], 3),
    "u-net": (
        [
            *(conv("x", "a", strides=[2, 2]), conv("a", "b", strides=[2, 2])),
            *(resize("b", "c", "linear"), resize("c", "d"), node("Mean", "d x", "y")),
        ],
        8,
    ),
}


@pytest.mark.heavy
@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("colours", ["444", "420mpeg2"])
def test_tiles_equal_the_whole_frame(tmp_path, device, network, colours):
    nodes, overlap = NETWORKS[network]
    model, stream = save(tmp_path, nodes), encode(noise_frames(2, 131, 85, colours), colours)
    whole = upscale(stream, model, device=device)
    tiled = upscale(stream, model, "--tile", "56x48", device=device)
    assert "tiles" not in whole.said
    assert EXACT in tiled.said
    assert colours != "444" or f"overlap of {overlap}," in tiled.said
    assert distance(tiled.frames, whole.frames) <= 1


@pytest.mark.parametrize(("name", "reach"), [("compact_x4", 18), ("span_x4", 21), ("arnet_x2", 18)])
def test_tiled_real_models_equal_the_whole_frame(shared, name, reach):
    model, stream = shared / "models" / f"{name}.onnx", encode(noise_frames(1, 100, 16))
    tiled = upscale(stream, model, "--tile", 80)
    assert EXACT in tiled.said
    assert reach + 8 <= int(re.findall(r"overlap of (\d+)", tiled.said)[0]) <= reach + 10
    assert distance(tiled.frames, upscale(stream, model).frames) <= 1


def test_tiles_turn_on_when_memory_is_short(tmp_path):
    model, stream = save(tmp_path, NETWORKS["stack"][0]), encode(noise_frames(1, 320, 200))
    tiled = upscale(stream, model, "--memory", 1)
    assert EXACT in tiled.said
    assert distance(tiled.frames, upscale(stream, model).frames) <= 1


def test_tiles_turn_on_when_the_gpu_is_small(tmp_path, device, stand_in):
    if not stand_in:
        pytest.skip("only the stand-in's memory can be set")
    nodes = [node("Expand", "x deep", "a"), node("CumSum", "a axis", "b")]
    nodes += [node("ReduceMin", "b", "y", axes=[1])]
    model = videos.save_planes_model(
        tmp_path / "model.onnx", nodes, 1, deep=np.int64([1, 32, 1, 1]), axis=np.int64(1)
    )
    frames = noise_frames(1, 256, 128, "mono")
    words = ["upscale", "--model", model, "-", "-"]
    small = {"BRAZEN_STANDIN_MEGABYTES": "13"}
    result = call(*words, input=encode(frames, "mono"), device=device, variables=small)
    assert result.returncode == 0, result.stderr
    assert b"tiles of" in result.stderr
    assert distance(videos.decode(result.stdout).frames, frames) == 0


def test_refuses_when_no_tile_fits(tmp_path):
    model = videos.save_repeater(tmp_path / "model.onnx", size=(512, 512))
    stream = encode(noise_frames(1, 64, 64))
    assert "MB" in refuse("upscale", "--model", model, "--memory", 1, "-", "-", input=stream)


def test_blends_the_seams_of_a_model_that_sees_everything(tmp_path):
    """Each tile becomes its own mean, which on a ramp is a staircase unless it is blended."""
    nodes = [node("GlobalAveragePool", "x", "mean"), node("Shape", "x", "shape")]
    model = save(tmp_path, [*nodes, node("Expand", "mean shape", "y")])
    ramp = 20 + np.add.outer(np.arange(100), np.arange(112))
    blended = upscale(encode([[ramp]], "mono"), model, "--tile", 64)
    butted = upscale(encode([[ramp]], "mono"), model, "--tile", 64, "--overlap", 0)
    assert BLENDED in blended.said
    for axis in (0, 1):
        steps = np.diff(blended.frames[0][0], axis=axis)
        assert 0 <= steps.min() <= steps.max() <= 3
        assert np.diff(butted.frames[0][0], axis=axis).max() > 30


def test_blended_tiles_cover_every_sample(tmp_path):
    model, stream = videos.save_repeater(tmp_path / "m.onnx"), encode(noise_frames(1, 99, 75))
    blended = upscale(stream, model, "--tile", 32, "--overlap", 6)
    assert BLENDED in blended.said
    assert distance(blended.frames, upscale(stream, model).frames) <= 1


def test_refuses_an_overlap_that_fills_the_tile():
    stream = encode(noise_frames(1, 64, 64))
    assert "overlap of 16" in refuse(
        "upscale", "--tile", 32, "--overlap", 16, "-", "-", input=stream
    )


@pytest.mark.parametrize("size", [(64, 64), (32, 40), ("h", 32)], ids=str)
def test_a_model_of_one_size_takes_any(tmp_path, size):
    stream = encode(noise_frames(1, 51, 45))
    expected = upscale(stream, videos.save_repeater(tmp_path / "free.onnx"))
    result = upscale(stream, videos.save_repeater(tmp_path / "fixed.onnx", size=size))
    assert distance(result.frames, expected.frames) <= 1


def test_pads_to_the_multiple_that_a_model_needs(tmp_path):
    nodes = [
        node("SpaceToDepth", "x", "a", blocksize=16),
        node("DepthToSpace", "a", "y", blocksize=16),
    ]
    frames = noise_frames(1, 37, 21, "444")
    assert distance(upscale(encode(frames, "444"), save(tmp_path, nodes)).frames, frames) <= 1


def test_a_model_that_trims_its_edges_runs_whole(tmp_path):
    model = save(tmp_path, [resize("x", "a"), conv("a", "y", pads=[0] * 4)])
    result = upscale(encode(noise_frames(1, 40, 30)), model, "--tile", 16)
    assert {"W78", "H58"} <= set(result.tags)
    assert "tiles" not in result.said


def test_scales_need_be_neither_whole_nor_equal(tmp_path):
    model = videos.save_repeater(tmp_path / "model.onnx", scales=(1.5, 2))
    stream = encode(noise_frames(1, 70, 66), tags="A4:3")
    whole = upscale(stream, model)
    assert {"W140", "H99", "A1:1"} <= set(whole.tags)
    assert distance(upscale(stream, model, "--tile", 48).frames, whole.frames) <= 1


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("network", "channels"), [("u-net", 3), ("stack", 1)])
def test_tiled_pictures_equal_whole_ones(tmp_path, network, channels, orientation):
    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = orientation
    pixels = np.random.default_rng(0).integers(0, 256, (61, 83, 4), np.uint8)
    Image.fromarray(pixels).save(file, "PNG", exif=exif)
    words = ["upscale", "--model", save(tmp_path, NETWORKS[network][0], channels), "-", "-"]
    whole, tiled = (call(*words, *more, input=file.getvalue()) for more in ([], ["--tile", 40]))
    assert EXACT in tiled.stderr.decode()
    planes = [[np.asarray(Image.open(io.BytesIO(each.stdout)), int)] for each in (whole, tiled)]
    assert distance(planes[:1], planes[1:]) <= 1
