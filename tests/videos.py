"""y4m streams, small models and ffmpeg, for the tests of video."""

import json
import re
import shutil
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest
from onnx import TensorProto

from command_line import call, port, save_model
from support import node, noise

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")

WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


def bits_of(colours):
    deep = re.search(r"(?:p|mono)(\d+)$", colours)
    return int(deep[1]) if deep else 8


def plane_shapes(colours, width, height):
    if colours.startswith("mono"):
        return [(height, width)]
    down, across = {"420": (2, 2), "422": (1, 2), "444": (1, 1)}[colours[:3]]
    return [(height, width)] + [(-(-height // down), -(-width // across))] * 2


def sample_type(colours):
    return np.dtype("<u2" if bits_of(colours) > 8 else "u1")


def encode(frames, colours="420mpeg2", tags="F24:1"):
    """`frames` are lists of planes."""
    height, width = frames[0][0].shape
    parts = [f"YUV4MPEG2 W{width} H{height} C{colours} {tags}\n".encode()]
    for frame in frames:
        parts += [b"FRAME\n", *(plane.astype(sample_type(colours)).tobytes() for plane in frame)]
    return b"".join(parts)


@dataclass
class Video:
    tags: list[str]
    frames: list[list[np.ndarray]]
    said: str = ""


def decode(stream):
    """Fails unless the stream is whole frames."""
    line, rest = stream.split(b"\n", 1)
    tags = line.decode().split()[1:]
    values = {tag[0]: tag[1:] for tag in tags}
    shapes = plane_shapes(values["C"], int(values["W"]), int(values["H"]))
    planes = [(f"plane{index}", sample_type(values["C"]), s) for index, s in enumerate(shapes)]
    records = np.frombuffer(rest, [("line", "S6"), *planes])
    assert (records["line"] == b"FRAME\n").all()
    return Video(tags, [[record[name].astype(int) for name, *_ in planes] for record in records])


def upscale(stream, model, *words, device="cpu"):
    result = call("upscale", "--model", model, "-", "-", *words, input=stream, device=device)
    assert result.returncode == 0, result.stderr.decode()
    video = decode(result.stdout)
    video.said = result.stderr.decode()
    return video


def codes_of(rgb, matrix, bits=8, full=False):
    """The Y, Cb and Cr of a colour, by the formulas of ITU-T H.273."""
    (red, blue), step = WEIGHTS[matrix], 2 ** (bits - 8)
    luma = red * rgb[0] + (1 - red - blue) * rgb[1] + blue * rgb[2]
    chroma = [(rgb[2] - luma) / (2 - 2 * blue), (rgb[0] - luma) / (2 - 2 * red)]
    if full:
        codes = [luma * (2**bits - 1), *(each * (2**bits - 1) + 128 * step for each in chroma)]
    else:
        codes = [(219 * luma + 16) * step, *((224 * each + 128) * step for each in chroma)]
    return np.rint(codes)


def flat_frame(codes, colours, width, height):
    shapes = plane_shapes(colours, width, height)
    return [np.full(shape, code) for shape, code in zip(shapes, codes, strict=False)]


def noise_frames(count, width, height, colours="420mpeg2"):
    """With so little chroma that every pixel is a colour."""
    random, step = np.random.default_rng(0), 2 ** (bits_of(colours) - 8)
    bounds = [(70 * step, 180 * step)] + [(118 * step, 138 * step)] * 2
    planes = list(zip(bounds, plane_shapes(colours, width, height), strict=False))
    return [[random.integers(*bound, shape) for bound, shape in planes] for _ in range(count)]


def distance(frames, others):
    """The largest difference between two samples."""
    pairs = [pair for both in zip(frames, others, strict=True) for pair in zip(*both, strict=True)]
    assert all(a.shape == b.shape for a, b in pairs)
    return max(np.abs(a - b).max() for a, b in pairs)


def save_planes_model(path, nodes, channels=3, size=("h", "w"), kind=TensorProto.FLOAT, **weights):
    """From `x` to `y`."""
    inputs, outputs = [port("x", [1, channels, *size], kind)], [port("y", None, kind)]
    weights = {name: np.asarray(value) for name, value in weights.items()}
    return save_model(path, nodes, inputs, outputs, weights=weights, opset=17)


def save_identity(path, channels=3):
    return save_planes_model(path, [node("Identity", "x", "y")], channels)


def save_repeater(path, channels=3, scales=(2, 2), **options):
    resize = node("Resize", "x _ scales", "y", mode="nearest")
    return save_planes_model(
        path, [resize], channels, scales=np.float32([1, 1, *scales]), **options
    )


def save_mixer(path, filters):
    filters = np.float32(filters)[:, :, None, None]
    convolution = node("Conv", "x filters", "y")
    return save_planes_model(path, [convolution], filters.shape[1], filters=filters)


def save_upscaler(path, inputs=3, outputs=3, size=("height", "width"), dtype=np.float32):
    """From `input` to `output`, as vs-mlrt's models are."""
    kind = TensorProto.FLOAT if dtype == np.float32 else TensorProto.FLOAT16
    nodes = [
        node("Conv", "input weight", "planes", pads=[1] * 4, name="/Conv"),
        node("DepthToSpace", "planes", "output", blocksize=2),
    ]
    ports = [port("input", [1, inputs, *size], kind)], [port("output", None, kind)]
    weight = noise(4 * outputs, inputs, 3, 3, dtype=dtype) / 5
    return save_model(path, nodes, *ports, weights={"weight": weight})


def ffmpeg(*words, **options):
    command = ["ffmpeg", "-v", "error", "-y", *map(str, words)]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout


def probe(path):
    words = ["-v", "error", "-show_streams", "-show_format", "-show_packets", "-of", "json"]
    return json.loads(subprocess.check_output(["ffprobe", *words, f"file:{path}"]))
