"""Runs that give numpy arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from brazen._engine import Context, ContextPool
from brazen._library import InvalidArgumentError
from brazen._tensor import Array, Tensor
from brazen._types import STRING, element_type

_LARGE_BYTES = 1 << 18  # a smaller output is copied faster than it is bound

_Inputs = Mapping[str, list[Tensor]]
_Forecast = dict[str, tuple[tuple[int, ...], np.dtype[Any]]]


class Runner:
    """Any thread may call it.

    An output's shape is known only after a run, which would cost a copy of it. So where the input
    shapes are those of the run before, large outputs are expected to repeat theirs too, and are
    written straight into new arrays.
    """

    def __init__(self, pool: ContextPool) -> None:
        self._pool = pool
        self._sequences = {port.name for port in pool.engine.outputs if port.is_sequence}
        self._last: tuple[object, _Forecast] = (None, {})
        self._shapes_repeat = True  # until an output's shape is seen to follow from values

    def run(self, names: Sequence[str], inputs: _Inputs) -> list[Any]:
        key = [(name, tensor.shape) for name, tensors in inputs.items() for tensor in tensors]
        last_key, forecast = self._last
        context = self._pool.take()
        try:
            arrays = self._run(context, names, inputs, forecast if key == last_key else {})
            results = [arrays[n] if n in arrays else self._copy(context, n) for n in names]
        finally:
            self._pool.give_back(context)
        if self._shapes_repeat:
            self._last = key, _forecast(names, results)
        return results

    def _run(
        self, context: Context, names: Sequence[str], inputs: _Inputs, forecast: _Forecast
    ) -> dict[str, Array]:
        """Return the outputs that are in arrays already."""
        arrays = {name: np.empty(*forecast[name]) for name in names if name in forecast}
        if not arrays:
            context.run(inputs, {})
            return {}
        try:
            context.run(inputs, {name: Tensor.from_numpy(array) for name, array in arrays.items()})
        except InvalidArgumentError:
            pass  # a fault of the caller's own is raised again below
        else:
            return arrays
        context.run(inputs, {})
        self._shapes_repeat, self._last = False, (None, {})
        return {}

    def _copy(self, context: Context, name: str) -> Any:
        tensors = context.output(name)
        if tensors is None:
            return None
        arrays = [tensor.to_numpy(copy=True) for tensor in tensors]
        return arrays if name in self._sequences or len(arrays) != 1 else arrays[0]


def _forecast(names: Sequence[str], results: list[Any]) -> _Forecast:
    return {
        name: (result.shape, result.dtype)
        for name, result in zip(names, results, strict=True)
        if isinstance(result, np.ndarray) and result.nbytes >= _LARGE_BYTES and _is_plain(result)
    }


def _is_plain(array: Array) -> bool:
    kind = element_type(array.dtype)
    return kind is not STRING and kind.bits >= 8
