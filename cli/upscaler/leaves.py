"""Draws synthetic pictures by the dead-leaves model.

Opaque shapes whose sizes follow a power law fall on each other, which gives the edges and the
scale invariance of photographs. Textures, lens blur and sensor noise make up for much of the rest.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

Floats = NDArray[np.float64]

SUPERSAMPLING = 2
LEAVES = 700
TEXTURES = 4


def texture(random: np.random.Generator, size: int) -> Floats:
    """Noise with a falling spectrum, often stretched into a grain like that of wood or fur."""
    down, across = np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)[None, :]
    angle, stretch = random.uniform(0, np.pi), random.choice([1, 1, 3, 8])
    along = across * np.cos(angle) + down * np.sin(angle)
    athwart = down * np.cos(angle) - across * np.sin(angle)
    frequency = np.hypot(along * stretch, athwart) + 2 / size
    spectrum = np.fft.rfft2(random.normal(size=(size, size))) / frequency ** random.uniform(1, 2)
    field = np.fft.irfft2(spectrum, (size, size))
    return np.asarray((field - field.mean()) / field.std())


def leaf_numbers(random: np.random.Generator, size: int) -> NDArray[np.int32]:
    """The number of the topmost leaf at each pixel. Leaves are discs, triangles and strokes."""
    canvas = Image.new("I", (size, size))
    pen = ImageDraw.Draw(canvas)
    smallest = random.uniform(2, 14) * SUPERSAMPLING
    for leaf in range(1, LEAVES):
        centre = random.uniform(0, size, 2)
        radius = min(smallest / np.sqrt(1 - random.random()), size / 2)
        corners = centre + random.normal(size=(3, 2)) * radius * 1.5
        kind = random.random()
        if kind < 0.5:
            pen.ellipse([*(centre - radius), *(centre + radius)], fill=leaf)
        elif kind < 0.8:
            pen.polygon(corners.ravel().tolist(), fill=leaf)
        else:
            pen.line(corners[:2].ravel().tolist(), fill=leaf, width=int(random.integers(1, 7)))
    return np.asarray(canvas)


def leaf_colours(random: np.random.Generator) -> Floats:
    """As in photographs, neighbours differ far more in brightness than in hue."""
    brightness = random.normal(random.uniform(0.3, 0.6), random.uniform(0.05, 0.3), (LEAVES, 1))
    hue = random.normal(random.normal(0, 0.25, 3), random.uniform(0.02, 0.2), (LEAVES, 3))
    return np.asarray(brightness * np.exp(hue))


def draw(random: np.random.Generator, size: int) -> Image.Image:
    """A square RGB picture."""
    fine = size * SUPERSAMPLING
    numbers = leaf_numbers(random, fine)
    textures = np.stack([texture(random, fine) for _ in range(TEXTURES)])
    grain = np.take_along_axis(textures, numbers[None] % TEXTURES, axis=0)[0]
    roughness = random.exponential(random.uniform(0.02, 0.25), LEAVES)
    light = leaf_colours(random)[numbers] * (1 + roughness[numbers] * grain)[..., None]

    scene = Image.fromarray((light.clip(0, 1) * 255).round().astype(np.uint8))
    scene = scene.filter(ImageFilter.GaussianBlur(random.uniform(0, 0.8) * SUPERSAMPLING))
    pixels = np.asarray(scene.resize((size, size), Image.Resampling.LANCZOS), np.float64)
    pixels += random.normal(0, random.uniform(0, 2), (size, size, 1))
    pixels += random.normal(0, random.uniform(0, 1), (size, size, 3))
    return Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))
