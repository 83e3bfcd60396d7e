"""Builds engine files."""

import ctypes
import io
import os
from typing import Any, overload

from brazen._engine import Engine, EngineOptions
from brazen._job import Job, Progress
from brazen._library import CWriter, FilePath, WriteFunction, encode_path, library


def _save(job: Job, engine: Engine, path: FilePath | None) -> bytes | None:
    if path is not None:
        library.brazen_engine_save(engine.handle, encode_path(path), job.progress)
        return None
    file = io.BytesIO()

    def write(_: object, address: int, size: int) -> int:
        return job.call(file.write, (ctypes.c_char * size).from_address(address))

    library.brazen_engine_write(engine.handle, CWriter(WriteFunction(write)), job.progress)
    return file.getvalue()


@overload
def build_engine(
    model: FilePath | bytes, path: FilePath, *, progress: Progress | None = None, **options: Any
) -> None: ...
@overload
def build_engine(
    model: FilePath | bytes, path: None = None, *, progress: Progress | None = None, **options: Any
) -> bytes: ...
def build_engine(
    model: FilePath | bytes,
    path: FilePath | None = None,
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
    job = Job(progress)
    return job.run(lambda: _save(job, engine, path))
