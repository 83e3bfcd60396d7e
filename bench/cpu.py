"""Times the CPU backend against ONNX Runtime, and against the other peers that are installed.

    python bench/cpu.py [NAME...] [--models DIR] [--seconds S] [--llama-bench COMMAND]...

The peers are OpenVINO, onnxruntime-genai and llama.cpp. bench/cpu_models.py makes the models.
"""

import argparse
import importlib
import importlib.util
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import cpu_decoding
import host
from cpu_models import LARGE, SHAPES, Feeds, find, make_feeds

Run = Callable[[Feeds], list[Any]]
Opener = Callable[[Path, int, Feeds], Run]

NAMES = [*SHAPES, "decoding", "avx2"]
TURNS = 4
STARTS = 3
PAUSE = 0.06  # seconds in which the threads of the last turn stop spinning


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
    """The engines that run the model, each of which must give what ONNX Runtime gives.

    In int8, a last bit can move a code and all that follows it. There, an engine must instead stay
    about as near to the fp32 model as ONNX Runtime does.
    """
    runs = {"onnxruntime": open_onnxruntime(model, threads, feeds)}
    exact = model.with_stem(model.stem.removesuffix("-int8"))
    judge = runs["onnxruntime"] if exact == model else open_onnxruntime(exact, threads, feeds)
    expected = np.concatenate(judge(feeds), None)

    def error_of(run: Run) -> float:
        difference = np.concatenate(run(feeds), None) - expected
        return float(np.linalg.norm(difference) / np.linalg.norm(expected))

    most = max(1e-3, 1.25 * error_of(runs["onnxruntime"]))
    for engine in ENGINES.keys() - runs.keys():
        try:
            run = ENGINES[engine](model, threads, feeds)
            if not error_of(run) <= most:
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


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def print_speeds(models: list[Path], threads: int, seconds: float) -> dict[Path, list[str]]:
    """Returns the engines that ran each model."""
    peers = list(ENGINES)[1:]
    ratios: dict[str, list[float]] = {peer: [] for peer in peers}
    engines = {}
    print_heading(
        f"Threads: {threads}", *(f"{e}, ms" for e in ENGINES), *(f"Times {p}" for p in peers)
    )
    for model in models:
        feeds = make_feeds(model.stem)
        times = race(open_all(model, threads, feeds), feeds, seconds)
        engines[model] = list(times)
        gains = {peer: times[peer] / times["brazen"] for peer in times.keys() & peers}
        for peer in () if model.stem.endswith("int8") else gains:
            ratios[peer].append(gains[peer])
        print_row(
            model.stem,
            *(f"{times[engine]:.3g}" if engine in times else "-" for engine in ENGINES),
            *(f"{gains[peer]:.2f}" if peer in gains else "-" for peer in peers),
        )
    means = [f"{statistics.geometric_mean(each):.2f}" if each else "-" for each in ratios.values()]
    print_row("Geometric mean in fp32", *[""] * len(ENGINES), *means)
    return engines


def print_starts(engines: dict[Path, list[str]], threads: int) -> None:
    """The medians of several starts, each in a new process. The engines take turns."""
    print_heading(
        "First result", *(f"{engine}, {unit}" for unit in ("ms", "MB") for engine in ENGINES)
    )
    for model, able in engines.items():
        turns = [[start_afresh(engine, model, threads) for engine in able] for _ in range(STARTS)]
        starts = dict(zip(able, np.median(turns, axis=0), strict=True))
        cells = (f"{starts[e][part]:.0f}" if e in able else "-" for part in (0, 1) for e in ENGINES)
        print_row(model.stem, *cells)


def print_decoding(folder: Path, counts: list[int], llama_commands: list[str]) -> None:
    print_heading(
        "Decoding SmolLM2-135M in 4 bits", "Threads", "Tokens a second", "brazen is, times"
    )
    for threads in counts:
        rates = cpu_decoding.race(folder, threads, llama_commands)
        for engine, rate in rates.items():
            print_row(engine, threads, f"{rate:.0f}", f"{rates['brazen'] / rate:.2f}")


def print_share_of_peak(folder: Path) -> None:
    """The best of several turns on one thread, for the matmul and for bare multiply-adds alike."""
    command = [str(host.BUILD / "bench_microkernels"), "peak"]
    model = find("matmul.onnx", folder)
    if (
        not model
        or not Path(command[0]).exists()
        or subprocess.call(command, stdout=subprocess.DEVNULL)
    ):
        print("avx2 is left out: it needs AVX2, and a build with BRAZEN_TESTS", file=sys.stderr)
        return
    feeds = {"a": np.random.default_rng(0).random((LARGE, LARGE), np.float32)}
    with mock.patch.dict(os.environ, BRAZEN_CPU_LEVEL="avx2"):
        run = open_brazen(model, 1, feeds)
    peak = rate = 0.0
    for _ in range(2 * TURNS):
        peak = max(peak, float(subprocess.check_output(command)))
        rate = max(rate, 2e-9 * LARGE**3 / timeit.timeit(lambda: run(feeds), number=1))
    print(f"\nA matmul of {LARGE} with AVX2: {rate:.0f} GFLOP/s, {rate / peak:.0%} of {peak:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--models", type=Path, default=host.BUILD / "models", metavar="DIR")
    parser.add_argument("--seconds", type=float, default=0.6, help="for each engine and row")
    parser.add_argument(
        "--llama-bench", action="append", metavar="COMMAND", help="one for each build of llama.cpp"
    )
    arguments = parser.parse_args()
    names = arguments.names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"there is no model '{min(unknown)}'; choose one that --help lists")
    paths = [find(f"{name}.onnx", arguments.models) for name in names if name in SHAPES]
    counts = sorted({1, len(os.sched_getaffinity(0))})
    print(", ".join(f"{name} {importlib.import_module(name).__version__}" for name in ENGINES))
    if models := list(filter(None, paths)):
        for threads in counts:
            engines = print_speeds(models, threads, arguments.seconds)
        print_starts(engines, counts[-1])
    if "decoding" in names:
        commands = arguments.llama_bench or list(filter(None, [shutil.which("llama-bench")]))
        print_decoding(arguments.models, counts, commands)
    if "avx2" in names:
        print_share_of_peak(arguments.models)


if __name__ == "__main__":
    main()
