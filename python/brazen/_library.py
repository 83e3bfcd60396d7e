"""brazen.h, declared for ctypes. Every call releases the GIL, and a failed one raises."""

import ctypes
import os
import sys
from collections.abc import Iterable
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

WINDOWS = sys.platform == "win32"
LIBRARY_FILE, PROGRAM_FILE = ("{}.dll", "{}.exe") if WINDOWS else ("lib{}.so", "{}")
_OWN_FILE = LIBRARY_FILE.format("brazen")
LIBRARY_PATH = Path(os.environ.get("BRAZEN_LIBRARY") or Path(__file__).with_name(_OWN_FILE))
FilePath = str | os.PathLike[str]

HOST, CUDA = 1, 2
PORT_SEQUENCE, PORT_OPTIONAL, PORT_HAS_DEFAULT = 1, 2, 4


class Error(RuntimeError):
    """A failure of brazen. The message gives the cause and the remedy."""


class InvalidArgumentError(Error, ValueError):
    """An option, a name or a tensor does not suit the model."""


class InvalidModelError(Error):
    """The model is damaged, or contradicts itself or the shapes of its inputs."""


class UnsupportedError(Error):
    """The model needs something that brazen lacks."""


class OutOfMemoryError(Error, MemoryError):
    """The host or the GPU has too little memory."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class DeviceError(Error):
    """The GPU, its driver or NVRTC is missing, or has failed."""


_ERRORS: dict[int, type[Error]] = {
    1: InvalidArgumentError,
    2: InvalidModelError,
    3: UnsupportedError,
    4: OutOfMemoryError,
    5: FileError,
    6: DeviceError,
}


class CTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("memory", c_int),
        ("type", c_int),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
    )


class CPort(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int),
        ("flags", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("dimensions", POINTER(c_char_p)),
    )


LogFunction = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_char_p)


class CLogger(ctypes.Structure):
    _fields_ = (("write", LogFunction), ("self", c_void_p))


class CRange(ctypes.Structure):
    _fields_ = (
        ("rank", c_int32),
        ("min", POINTER(c_int64)),
        ("opt", POINTER(c_int64)),
        ("max", POINTER(c_int64)),
    )


ProgressFunction = ctypes.CFUNCTYPE(c_int, c_void_p, c_char_p, ctypes.c_double)
WriteFunction = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)


class CProgress(ctypes.Structure):
    _fields_ = (("report", ProgressFunction), ("self", c_void_p))


class CWriter(ctypes.Structure):
    _fields_ = (("write", WriteFunction), ("self", c_void_p))


class CSample(ctypes.Structure):
    _fields_ = (("names", POINTER(c_char_p)), ("tensors", POINTER(CTensor)), ("count", c_size_t))


class CLayerError(ctypes.Structure):
    _fields_ = (
        ("node", c_char_p),
        ("type", c_char_p),
        ("output", c_char_p),
        ("own", ctypes.c_double),
        ("accumulated", ctypes.c_double),
    )


ReadFunction = ctypes.CFUNCTYPE(c_int, c_void_p, c_size_t, POINTER(CSample))
LayerFunction = ctypes.CFUNCTYPE(None, c_void_p, POINTER(CLayerError))


class CSamples(ctypes.Structure):
    _fields_ = (("read", ReadFunction), ("self", c_void_p), ("expected", c_size_t))


class CLayerReport(ctypes.Structure):
    _fields_ = (("write", LayerFunction), ("self", c_void_p))


def decode(text: bytes | None) -> str:
    """Decode text from a model so that `encode` gives the same bytes, even if they are no UTF-8."""
    return (text or b"").decode(errors="surrogateescape")


def encode(text: str | bytes) -> bytes:
    data = text if isinstance(text, bytes) else text.encode(errors="surrogateescape")
    if b"\0" in data:
        raise InvalidArgumentError(f"{text!r} holds a zero byte; remove it")
    return data


def encode_path(path: FilePath) -> bytes:
    return encode(os.fsencode(path))


def word_list(words: Iterable[str | bytes]) -> Any:
    """An array of C strings that ends in null."""
    encoded = [*map(encode, words)]
    return (c_char_p * (len(encoded) + 1))(*encoded)


def _check(status: int | None, *_: object) -> None:
    if status:
        kind = _ERRORS.get(library.brazen_status_code(status), Error)
        message = library.brazen_status_message(status).decode(errors="replace")
        library.brazen_status_destroy(status)
        raise kind(message)


_STATUS = object()
_HANDLE, _NEW_HANDLE, _TENSORS = c_void_p, POINTER(c_void_p), POINTER(CTensor)
_RESULT = c_void_p, POINTER(c_size_t)  # where a pointer to it goes, and its size
_JOB = _HANDLE, POINTER(CProgress)  # its options, and its progress

# The result, then the parameters.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "status_code": (c_int, _HANDLE),
    "status_message": (c_char_p, _HANDLE),
    "status_destroy": (None, _HANDLE),
    "options_create": (_STATUS, c_void_p, _NEW_HANDLE),
    "options_destroy": (None, _HANDLE),
    "options_set": (_STATUS, _HANDLE, c_char_p, c_char_p),
    "options_set_logger": (None, _HANDLE, CLogger),
    "options_lend_file": (_STATUS, _HANDLE, c_char_p, c_void_p, c_size_t),
    "engine_open": (_STATUS, c_char_p, _HANDLE, _NEW_HANDLE),
    "engine_open_memory": (_STATUS, c_void_p, c_size_t, _HANDLE, _NEW_HANDLE),
    "engine_destroy": (None, _HANDLE),
    "engine_input": (POINTER(CPort), _HANDLE, c_size_t),
    "engine_output": (POINTER(CPort), _HANDLE, c_size_t),
    "engine_range": (POINTER(CRange), _HANDLE, c_size_t, c_size_t),
    "engine_metadata": (c_char_p, _HANDLE, c_size_t, POINTER(c_char_p)),
    "engine_property": (c_char_p, _HANDLE, c_char_p),
    "engine_save": (_STATUS, _HANDLE, c_char_p, POINTER(CProgress)),
    "engine_write": (_STATUS, _HANDLE, CWriter, POINTER(CProgress)),
    "convert": (_STATUS, *[c_char_p] * 4, POINTER(c_char_p), _HANDLE, POINTER(CProgress)),
    "quantize": (_STATUS, c_char_p, c_char_p, POINTER(c_char_p), POINTER(CSamples), *_JOB),
    "compare_layers": (_STATUS, c_char_p, c_char_p, POINTER(CSamples), CLayerReport, *_JOB),
    "language_model_open": (_STATUS, c_char_p, c_char_p, _HANDLE, _NEW_HANDLE),
    "language_model_destroy": (None, _HANDLE),
    "language_model_property": (c_char_p, _HANDLE, c_char_p),
    "generator_create": (_STATUS, _HANDLE, POINTER(c_char_p), _NEW_HANDLE),
    "generator_destroy": (None, _HANDLE),
    "generator_append": (_STATUS, _HANDLE, c_void_p, POINTER(c_size_t)),
    "generator_next": (_STATUS, _HANDLE, POINTER(c_int32)),
    "generator_is_done": (c_int, _HANDLE),
    "generator_sequence": (c_void_p, _HANDLE, c_size_t, POINTER(c_size_t)),
    "generator_rewind": (_STATUS, _HANDLE, c_size_t),
    "generator_logits": (_STATUS, _HANDLE, POINTER(_TENSORS)),
    "generator_set_logits": (_STATUS, _HANDLE, _TENSORS),
    "generator_output": (_STATUS, _HANDLE, c_char_p, POINTER(_TENSORS)),
    "tokenizer_open": (_STATUS, c_char_p, _HANDLE, _NEW_HANDLE),
    "tokenizer_destroy": (None, _HANDLE),
    "tokenizer_id": (c_int32, _HANDLE, c_char_p),
    "tokenizer_encode": (_STATUS, _HANDLE, c_char_p, c_size_t, c_int32, *_RESULT),
    "tokenizer_decode": (_STATUS, _HANDLE, c_void_p, c_size_t, c_int32, *_RESULT),
    "tokenizer_render_chat": (_STATUS, _HANDLE, c_char_p, c_char_p, c_int32, *_RESULT),
    "text_stream_create": (_STATUS, _HANDLE, c_int32, _NEW_HANDLE),
    "text_stream_destroy": (None, _HANDLE),
    "text_stream_decode": (_STATUS, _HANDLE, c_int32, *_RESULT),
    "context_create": (_STATUS, _HANDLE, c_void_p, _NEW_HANDLE),
    "context_destroy": (None, _HANDLE),
    "context_bind_input": (_STATUS, _HANDLE, c_char_p, _TENSORS, c_size_t),
    "context_bind_output": (_STATUS, _HANDLE, c_char_p, _TENSORS),
    "context_run": (_STATUS, _HANDLE),
    "context_output": (_STATUS, _HANDLE, c_char_p, c_int, POINTER(_TENSORS), POINTER(c_size_t)),
}


def _load() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(str(LIBRARY_PATH))
    except OSError as error:
        raise ImportError(
            f"{error}; install brazen with pip, or name a built {_OWN_FILE} in BRAZEN_LIBRARY"
        ) from None
    for name, (result, *parameters) in _FUNCTIONS.items():
        function = getattr(loaded, f"brazen_{name}")
        function.argtypes = parameters
        function.restype = c_void_p if result is _STATUS else result
        if result is _STATUS:
            function.errcheck = _check
    return loaded


library = _load()
