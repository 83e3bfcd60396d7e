"""How static quantization gets its samples, and chooses ranges from them."""

import abc
from collections.abc import Mapping
from typing import Any

from brazen.quantization.quant_utils import _Named


class CalibrationMethod(_Named):
    MinMax = 0
    Entropy = 1
    Percentile = 2
    Distribution = 3


class CalibrationDataReader(abc.ABC):
    """Any object with `get_next` serves as one."""

    @abc.abstractmethod
    def get_next(self) -> Mapping[str, Any] | None:
        """The inputs of the next run by name, or None at the end."""

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        serves = cls is CalibrationDataReader and callable(getattr(other, "get_next", None))
        return serves or NotImplemented

    def __iter__(self) -> "CalibrationDataReader":
        return self

    def __next__(self) -> Mapping[str, Any]:
        feed = self.get_next()
        if feed is None:
            raise StopIteration
        return feed
