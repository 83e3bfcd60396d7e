"""Trained upscalers on photographs, through `brazen upscale`."""

import numpy as np
import pytest
from PIL import Image

from command_line import succeed
from environment import ROOT
from support import psnr, run_reference

BUILT_IN = ROOT / "cli" / "upscaler" / "upscaler_x2.onnx"
PHOTOS = ["astronaut", "coffee", "chelsea"]
# As ONNX Runtime gives them, in the order of PHOTOS.
KNOWN_DECIBELS = {
    "span_x4": [28.41, 27.78, 31.05],
    "compact_x4": [24.31, 25.27, 27.99],
    "compact_x4_fp16": [24.31, 25.27, 27.99],
}


def decibels(result, truth):
    return psnr(np.asarray(result), np.asarray(truth), 255)


def photo_and_shrunk(shared, name, scale, mode="RGB"):
    photo = Image.open(shared / "photos" / f"{name}.png").convert(mode)
    width, height = photo.width // scale, photo.height // scale
    photo = photo.crop((0, 0, width * scale, height * scale))
    return photo, photo.resize((width, height), Image.BICUBIC)


def upscaled(folder, picture, *words, device):
    picture.save(folder / "in.png")
    succeed("upscale", folder / "in.png", folder / "out.png", *words, device=device)
    return Image.fromarray(np.asarray(Image.open(folder / "out.png")))


@pytest.mark.parametrize("name", PHOTOS)
@pytest.mark.heavy
def test_the_built_in_model_beats_bicubic(tmp_path, shared, device, name):
    photo, small = photo_and_shrunk(shared, name, 2)
    ours = decibels(upscaled(tmp_path, small, device=device), photo)
    assert ours >= decibels(small.resize(photo.size, Image.BICUBIC), photo) + 0.7


def test_the_built_in_model_is_small():
    assert BUILT_IN.stat().st_size < 300_000


@pytest.mark.parametrize("size", [(1, 1), (9, 5)])
def test_the_built_in_model_keeps_a_flat_colour(tmp_path, size):
    result = upscaled(tmp_path, Image.new("RGB", size, (250, 3, 90)), device="cpu")
    assert result.getcolors() == [(4 * size[0] * size[1], (250, 3, 90))]


@pytest.mark.parametrize(("words", "least"), [([], 50), (["--fp32"], 75)])
def test_the_built_in_model_matches_onnx_runtime(tmp_path, device, words, least):
    small = Image.open(ROOT / "examples" / "demo.png").crop((10, 10, 29, 27))
    planes = np.asarray(small, np.float32).transpose(2, 0, 1)[None] / 255
    (exact,) = run_reference(BUILT_IN, {"input": planes})
    expected = (exact[0].transpose(1, 2, 0).clip(0, 1) * 255).round()
    assert decibels(upscaled(tmp_path, small, *words, device=device), expected) >= least


@pytest.mark.parametrize("model", KNOWN_DECIBELS)
@pytest.mark.parametrize("name", PHOTOS)
@pytest.mark.heavy
def test_known_answers(tmp_path, shared, device, model, name):
    photo, small = photo_and_shrunk(shared, name, 4)
    path = shared / "models" / f"{model}.onnx"
    result = upscaled(tmp_path, small, "--model", path, device=device)
    known = KNOWN_DECIBELS[model][PHOTOS.index(name)]
    assert decibels(result, photo) == pytest.approx(known, abs=0.01)


@pytest.mark.heavy
def test_known_answer_of_a_luma_model(tmp_path, shared, device):
    photo, small = photo_and_shrunk(shared, "astronaut", 2, "L")
    path = shared / "models" / "arnet_x2.onnx"
    result = upscaled(tmp_path, small, "--model", path, device=device)
    assert decibels(result, photo) == pytest.approx(32.67, abs=0.01)
