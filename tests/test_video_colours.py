"""Formats, matrices, ranges and chroma through `brazen upscale`, and the kinds of video model."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto
from PIL import Image

import videos
from command_line import refuse, succeed
from support import node
from videos import codes_of, distance, encode, flat_frame, needs_ffmpeg, noise_frames, upscale

ORANGE = (0.8, 0.45, 0.15)
FORMATS = ["420jpeg", "420", "420mpeg2", "420paldv", "422", "444", "mono", "mono10", "mono16"]
FORMATS += ["420p9", "420p10", "420p16", "422p10", "422p12", "444p14", "444p16"]


@pytest.fixture
def identity(tmp_path):
    return videos.save_identity(tmp_path / "identity.onnx")


@pytest.fixture
def doubler(tmp_path):
    return videos.save_repeater(tmp_path / "doubler.onnx")


@pytest.mark.heavy
@pytest.mark.parametrize("channels", [3, 1])
@pytest.mark.parametrize("colours", FORMATS)
def test_an_identity_model_gives_the_frames_back(tmp_path, device, colours, channels):
    model = videos.save_identity(tmp_path / "identity.onnx", channels)
    for width, height, full in [(16, 10, False), (13, 7, True)]:
        codes = codes_of(ORANGE, "bt601", videos.bits_of(colours), full)
        frames = [
            flat_frame(codes, colours, width, height),
            *noise_frames(1, width, height, colours),
        ]
        tag = f"XCOLORRANGE={'FULL' if full else 'LIMITED'}"
        result = upscale(encode(frames, colours, tag), model, device=device)
        assert {tag, "C420jpeg" if colours == "420" else f"C{colours}"} <= set(result.tags)
        assert distance(result.frames[:1], frames[:1]) <= 1
        assert distance([result.frames[1][:1]], [frames[1][:1]]) <= 1


def test_the_gpu_converts_as_the_cpu_does(gpu, doubler):
    stream = encode(noise_frames(7, 15, 9))
    on_cpu, on_gpu = (upscale(stream, doubler, "--verbose", device=each) for each in ("cpu", gpu))
    assert distance(on_gpu.frames, on_cpu.frames) <= 1
    assert "node 'unpack_frames" not in on_gpu.said  # the user knows of no such node


def test_takes_one_pixel(doubler):
    codes = codes_of(ORANGE, "bt601")
    result = upscale(encode([flat_frame(codes, "420", 1, 1)]), doubler)
    assert distance(result.frames, [flat_frame(codes, "420", 2, 2)]) <= 1


@pytest.mark.parametrize(
    ("height", "words", "source", "result"),
    [
        (358, [], "bt601", "bt601"),
        (360, [], "bt601", "bt709"),
        (718, [], "bt601", "bt709"),
        (720, [], "bt709", "bt709"),
        (720, ["--matrix", "bt601"], "bt601", "bt709"),
        (360, ["--matrix", "bt2020"], "bt2020", "bt2020"),
        (360, ["--output-matrix", "bt601"], "bt601", "bt601"),
    ],
)
def test_the_height_picks_the_matrix(tmp_path, height, words, source, result):
    """The model darkens one colour, so a wrong matrix shows even if both ends share it."""
    nodes = [node("Resize", "x _ scales", "large"), node("Mul", "large gains", "y")]
    gains = np.float32([0.5, 1, 1])
    model = videos.save_planes_model(
        tmp_path / "model.onnx", nodes, scales=np.float32([1, 1, 2, 2]), gains=gains[:, None, None]
    )
    video = upscale(encode([flat_frame(codes_of(ORANGE, source), "420", 4, height)]), model, *words)
    expected = flat_frame(codes_of(ORANGE * gains, result), "420", 8, 2 * height)
    assert distance(video.frames, [expected]) <= 1
    name = {"bt601": "smpte170m", "bt709": "bt709", "bt2020": "bt2020nc"}[result]
    assert f"-colorspace {name}" in video.said


def test_a_luma_model_also_changes_the_matrix(tmp_path):
    model = videos.save_repeater(tmp_path / "luma.onnx", channels=1)
    video = upscale(encode([flat_frame(codes_of(ORANGE, "bt601"), "420", 4, 360)]), model)
    assert distance(video.frames, [flat_frame(codes_of(ORANGE, "bt709"), "420", 8, 720)]) <= 1


def test_flags_override_the_range_and_the_format(identity):
    frame = flat_frame(codes_of(ORANGE, "bt601", full=True), "420", 6, 4)
    words = ["--range", "full", "--output-range", "limited", "--output-format", "444p10"]
    video = upscale(encode([frame], tags="XCOLORRANGE=LIMITED"), identity, *words)
    assert {"C444p10", "XCOLORRANGE=LIMITED"} <= set(video.tags)
    assert distance(video.frames, [flat_frame(codes_of(ORANGE, "bt601", 10), "444", 6, 4)]) <= 2


def test_clamps_rgb_before_the_model(tmp_path):
    model = videos.save_planes_model(
        tmp_path / "half.onnx", [node("Mul", "x half", "y")], half=np.float32(0.5)
    )
    video = upscale(encode([flat_frame([255, 128, 128], "420", 4, 4)]), model)
    assert distance(video.frames, [flat_frame(codes_of([0.5] * 3, "bt601"), "420", 4, 4)]) <= 1


# --- Against zimg, which ffmpeg has as zscale ---


def colourful_stream(pixels, *flags):
    """Blobs of strong colours, a few pixels wide."""
    noise = np.random.default_rng(0).integers(50, 206, (12, 16, 3), np.uint8)
    rgb = Image.fromarray(noise).resize((96, 72), Image.Resampling.BICUBIC).tobytes()
    source = ["-f", "rawvideo", "-s", "96x72", "-pix_fmt", "rgb24", "-i", "-"]
    return videos.ffmpeg(*source, "-pix_fmt", pixels, *flags, *Y4M, input=rgb)


def decibels(frames, others, bits):
    """Of the plane that is furthest off."""
    error = max(np.mean((a - b) ** 2.0) for a, b in zip(frames[0], others[0], strict=True))
    return 10 * np.log10((2**bits - 1) ** 2 / max(error, 1e-9))


Y4M = ["-strict", "-1", "-f", "yuv4mpegpipe", "-"]
ZSCALE = {"bt601": "170m", "bt709": "709", "bt2020": "2020_ncl"}


@needs_ffmpeg
@pytest.mark.parametrize(
    ("pixels", "source", "result"),
    [
        ("yuv420p", "bt601 limited left", "bt709 limited left"),
        ("yuv420p", "bt709 full center", "bt601 limited left"),
        ("yuv420p10", "bt2020 limited topleft", "bt709 full center"),
        ("yuv420p", "bt709 limited left", "bt709 limited topleft"),
        ("yuv422p12", "bt709 limited left", "bt601 limited left"),
        ("yuv444p16", "bt601 full left", "bt2020 limited left"),
    ],
)
def test_converts_as_zimg_does(doubler, pixels, source, result):
    (matrix, levels, siting), (out_matrix, out_levels, out_siting) = source.split(), result.split()
    stream = colourful_stream(pixels)
    filters = [
        f"zscale=f=bicubic:min={ZSCALE[matrix]}:rin={levels}:cin={siting}:m=gbr:r=full",
        "format=gbrpf32le,zscale=w=192:h=144:f=point",
        f"zscale=f=bicubic:m={ZSCALE[out_matrix]}:r={out_levels}:c={out_siting},format={pixels}",
    ]
    expected = videos.decode(videos.ffmpeg("-i", "-", "-vf", ",".join(filters), *Y4M, input=stream))
    words = ["--matrix", matrix, "--range", levels, "--siting", siting]
    words += ["--output-matrix", out_matrix, "--output-range", out_levels, "--output-siting"]
    bits = videos.bits_of(pixels)
    assert (
        decibels(upscale(stream, doubler, *words, out_siting).frames, expected.frames, bits) >= 55
    )
    if "444" not in pixels:
        wrong = upscale(stream, doubler, *words, "left" if out_siting == "center" else "center")
        assert decibels(wrong.frames, expected.frames, bits) < 48


@pytest.mark.parametrize(
    ("colours", "siting"),
    [("420jpeg", "center"), ("420", "center"), ("420mpeg2", "left"), ("420paldv", "topleft")],
)
def test_the_header_gives_the_siting(doubler, colours, siting):
    frames = noise_frames(1, 12, 8)
    flagged = upscale(encode(frames, "420mpeg2"), doubler, "--siting", siting)
    assert upscale(encode(frames, colours), doubler).tags == flagged.tags
    assert distance(upscale(encode(frames, colours), doubler).frames, flagged.frames) == 0


# --- Kinds of model ---


def test_a_luma_model_gets_the_luma_and_the_chroma_is_resized(tmp_path):
    model = videos.save_repeater(tmp_path / "luma.onnx", channels=1)
    luma = noise_frames(1, 32, 8)[0][0]
    ramp = np.tile(60 + 8 * np.arange(16), (4, 1))
    ((y, cb, _),) = upscale(encode([[luma, ramp, ramp]]), model).frames
    np.testing.assert_array_equal(y, luma.repeat(2, 0).repeat(2, 1))
    # Sample j lies on luma sample 2j, which is the source's (2j + 1/2) / 2 - 1/2.
    np.testing.assert_array_equal(cb[3, 6:-6], (60 + 4 * (np.arange(32) - 0.25))[6:-6])


@pytest.mark.heavy
@pytest.mark.parametrize("count", [1, 2, 23])
@pytest.mark.parametrize(("chosen", "channels"), [(0, 3), (3, 3), (6, 3), (5, 1)])
def test_a_model_over_several_frames_sees_its_neighbours(tmp_path, device, chosen, channels, count):
    model = videos.save_mixer(
        tmp_path / "model.onnx", np.eye(channels, 7 * channels, chosen * channels)
    )
    frames = noise_frames(count, 10, 6, "444")
    result = upscale(encode(frames, "444"), model, "--streams", 3, device=device)
    expected = [frames[np.clip(index + chosen - 3, 0, count - 1)] for index in range(count)]
    if channels == 1:
        expected = [[other[0], *own[1:]] for other, own in zip(expected, frames, strict=True)]
    assert distance(result.frames, expected) <= 1


def test_temporalfix_gives_what_onnx_runtime_does(shared):
    photo = Image.open(next((shared / "photos").glob("astronaut*"))).convert("L")
    planes = [np.asarray(photo.crop((180 + step, 80, 245 + step, 131))) for step in range(7)]
    model = shared / "models" / "temporalfix_fp16.onnx"
    result = upscale(encode([[plane] for plane in planes], "mono", "XCOLORRANGE=FULL"), model)
    rgb = np.float16(np.repeat(planes, 3, axis=0)[None] / 255)
    ((expected,),) = onnxruntime.InferenceSession(model).run(None, {"input": rgb})
    luma = codes_of(np.clip(np.float32(expected), 0, 1), "bt601", full=True)[:1]
    assert len(result.frames) == 7
    assert distance([result.frames[3]], [luma]) <= 1 < distance([planes[3:4]], [luma])


def channels(name, first, count=1):
    return node("Slice", f"x at{first} at{first + count} at1", name)


def save_interpolator(path, count, nodes, **weights):
    places = {f"at{place}": np.int64([place]) for place in range(12)}
    return videos.save_planes_model(path, nodes, count, **places, **weights)


@pytest.mark.heavy
@pytest.mark.parametrize(("count", "factor"), [(7, 2), (11, 4)])
def test_interpolates_between_frames(tmp_path, device, count, factor):
    nodes = [channels("a", 0, 3), channels("b", 3, 3), channels("time", 6)]
    nodes += [node("Sub", "b a", "change"), node("Mul", "change time", "part")]
    model = save_interpolator(tmp_path / "m.onnx", count, [*nodes, node("Add", "a part", "y")])
    frames = noise_frames(9, 21, 10, "444")
    words = ["--interpolate", factor] if factor > 2 else []
    result = upscale(encode(frames, "444", "F24000:1001"), model, *words, device=device)
    assert f"F{24000 * factor}:1001" in result.tags
    pairs = zip(np.array(frames), np.array([*frames[1:], frames[-1]]), strict=True)
    expected = [a + (b - a) * phase / factor for a, b in pairs for phase in range(factor)]
    assert distance(result.frames, expected) <= 1
    assert distance(result.frames[::factor], frames) == 0


@pytest.mark.heavy
@pytest.mark.parametrize("plane", range(4))
def test_gives_rife_its_grid_over_the_padded_frame(tmp_path, device, plane):
    nodes = [channels("grid", 7 + plane), node("Mul", "grid halves", "half")]
    halves = np.full((3, 1, 1), 0.5, np.float32)
    nodes += [node("Add", "half halves", "y")]
    model = save_interpolator(tmp_path / "m.onnx", 11, nodes, halves=halves)
    stream = encode(noise_frames(2, 40, 20, "mono16"), "mono16", "XCOLORRANGE=FULL")
    y, x = np.mgrid[:20, :40]
    grid = [2 * x / 63 - 1, 2 * y / 31 - 1, 0 * x + 2 / 63, 0 * x + 2 / 31][plane]
    result = upscale(stream, model, device=device)
    assert distance([result.frames[1]], [[(grid + 1) / 2 * 65535]]) <= 1


def test_a_float16_model_warps_4k_by_whole_pixels(tmp_path, device):
    """In float16 the grid would be off by up to half a pixel, and blur the noise."""
    nodes = [channels("a", 0, 3), channels("grid", 7, 2)]
    nodes += [node("Transpose", "grid", "points", perm=[0, 2, 3, 1])]
    nodes += [node("GridSample", "a points", "y", padding_mode="border", align_corners=1)]
    model = save_interpolator(tmp_path / "m.onnx", 11, nodes, kind=TensorProto.FLOAT16)
    frames = noise_frames(2, 3840, 2, "mono")
    assert (
        distance(upscale(encode(frames, "mono"), model, device=device).frames[1:2], frames[:1]) <= 1
    )


def test_a_model_that_overflows_float16_gives_no_black_frames(tmp_path, device):
    up, down = (np.full(shape, 1, np.float32) for shape in [(16, 1, 1, 1), (1, 16, 1, 1)])
    nodes = [node("Conv", "x up", "some"), node("Mul", "some gain", "large")]
    nodes += [node("Conv", "large down", "sum"), node("Div", "sum gain", "y")]
    weights = {"up": up, "down": down / 16, "gain": np.float32(1e6)}
    model = videos.save_planes_model(tmp_path / "m.onnx", nodes, 1, **weights)
    frames = noise_frames(8, 16, 4, "mono")
    assert distance(upscale(encode(frames, "mono"), model, device=device).frames, frames) <= 1


def test_takes_an_engine_whatever_its_shapes_and_types(tmp_path, doubler):
    engine = tmp_path / "doubler.engine"
    succeed("build", doubler, "-o", engine, "--opt-shapes", "x:1x3x8x8", "--io-type", "fp16")
    stream = encode(noise_frames(2, 18, 10))
    assert distance(upscale(stream, engine).frames, upscale(stream, doubler).frames) == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--matrix", "ycgco"], "'ycgco'"),
        (["--output-range", "wide"], "'wide'"),
        (["--siting", "right"], "'right'"),
        (["--output-format", "411"], "'411'"),
        (["--interpolate", "2"], "does not interpolate"),
        (["--encode", "-crf 20"], "not encoded"),
        (["--tile", "64x"], "'64x'"),
        (["--streams", "0"], "from 1 to 16"),
    ],
)
def test_refuses_a_wrong_option(words, cause):
    assert cause in refuse("upscale", "-", "-", *words, input=encode(noise_frames(1, 4, 4)))
