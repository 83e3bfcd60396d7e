"""Finds the build, the shared files and the GPU, for this process and its children.

BRAZEN_BUILD     the build folder; build/ by default
BRAZEN_SHARED    the folder with models/ and photos/; ../shared by default
BRAZEN_TEST_GPU  `real` demands a real GPU and `none` leaves the GPU out; by default the stand-in is
                 used if it is built, or else a real GPU if there is one
BRAZEN_EMULATOR  a command such as `qemu-aarch64`, under which the C tests, the node tests and
                 `support.run` use the build in BRAZEN_EMULATED_BUILD
"""

import ctypes
import importlib
import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("BRAZEN_BUILD") or ROOT / "build").resolve()
SHARED = Path(os.environ.get("BRAZEN_SHARED") or ROOT.parent / "shared").resolve()
EMULATOR = os.environ.get("BRAZEN_EMULATOR", "").split()
EMULATED_BUILD = Path(os.environ["BRAZEN_EMULATED_BUILD"]).resolve() if EMULATOR else BUILD
STAND_IN = BUILD / "standin"
SANITIZED = "libasan" in os.environ.get("LD_PRELOAD", "")
WINDOWS = sys.platform == "win32"


def built_library(name):
    return BUILD / (f"{name}.dll" if WINDOWS else f"lib{name}.so")


def _load_stand_in():
    for name in ("libcuda.so.1", "libnvrtc.so.13"):
        ctypes.CDLL(str(STAND_IN / name))
    folders = [str(STAND_IN), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))


def without_stand_in():
    """The variables for a child that is to find the machine's own driver and NVRTC."""
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    path = os.pathsep.join(folder for folder in folders if folder != str(STAND_IN))
    return os.environ | {"LD_LIBRARY_PATH": path}


def _choose_gpu():
    choice = os.environ.get("BRAZEN_TEST_GPU")
    if choice == "none":
        return None
    if choice == "real":
        return "real"
    if (STAND_IN / "libcuda.so.1").exists():
        _load_stand_in()
        return "stand-in"
    return "real" if importlib.import_module("brazen").get_device() == "GPU" else None


def _forgo_huge_pages():
    """The kernel merges pages when it likes, and tests of resident memory would see 2 MB leak."""
    set_thp_disable = 41
    ctypes.CDLL(None).prctl(set_thp_disable, *map(ctypes.c_ulong, (1, 0, 0, 0)))


if sys.platform == "linux":
    _forgo_huge_pages()
os.environ.setdefault("BRAZEN_LIBRARY", str(built_library("brazen")))
os.environ.pop("BRAZEN_DEVICE", None)
GPU = _choose_gpu()


def owns_gpu():
    """Whether the GPU's count of free memory is this process's alone."""
    return GPU != "real" or "PYTEST_XDIST_WORKER" not in os.environ
