"""What the benchmarks share that needs no library: the command in BRAZEN_BUILD, and tables."""

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("BRAZEN_BUILD") or ROOT / "build").resolve()


def command(*words: object) -> list[str]:
    return [str(word) for word in (BUILD / "brazen", *words)]


def call(*words: object, **settings: Any) -> Any:
    """What the command prints. `settings` are those of `subprocess`."""
    return subprocess.check_output(command(*words), **settings)


def bench(*words: object, **settings: Any) -> Any:
    """The report of `brazen bench`."""
    return json.loads(call("bench", *words, "--json", **settings))


def start_seconds(report: Any) -> float:
    """The time to the first result, without that of the CUDA context."""
    return float(report["first_result_seconds"] - report["context_seconds"])


def frame_rate(upscaler: Path, height: int, width: int, *words: object) -> float:
    """Of the model alone, in float16."""
    shape = f"1x3x{height}x{width}"
    report = bench(upscaler, "--shapes", shape, "--fp16", "--io-type", "fp16", *words)
    return 1e3 / float(report["median_ms"])


def relative_error(actual: Any, expected: Any) -> float:
    return float(np.linalg.norm(actual.astype(np.float32) - expected) / np.linalg.norm(expected))


def parser_of_cases(description: str | None, names: Iterable[str]) -> argparse.ArgumentParser:
    """Takes some of the names, and the folder for `model_folder`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", default=list(names))
    parser.add_argument("--folder", type=Path, help="keeps the models for the next time")
    return parser


@contextlib.contextmanager
def model_folder(given: Path | None) -> Iterator[Path]:
    """The one that is given, or else a temporary one."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = given or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        yield folder


def row(*cells: object) -> None:
    """Prints a row of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(*titles: str) -> None:
    row(*titles)
    print(f"{'|---' * len(titles)}|")
