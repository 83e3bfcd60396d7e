"""Runs the targets of libFuzzer that are in a build folder, as docs/fuzzing.md describes."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import environment
import seeds  # isort: split

FINDINGS = environment.ROOT / "tests/fuzz/findings"


class Target(NamedTuple):
    """`sources` are patterns of the files whose short strings make its dictionary."""

    longest_input: int
    short_run: int
    sources: str


TARGETS = {
    "onnx": Target(8192, 10_000, "ops/*.c"),
    "engine": Target(16384, 5_000, "engine/options.c"),
    "tensor": Target(1024, 20_000, "media/npy.c"),
    "media": Target(2048, 20_000, "media/y4m.c media/png.c media/jpeg.c media/picture.c"),
    "checkpoint": Target(8192, 5_000, "llm/*.c"),
    "tokenizer": Target(4096, 10_000, "tokenizer/*.c jinja/*.c"),
    "specs": Target(2048, 5_000, "engine/options.c quantize/[so]*s.c ../cli/trtexec/flags.c"),
}

# With these, neither the clock nor an address has a say in what is tried.
REPEATABLE = ["-seed=1", "-reload=0", "-use_cmp=0", "-use_memmem=0", "-timeout=600"]


def dictionary(target):
    paths = (
        path for part in target.sources.split() for path in environment.ROOT.glob(f"src/{part}")
    )
    words = {word for path in paths for word in re.findall(r'"[\w.:=-]{2,32}"', path.read_text())}
    return "".join(f"{word}\n" for word in sorted(words))


def prepare(build, name):
    """Write a target's seeds and dictionary, and return its command."""
    target, folder = TARGETS[name], build / name
    shutil.rmtree(folder / "seeds", ignore_errors=True)
    (folder / "seeds").mkdir(parents=True)
    paths = sorted(FINDINGS.glob(f"{name}/*"))
    for number, seed in enumerate(getattr(seeds, name)()):
        if len(seed) <= target.longest_input:
            paths.append(folder / "seeds" / str(number))
            paths[-1].write_bytes(seed)
    (folder / "seeds.txt").write_text(",".join(map(str, paths)))
    (folder / "dictionary.txt").write_text(dictionary(target))
    return [
        build / f"fuzz_{name}",
        f"-seed_inputs=@{folder}/seeds.txt",
        f"-dict={folder}/dictionary.txt",
        f"-artifact_prefix={folder}/",
        "-entropic=0",  # with thousands of inputs, that schedule takes longer than they do
        "-mutate_depth=3",
        f"-max_len={target.longest_input}",
    ]


def run(build, name, seconds):
    command = prepare(build, name)
    if seconds:
        (build / name / "corpus").mkdir(exist_ok=True)
        command += [f"-max_total_time={seconds}", "-timeout=60", build / name / "corpus"]
    else:
        command += [*REPEATABLE, f"-runs={TARGETS[name].short_run}"]
    log = build / name / "log.txt"
    with log.open("w") as file:
        is_clean = subprocess.run(command, stderr=file).returncode == 0
    lines = log.read_text(errors="replace").splitlines()
    shown = [line for line in lines if "DONE" in line] if is_clean else lines[-100:]
    print(f"{name}:", "\n".join(shown), flush=True)
    return is_clean


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("targets", nargs="*", default=list(TARGETS))
    parser.add_argument("--seconds", type=int, help="for each; else the short, repeatable run")
    given = parser.parse_args()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = pool.map(lambda name: run(given.build, name, given.seconds), given.targets)
        return 0 if all(list(verdicts)) else 1


if __name__ == "__main__":
    sys.exit(main())
