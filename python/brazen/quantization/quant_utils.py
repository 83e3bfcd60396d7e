"""The types of codes, and the forms of a quantized model."""

import enum
from typing import TYPE_CHECKING, TypeVar

from brazen._library import FilePath, InvalidArgumentError
from brazen._types import element_type

if TYPE_CHECKING:
    from onnx import ModelProto

_Member = TypeVar("_Member", bound="_Named")


class _Named(enum.Enum):
    def __str__(self) -> str:
        return self.name

    @classmethod
    def from_string(cls: type[_Member], name: str) -> _Member:
        if name not in cls.__members__:
            choices = ", ".join(cls.__members__)
            raise InvalidArgumentError(f"{name!r} is no {cls.__name__}; choose one of {choices}")
        return cls[name]

    @classmethod
    def _of(cls: type[_Member], member: object) -> _Member:
        """Also take ONNX Runtime's member of the same name."""
        return cls.from_string(getattr(member, "name", str(member)))


class QuantFormat(_Named):
    QOperator = 0
    QDQ = 1


class QuantType(_Named):
    QInt8 = 0
    QUInt8 = 1
    QFLOAT8E4M3FN = 2
    QInt16 = 3
    QUInt16 = 4
    QInt4 = 5
    QUInt4 = 6

    @property
    def _dtype_name(self) -> str:
        return "float8_e4m3fn" if self is QuantType.QFLOAT8E4M3FN else self.name[1:].lower()

    @property
    def tensor_type(self) -> int:
        """Its number in ONNX."""
        return element_type(self._dtype_name).number


def load_model_with_shape_infer(model_path: FilePath) -> "ModelProto":
    """Needs the onnx package. The quantizers need no shapes, and are faster with the path."""
    import onnx

    return onnx.load(model_path)
