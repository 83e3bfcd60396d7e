"""Moves tensors between the host and a GPU, by running a model that returns its input."""

import dataclasses
import functools

import numpy as np

from brazen._engine import Context, ContextPool, Engine, EngineOptions, Lease
from brazen._tensor import Tensor
from brazen._types import UINT8

_ECHO_MODEL = bytes.fromhex(
    "0808"  # IR version 8
    "42021012"  # opset 18
    "3a16"  # a graph without nodes, whose
    "5a09 0a0178 12040a020802"  # input is the uint8 tensor x, and whose
    "6209 0a0178 12040a020802"  # output is the same
)


@functools.cache
def echo_pool(gpu: int) -> ContextPool:
    """Raises DeviceError if the GPU is not usable."""
    options = EngineOptions({"device": f"cuda:{gpu}", "threads": "1"})
    return ContextPool(Engine(_ECHO_MODEL, options), 0)


def _as_flat(tensor: Tensor) -> Tensor:
    return dataclasses.replace(tensor, type=UINT8, shape=(tensor.size,))


def copy_to_gpu(tensor: Tensor, gpu: int) -> Tensor:
    context = Context(echo_pool(gpu).engine)  # not pooled, so the memory goes with the tensor
    context.run({"x": [_as_flat(tensor)]}, {})
    (copy,) = context.output("x", on_gpu=True) or []
    return Tensor(copy.address, tensor.type, tensor.shape, gpu, context)


def copy_into(target: Tensor, source: Tensor) -> None:
    """The two have one size."""
    gpu = source.gpu if target.gpu is None else target.gpu
    if gpu is None:
        target.as_bytes()[:] = source.as_bytes()
    else:
        lease = Lease(echo_pool(gpu))
        lease.context.run({"x": [_as_flat(source)]}, {"x": _as_flat(target)})


def copy_to_host(tensor: Tensor) -> Tensor:
    data = np.empty(tensor.size, np.uint8)
    copy = Tensor(data.ctypes.data, tensor.type, tensor.shape, owner=data)
    copy_into(copy, tensor)
    return copy
