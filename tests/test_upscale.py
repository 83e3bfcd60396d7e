"""Pictures of every kind through `brazen upscale`. Most go through a model that repeats each pixel,
so the result must be exactly what Pillow reads from the same file."""

import io
import re
import struct
import zlib

import numpy as np
import pytest
from onnx import TensorProto, helper
from PIL import Image, ImageCms, ImageOps

import png_files
from command_line import call, port, refuse, save_model, succeed
from png_files import chunk

ORIENTATION = 0x0112
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def save_doubler(path, channels=3, dtype=np.float32, opset=13, size=("h", "w"), names=("x", "y")):
    filters = np.tile(np.eye(channels, dtype=dtype), (4, 1))[:, :, None, None]
    nodes = [
        helper.make_node("Conv", [names[0], "filters"], ["deep"]),
        helper.make_node("DepthToSpace", ["deep"], [names[1]], blocksize=2),
    ]
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    # Exports often declare the output with the input's extents.
    inputs, outputs = ([port(name, [1, channels, *size], kind)] for name in names)
    return save_model(path, nodes, inputs, outputs, weights={"filters": filters}, opset=opset)


@pytest.fixture
def upscale(tmp_path):
    """From a file's bytes, under a name that says nothing of its format, to the result's."""

    def run(file, *words, suffix=".png", device="cpu", **model):
        source, result = tmp_path / "in.dat", tmp_path / f"out{suffix}"
        source.write_bytes(file)
        doubler = save_doubler(tmp_path / "doubler.onnx", **model)
        succeed("upscale", "--model", doubler, source, result, *words, device=device)
        return result.read_bytes()

    return run


def random_samples(channels, bits=8, height=11, width=13):
    return np.random.default_rng(0).integers(0, 2**bits, (height, width, channels))


def picture(mode="RGB", **size):
    samples = random_samples(len(mode), **size).astype(np.uint8)
    return Image.frombytes(mode, samples.shape[1::-1], samples.tobytes())


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def opened(file):
    return Image.open(io.BytesIO(file))


def doubled(samples):
    return np.asarray(samples).repeat(2, 0).repeat(2, 1)


def bicubic(plane):
    size = (2 * plane.shape[1], 2 * plane.shape[0])
    return np.asarray(Image.fromarray(plane.astype(np.float32)).resize(size, Image.BICUBIC))


def assert_rounds_to(actual, exact, highest=255):
    np.testing.assert_allclose(actual, exact.clip(0, highest), rtol=0, atol=0.5 + highest * 1e-5)


def exif_with(orientation, byte_order=">"):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[ORIENTATION] = orientation
    return exif


FILES = {
    "rgb": (saved(picture()), "RGB"),
    "grey": (saved(picture("L")), "L"),
    "black and white": (saved(picture("L").convert("1")), "L"),
    "palette": (saved(picture().quantize(200)), "RGB"),
    "2-bit palette": (saved(picture().quantize(4), bits=2), "RGB"),
    "interlaced": (png_files.encode(random_samples(3), 8, interlaced=True), "RGB"),
    "2-bit grey": (png_files.encode(random_samples(1, 2), 2), "L"),
    "interlaced 4-bit grey": (png_files.encode(random_samples(1, 4), 4, interlaced=True), "L"),
    "animated": (saved(picture(), save_all=True, append_images=[picture().rotate(90)]), "RGB"),
    "jpeg": (saved(picture(), "JPEG"), "RGB"),
    "4:4:4 jpeg": (saved(picture(), "JPEG", subsampling=0), "RGB"),
    "progressive jpeg": (saved(picture(), "JPEG", progressive=True), "RGB"),
    "rgb jpeg": (saved(picture(), "JPEG", keep_rgb=True), "RGB"),
    "grey jpeg": (saved(picture("L"), "JPEG"), "L"),
    "cmyk jpeg": (saved(picture("CMYK"), "JPEG"), "RGB"),
    "jpeg with a trailer": (saved(picture(), "JPEG") + b"a motion photo's video", "RGB"),
}


@pytest.mark.parametrize("kind", FILES)
def test_reads_what_pillow_reads(upscale, kind):
    file, mode = FILES[kind]
    result = opened(upscale(file))
    assert (result.format, result.mode) == ("PNG", mode)
    np.testing.assert_array_equal(result, doubled(opened(file).convert(mode)))


TRANSPARENT_FILES = {
    "rgba": (saved(picture("RGBA")), "RGBA"),
    "grey and alpha": (saved(picture("LA")), "LA"),
    "palette": (saved(picture().quantize(16), transparency=bytes(range(0, 256, 16))), "RGBA"),
    "colour key": (saved(picture(), transparency=picture().getpixel((2, 3))), "RGBA"),
    "grey key": (saved(picture("L"), transparency=picture("L").getpixel((2, 3))), "LA"),
}


@pytest.mark.parametrize("kind", TRANSPARENT_FILES)
def test_resizes_alpha(upscale, kind):
    file, mode = TRANSPARENT_FILES[kind]
    source, result = np.asarray(opened(file).convert(mode)), opened(upscale(file))
    assert result.mode == mode
    assert source[..., -1].min() < 255
    np.testing.assert_array_equal(np.asarray(result)[..., :-1], doubled(source[..., :-1]))
    assert_rounds_to(np.asarray(result)[..., -1], bicubic(source[..., -1]))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_keeps_16_bits(upscale, channels):
    samples, colours = random_samples(channels, 16), 1 if channels < 3 else 3
    result = png_files.decode(upscale(png_files.encode(samples, 16, interlaced=channels > 2)))
    assert result.shape[2] == channels
    np.testing.assert_array_equal(result[..., :colours], doubled(samples[..., :colours]))
    if channels > colours:
        assert_rounds_to(result[..., -1], bicubic(samples[..., -1]), 65535)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(10))
def test_stands_the_picture_upright(upscale, kind, orientation):
    file = saved(picture(), kind, exif=exif_with(orientation, "<>"[orientation % 2]))
    result = opened(upscale(file))
    np.testing.assert_array_equal(result, doubled(ImageOps.exif_transpose(opened(file))))
    assert ORIENTATION not in result.getexif()


def test_finds_exif_after_the_pixels(upscale):
    exif = chunk(b"eXIf", exif_with(6).tobytes().removeprefix(b"Exif\0\0"))
    result = opened(upscale(png_files.encode(random_samples(3), 8, after=exif)))
    np.testing.assert_array_equal(result, doubled(np.rot90(random_samples(3), -1)))


def tiff(*entries, start=8, count=None):
    directory = struct.pack(">H", count or len(entries)) + b"".join(entries)
    return b"MM\0*" + struct.pack(">I", start) + directory


MAKER = struct.pack(">HHI4s", 0x010F, 2, 4, b"abc")
TURNED = struct.pack(">HHIHH", ORIENTATION, 3, 1, 6, 0)
EXIFS = {
    "after another tag": (tiff(MAKER, TURNED), -1),
    "as a long": (tiff(struct.pack(">HHII", ORIENTATION, 4, 1, 6)), -1),
    "with jpeg's label": (b"Exif\0\0" + tiff(TURNED), -1),
    "empty": (b"", 0),
    "cut short": (tiff(TURNED)[:-3], 0),
    "too many entries": (tiff(MAKER, count=65535), 0),
    "directory outside": (tiff(TURNED, start=2**32 - 1), 0),
    "no header": (b"MM", 0),
}


def as_imagemagick_saves_it(exif):
    lines = ["", "exif", f"{len(exif):8}", exif.hex("\n", -12), ""]
    return chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress("\n".join(lines).encode()))


@pytest.mark.parametrize("is_text", [False, True])
@pytest.mark.parametrize("kind", EXIFS)
def test_reads_odd_exif(upscale, kind, is_text):
    exif, turns = EXIFS[kind]
    before = as_imagemagick_saves_it(exif) if is_text else chunk(b"eXIf", exif)
    file = png_files.encode(random_samples(3), 8, before=before)
    result = opened(upscale(file))
    np.testing.assert_array_equal(result, doubled(np.rot90(random_samples(3), turns)))


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("suffix", [".png", ".JPG"])
def test_keeps_the_colour_profile(upscale, kind, suffix):
    result = upscale(saved(picture(), kind, icc_profile=SRGB), suffix=suffix)
    assert opened(result).info["icc_profile"] == SRGB


def test_keeps_png_colour_chunks(upscale):
    bodies = {
        b"gAMA": struct.pack(">I", 55556),
        b"cHRM": struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000),
        b"sRGB": b"\1",
        b"cICP": bytes([9, 16, 0, 1]),
    }
    before = b"".join(chunk(*item) for item in bodies.items())
    found = png_files.chunks(upscale(png_files.encode(random_samples(3), 8, before=before)))
    assert {name: found[name] for name in bodies} == bodies


def with_chunks(*items, channels=3):
    before = b"".join(chunk(*item) for item in items)
    return png_files.encode(random_samples(channels), 8, before=before)


PROFILE = b"iCCP", b"name\0\0" + zlib.compress(SRGB)
LINEAR, USUAL = ((b"gAMA", struct.pack(">I", gamma)) for gamma in (100000, 45454))
WIDE = b"cHRM", struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
JPEG_WITH_PROFILE = saved(picture(), "JPEG", icc_profile=SRGB)
LOSSES = {
    "cmyk profile": (
        saved(picture("CMYK"), "JPEG", icc_profile=SRGB.replace(b"RGB ", b"CMYK", 1)),
        ".jpg",
        "the CMYK profile",
    ),
    "rgb profile in a grey jpeg": (
        saved(picture("L"), "JPEG", icc_profile=SRGB),
        ".png",
        "profile",
    ),
    "rgb profile in a grey png": (with_chunks(PROFILE, channels=1), ".png", "profile"),
    "half a profile": (JPEG_WITH_PROFILE.replace(b"FILE\0\1\1", b"FILE\0\1\2"), ".jpg", "profile"),
    "gamma": (with_chunks(LINEAR), ".jpg", "write a .png"),
    "primaries": (with_chunks(USUAL, WIDE), ".jpg", "write a .png"),
    "hdr": (with_chunks((b"cICP", bytes([9, 16, 0, 1]))), ".jpg", "write a .png"),
    "animation": (FILES["animated"][0], ".png", "animated"),
    "the usual gamma": (with_chunks(USUAL), ".jpg", None),
    "gamma that srgb beats": (with_chunks(LINEAR, (b"sRGB", b"\0")), ".jpg", None),
    "gamma that a profile beats": (with_chunks(LINEAR, PROFILE), ".jpg", None),
    "a profile that fits": (JPEG_WITH_PROFILE, ".png", None),
}


@pytest.mark.parametrize("kind", LOSSES)
def test_warns_of_what_is_lost_and_of_nothing_else(tmp_path, kind):
    file, suffix, loss = LOSSES[kind]
    result = call("upscale", "-", output := tmp_path / f"out{suffix}", input=file)
    assert result.returncode == 0
    warnings = result.stderr.decode().splitlines()
    assert [loss in line and "warning: " in line for line in warnings] == [True] * bool(loss)
    assert not (loss and opened(output.read_bytes()).info.get("icc_profile"))


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_writes_jpeg_as_pillow_does(upscale, mode):
    large = Image.fromarray(doubled(picture(mode, height=70, width=90)))
    result = opened(upscale(saved(picture(mode, height=70, width=90)), suffix=".jpeg"))
    assert (result.format, result.mode) == ("JPEG", mode)
    np.testing.assert_array_equal(result, opened(saved(large, "JPEG", quality=95, subsampling=0)))


def test_writes_an_opaque_16_bit_picture_as_jpeg(upscale):
    samples = np.full((4, 4, 4), [100 * 257] * 3 + [65535])
    result = opened(upscale(png_files.encode(samples, 16), suffix=".jpg"))
    np.testing.assert_array_equal(result, np.full((8, 8, 3), 100))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("height", "width"), [(1, 1), (1, 9), (7, 1), (33, 17)])
def test_takes_any_size(upscale, device, dtype, height, width):
    source = picture(height=height, width=width)
    result = opened(upscale(saved(source), device=device, dtype=dtype))
    np.testing.assert_array_equal(result, doubled(source))


def test_gives_a_luma_model_the_luma(upscale, device):
    file = saved(picture("RGBA"), exif=exif_with(6))
    source = np.rot90(picture("RGBA"), -1).astype(float)
    luma = source[..., :3] @ [0.299, 0.587, 0.114]
    planes = [doubled(luma) + bicubic(source[..., channel] - luma) for channel in range(3)]
    result = opened(upscale(file, "--fp32", device=device, channels=1))
    assert_rounds_to(result, np.dstack([*planes, bicubic(source[..., 3])]))


def test_gives_a_luma_model_grey_as_it_is(upscale):
    result = opened(upscale(saved(picture("L")), channels=1))
    np.testing.assert_array_equal(result, doubled(picture("L")))


@pytest.mark.parametrize(
    "model",
    [{"opset": 7}, {"opset": 23}, {"size": (11, 13)}, {"names": ("picture", "upscaled_picture")}],
    ids=str,
)
def test_wraps_any_model(upscale, model):
    np.testing.assert_array_equal(opened(upscale(saved(picture()), **model)), doubled(picture()))


def test_conversions_cost_no_kernel(tmp_path, device):
    file = saved(picture(), "JPEG", exif=exif_with(6))
    model = save_doubler(tmp_path / "doubler.onnx")
    result = call("upscale", "--model", model, "--profile", "-", "-", input=file, device=device)
    assert result.returncode == 0
    assert re.findall(rb"^ +(\d+) ", result.stderr, re.MULTILINE) == [b"0"]


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_pipe_keeps_the_format(kind):
    result = call("upscale", "-", "-", input=saved(picture(), kind))
    assert (result.returncode, result.stderr) == (0, b"")
    assert (opened(result.stdout).format, opened(result.stdout).size) == (kind, (26, 22))


def test_overwrites_its_own_input(tmp_path):
    picture().save(path := tmp_path / "größer.png")
    succeed("upscale", path, path)
    assert opened(path.read_bytes()).size == (26, 22)
    assert list(tmp_path.iterdir()) == [path]


def halved(file):
    return file[: len(file) // 2]


def with_size(file, side):
    header = struct.pack(">II", side, side) + png_files.chunks(file)[b"IHDR"][8:]
    return png_files.SIGNATURE + chunk(b"IHDR", header) + file[33:]


LARGE = picture(height=64, width=64)
BAD_FILES = {
    "empty": (b"", "this is empty"),
    "text": (b"<html>Not found</html>", "neither a PNG nor a JPEG"),
    "gif": (saved(LARGE, "GIF"), "this is a GIF picture"),
    "half a png": (halved(saved(LARGE)), "cut short"),
    "png without its end": (saved(LARGE)[:-12], "cut short"),
    "png with a wrong byte": (saved(LARGE)[:900] + b"wrong" + saved(LARGE)[905:], "damaged"),
    "png with a huge header": (with_size(saved(LARGE), 90000), "90000x90000 pixels"),
    "half a jpeg": (halved(saved(LARGE, "JPEG")), "cut short"),
    "half a jpeg with an end": (halved(saved(LARGE, "JPEG")) + b"\xff\xd9", "damaged"),
    "half a progressive jpeg": (halved(saved(LARGE, "JPEG", progressive=True)), "cut short"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_refuses_a_bad_picture_and_keeps_the_old_output(tmp_path, kind):
    file, cause = BAD_FILES[kind]
    source, result = tmp_path / "in.png", tmp_path / "out.png"
    source.write_bytes(file)
    result.write_bytes(b"old")
    message = refuse("upscale", source, result)
    assert str(source) in message
    assert cause in message
    assert result.read_bytes() == b"old"
    assert set(tmp_path.iterdir()) == {source, result}


@pytest.mark.parametrize(
    ("output", "cause"),
    [("missing/out.png", "no such file or folder"), ("folder.png", "folder")],
)
def test_refuses_the_output_before_reading_anything(tmp_path, output, cause):
    (tmp_path / "folder.png").mkdir()
    message = refuse("upscale", "--model", "absent.onnx", "absent.png", output, cwd=tmp_path)
    assert output in message
    assert cause in message


def test_refuses_a_picture_format_that_it_cannot_write(tmp_path):
    assert ".png" in refuse("upscale", "-", tmp_path / "out.gif", input=saved(picture()))


@pytest.mark.parametrize("words", [("in.png", "out.png"), (".", "out")])
def test_refuses_the_options_of_video(tmp_path, words):
    picture().save(tmp_path / "in.png")
    for option in "--interpolate=2", "--output-range=full":
        assert "is for video" in refuse("upscale", *words, option, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["in.png"]


def test_does_not_lose_transparency_to_jpeg(tmp_path):
    picture("RGBA").save(tmp_path / "in.png")
    assert "transparency" in refuse("upscale", tmp_path / "in.png", tmp_path / "out.jpg")


def test_refuses_a_result_too_wide_for_jpeg(tmp_path):
    picture(height=1, width=40000).save(tmp_path / "in.png")
    assert "80000x2" in refuse("upscale", tmp_path / "in.png", tmp_path / "out.jpg")


def test_reports_a_full_pipe():
    with open("/dev/full", "wb") as full:
        message = refuse("upscale", "-", "-", input=saved(LARGE), stdout=full)
    assert "standard output" in message


PICTURE_SHAPE = [1, 3, "h", "w"]


@pytest.mark.parametrize(
    ("operator", "inputs", "cause"),
    [
        ("Add", [port("x", PICTURE_SHAPE), port("z", PICTURE_SHAPE)], "has 2 inputs"),
        ("Relu", [port("x", [1, 576])], "rank 2"),
        ("Relu", [port("x", [1, 21, "h", "w"])], "turns 1x21x11x13 into 1x21x11x13"),
        ("Identity", [port("x", PICTURE_SHAPE, TensorProto.INT64)], "no tensor of floats"),
        ("Flatten", [port("x", PICTURE_SHAPE)], "turns 1x3x11x13 into 1x429"),
        ("GlobalAveragePool", [port("x", PICTURE_SHAPE)], "turns 1x3x11x13 into 1x3x1x1"),
        ("NonZero", [port("x", PICTURE_SHAPE)], "depend on the pixels"),
    ],
)
def test_refuses_a_model_that_cannot_upscale_the_picture(tmp_path, operator, inputs, cause):
    node = helper.make_node(operator, [each.name for each in inputs], ["y"])
    model = save_model(tmp_path / "model.onnx", [node], inputs, [port("y", None)])
    message = refuse("upscale", "--model", model, "-", "-", input=saved(picture()))
    assert str(model) in message
    assert cause in message
