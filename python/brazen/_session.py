"""InferenceSession: a model, loaded and ready to run."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from brazen import _providers
from brazen._binding import IOBinding
from brazen._engine import ContextPool, Engine, Port, Profile
from brazen._library import PORT_HAS_DEFAULT, PORT_OPTIONAL
from brazen._options import RunOptions, SessionOptions, engine_options
from brazen._runner import Runner
from brazen._tensor import Tensor
from brazen._value import OrtValue, as_tensor


@dataclasses.dataclass
class NodeArg:
    """An input or an output. A free extent is its name, or None if it has none."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclasses.dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _describe(port: Port) -> NodeArg:
    kind = f"tensor({port.type.name if port.type else 'undefined'})"
    kind = f"seq({kind})" if port.is_sequence else kind
    kind = f"optional({kind})" if port.flags & PORT_OPTIONAL else kind
    return NodeArg(port.name, kind, [] if port.is_sequence else list(port.shape))


class InferenceSession:
    """Runs an ONNX model. Any number of threads may call `run` at once."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: _providers.Providers | None = None,
        provider_options: Sequence[_providers.Options] | None = None,
        **_: Any,  # ONNX Runtime's switches for its fallbacks and optimizers
    ) -> None:
        is_bytes = isinstance(path_or_bytes, bytes)
        self._model = os.fspath(path_or_bytes)
        # ONNX Runtime's callers read these private names, and those that set_providers assigns.
        self._model_path = None if is_bytes else self._model
        self._model_bytes = self._model if is_bytes else None
        self._sess_options = sess_options or SessionOptions()
        self.set_providers(providers, provider_options)

    def set_providers(
        self,
        providers: _providers.Providers | None = None,
        provider_options: Sequence[_providers.Options] | None = None,
    ) -> None:
        """Open the model again for these providers."""
        choice = _providers.choose(providers, provider_options)
        engine = Engine(self._model, engine_options(self._sess_options, choice.settings))
        self._pool = ContextPool(engine, choice.stream)
        self._runner = Runner(self._pool)
        self._providers = [_providers.CPU]
        if engine.gpu is not None:
            is_gpu_name = choice.provider in _providers.GPU_PROVIDERS
            self._providers.insert(0, choice.provider if is_gpu_name else _providers.CUDA)
            choice.options["device_id"] = str(engine.gpu)
        self._provider_options = {_providers.CPU: {}, self._providers[0]: choice.options}

    def disable_fallback(self) -> None:
        """Has no effect: a run that fails is never tried again on another device."""

    def get_providers(self) -> list[str]:
        """The first one names the device that runs the whole model."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_inputs(self) -> list[NodeArg]:
        ports = self._pool.engine.inputs.values()
        return [_describe(port) for port in ports if not port.flags & PORT_HAS_DEFAULT]

    def get_overridable_initializers(self) -> list[NodeArg]:
        ports = self._pool.engine.inputs.values()
        return [_describe(port) for port in ports if port.flags & PORT_HAS_DEFAULT]

    def get_outputs(self) -> list[NodeArg]:
        return [_describe(port) for port in self._pool.engine.outputs]

    def get_profiles(self) -> list[Profile]:
        """Each profile maps the inputs that it bounds to their min, opt and max shapes."""
        return list(self._pool.engine.profiles())

    def get_modelmeta(self) -> ModelMetadata:
        engine = self._pool.engine
        return ModelMetadata(
            producer_name=engine.property("producer"),
            graph_name=engine.property("graph_name"),
            domain=engine.property("domain"),
            description=engine.property("description"),
            version=int(engine.property("version")),
            custom_metadata_map=engine.metadata(),
        )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Compute the named outputs, or all of them, as numpy arrays.

        An input is a numpy array, an OrtValue or a DLPack tensor. In and out, a sequence is a list
        and an empty optional is None.
        """
        names = output_names or [port.name for port in self._pool.engine.outputs]
        return self._runner.run(names, self._read_feed(input_feed))

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, but the outputs stay on the session's device."""
        engine, binding = self._pool.engine, self.io_binding()
        for name, value in input_dict_ort_values.items():
            binding.bind_ortvalue_input(name, value)
        names = output_names or [port.name for port in engine.outputs]
        for name in names:
            binding.bind_output(name, "cpu" if engine.gpu is None else "cuda")
        self.run_with_iobinding(binding, run_options)
        values = dict(zip(dict.fromkeys(names), binding.get_outputs(), strict=True))
        return [values[name] for name in names]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self,
        iobinding: IOBinding,
        run_options: RunOptions | None = None,
    ) -> None:
        iobinding._run(self._pool)

    def _read_feed(self, feed: Mapping[str, Any]) -> dict[str, list[Tensor]]:
        pool, inputs = self._pool, {}
        for name, value in feed.items():
            if value is None:
                continue
            port = pool.engine.inputs.get(name)  # the library reports an unknown name
            is_list = port and port.is_sequence and isinstance(value, list | tuple)
            inputs[name] = [
                as_tensor(item, port.type if port else None, pool.stream)
                for item in (value if is_list else [value])
            ]
        return inputs
