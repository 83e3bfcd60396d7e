"""Fails each call of a kind in turn, with tests/faults/, and checks what comes of it.

BRAZEN_FAULTS  `calls` fails every call, once and from then on; `places` only the first from each
               place in the code, once. Without it, only the quick tests run, as with `calls`.
"""

import collections
import ctypes
import functools
import gc
import itertools
import mmap
import os
import re
import shutil
import tempfile
import time

import environment

LIBRARY = environment.built_library("faults")
EXTENT = os.environ.get("BRAZEN_FAULTS")
FOREVER = 2**31 - 1
PATIENCE = 5  # seconds

# `message` is what a failure must say. `spans` are how many calls in a row fail.
Kind = collections.namedtuple("Kind", "name number message spans")
MEMORY = Kind(
    "memory", 1, r"(out of|host|GPU|fit in) memory.*; |cannot start a thread; ", (1, FOREVER)
)
ALLOCATOR = Kind("allocator", 2, MEMORY.message, (1, FOREVER))
DRIVER = Kind("driver", 3, r"(driver|NVRTC|memory).*; ", (1,))
DISK = Kind("disk", 4, r"cannot .* '.*': the disk is full; ", (FOREVER,))


class Ledger(ctypes.Structure):
    """`faults_ledger`."""

    _COUNTS = "kind first last calls failures on_host on_device is_context_lost"
    _fields_ = (
        *((name, ctypes.c_int) for name in _COUNTS.split()),
        ("sites", ctypes.c_uint64 * 2**20),
    )

    @classmethod
    def create(cls):
        file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the ledger)
        file.truncate(ctypes.sizeof(cls))
        ledger = cls.from_buffer(mmap.mmap(file.fileno(), 0))
        ledger.file, ledger.path = file, f"/proc/self/fd/{file.fileno()}"
        return ledger

    def arm(self, kind, first=0, span=1):
        self.calls = self.failures = self.is_context_lost = 0
        self.kind, self.first, self.last = kind.number, first, min(first + span - 1, FOREVER)

    def plan(self, kind, seen=None):
        """The failures to try, after a run without any."""
        assert 0 < self.calls <= len(self.sites)
        numbers = range(1, self.calls + 1)
        if seen is None and (EXTENT != "places" or kind is DISK):
            return list(itertools.product(numbers, kind.spans))
        seen = set() if seen is None else seen
        firsts = dict(zip(self.sites[: self.calls][::-1], numbers[::-1], strict=True))
        failures = sorted((firsts[site], 1) for site in firsts.keys() - seen)
        seen.update(firsts)
        return failures


# --- In this process ---


@functools.cache
def _own_ledger():
    return Ledger.create()


def watch(library):
    """Makes a library that is loaded subject to `exhaust`."""
    gc.collect()  # lest earlier garbage go while a scenario is counted
    ctypes.CDLL(LIBRARY).faults_watch(bytes(library), _own_ledger().path.encode())


@functools.cache
def allocator():
    """A `brazen_allocator`, whose calls are of the kind ALLOCATOR."""
    return (ctypes.c_void_p * 2)(ctypes.cast(ctypes.CDLL(LIBRARY).faults_resize, ctypes.c_void_p))


class Attempt:
    """Calls a function. If a fault makes that fail as it should, it ends them and calls again."""

    def __init__(self, kind, folder):
        self.kind, self.folder, self.has_failed = kind, folder, False

    def __call__(self, function, *arguments, **keywords):
        ledger, files = _own_ledger(), files_in(self.folder)
        failures = ledger.failures
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            if ledger.failures == failures or not re.search(self.kind.message, str(error)):
                raise
        assert files_in(self.folder) == files
        ledger.kind, self.has_failed = 0, True
        return function(*arguments, **keywords)


def _held(ledger):
    return {
        "host": ledger.on_host,
        "device": ledger.on_device,
        "files": len(os.listdir("/proc/self/fd")),
    }


def _try(kind, scenario, folder, failure=()):
    ledger, attempt = _own_ledger(), Attempt(kind, folder)
    before = _held(ledger)
    ledger.arm(kind, *failure)
    try:
        scenario(attempt)
    except BaseException:
        print(f"It came of failing {kind.name} at (call, span) {failure}")
        raise
    finally:
        ledger.kind = 0
    if ledger.is_context_lost and not attempt.has_failed:
        del before["device"]  # what was being given back has gone with the context
    deadline = time.monotonic() + PATIENCE
    while leaks := before.items() - _held(ledger).items():  # another thread may still be at it
        assert time.monotonic() < deadline, f"{leaks} leak, after failing {kind.name} at {failure}"
        gc.collect()
        time.sleep(0.01)
    return attempt.has_failed


def exhaust(kind, scenario, folder=None, seen=None):
    """Runs `scenario(attempt)` once for each failure, and returns how many of them surfaced.

    It must check its own results, and keep nothing. A step that fails must leave `folder` as it
    was. With `seen`, a set, it fails only at places that earlier scenarios have not.
    """
    scenario(Attempt(kind, folder))  # which fills the caches
    _try(kind, scenario, folder)
    plan = _own_ledger().plan(kind, seen)
    return sum(_try(kind, scenario, folder, failure) for failure in plan)


# --- In a program ---


def files_in(folder):
    paths = folder.rglob("*") if folder else ()
    return {path: path.read_bytes() for path in paths if path.is_file()}


def restore(folder, files):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for path, content in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)


def each_outcome(kind, call, folder):
    """Yields the process of each failure, and the files that it leaves, after those of a good run.

    `call` is `command_line.call` with its words. Each run finds `folder` as it is now.
    """
    ledger, files = Ledger.create(), files_in(folder)
    preloaded = f"{os.environ.get('LD_PRELOAD', '')} {LIBRARY}"
    variables = {"LD_PRELOAD": preloaded, "BRAZEN_FAULTS_LEDGER": ledger.path}
    # The ledger counts leaks itself, and much faster.
    variables["ASAN_OPTIONS"] = os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0"

    def run(*failure):
        restore(folder, files)
        ledger.on_host = ledger.on_device = 0
        ledger.arm(kind, *failure)
        process = call(variables=variables, pass_fds=[ledger.file.fileno()])
        said = f"failing {kind.name} at {failure}: {process.stderr.decode()}"
        if process.returncode:
            assert (process.returncode, ledger.failures > 0) == (1, True), said
            assert re.search(kind.message, process.stderr.decode()), said
        assert ledger.on_host == 0, said
        assert ledger.on_device == 0 or (ledger.is_context_lost and not process.returncode), said
        return process, files_in(folder)

    with ledger.file:
        yield run()
        for failure in ledger.plan(kind):
            yield run(*failure)
