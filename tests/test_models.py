"""The trained models of the shared folder, against ONNX Runtime and their known answers."""

import functools

import numpy as np
import pytest
from PIL import Image

from support import assert_same, noise, open_reference, open_session, psnr, relative_error

PHOTOS = ["astronaut", "coffee", "chelsea"]
UPSCALERS = {"compact_x4": 4, "compact_x4_fp16": 4, "span_x4": 4, "arnet_x2": 2}

# In dB against each of PHOTOS, after shrinking it with Pillow's bicubic filter.
KNOWN_PSNR = {
    "span_x4": (28.41, 27.78, 31.05),
    "compact_x4": (24.31, 25.27, 27.99),
    "compact_x4_fp16": (24.31, 25.27, 27.99),
    "arnet_x2": (32.67,),
}


def model_path(shared, name):
    return shared / "models" / f"{name}.onnx"


def planes(picture):
    """As 1xCxHxW, from 0 to 1."""
    return np.atleast_3d(np.asarray(picture, np.float32) / 255).transpose(2, 0, 1)[None]


def read_photo(shared, name, mode="RGB"):
    return Image.open(shared / "photos" / f"{name}.png").convert(mode)


def photo_pair(shared, model, photo):
    """The photo as the upscaler's input, and as the truth that it should restore."""
    scale = UPSCALERS[model]
    picture = read_photo(shared, photo, "L" if model == "arnet_x2" else "RGB")
    width, height = picture.width // scale, picture.height // scale
    picture = picture.crop((0, 0, width * scale, height * scale))
    small = planes(picture.resize((width, height), Image.Resampling.BICUBIC))
    return small.astype(np.float16 if model.endswith("fp16") else np.float32), planes(picture)


@functools.cache
def reference(path):
    return open_reference(path)


def upscale_on_reference(shared, model, picture):
    """ONNX Runtime's fp32 output. The fp16 Compact has an fp32 twin with the same weights."""
    session = reference(model_path(shared, model.removesuffix("_fp16")))
    return session.run(None, {"input": picture.astype(np.float32)})[0]


def check_upscaler(shared, model, session, precision, picture):
    (output,) = session.run(None, {"input": picture})
    expected = upscale_on_reference(shared, model, picture)
    assert (output.shape, output.dtype) == (expected.shape, picture.dtype)
    if precision == "fp32" and picture.dtype == np.float32:
        assert relative_error(output, expected) < 1e-4
    else:
        assert psnr(output, expected) >= 50
    return output


@pytest.mark.heavy
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("model", UPSCALERS)
def test_upscaler_on_photos(shared, model, precision, device):
    session = open_session(model_path(shared, model), device, precision=precision)
    for index, photo in enumerate(PHOTOS):
        small, truth = photo_pair(shared, model, photo)
        output = check_upscaler(shared, model, session, precision, small)
        if index < len(KNOWN_PSNR[model]):
            rounded = np.round(np.clip(output.astype(np.float32), 0, 1) * 255) / 255
            assert psnr(rounded, truth) == pytest.approx(KNOWN_PSNR[model][index], abs=0.02)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("model", UPSCALERS)
def test_upscaler_at_odd_sizes(shared, model, precision, device, stand_in):
    session = open_session(model_path(shared, model), device, precision=precision)
    small, _ = photo_pair(shared, model, "astronaut")
    sizes = [(1, 1), (5, 7)] if stand_in else [(1, 1), (1, 9), (2, 1), (5, 7), (33, 67)]
    for height, width in sizes:
        crop = small[..., 20 : 20 + height, 40 : 40 + width]
        check_upscaler(shared, model, session, precision, crop)


@pytest.mark.heavy
@pytest.mark.parametrize("size", [(96, 128), (61, 75)])
def test_temporalfix(shared, size, device):
    height, width = size
    clean = planes(read_photo(shared, "astronaut"))[..., 64 : 64 + height, 160 : 160 + width]
    frames = (np.tile(clean, (1, 7, 1, 1)) + 0.01 * noise(1, 21, *size)).astype(np.float16)
    path = model_path(shared, "temporalfix_fp16")
    (output,) = open_session(path, device, precision="model").run(None, {"input": frames})
    (expected,) = open_reference(path).run(None, {"input": frames})
    assert (output.shape, output.dtype) == (expected.shape, expected.dtype)
    assert psnr(output, expected) >= 50
    assert psnr(frames[:, 9:12], clean) == pytest.approx(40, abs=0.2)
    assert psnr(output, clean) == pytest.approx(psnr(expected, clean), abs=0.1)
    assert psnr(output, clean) > 44


def detect_faces(shared, device, picture):
    feeds = {"input": planes(picture)[:, ::-1] * 255}
    path = model_path(shared, "yunet")
    session = open_session(path, device)
    outputs = session.run(None, feeds)
    assert_same(outputs, open_reference(path).run(None, feeds), rtol=1e-3, atol=1e-4)
    return {port.name: array[0] for port, array in zip(session.get_outputs(), outputs, strict=True)}


@pytest.mark.heavy
def test_yunet_finds_the_face(shared, device):
    outputs, stride = detect_faces(shared, device, read_photo(shared, "astronaut")), 16
    scores = np.sqrt(outputs["cls_16"] * outputs["obj_16"])
    best = scores.argmax()
    row, column = divmod(best, 512 // stride)
    box = outputs["bbox_16"][best]
    assert scores.max() == pytest.approx(0.936, abs=1e-3)
    assert (box[:2] + np.array([column, row])) * stride == pytest.approx((224, 121), abs=1)
    assert np.exp(box[2:]) * stride == pytest.approx((91, 111), abs=1)


def test_yunet_at_its_least_size(shared, device):
    detect_faces(shared, device, read_photo(shared, "astronaut").resize((64, 32)))


@pytest.mark.heavy
def test_vittrack(shared, device):
    picture = (planes(read_photo(shared, "astronaut")) - 0.45) / 0.225
    feeds = {"template": picture[..., 56:184, 160:288], "search": picture[..., :256, 96:352]}
    path = model_path(shared, "vittrack")
    outputs = open_session(path, device).run(None, feeds)
    for output, expected in zip(outputs, open_reference(path).run(None, feeds), strict=True):
        assert output.shape == expected.shape
        assert relative_error(output, expected) < 1e-4


def test_silero_vad(shared, device):
    path = model_path(shared, "silero_vad")
    session, expected_session = open_session(path, device), open_reference(path)
    for rate, samples, on_silence in [(16000, 576, 0.00167), (8000, 288, 0.01737)]:
        feeds = {
            "input": np.zeros((1, samples), np.float32),
            "state": np.zeros((2, 1, 128), np.float32),
            "sr": np.array(rate),
        }
        assert session.run(["output"], feeds)[0].item() == pytest.approx(on_silence, abs=1e-5)
        for step in range(3):
            feeds["input"] = 0.2 * noise(1, samples, seed=step)
            outputs = session.run(None, feeds)
            assert_same(outputs, expected_session.run(None, feeds), rtol=1e-3, atol=1e-4)
            feeds["state"] = outputs[1]
