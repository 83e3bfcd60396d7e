"""A small model, and a reader of engine files that follows docs/engines.md alone.

Run as a script, it writes tests/engines/version_N.engine, which every later release must open.
"""

import collections
import struct

import numpy as np
import onnx

import environment  # isort: split

import brazen
from command_line import port
from support import make_model, node

HEADER, ROW = struct.Struct("<8sIIQQ16s"), struct.Struct("<IIQQ16s")
MODEL_PART, OPTIONS_PART, WEIGHTS_PART, KERNELS_PART = 1, 2, 3, 4
KEPT = environment.ROOT / "tests" / "engines"
RANGE = {"min_shapes": "x:1x4x0x0", "opt_shapes": "x:1x4x6x8", "max_shapes": "x:1x4x12x16"}

Header = collections.namedtuple("Header", "magic version part_count size weights checksum")
Part = collections.namedtuple("Part", "kind architecture offset size checksum")


def ramp(*shape):
    """Eighths from -3/8 to 3/8, on which every precision gives the same results."""
    return ((np.arange(np.prod(shape)) % 7 - 3) / 8).reshape(shape).astype(np.float32)


MODEL = make_model(
    [
        node("Conv", "x filters bias", "sums", name="conv", pads=[1] * 4),
        node("Relu", "sums", "y", name="relu"),
    ],
    {"x": port("x", [1, 4, "height", "width"])},
    {"y": port("y", [1, 8, "height", "width"])},
    {"filters": ramp(8, 4, 3, 3), "bias": ramp(8)},
)


def build(model=MODEL, path=None, **options):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return brazen.build_engine(source, path, **{"device": "cpu"} | options)


def load(engine, device="cpu", **options):
    """Open an engine, with no options of the tests' own in the way of those that it keeps."""
    return brazen.InferenceSession(
        engine, providers=[("BrazenExecutionProvider", {"device": device} | options)]
    )


def header_of(engine):
    return Header(*HEADER.unpack_from(engine))


def parts_of(engine, kind):
    count = header_of(engine).part_count
    rows = ROW.iter_unpack(engine[HEADER.size : HEADER.size + count * ROW.size])
    return [part for part in map(Part._make, rows) if part.kind == kind]


def content_of(engine, kind):
    (part,) = parts_of(engine, kind)
    return engine[part.offset : part.offset + part.size]


def flipped(engine, position):
    return engine[:position] + bytes([engine[position] ^ 1]) + engine[position + 1 :]


if __name__ == "__main__":
    made = build(precision="fp16", output_type="fp16", fp32_nodes="re*", architectures=86, **RANGE)
    with (KEPT / f"version_{header_of(made).version}.engine").open("xb") as file:
        file.write(made)
