"""Runs models on a build for another processor, through tests/run_piped.c."""

import io
import struct
import subprocess
import tempfile

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import brazen
from environment import EMULATED_BUILD, EMULATOR


def _encode(name, array):
    tensor = numpy_helper.from_array(np.asarray(array))
    shape = np.array(tensor.dims, np.int64).tobytes()
    fields = name.encode(), struct.pack("i", tensor.data_type), shape, tensor.raw_data
    return b"".join(struct.pack("Q", len(field)) + field for field in fields)


def _decode(stream):
    kind, shape, data = (stream.read(*struct.unpack("Q", stream.read(8))) for _ in range(3))
    (kind,), shape = struct.unpack("i", kind), np.frombuffer(shape, np.int64)
    return numpy_helper.to_array(onnx.TensorProto(data_type=kind, dims=shape, raw_data=data))


def _is_numeric(port):
    return port.type.startswith("tensor(") and port.type != "tensor(string)"


def run(model, feeds, **settings):
    """As `support.run`. It skips the test if a port is not a tensor of numbers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("BRAZEN_CPU_LEVEL", raising=False)
        native = brazen.InferenceSession(model, providers=["CPUExecutionProvider"])
    if not all(map(_is_numeric, native.get_inputs() + native.get_outputs())):
        pytest.skip("only tensors of numbers pass to and from the emulator")
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        if isinstance(model, bytes):
            file.write(model)
            file.flush()
            model = file.name
        words = [str(word) for setting in settings.items() for word in setting]
        result = subprocess.run(
            [*EMULATOR, EMULATED_BUILD / "run_piped", model, *words],
            input=b"".join(_encode(*feed) for feed in feeds.items()),
            capture_output=True,
            timeout=300,
        )
    assert result.returncode >= 0, result.stderr.decode(errors="replace")
    if result.returncode:
        raise brazen.Error(result.stderr.decode())
    stream = io.BytesIO(result.stdout)
    return [_decode(stream) for _ in native.get_outputs()]
