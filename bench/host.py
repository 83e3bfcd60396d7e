"""What the benchmarks share that load the library in BRAZEN_BUILD, and measure memory."""

import ctypes
import os
import sys
import threading
from pathlib import Path

from harness import BUILD as BUILD
from harness import ROOT as ROOT

os.environ.setdefault("BRAZEN_LIBRARY", str(BUILD / "libbrazen.so"))
sys.path.insert(0, str(ROOT / "python"))

import brazen as brazen


def open_session(model: Path, verbose: bool = False, **settings: str) -> brazen.InferenceSession:
    options = brazen.SessionOptions(log_severity_level=0 if verbose else 2)
    return brazen.InferenceSession(model, options, [("BrazenExecutionProvider", settings)])


def start_gpu() -> None:
    """Makes the CUDA context."""
    if brazen.get_device() != "GPU":
        raise RuntimeError("there is no usable GPU; run this on a machine with one")


def free_gpu_megabytes() -> float:
    driver = ctypes.CDLL("libcuda.so.1")
    context, free, total = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxPushCurrent_v2(context)
    driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    driver.cuDevicePrimaryCtxRelease_v2(0)
    return free.value / 1e6


def private_megabytes() -> float:
    """The resident memory of this process, but for mapped files."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return sum(int(fields[name].split()[0]) for name in ("RssAnon", "RssShmem")) * 1024 / 1e6


class PeakMemory:
    """Samples private memory every 2 ms during a `with`, and gives the peak over that before."""

    def __enter__(self) -> "PeakMemory":
        self.megabytes, self._before, self._done = 0.0, private_megabytes(), threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._done.wait(0.002):
            self.megabytes = max(self.megabytes, private_megabytes() - self._before)
