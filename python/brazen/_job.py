"""Long calls of the library, which report their progress and can be cancelled."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from brazen._library import CProgress, ProgressFunction, decode

Progress = Callable[[str, float], object]
_Result = TypeVar("_Result")


class Job:
    """An exception cancels it at its next callback, and is raised in place of that failure."""

    def __init__(self, progress: Progress | None = None) -> None:
        self._progress = progress
        self._exception: BaseException | None = None

    def call(self, function: Callable[..., object] | None, *arguments: object) -> int:
        try:
            if function:
                function(*arguments)
        except BaseException as exception:
            self._exception = exception
        return self._exception is not None

    def _report(self, _: object, stage: bytes, done: float) -> int:
        return self.call(self._progress, decode(stage), done)

    @property
    def progress(self) -> CProgress:
        return CProgress(ProgressFunction(self._report))

    def run(self, work: Callable[[], _Result]) -> _Result:
        # On this thread, Ctrl-C would be raised on entering a callback, where ctypes drops it.
        with ThreadPoolExecutor(1) as worker:
            try:
                future = worker.submit(work)
                while not future.done():  # an endless wait misses a signal that comes as it starts
                    wait([future], timeout=0.1)
                return future.result()
            except BaseException as exception:
                self._exception = self._exception or exception
                raise self._exception from None
