"""Engines and contexts of the C API, as objects that free themselves."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import logging
import weakref
from collections.abc import Callable, Iterator, Mapping
from ctypes import POINTER, byref, c_char_p, c_size_t, c_void_p
from typing import Any

from brazen._library import (
    CUDA,
    HOST,
    PORT_SEQUENCE,
    CLogger,
    CTensor,
    InvalidArgumentError,
    LogFunction,
    decode,
    encode,
    encode_path,
    library,
)
from brazen._tensor import Array, Tensor
from brazen._types import BY_NUMBER, ElementType

# By brazen_severity: ONNX Runtime's severity, and Python's level.
_SEVERITIES = ((0, logging.DEBUG), (2, logging.WARNING), (2, logging.WARNING))
_default_severity = 2


def set_default_logger_severity(severity: int) -> None:
    """Set the least severity that sessions log: 0 is verbose, 2 warnings, 3 and 4 nothing."""
    global _default_severity
    _default_severity = severity


def _log(least_plus_one: int | None, severity: int, message: bytes) -> None:
    rank, level = _SEVERITIES[severity]
    if rank >= (least_plus_one - 1 if least_plus_one else _default_severity):
        logging.getLogger("brazen").log(level, "%s", message.decode(errors="replace"))


_LOG_FUNCTION = LogFunction(_log)


def destroy_with(owner: object, destroy: Callable[..., None], handle: c_void_p, kept: Any) -> None:
    """Destroy a handle when its owner goes, and let go of `kept` only afterwards."""
    finalizer = weakref.finalize(owner, lambda _: destroy(handle), kept)
    finalizer.atexit = False  # a daemon thread may still be running the model


Profile = dict[str, tuple[tuple[int, ...], ...]]


@dataclasses.dataclass(frozen=True)
class Port:
    name: str
    type: ElementType | None
    flags: int
    shape: tuple[int | str | None, ...]

    @property
    def is_sequence(self) -> bool:
        return bool(self.flags & PORT_SEQUENCE)


@dataclasses.dataclass
class EngineOptions:
    settings: dict[str, str]  # for brazen_options_set
    lent_files: Mapping[str, Array] = dataclasses.field(default_factory=dict)
    log_severity: int = -1


@contextlib.contextmanager
def open_options(options: EngineOptions) -> Iterator[c_void_p]:
    handle = c_void_p()
    library.brazen_options_create(None, byref(handle))
    try:
        logger = CLogger(_LOG_FUNCTION, max(options.log_severity + 1, 0))
        library.brazen_options_set_logger(handle, logger)
        for key, value in options.settings.items():
            library.brazen_options_set(handle, encode(key), encode(value))
        for name, data in options.lent_files.items():
            library.brazen_options_lend_file(handle, encode(name), data.ctypes.data, data.size)
        yield handle
    finally:
        library.brazen_options_destroy(handle)


class Engine:
    def __init__(self, model: str | bytes, options: EngineOptions) -> None:
        """`model` is a path, or the bytes of an ONNX or engine file."""
        self.handle = c_void_p()
        with open_options(options) as c_options:
            if isinstance(model, bytes):
                library.brazen_engine_open_memory(model, len(model), c_options, byref(self.handle))
            else:
                path = encode_path(model)
                library.brazen_engine_open(path, c_options, byref(self.handle))
        kept = (model, dict(options.lent_files))
        destroy_with(self, library.brazen_engine_destroy, self.handle, kept)
        self.inputs = {port.name: port for port in self._ports(library.brazen_engine_input)}
        self.outputs = list(self._ports(library.brazen_engine_output))
        ordinal = self.property("device").partition(":")[2]
        self.gpu = int(ordinal) if ordinal else None

    def _ports(self, port_at: Callable[..., Any]) -> Iterator[Port]:
        for index in itertools.count():
            if not (pointer := port_at(self.handle, index)):
                return
            port = pointer.contents
            shape = tuple(
                port.shape[axis] if port.shape[axis] >= 0 else decode(port.dimensions[axis]) or None
                for axis in range(port.rank)
            )
            yield Port(decode(port.name), BY_NUMBER.get(port.type), port.flags, shape)

    def profiles(self) -> Iterator[Profile]:
        for number in itertools.count():
            if not library.brazen_engine_range(self.handle, number, 0):
                return
            ranges = {
                name: library.brazen_engine_range(self.handle, number, index).contents
                for index, name in enumerate(self.inputs)
            }
            yield {
                name: tuple(tuple(bound[: each.rank]) for bound in (each.min, each.opt, each.max))
                for name, each in ranges.items()
                if each.rank >= 0
            }

    def property(self, key: str) -> str:
        return decode(library.brazen_engine_property(self.handle, encode(key)))

    def metadata(self) -> dict[str, str]:
        entries, value = {}, c_char_p()
        for index in itertools.count():
            if (key := library.brazen_engine_metadata(self.handle, index, byref(value))) is None:
                break
            entries[decode(key)] = decode(value.value)
        return entries


class Context:
    def __init__(self, engine: Engine, stream: int = 0) -> None:
        self._gpu = engine.gpu
        self._handle = c_void_p()
        library.brazen_context_create(engine.handle, stream, byref(self._handle))
        destroy_with(self, library.brazen_context_destroy, self._handle, engine)
        self._bound_inputs: set[str] = set()
        self._bound_outputs: set[str] = set()

    def _to_c(self, name: str, tensor: Tensor) -> CTensor:
        if tensor.gpu is not None and self._gpu not in (None, tensor.gpu):
            raise InvalidArgumentError(
                f"'{name}' is on GPU {tensor.gpu}, but the session is on GPU {self._gpu}; move it"
            )
        return tensor.to_c()

    def run(self, inputs: Mapping[str, list[Tensor]], outputs: Mapping[str, Tensor]) -> None:
        """Run with these bindings, and with none of an earlier run."""
        for name in self._bound_inputs - inputs.keys():
            library.brazen_context_bind_input(self._handle, encode(name), None, 0)
            self._bound_inputs.remove(name)
        for name in self._bound_outputs - outputs.keys():
            library.brazen_context_bind_output(self._handle, encode(name), None)
            self._bound_outputs.remove(name)
        for name, tensors in inputs.items():
            items = (CTensor * len(tensors))(*[self._to_c(name, tensor) for tensor in tensors])
            library.brazen_context_bind_input(self._handle, encode(name), items, len(tensors))
            self._bound_inputs.add(name)
        for name, tensor in outputs.items():
            library.brazen_context_bind_output(self._handle, encode(name), self._to_c(name, tensor))
            self._bound_outputs.add(name)
        library.brazen_context_run(self._handle)

    def output(self, name: str, *, on_gpu: bool = False) -> list[Tensor] | None:
        """The tensors of an output, valid until the next run; None for an absent optional."""
        tensors, count = POINTER(CTensor)(), c_size_t()
        memory, gpu = (CUDA, self._gpu) if on_gpu else (HOST, None)
        library.brazen_context_output(
            self._handle, encode(name), memory, byref(tensors), byref(count)
        )
        if not tensors:
            return None
        return [Tensor.from_c(tensors[index], gpu) for index in range(count.value)]


class ContextPool:
    """As many contexts as have been needed at once. Any thread may call it."""

    def __init__(self, engine: Engine, stream: int) -> None:
        self.engine = engine
        self.stream = stream
        self._idle: list[Context] = []

    def take(self) -> Context:
        # The most recent one has the plans that are likeliest to serve.
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        return Context(self.engine, self.stream)

    def give_back(self, context: Context) -> None:
        self._idle.append(context)


class Lease:
    """Keeps a context out of its pool, and so its outputs valid, for as long as it lives."""

    def __init__(self, pool: ContextPool) -> None:
        self.context = pool.take()
        weakref.finalize(self, pool.give_back, self.context).atexit = False
