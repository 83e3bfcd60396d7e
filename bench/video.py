"""Times `brazen upscale` on 4:2:0 y4m, from memory to a null sink, against `brazen bench`.

    python bench/video.py [NAME ...]

It prints a Markdown table, the kernels that convert colours, and the memory in use over a long
video. It exits 1 if the default number of streams gives under 90% of the engine's own frame rate.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import harness
import workloads

COLUMNS = "Network | Streams | fps | Engine, fps | Share | Read, ms | In a stream, ms | Write, ms"
LEAST_SHARE = 0.9


def header(width: int, height: int) -> bytes:
    return f"YUV4MPEG2 W{width} H{height} F24:1 Ip A1:1 C420mpeg2\n".encode()


def noise_frame(width: int, height: int) -> bytes:
    """Noise, as `brazen bench` has: a GPU runs faster on flat frames."""
    samples = np.random.default_rng(0).integers(16, 236, width * height * 3 // 2, np.uint8)
    return b"FRAME\n" + samples.tobytes()


def video_in_memory(width: int, height: int, frames: int) -> int:
    video, frame = os.memfd_create("video"), noise_frame(width, height)
    os.write(video, header(width, height))
    for _ in range(frames):
        os.write(video, frame)
    return video


def upscaling(model: Path, options: argparse.Namespace) -> list[str]:
    return harness.command("upscale", "--device", options.device, "--model", model, "-", os.devnull)


def upscale(command: list[str], video: int) -> str:
    """Returns what the command said."""
    os.lseek(video, 0, os.SEEK_SET)
    result = subprocess.run(command, stdin=video, stderr=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stderr


def compare(model: Path, video: int, options: argparse.Namespace) -> tuple[float, list[str]]:
    """Prints rows, and returns the default's share and its kernels that convert colours."""
    size = options.height, options.width
    engine = harness.frame_rate(model, *size, "--device", options.device, "--seconds", 2)
    command = [*upscaling(model, options), "--verbose"]
    reports = [upscale([*command, "--profile"], video)]
    reports += [upscale([*command, "--streams", streams], video) for streams in options.streams]
    rates = [float(re.findall(r"([\d.]+) fps", report)[-1]) for report in reports]
    for report, rate in zip(reports, rates, strict=True):
        (times,) = re.findall(r"a frame takes (.*)", report)
        reading, working, streams, writing = re.findall(r"[\d.]+", times)
        print(
            f"| {model.stem} | {streams} | {rate:.1f} | {engine:.1f} | {rate / engine:.1%} "
            f"| {reading} | {working} | {writing} |",
            flush=True,
        )
    lines = reports[0].splitlines()
    kernels = [line[:110] for line in lines if re.search(r"pack_frame| map |^ +all ", line)]
    return rates[0] / engine, [f"{model.stem}:", *kernels]


def print_memory(model: Path, options: argparse.Namespace) -> None:
    """The frames are so small that the pipe holds few of a thousand, and a write waits for them."""
    frame = noise_frame(*options.small)
    with subprocess.Popen(
        upscaling(model, options), stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        assert process.stdin
        process.stdin.write(header(*options.small))
        for count in range(1, options.long + 1):
            process.stdin.write(frame)
            if count in (options.long // 10, options.long):
                status = Path(f"/proc/{process.pid}/status").read_text()
                host = int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1e3
                free, total = torch.cuda.mem_get_info() if options.device != "cpu" else (0, 0)
                print(f"frame {count}: host {host:.1f} MB, GPU {(total - free) / 1e6:.1f} MB")
    if process.returncode:
        sys.exit("the long video failed")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["compact-1080p", "span-1080p"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--width", type=int, default=1920)
    parser.add_argument("--height", type=int, default=1080)
    parser.add_argument("--frames", type=int, default=600)
    parser.add_argument("--streams", nargs="*", default=["2"], help="to try beside the default")
    parser.add_argument("--long", type=int, default=10_000, help="frames, for the memory")
    parser.add_argument("--small", type=int, nargs=2, default=[160, 96], help="their size")
    options = parser.parse_args()
    video = video_in_memory(options.width, options.height, options.frames)
    harness.heading(*COLUMNS.split(" | "))
    with tempfile.TemporaryDirectory() as folder:
        models = [Path(folder) / f"{name}.onnx" for name in options.names]
        for model in models:
            workloads.export(model.stem, model)
        results = [compare(model, video, options) for model in models]
        print("", *(line for _, kernels in results for line in kernels), "", sep="\n")
        print_memory(models[0], options)
    return 0 if all(share >= LEAST_SHARE for share, _ in results) else 1


if __name__ == "__main__":
    sys.exit(main())
