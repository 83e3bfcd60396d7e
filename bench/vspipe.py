"""Compares the frame rate through vspipe, 4:2:0 in and out, with that of `brazen bench`.

    python bench/vspipe.py [--python PYTHON_WITH_VAPOURSYNTH] [NAME ...]

The frames come from memory and go to a null sink. It prints a Markdown table.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
import workloads

VSPIPE = ["-c", "import vapoursynth; vapoursynth.vspipe()"]

# The frame is noise, as zeros would let the GPU clock higher.
SCRIPT = """
import ctypes, os
from vapoursynth import core, YUV420P8
core.std.LoadPlugin(plugin)
blank = core.std.BlankClip(None, int(width), int(height), YUV420P8, int(frames), keep=True)
noise = blank.get_frame(0).copy()
for plane in range(3):
    size = noise.get_stride(plane) * noise[plane].shape[0]
    ctypes.memmove(noise.get_write_ptr(plane), os.urandom(size), size)
source = core.std.ModifyFrame(blank[0], blank[0], lambda n, f: noise).std.Loop(int(frames))
core.brazen.Model(source, model, num_streams=int(streams)).set_output()
"""


def pipe_rate(python: str, script: Path, **values: object) -> float:
    """As vspipe reports it, which leaves out the reading of the script."""
    flags = [word for name, value in values.items() for word in ("-a", f"{name}={value}")]
    words = [python, *VSPIPE, *flags, "-c", "y4m", str(script), os.devnull]
    log = subprocess.run(words, stderr=subprocess.PIPE, text=True).stderr
    match = re.search(r"Output \d+ frames in .* \(([0-9.]+) fps\)", log)
    if not match:
        sys.exit(log)
    return float(match[1])


def compare(name: str, folder: Path, options: argparse.Namespace) -> None:
    model, (height, width) = folder / f"{name}.onnx", options.size
    workloads.export(name, model)
    own = harness.frame_rate(model, height, width)
    for streams in options.streams:
        rate = pipe_rate(
            options.python,
            folder / "upscale.vpy",
            plugin=harness.BUILD / "libbrazen_vapoursynth.so",
            model=model,
            width=width,
            height=height,
            frames=int(own * options.seconds) + 1,
            streams=streams,
        )
        print(
            f"| {name} | {streams or 'default'} | {own:.1f} | {rate:.1f} | {rate / own:.0%} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["compact-1080p", "span-1080p"])
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--size", nargs=2, type=int, default=[1080, 1920], metavar=("H", "W"))
    parser.add_argument("--streams", nargs="+", type=int, default=[0, 1], help="0 is the default")
    parser.add_argument("--seconds", type=float, default=2.0)
    options = parser.parse_args()
    harness.heading("Network", "num_streams", "bench, fps", "vspipe, fps", "Share")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CONFIG_HOME"] = folder  # for vspipe's note of which Python it embeds
        subprocess.run(
            [options.python, "-m", "vapoursynth", "config"], check=True, stdout=subprocess.DEVNULL
        )
        Path(folder, "upscale.vpy").write_text(SCRIPT)
        for name in options.names:
            compare(name, Path(folder), options)


if __name__ == "__main__":
    main()
