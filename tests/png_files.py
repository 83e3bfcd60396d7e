"""PNG files of the kinds that Pillow cannot write, or reads only with fewer bits."""

import struct
import zlib

import numpy as np

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels
# The first row and column of each pass, and its steps down and across.
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
ADAM7 += [(1, 0, 2, 1)]


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def packed(row, bits):
    digits = np.unpackbits(row.astype(">u2").reshape(-1, 1).view(np.uint8), axis=1)
    return np.packbits(digits[:, -bits:]).tobytes()


def encode(samples, bits, interlaced=False, before=b"", after=b""):
    """`before` and `after` are chunks to put around the pixels."""
    height, width, channels = samples.shape
    passes = [samples[y::down, x::across] for y, x, down, across in ADAM7]
    parts = [part for part in (passes if interlaced else [samples]) if part.size]
    rows = b"".join(b"\0" + packed(row, bits) for part in parts for row in part)
    header = struct.pack(">IIBBBBB", width, height, bits, COLOUR_TYPES[channels], 0, 0, interlaced)
    pixels = chunk(b"IDAT", zlib.compress(rows))
    return SIGNATURE + chunk(b"IHDR", header) + before + pixels + after + chunk(b"IEND", b"")


def chunks(file):
    """Each kind of chunk, with the bodies of that kind joined."""
    found, position = {}, len(SIGNATURE)
    while position < len(file):
        size, name = struct.unpack_from(">I4s", file, position)
        found[name] = found.get(name, b"") + file[position + 8 : position + 8 + size]
        position += size + 12
    return found


def decode(file):
    """The samples of a file that has 8 or 16 bits, and is not interlaced."""
    found = chunks(file)
    width, height, bits, colour_type = struct.unpack_from(">IIBB", found[b"IHDR"])
    channels = {kind: count for count, kind in COLOUR_TYPES.items()}[colour_type]
    step = channels * bits // 8
    rows = np.frombuffer(zlib.decompress(found[b"IDAT"]), np.uint8).reshape(height, -1)
    plain = np.zeros((height + 1, (width + 1) * step), int)
    for y, x in np.ndindex(height, width * step):
        left, up, corner = plain[y + 1, x], plain[y, x + step], plain[y, x]
        paeth = sorted((left, up, corner), key=lambda near: abs(left + up - corner - near))[0]
        prediction = (0, left, up, (left + up) // 2, paeth)[rows[y, 0]]
        plain[y + 1, x + step] = (rows[y, x + 1] + prediction) % 256
    samples = plain[1:, step:].astype(np.uint8).view(f">u{bits // 8}")
    return samples.reshape(height, width, channels)
