"""I/O binding: runs that read and write the caller's memory, or leave results on the GPU."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from brazen import _types
from brazen._engine import ContextPool, Lease
from brazen._library import InvalidArgumentError
from brazen._tensor import Array, Tensor
from brazen._value import OrtValue, as_tensor, gpu_of

if TYPE_CHECKING:
    from brazen._session import InferenceSession


@dataclasses.dataclass
class _Output:
    on_gpu: bool
    target: Tensor | None = None  # None has the run allocate it


def _raw_tensor(gpu: int | None, element_type: Any, shape: Sequence[int], address: int) -> Tensor:
    return Tensor(int(address), _types.element_type(element_type), tuple(map(int, shape)), gpu)


class IOBinding:
    """The tensors of a run, by name. It serves one thread at a time."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, _Output] = {}
        self._results: list[OrtValue] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        """Bind an OrtValue, or any tensor that speaks DLPack."""
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Bind memory that the caller keeps alive."""
        gpu = gpu_of(device_type, device_id)
        self._inputs[name] = OrtValue(_raw_tensor(gpu, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        """Have runs write to an OrtValue, or to any tensor that speaks DLPack."""
        value = ortvalue if isinstance(ortvalue, OrtValue) else OrtValue.from_dlpack(ortvalue)
        target = as_tensor(value, None, 0)
        self._outputs[name] = _Output(target.gpu is not None, target)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Have runs write to `buffer_ptr`, or without one, allocate the output on the device."""
        gpu = gpu_of(device_type, device_id)
        output = _Output(gpu is not None)
        if buffer_ptr is not None:
            if element_type is None or shape is None:
                raise InvalidArgumentError(
                    f"output '{name}' has a buffer_ptr; give its element_type and shape too"
                )
            output.target = _raw_tensor(gpu, element_type, shape, buffer_ptr)
        self._outputs[name] = output

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = None

    def synchronize_inputs(self) -> None:
        """Nothing to wait for: a run starts after the work on the default stream."""

    def synchronize_outputs(self) -> None:
        """Nothing to wait for: a run returns when its outputs are ready."""

    def get_outputs(self) -> list[OrtValue]:
        """The last run's outputs, in the order of binding. Those it allocated stay unchanged."""
        if self._results is None:
            raise InvalidArgumentError("there are no outputs yet; call run_with_iobinding first")
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [
            value.numpy().copy() if value.device_name() == "cpu" else value.numpy()
            for value in self.get_outputs()
        ]

    def _run(self, pool: ContextPool) -> None:
        self._results = None  # frees the last run's context, unless the caller holds its outputs
        inputs = self._session._read_feed(self._inputs)
        targets = {name: output.target for name, output in self._outputs.items() if output.target}
        lease = Lease(pool)
        lease.context.run(inputs, targets)
        self._results = [
            OrtValue(output.target or _allocated_output(lease, name, on_gpu=output.on_gpu))
            for name, output in self._outputs.items()
        ]


def _allocated_output(lease: Lease, name: str, *, on_gpu: bool) -> Tensor:
    tensors = lease.context.output(name, on_gpu=on_gpu)
    if tensors is None or len(tensors) != 1:
        raise InvalidArgumentError(f"output '{name}' is not one tensor; get it from run instead")
    if on_gpu:
        return dataclasses.replace(tensors[0], owner=lease)
    return Tensor.from_numpy(tensors[0].to_numpy(copy=True))
