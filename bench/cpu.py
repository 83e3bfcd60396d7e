"""Times the CPU backend in fp32 against ONNX Runtime, and against OpenVINO if that is installed.

    python bench/cpu.py [NAME...] [--models DIR] [--seconds S]

The trained models come from BRAZEN_SHARED or ../shared. ResNet-50 and BERT-base are exported into
DIR if they are not there, which needs torch, timm and transformers.
"""

import argparse
import importlib
import importlib.util
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import host

Feeds = dict[str, Any]
Run = Callable[[Feeds], list[Any]]
Opener = Callable[[Path, int, Feeds], Run]

SHARED = Path(os.environ.get("BRAZEN_SHARED") or host.ROOT.parent / "shared")
TRAINED: dict[str, dict[str, tuple[int, ...]]] = {
    "compact_x4": {"input": (1, 3, 128, 128)},
    "span_x4": {"input": (1, 3, 256, 256)},
    "arnet_x2": {"input": (1, 1, 360, 640)},
    "yunet": {"input": (1, 3, 480, 640)},
    "vittrack": {"template": (1, 3, 128, 128), "search": (1, 3, 256, 256)},
    "silero_vad": {"input": (1, 576), "state": (2, 1, 128)},
}
EXPORTED: dict[str, dict[str, tuple[int, ...]]] = {
    "resnet50-b1": {"input": (1, 3, 224, 224)},
    "bert-b1": {"input": (1, 128)},
}
TURNS = 4
PAUSE = 0.06  # seconds in which the threads of the last turn stop spinning


def make_feeds(name: str) -> Feeds:
    random, shapes = np.random.default_rng(0), (TRAINED | EXPORTED)[name]
    if name == "bert-b1":
        return {"input": random.integers(1000, 30000, shapes["input"])}
    feeds: Feeds = {port: random.random(shape, np.float32) for port, shape in shapes.items()}
    return feeds | ({"sr": np.array(16000)} if name == "silero_vad" else {})


def open_brazen(model: Path, threads: int, _: Feeds) -> Run:
    session = host.open_session(model, device="cpu", threads=str(threads))
    return lambda feeds: session.run(None, feeds)


def open_onnxruntime(model: Path, threads: int, _: Feeds) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def open_openvino(model: Path, threads: int, sample: Feeds) -> Run:
    """OpenVINO is told the shapes, and kept from its default of bf16."""
    core = importlib.import_module("openvino").Core()
    network = core.read_model(model)
    network.reshape({port: list(array.shape) for port, array in sample.items()})
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(feeds, share_inputs=True, share_outputs=True).values())


# Importing OpenVINO's converter would report the use to its makers.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
ENGINES: dict[str, Opener] = {"brazen": open_brazen, "onnxruntime": open_onnxruntime}
if importlib.util.find_spec("openvino"):
    ENGINES["openvino"] = open_openvino


def start(engine: str, model: Path, threads: int) -> tuple[float, float]:
    """Milliseconds from the file to the first result, and the megabytes of the peak until then."""

    def megabytes(field: str) -> float:
        status = Path("/proc/self/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6

    importlib.import_module(engine)
    feeds = make_feeds(model.stem)
    before, began = megabytes("VmRSS"), time.perf_counter()
    ENGINES[engine](model, threads, feeds)(feeds)
    return (time.perf_counter() - began) * 1e3, megabytes("VmHWM") - before


def start_afresh(engine: str, model: Path, threads: int) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(start, engine, model, threads).result()


def open_all(model: Path, threads: int, feeds: Feeds) -> dict[str, Run]:
    """The engines that run the model, each of which must give what ONNX Runtime gives."""
    expected = np.concatenate(open_onnxruntime(model, threads, feeds)(feeds), None)
    runs = {}
    for engine, opener in ENGINES.items():
        try:
            run = opener(model, threads, feeds)
            error = np.linalg.norm(np.concatenate(run(feeds), None) - expected)
            if not error <= 1e-3 * np.linalg.norm(expected):
                raise RuntimeError("its results differ from ONNX Runtime's")
            runs[engine] = run
        except RuntimeError as failure:
            if engine != "openvino":
                raise
            reason = str(failure).strip().splitlines()[-1]
            print(f"OpenVINO is left out for {model.stem}: {reason}", file=sys.stderr)
    return runs


def race(runs: dict[str, Run], feeds: Feeds, seconds: float) -> dict[str, float]:
    """The median milliseconds of each engine, which take turns and get `seconds` each."""
    samples: dict[str, list[float]] = {engine: [] for engine in runs}
    for _ in range(TURNS):
        for engine, run in runs.items():
            time.sleep(PAUSE)
            run(feeds)
            deadline = time.perf_counter() + seconds / TURNS
            while (began := time.perf_counter()) < deadline:
                run(feeds)
                samples[engine].append((time.perf_counter() - began) * 1e3)
    return {engine: statistics.median(times) for engine, times in samples.items()}


def find_model(name: str, folder: Path) -> Path | None:
    path = (SHARED / "models" if name in TRAINED else folder) / f"{name}.onnx"
    if name in EXPORTED and not path.exists() and importlib.util.find_spec("torch"):
        subprocess.run([sys.executable, host.ROOT / "bench/workloads.py", folder, name], check=True)
    if not path.exists():
        print(f"{name} is left out: there is no {path}", file=sys.stderr)
    return path if path.exists() else None


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_speeds(models: list[Path], threads: int, seconds: float) -> dict[Path, list[str]]:
    """Returns the engines that ran each model."""
    peers = list(ENGINES)[1:]
    ratios: dict[str, list[float]] = {peer: [] for peer in peers}
    engines = {}
    print()
    print_row(f"Threads: {threads}", *(f"{e}, ms" for e in ENGINES), *(f"Times {p}" for p in peers))
    for model in models:
        feeds = make_feeds(model.stem)
        times = race(open_all(model, threads, feeds), feeds, seconds)
        engines[model] = list(times)
        for peer in times.keys() & peers:
            ratios[peer].append(times[peer] / times["brazen"])
        print_row(
            model.stem,
            *(f"{times[engine]:.3g}" if engine in times else "-" for engine in ENGINES),
            *(f"{ratios[peer][-1]:.2f}" if peer in times else "-" for peer in peers),
        )
    means = [f"{statistics.geometric_mean(each):.2f}" if each else "-" for each in ratios.values()]
    print_row("Geometric mean", *[""] * len(ENGINES), *means)
    return engines


def print_starts(engines: dict[Path, list[str]], threads: int) -> None:
    print()
    print_row("First result", *(f"{engine}, {unit}" for unit in ("ms", "MB") for engine in ENGINES))
    for model, able in engines.items():
        starts = {engine: start_afresh(engine, model, threads) for engine in able}
        cells = (f"{starts[e][part]:.0f}" if e in able else "-" for part in (0, 1) for e in ENGINES)
        print_row(model.stem, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(TRAINED | EXPORTED))
    parser.add_argument("--models", type=Path, default=host.BUILD / "models", metavar="DIR")
    parser.add_argument("--seconds", type=float, default=0.6, help="for each engine and row")
    arguments = parser.parse_args()
    names = arguments.names or list(TRAINED | EXPORTED)
    if unknown := set(names) - set(TRAINED | EXPORTED):
        parser.error(f"there is no model '{min(unknown)}'; choose one that --help lists")
    models = [path for name in names if (path := find_model(name, arguments.models))]
    cores = len(os.sched_getaffinity(0))
    print(", ".join(f"{name} {importlib.import_module(name).__version__}" for name in ENGINES))
    for threads in sorted({1, cores}):
        engines = print_speeds(models, threads, arguments.seconds)
    print_starts(engines, cores)


if __name__ == "__main__":
    main()
