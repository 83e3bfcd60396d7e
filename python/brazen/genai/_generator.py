"""Generators, and the settings of their search."""

from __future__ import annotations

import json
import numbers
from ctypes import POINTER, byref, c_int32, c_size_t, c_void_p, string_at
from typing import Any

import numpy as np
import numpy.typing as npt

from brazen._engine import destroy_with
from brazen._library import CTensor, InvalidArgumentError, encode, library, word_list
from brazen._tensor import Array, Tensor
from brazen.genai._model import Model

Tokens = npt.NDArray[np.int32]


class GeneratorParams:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._options: dict[str, float] = {}

    def set_search_options(self, **options: float) -> None:
        """Take the keys of docs/generation.md. A generator checks them as it is created."""
        for key, value in options.items():
            if not isinstance(value, numbers.Real | np.bool_):
                raise InvalidArgumentError(f"{key} is {value!r}; give a number, True or False")
        self._options |= options

    def get_search_options(self) -> dict[str, Any]:
        """Those of genai_config.json, with what has been set."""
        return {"batch_size": 1, **(self._model._json.get("search") or {}), **self._options}


def _copy(pointer: Any) -> Array:
    return Tensor.from_c(pointer.contents, None).to_numpy(copy=True)


def _as_tokens(row: Any) -> Tokens:
    given = np.asarray(row)
    tokens = given.astype(np.int32) if given.dtype.kind in "iuf" else None
    if tokens is None or given.ndim != 1 or not np.array_equal(tokens, given):
        raise InvalidArgumentError(
            "these are no tokens; give a list of ids, or one such list for each sequence"
        )
    return tokens


class Generator:
    """A batch of sequences, with their cache. It belongs to one thread at a time."""

    def __init__(self, model: Model, params: GeneratorParams) -> None:
        settings = [f"{key}={json.dumps(float(value))}" for key, value in params._options.items()]
        self._handle = c_void_p()
        library.brazen_generator_create(model._handle, word_list(settings), byref(self._handle))
        destroy_with(self, library.brazen_generator_destroy, self._handle, model)
        self._batch = 1
        while library.brazen_generator_sequence(self._handle, self._batch, byref(c_size_t())):
            self._batch += 1
        self._padding = model._json["model"].get("pad_token_id") or 0
        self._latest = (c_int32 * self._batch)(*[-1] * self._batch)

    def _rows_of(self, tokens: Any) -> list[Tokens]:
        tokens = tokens.as_numpy() if hasattr(tokens, "as_numpy") else tokens
        if len(tokens) and np.ndim(tokens[0]):
            rows = [_as_tokens(row) for row in tokens]
        else:
            rows = np.array_split(_as_tokens(tokens), self._batch)
        is_ragged = len({len(row) for row in rows}) > 1
        if len(rows) != self._batch or (is_ragged and not np.ndim(tokens[0])):
            raise InvalidArgumentError(
                f"these tokens are not for {self._batch} sequences; set batch_size to fit them"
            )
        if self._batch == 1 or is_ragged:
            return rows
        return [row[: np.flatnonzero(row != self._padding).max(initial=0) + 1] for row in rows]

    def append_tokens(self, tokens: Any) -> None:
        """Take a list of ids, or one for each sequence: of any lengths, or padded on the right."""
        rows = self._rows_of(tokens)
        counts, joined = (c_size_t * self._batch)(*map(len, rows)), np.concatenate(rows)
        library.brazen_generator_append(self._handle, joined.ctypes.data, counts)
        self._latest[:] = [int(row[-1]) if len(row) else -1 for row in rows]

    def generate_next_token(self) -> None:
        library.brazen_generator_next(self._handle, self._latest)

    def is_done(self) -> bool:
        return bool(library.brazen_generator_is_done(self._handle))

    def get_next_tokens(self) -> Tokens:
        """The latest token of each sequence; the padding token for one that had ended before."""
        return np.array([self._padding if id < 0 else id for id in self._latest], np.int32)

    def get_sequence(self, index: int) -> Tokens:
        """The prompt and all that followed, without padding or the token that ended it."""
        if not 0 <= index < self._batch:
            raise InvalidArgumentError(f"there is no sequence {index}; give 0 to {self._batch - 1}")
        length = c_size_t()
        tokens = library.brazen_generator_sequence(self._handle, index, byref(length))
        return np.frombuffer(string_at(tokens, 4 * length.value), np.int32).copy()

    def token_count(self) -> int:
        """The length of the longest sequence."""
        lengths = [c_size_t() for _ in range(self._batch)]
        for index, length in enumerate(lengths):
            library.brazen_generator_sequence(self._handle, index, byref(length))
        return max(length.value for length in lengths)

    def rewind_to(self, new_length: int) -> None:
        if new_length < 0:
            raise InvalidArgumentError(f"it cannot rewind to {new_length} tokens; give 0 or more")
        library.brazen_generator_rewind(self._handle, new_length)

    def get_logits(self) -> Array:
        """What the next tokens are chosen from, as float32 [batch, 1, vocabulary]."""
        logits = POINTER(CTensor)()
        library.brazen_generator_logits(self._handle, byref(logits))
        return _copy(logits)

    def set_logits(self, logits: npt.ArrayLike) -> None:
        tensor = Tensor.from_numpy(np.asarray(logits, np.float32))
        library.brazen_generator_set_logits(self._handle, byref(tensor.to_c()))

    def get_output(self, name: str) -> Array:
        """A part of the cache, or an output at each position that was last added."""
        output = POINTER(CTensor)()
        library.brazen_generator_output(self._handle, encode(name), byref(output))
        return _copy(output)
