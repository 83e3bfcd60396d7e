"""Builds engine files."""

import ctypes
import io
import os
from collections.abc import Callable
from typing import Any, overload

from brazen._engine import Engine, EngineOptions
from brazen._library import (
    CProgress,
    CWriter,
    Error,
    ProgressFunction,
    WriteFunction,
    decode,
    encode,
    library,
)

Path = str | os.PathLike[str]
Progress = Callable[[str, float], object]


class _Callbacks:
    """An exception in one stops the build, and is kept to be raised in place of that failure."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress = progress
        self.file = io.BytesIO()
        self.exception: BaseException | None = None

    def _call(self, function: Callable[..., object] | None, *arguments: object) -> int:
        try:
            if function:
                function(*arguments)
        except BaseException as exception:  # KeyboardInterrupt too
            self.exception = exception
        return self.exception is not None

    def report(self, _: object, stage: bytes, done: float) -> int:
        return self._call(self._progress, decode(stage), done)

    def write(self, _: object, address: int, size: int) -> int:
        return self._call(self.file.write, (ctypes.c_char * size).from_address(address))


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
    `progress` receives the stage and the share that is done; raising in it cancels the build.
    """
    settings = EngineOptions({key: str(value) for key, value in options.items()})
    engine = Engine(model if isinstance(model, bytes) else os.fspath(model), settings)
    callbacks = _Callbacks(progress)
    watch = CProgress(ProgressFunction(callbacks.report))
    try:
        if path is not None:
            library.brazen_engine_save(engine.handle, encode(os.fsencode(path)), watch)
            return None
        library.brazen_engine_write(engine.handle, CWriter(WriteFunction(callbacks.write)), watch)
    except Error as error:
        raise callbacks.exception or error from None
    return callbacks.file.getvalue()
