"""Plans a model for a GPU that need not be there, by default an H100, with `compile_tactics`."""

import subprocess

import onnx
import pytest

from environment import BUILD, SANITIZED, without_stand_in

PROGRAM = BUILD / "compile_tactics"
needs_planner = pytest.mark.skipif(not PROGRAM.exists(), reason="compile_tactics is not built")


def plan_schedule(model, feeds, folder, *options):
    """A line for each kernel, which starts with its tactic, and one on the memory between them."""
    if not PROGRAM.exists():
        pytest.skip(needs_planner.kwargs["reason"])
    onnx.save(model, folder / "planned.onnx")
    shapes = ["x".join(map(str, array.shape)) for array in feeds.values()]
    words = [PROGRAM, *options, "--schedule", folder / "planned.onnx", *shapes]
    return subprocess.check_output(words, text=True).splitlines()


def plan_tactics(model, feeds, folder, options=("--fp16",)):
    return [line.split()[0] for line in plan_schedule(model, feeds, folder, *options)[:-1]]


def compile_tactics(*words):
    """Gives the names of the tactics that it has compiled, or listed."""
    if SANITIZED and not {"--list", "--dry-run"} & set(words):
        pytest.skip("the sanitizers see nothing of NVRTC, and the dry runs reach all of ours")
    process = subprocess.run(
        [PROGRAM, *map(str, words)],
        env=without_stand_in(),
        capture_output=True,
        text=True,
        check=False,
    )
    if "no NVRTC" in process.stderr:
        pytest.skip("NVRTC is not installed")
    assert process.returncode == 0, process.stderr
    return {line.split()[0] for line in process.stdout.splitlines()}
