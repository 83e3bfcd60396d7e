"""ONNX's backend interface, in strict fp32, for `onnx.backend.test.BackendTest`.

Narrow types are ml_dtypes arrays, sequences are lists, and empty optionals are None.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import onnx
from onnx.backend.base import Backend, BackendRep

from brazen._library import InvalidArgumentError
from brazen._providers import BRAZEN, get_device
from brazen._session import InferenceSession


class BrazenBackendRep(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, a mapping by name, or a lone array."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [port.name for port in self._session.get_inputs()]
            if len(values) > len(names):
                raise InvalidArgumentError(
                    f"the model has {len(names)} inputs, not {len(values)}; give {names}"
                )
            inputs = dict(zip(names, values, strict=False))
        return tuple(self._session.run(None, inputs))


class BrazenBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU" or (device.partition(":")[0] == "CUDA" and get_device() == "GPU")

    @classmethod
    def prepare(
        cls,
        model: onnx.ModelProto | bytes | str | os.PathLike[str],
        device: str = "CPU",
        **options: Any,
    ) -> BrazenBackendRep:
        """`device` is CPU, CUDA or CUDA:N. `options` are brazen's, such as `fusion="off"`."""
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        settings = {"device": device.lower(), "precision": "fp32"} | options
        return BrazenBackendRep(InferenceSession(source, providers=[(BRAZEN, settings)]))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **options).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """Run one node at `opset_version`, by default the newest."""
        version = options.pop("opset_version", onnx.defs.onnx_opset_version())
        fed = dict(zip(filter(None, node.input), inputs, strict=True))
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [onnx.helper.make_empty_tensor_value_info(name) for name in fed],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opsets = [onnx.helper.make_opsetid(node.domain, version)]
        model = onnx.helper.make_model(graph, opset_imports=opsets)
        return cls.run_model(model, fed, device, **options)


is_compatible = BrazenBackend.is_compatible
prepare = BrazenBackend.prepare
run = run_model = BrazenBackend.run_model
run_node = BrazenBackend.run_node
supports_device = BrazenBackend.supports_device
