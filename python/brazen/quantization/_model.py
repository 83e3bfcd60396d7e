"""The model that a quantizer holds: a file, until someone asks for its ModelProto."""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from brazen._engine import EngineOptions, open_options
from brazen._job import Job
from brazen._library import FilePath, encode_path, library, word_list
from brazen.quantization._samples import Samples

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto

_ERRORS_ONLY = 3


@contextlib.contextmanager
def as_file(model: "ModelProto | FilePath") -> Iterator[bytes]:
    """The path of a model of any size. Saving strips a ModelProto, so it gets a copy."""
    if isinstance(model, str | os.PathLike):
        yield encode_path(model)
        return
    import onnx

    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    with tempfile.TemporaryDirectory(prefix="brazen-") as folder:
        path = os.path.join(folder, "model.onnx")
        # onnx refuses a location that names a file in the working folder, so this one is unique.
        onnx.save(copy, path, save_as_external_data=True, location=os.path.basename(folder))
        yield os.fsencode(path)


def load_graph(model: "ModelProto | FilePath") -> "ModelProto":
    """The model without its external data."""
    import onnx

    if isinstance(model, str | os.PathLike):
        return onnx.load(model, load_external_data=False)
    return model


def node_label(node: "NodeProto") -> str:
    return str(node.name or next(iter(node.output), ""))


def write_quantized(
    model: "ModelProto | FilePath",
    target: FilePath,
    settings: Sequence[str],
    samples: Samples | None = None,
    options: EngineOptions | None = None,
) -> None:
    path, words = encode_path(target), word_list(settings)
    job = Job()
    reader = samples.for_job(job) if samples else None
    with as_file(model) as source, open_options(options or EngineOptions({})) as handle:
        job.run(lambda: library.brazen_quantize(source, path, words, reader, handle, job.progress))


class ONNXModel:
    def __init__(self, model: "ModelProto | FilePath") -> None:
        self._source = model

    @property
    def model(self) -> "ModelProto":
        """Needs the onnx package. Changes to the result are saved with it."""
        if isinstance(self._source, str | os.PathLike):
            import onnx

            self._source = onnx.load(self._source)
        return self._source

    def save_model_to_file(
        self, output_path: FilePath, use_external_data_format: bool = False
    ) -> None:
        """The weights go to `output_path` + ".data" if that is asked for, or they are over 2 GB."""
        data = "on" if use_external_data_format else "auto"
        settings = ["exclude=*", f"external_data={data}"]
        quiet = EngineOptions({}, log_severity=_ERRORS_ONLY)
        write_quantized(self._source, output_path, settings, options=quiet)

    def quantized(self, settings: Sequence[str]) -> "ONNXModel":
        """The result lies in a temporary folder for as long as it lives."""
        folder = tempfile.mkdtemp(prefix="brazen-")
        path = os.path.join(folder, "model.onnx")
        result = ONNXModel(path)
        weakref.finalize(result, shutil.rmtree, folder, ignore_errors=True)
        write_quantized(self._source, path, [*settings, "external_data=on"])
        return result
