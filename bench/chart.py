"""Draws how many times faster than PyTorch each network runs, from the JSON of bench/gpu.py.

python bench/chart.py RESULTS.json > docs/performance.svg
"""

import json
import math
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

WIDTH, LEFT, RIGHT, TOP, ROW, BAR = 720, 130, 50, 56, 32, 12
SERIES = {"best": ("brazen", "#b5651d"), "rtx": ("held to the RTX instructions", "#9aa5b1")}


def label(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height}" fill="{colour}"/>'


def shapes(rows: list[Any]) -> Iterator[str]:
    ratios = [
        {key: row["peer_ms"] / row[key]["ms"] for key in SERIES if key in row} for row in rows
    ]
    most = math.ceil(max(max(each.values()) for each in ratios))
    scale, bottom = (WIDTH - LEFT - RIGHT) / most, TOP + ROW * len(rows)
    yield box(0, 0, WIDTH, bottom + 30, "white")
    device, version = rows[0]["best"]["device_name"], rows[0]["peer_version"].split("+")[0]
    yield label(LEFT, 18, f"Speed over PyTorch {version} at its best, in fp16 on one {device}")
    for index, (name, colour) in enumerate(SERIES.values()):
        yield box(LEFT + 90 * index, 29, BAR, BAR, colour)
        yield label(LEFT + 90 * index + 18, 40, name)
    for tick in range(most + 1):
        yield box(LEFT + tick * scale, TOP - 4, 1, bottom - TOP, "#333" if tick == 1 else "#ddd")
        yield label(LEFT + tick * scale, bottom + 14, f"{tick}x", "middle")
    for place, (row, each) in enumerate(zip(rows, ratios, strict=True)):
        yield label(LEFT - 8, TOP + ROW * place + BAR + 4, row["name"], "end")
        for index, (key, ratio) in enumerate(each.items()):
            y = TOP + ROW * place + BAR * index
            yield box(LEFT, y, ratio * scale, BAR, SERIES[key][1])
            yield label(LEFT + ratio * scale + 4, y + BAR - 2, f"{ratio:.2f}")


if __name__ == "__main__":
    results = json.loads(Path(sys.argv[1]).read_text())
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} '
        f'{TOP + ROW * len(results) + 30}" font-family="sans-serif" font-size="12" fill="#222">',
        *shapes(results),
        "</svg>",
        sep="\n",
    )
