"""Text to tokens and back, and chat templates, with the calls of onnxruntime-genai."""

from __future__ import annotations

import ctypes
import json
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from ctypes import POINTER, byref, c_int32, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from brazen._engine import destroy_with
from brazen._library import (
    FilePath,
    InvalidArgumentError,
    InvalidModelError,
    encode,
    encode_path,
    library,
)
from brazen.genai._model import Config, Model

_SPECIAL_TOKENS, _GENERATION_PROMPT = 1, 2
_FLAGS = {"true": True, "1": True, "false": False, "0": False}

Json = str | Sequence[Mapping[str, Any]]


def _text_of(function: Callable[..., None], *arguments: object) -> str:
    text, size = c_void_p(), c_size_t()
    function(*arguments, byref(text), byref(size))
    return ctypes.string_at(text, size.value).decode()


def _parsed(value: Json, name: str) -> Any:
    try:
        return json.loads(value.removeprefix("\ufeff")) if isinstance(value, str) else value
    except ValueError as error:
        raise InvalidArgumentError(f"the {name} are no JSON ({error}); mend them") from None


class TokenizerStream:
    """Decodes one token at a time, and holds back a character until it is whole."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._handle = c_void_p()
        library.brazen_text_stream_create(
            tokenizer._handle, tokenizer._decoding_flags, byref(self._handle)
        )
        destroy_with(self, library.brazen_text_stream_destroy, self._handle, tokenizer)
        self._lock = threading.Lock()

    def decode(self, token: int) -> str:
        """Return the text that a token completes. -1 gives the rest, and starts a new text."""
        with self._lock:
            return _text_of(library.brazen_text_stream_decode, self._handle, int(token))


class Tokenizer:
    """The tokenizer of a model, or of a folder."""

    def __init__(self, model: Model | Config | FilePath) -> None:
        self._folder = Path(model if isinstance(model, str | os.PathLike) else model._path)
        self._handle = c_void_p()
        library.brazen_tokenizer_open(encode_path(self._folder), None, byref(self._handle))
        destroy_with(self, library.brazen_tokenizer_destroy, self._handle, None)
        self._lock = threading.Lock()
        self._options = {"add_special_tokens": False, "skip_special_tokens": True}

    def update_options(self, **options: str | bool) -> None:
        """Set `add_special_tokens`, which starts false, or `skip_special_tokens`, which is true."""
        for key, value in options.items():
            if key not in self._options or str(value).lower() not in _FLAGS:
                raise InvalidArgumentError(
                    f"{key}={value!r} is no option; "
                    "set add_special_tokens or skip_special_tokens to true or false"
                )
        self._options |= {key: _FLAGS[str(value).lower()] for key, value in options.items()}

    @property
    def _decoding_flags(self) -> int:
        return 0 if self._options["skip_special_tokens"] else _SPECIAL_TOKENS

    def _configured(self, key: str) -> Any:
        path = self._folder / "genai_config.json"
        try:
            return json.loads(path.read_bytes())["model"][key]
        except (OSError, ValueError, KeyError):
            raise InvalidModelError(f"{path} gives no {key}; convert the model again") from None

    @property
    def bos_token_id(self) -> int:
        return int(self._configured("bos_token_id"))

    @property
    def eos_token_ids(self) -> NDArray[np.int32]:
        return np.array(self._configured("eos_token_id"), np.int32, ndmin=1)

    @property
    def pad_token_id(self) -> int:
        return int(self._configured("pad_token_id"))

    def to_token_id(self, token: str) -> int:
        found = int(library.brazen_tokenizer_id(self._handle, encode(token)))
        if found < 0:
            raise InvalidArgumentError(f"{token!r} is no token; encode it to get several")
        return found

    def encode(self, text: str) -> NDArray[np.int32]:
        data = text.encode(errors="surrogatepass")  # which the library refuses, with its place
        flags = _SPECIAL_TOKENS if self._options["add_special_tokens"] else 0
        ids, count = POINTER(c_int32)(), c_size_t()
        with self._lock:
            library.brazen_tokenizer_encode(
                self._handle, data, len(data), flags, byref(ids), byref(count)
            )
            return np.frombuffer(ctypes.string_at(ids, 4 * count.value), np.int32).copy()

    def encode_batch(self, texts: Iterable[str]) -> NDArray[np.int32]:
        """Return a row for each text, padded on the right."""
        rows = [self.encode(text) for text in texts]
        batch = np.empty((len(rows), max(map(len, rows), default=0)), np.int32)
        for padded, row in zip(batch, rows, strict=True):
            padded[: len(row)] = row
            if len(row) < len(padded):
                padded[len(row) :] = self.pad_token_id
        return batch

    def decode(self, tokens: ArrayLike) -> str:
        ids = np.ascontiguousarray(tokens, np.int32)
        with self._lock:
            return _text_of(
                library.brazen_tokenizer_decode,
                self._handle,
                ids.ctypes.data,
                ids.size,
                self._decoding_flags,
            )

    def decode_batch(self, tokens: Iterable[ArrayLike]) -> list[str]:
        return [self.decode(row) for row in tokens]

    def create_stream(self) -> TokenizerStream:
        return TokenizerStream(self)

    def apply_chat_template(
        self,
        messages: Json,
        *,
        template_str: str | None = None,
        tools: Json | None = None,
        add_generation_prompt: bool = True,
        **variables: object,
    ) -> str:
        """Render messages and tools, each JSON or a list. Other keywords go to the template."""
        variables["messages"] = _parsed(messages, "messages")
        if tools is not None and tools != "":
            variables["tools"] = _parsed(tools, "tools")
        with self._lock:
            return _text_of(
                library.brazen_tokenizer_render_chat,
                self._handle,
                json.dumps(variables, ensure_ascii=False).encode(errors="surrogatepass"),
                encode(template_str) if template_str else None,
                _GENERATION_PROMPT if add_generation_prompt else 0,
            )
