"""Times quantization from file to file, against ONNX Runtime's tools, on the CPU.

    python bench/quantize.py [NAME ...] [--folder DIR] [--rounds 3] [--samples 32] [--judged 300]

Both packages get the same script, by turns. It prints a Markdown table: the median seconds, and
those of all threads together; the largest relative difference between the two files' scales; and
how often each file, on ONNX Runtime, names the float model's top class. The pictures are seeded
crops of ../shared/photos. It needs timm, Pillow and onnx_ir, and fetches timm's ResNet-50 and
Xenova's MiniLM. A folder keeps the models for the next time.
"""

import argparse
import contextlib
import functools
import importlib
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

import harness
from cpu_models import link_minilm
from loading import WIDTH, generate

SHARED = Path(os.environ.get("BRAZEN_SHARED") or harness.ROOT.parent / "shared")
PACKAGES = ("brazen", "onnxruntime")
COLUMNS = [
    "Method",
    "brazen, s",
    "ONNX Runtime, s",
    "Times as fast",
    "In CPU time",
    "Scales differ",
    "Top-1 kept, brazen",
    "Top-1 kept, ONNX Runtime",
]
SIDE = 224
MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)

Feed = dict[str, NDArray[np.float32]]


# --- Models and pictures ---


def make_matmuls(path: Path) -> None:
    """1 GB of them."""
    generate(path, 1, np.ones((1, WIDTH), np.float32))
    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        node.op_type = "MatMul"
        node.ClearField("attribute")
    for weight in model.graph.initializer:  # without a length, onnx reads to the end of the file
        weight.external_data.add(key="length", value=str(4 * WIDTH**2))
    onnx.save(model, path)


def make_resnet(path: Path) -> None:
    timm, torch = map(importlib.import_module, ("timm", "torch"))
    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    example = torch.zeros(1, 3, SIDE, SIDE)
    torch.onnx.export(model, example, path, input_names=["input"], opset_version=17, dynamo=False)


def crop_pictures(count: int, seed: int) -> Iterator[Feed]:
    image = importlib.import_module("PIL.Image")
    photos = [image.open(path).convert("RGB") for path in sorted(SHARED.glob("photos/*.png"))]
    random = np.random.default_rng(seed)
    for index in range(count):
        photo = photos[index % len(photos)]
        side = random.uniform(0.3, 1) * min(photo.size)
        left, top = (random.uniform(0, extent - side) for extent in photo.size)
        crop = photo.resize((SIDE, SIDE), box=(left, top, left + side, top + side))
        pixels = (np.asarray(crop, np.float32) / 255 - MEAN) / DEVIATION
        yield {"input": pixels[:, :: random.choice([1, -1])].transpose(2, 0, 1)[None].copy()}


class Reader:
    def __init__(self, feeds: list[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


# --- The scripts ---


def weight_only(tools: Any, source: Path, target: Path, _: list[Feed]) -> None:
    quantizer = tools.matmul_nbits_quantizer.MatMulNBitsQuantizer(str(source), 4, block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target), True)


def dynamic(tools: Any, source: Path, target: Path, _: list[Feed]) -> None:
    tools.quantize_dynamic(source, target, per_channel=True)


def static(method: str, tools: Any, source: Path, target: Path, feeds: list[Feed]) -> None:
    tools.quantize_static(
        source,
        target,
        Reader(feeds),
        per_channel=True,
        calibrate_method=tools.CalibrationMethod[method],
        calibration_providers=["CPUExecutionProvider"],
    )


Script = Callable[[Any, Path, Path, list[Feed]], None]
CASES: dict[str, tuple[Callable[[Path], None], Script]] = {
    "weight-only": (make_matmuls, weight_only),
    "dynamic": (link_minilm, dynamic),
    "min-max": (make_resnet, functools.partial(static, "MinMax")),
    "percentile": (make_resnet, functools.partial(static, "Percentile")),
    "entropy": (make_resnet, functools.partial(static, "Entropy")),
}


# --- Measuring ---


def time_script(script: Script, package: str, source: Path, target: Path, feeds: list[Feed]) -> Any:
    """The seconds that pass, and those of the CPU."""
    importlib.import_module(f"{package}.quantization.matmul_nbits_quantizer")
    tools = importlib.import_module(f"{package}.quantization")
    # onnx appends to external data that exist.
    target.with_suffix(".onnx.data").unlink(missing_ok=True)
    start = np.array([time.perf_counter(), time.process_time()])
    with contextlib.redirect_stdout(sys.stderr):
        script(tools, source, target, feeds)
    return np.array([time.perf_counter(), time.process_time()]) - start


def compare_scales(targets: list[Path]) -> float:
    ours, theirs = (
        {weight.name: weight for weight in onnx.load(path).graph.initializer} for path in targets
    )
    pairs = (
        [onnx.numpy_helper.to_array(side[name]) for side in (ours, theirs)]
        for name in theirs
        if name.endswith(("_scale", "_scales"))
    )
    return max(float(np.max(abs(a - b) / abs(b))) for a, b in pairs)


@functools.cache
def top_classes(model: Path, count: int) -> NDArray[np.int64]:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return np.array([session.run(None, feed)[0].argmax() for feed in crop_pictures(count, seed=1)])


def compare(name: str, folder: Path, options: argparse.Namespace) -> None:
    make, script = CASES[name]
    source, classifies = folder / f"{make.__name__.partition('_')[2]}.onnx", make is make_resnet
    if not source.exists():
        make(source)
    feeds = list(crop_pictures(options.samples, seed=0)) if classifies else []
    targets = [folder / f"{name}-{package}.onnx" for package in PACKAGES]
    turns = list(zip(PACKAGES, targets, strict=True))
    rounds = [
        [time_script(script, package, source, target, feeds) for package, target in turns]
        for _ in range(options.rounds)
    ]
    ours, theirs = np.median(rounds, axis=0)
    cells = [name, f"{ours[0]:.2f}", f"{theirs[0]:.2f}", *(f"{each:.1f}" for each in theirs / ours)]
    cells.append(f"{compare_scales(targets):.0e}")
    for path in targets:
        if classifies and options.judged:
            kept = top_classes(path, options.judged) == top_classes(source, options.judged)
            cells.append(f"{kept.mean():.1%}")
    harness.row(*cells)


def main() -> None:
    parser = harness.parser_of_cases(__doc__, CASES)
    parser.add_argument("--rounds", type=int, default=3, help="times that each script runs")
    parser.add_argument("--samples", type=int, default=32, help="pictures to calibrate on")
    parser.add_argument("--judged", type=int, default=300, help="other pictures to classify")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    harness.heading(*COLUMNS)
    with harness.model_folder(options.folder) as folder:
        for name in options.names:
            compare(name, folder, options)


if __name__ == "__main__":
    main()
