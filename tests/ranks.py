"""Starts real ranks with Open MPI. A start takes a second, so each does many tasks."""

import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from environment import BUILD, GPU, ROOT, STAND_IN

LAUNCHER = [
    "mpirun",
    "--allow-run-as-root",
    "--oversubscribe",
    "--bind-to",
    "none",
    "--timeout",
    "150",
]
# Shared memory alone, which starts soonest and needs no rights over other processes.
SETTINGS = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "BRAZEN_DEVICE": "cpu",
    "OPENBLAS_NUM_THREADS": "1",
}

needs_mpi = pytest.mark.skipif(
    not shutil.which("mpirun") or not (BUILD / "libbrazen_mpi.so").exists(),
    reason="Open MPI is missing, or was when brazen was built",
)


def nccl_folder():
    """The stand-in's, or that of NVIDIA's wheel."""
    if GPU == "stand-in":
        return STAND_IN / "nccl"
    wheel = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.nccl")
    return Path(wheel.submodule_search_locations[0]) / "lib" if wheel else ""


def mpirun(*commands, variables=None, **options):
    """Runs a rank for each command, which is a list of words."""
    words = [str(word) for command in commands for word in (":", "-n", 1, *command)][1:]
    folders = [os.environ.get("LD_LIBRARY_PATH"), str(nccl_folder())]
    paths = {
        "PYTHONPATH": os.pathsep.join([str(ROOT / "python"), *sys.path]),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders)),
        # Open MPI does not free all that it takes.
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0",
    }
    return subprocess.run(
        [*LAUNCHER, *words],
        **{"input": "", **options},
        env=os.environ | SETTINGS | paths | (variables or {}),
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


def _unpickle(path):
    with open(path, "rb") as file:
        while file.peek():
            yield pickle.load(file)


def launch(folder, tasks, **variables):
    """`tasks` has, for each rank, a list of functions of `rank_worker` with their arguments.

    Gives the finished launcher, and what each rank's tasks gave; for a failure, its message.
    """
    for rank, own in enumerate(tasks):
        (folder / f"tasks{rank}").write_bytes(pickle.dumps(own))
        (folder / f"results{rank}").write_bytes(b"")
        (folder / f"ready{rank}").unlink(missing_ok=True)
    worker = [sys.executable, ROOT / "tests" / "rank_worker.py", folder]
    job = mpirun(*[worker] * len(tasks), variables=variables)
    return job, [list(_unpickle(folder / f"results{rank}")) for rank in range(len(tasks))]


def perform(folder, cases, **variables):
    """`cases` maps names to a task for each rank. Gives the same for their results."""
    job, results = launch(folder, list(zip(*cases.values(), strict=True)), **variables)
    assert job.returncode == 0, job.stderr
    return dict(zip(cases, zip(*results, strict=True), strict=True))
