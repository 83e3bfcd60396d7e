"""The model that a quantizer holds: a file, until someone asks for its ModelProto."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from ctypes import c_char_p
from typing import TYPE_CHECKING

from brazen._build import Path
from brazen._engine import EngineOptions, _c_options
from brazen._job import Job
from brazen._library import encode, library

if TYPE_CHECKING:
    from onnx import ModelProto

_ERRORS_ONLY = 3


def _quantize(source: Path, target: Path, settings: Sequence[str], log_severity: int) -> None:
    paths = [encode(os.fsencode(path)) for path in (source, target)]
    words = (c_char_p * (len(settings) + 1))(*map(encode, settings))
    job = Job()
    with _c_options(EngineOptions({}, log_severity=log_severity)) as options:
        job.run(lambda: library.brazen_quantize(*paths, words, options, job.progress))


def _store(model: "ModelProto", folder: str) -> str:
    """Write a model of any size. Saving strips a ModelProto of its data, so it gets a copy."""
    import onnx

    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    path = os.path.join(folder, "model.onnx")
    onnx.save(copy, path, save_as_external_data=True, location=os.path.basename(folder))
    return path


class ONNXModel:
    def __init__(self, model: "ModelProto | Path") -> None:
        self._source = model

    @property
    def model(self) -> "ModelProto":
        """Needs the onnx package. Changes to the result are saved with it."""
        if isinstance(self._source, str | os.PathLike):
            import onnx

            self._source = onnx.load(self._source)
        return self._source

    def save_model_to_file(self, output_path: Path, use_external_data_format: bool = False) -> None:
        """The weights go to `output_path` + ".data" if that is asked for, or they are over 2 GB."""
        data = "on" if use_external_data_format else "auto"
        self._write(output_path, ["exclude=*", f"external_data={data}"], _ERRORS_ONLY)

    def quantized(self, settings: Sequence[str]) -> "ONNXModel":
        """The result lies in a temporary folder for as long as it lives."""
        folder = tempfile.mkdtemp(prefix="brazen-")
        path = os.path.join(folder, "model.onnx")
        result = ONNXModel(path)
        weakref.finalize(result, shutil.rmtree, folder, ignore_errors=True)
        self._write(path, [*settings, "external_data=on"])
        return result

    def _write(self, target: Path, settings: Sequence[str], log_severity: int = -1) -> None:
        if isinstance(self._source, str | os.PathLike):
            _quantize(self._source, target, settings, log_severity)
            return
        with tempfile.TemporaryDirectory(prefix="brazen-") as folder:
            _quantize(_store(self._source, folder), target, settings, log_severity)
