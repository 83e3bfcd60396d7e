"""Draws demo.png, the picture that `make demo` upscales: a brass sun over hills."""

import math
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

WIDTH, HEIGHT, SUPERSAMPLING = 192, 128, 8


def draw() -> Image.Image:
    width, height = WIDTH * SUPERSAMPLING, HEIGHT * SUPERSAMPLING
    picture = ImageOps.colorize(
        Image.linear_gradient("L").resize((width, height)), "#14284b", "#f2a65a"
    )
    pen = ImageDraw.Draw(picture)
    x, y = width * 0.68, height * 0.45
    for ray in range(36):
        across, down = math.cos(ray * math.tau / 36), math.sin(ray * math.tau / 36)
        reach = 380 if ray % 2 else 300
        pen.line([x, y, x + across * reach, y + down * reach], "#f7d488", 7)
    for ring in range(5):
        radius = 200 - 40 * ring
        colour = "#b5812a" if ring % 2 else "#ffd966"
        pen.ellipse([x - radius, y - radius, x + radius, y + radius], colour)
    for hill, colour in enumerate(["#5b6c8f", "#34506b", "#16303f"]):
        level = height * (0.68 + 0.1 * hill)
        ridge = [(at, level + 50 * math.sin(at / 170 + 2.2 * hill)) for at in range(width + 1)]
        pen.polygon([*ridge, (width, height), (0, height)], colour)
    pen.text((70, 60), "brazen", "white", font_size=170)
    return picture.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)


if __name__ == "__main__":
    draw().save(Path(__file__).with_name("demo.png"), optimize=True)
