"""Builds engine files."""

import ctypes
import io
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, overload

from brazen._engine import Engine, EngineOptions
from brazen._library import (
    CProgress,
    CWriter,
    ProgressFunction,
    WriteFunction,
    decode,
    encode,
    library,
)

Path = str | os.PathLike[str]
Progress = Callable[[str, float], object]


class _Build:
    """An exception cancels it at its next callback, and is raised in place of that failure."""

    def __init__(self, engine: Engine, progress: Progress | None) -> None:
        self._engine = engine
        self._progress = progress
        self._file = io.BytesIO()
        self._exception: BaseException | None = None

    def _call(self, function: Callable[..., object] | None, *arguments: object) -> int:
        try:
            if function:
                function(*arguments)
        except BaseException as exception:
            self._exception = exception
        return self._exception is not None

    def _report(self, _: object, stage: bytes, done: float) -> int:
        return self._call(self._progress, decode(stage), done)

    def _write(self, _: object, address: int, size: int) -> int:
        return self._call(self._file.write, (ctypes.c_char * size).from_address(address))

    def _save(self, path: Path | None) -> bytes | None:
        handle, progress = self._engine.handle, CProgress(ProgressFunction(self._report))
        if path is not None:
            library.brazen_engine_save(handle, encode(os.fsencode(path)), progress)
            return None
        library.brazen_engine_write(handle, CWriter(WriteFunction(self._write)), progress)
        return self._file.getvalue()

    def run(self, path: Path | None) -> bytes | None:
        # On this thread, Ctrl-C would be raised on entering a callback, where ctypes drops it.
        with ThreadPoolExecutor(1) as worker:
            try:
                return worker.submit(self._save, path).result()
            except BaseException as exception:
                self._exception = self._exception or exception
                raise self._exception from None


@overload
def build_engine(
    model: Path | bytes, path: Path, *, progress: Progress | None = None, **options: Any
) -> None: ...
@overload
def build_engine(
    model: Path | bytes, path: None = None, *, progress: Progress | None = None, **options: Any
) -> bytes: ...
def build_engine(
    model: Path | bytes,
    path: Path | None = None,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> bytes | None:
    """Write an engine to `path`, or return its bytes. `InferenceSession` opens either.

    `options` are those of brazen.h, such as `precision="fp16"` and `opt_shapes="x:1x3x720x1280"`.
    `progress` receives the stage and the share that is done, on another thread. Raising in it
    cancels the build, and so does Ctrl-C.
    """
    settings = EngineOptions({key: str(value) for key, value in options.items()})
    engine = Engine(model if isinstance(model, bytes) else os.fspath(model), settings)
    return _Build(engine, progress).run(path)
