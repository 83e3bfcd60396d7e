"""A user's samples, as the library reads them."""

from collections.abc import Iterable, Iterator, Mapping
from ctypes import c_char_p
from typing import Any

import numpy as np

from brazen._engine import EngineOptions
from brazen._job import Job
from brazen._library import CSample, CSamples, CTensor, InvalidArgumentError, ReadFunction, encode
from brazen._providers import Providers, choose
from brazen._tensor import Tensor
from brazen.quantization.calibrate import CalibrationDataReader

Feed = Mapping[str, Any]
Reader = CalibrationDataReader | Iterable[Feed]


def read_feeds(reader: Reader, stride: int | None = None) -> Iterator[Feed]:
    """With a stride, a reader is told each range of samples before it gives them."""
    source: Any = reader
    if not isinstance(reader, CalibrationDataReader):
        if isinstance(reader, Mapping) or not isinstance(reader, Iterable):
            raise InvalidArgumentError(
                f"the samples are a {type(reader).__name__}; give a CalibrationDataReader, or a "
                "list of dictionaries"
            )
        yield from reader
        return
    for start in range(0, len(source), stride) if stride else [0]:
        if stride:
            source.set_range(start_index=start, end_index=min(start + stride, len(source)))
        while (feed := reader.get_next()) is not None and (not isinstance(feed, Mapping) or feed):
            yield feed


def engine_options(providers: Providers | None) -> EngineOptions:
    return EngineOptions(choose(providers, None).settings)


class Samples:
    """A reader gives each sample once, but the library first learns the types from sample 0."""

    def __init__(self, feeds: Iterator[Feed]) -> None:
        self._feeds = feeds
        self._first: Feed | None = None
        self._lent: object = None

    def for_job(self, job: Job) -> CSamples:
        return CSamples(ReadFunction(lambda _, index, place: job.call(self._read, index, place)))

    def _feed(self, index: int) -> Feed:
        if index == 0 and self._first is not None:
            return self._first
        feed = next(self._feeds, {})
        if not isinstance(feed, Mapping):
            raise InvalidArgumentError(
                f"sample {index} is a {type(feed).__name__}; give a dictionary of inputs by name"
            )
        if index == 0:
            self._first = feed
        return feed

    def _read(self, index: int, place: Any) -> None:
        feed = self._feed(index)
        tensors = [Tensor.from_numpy(np.asarray(array)) for array in feed.values()]
        names = (c_char_p * len(feed))(*map(encode, feed))
        listed = (CTensor * len(feed))(*(tensor.to_c() for tensor in tensors))
        self._lent = tensors, names, listed
        place[0] = CSample(names, listed, len(feed))
