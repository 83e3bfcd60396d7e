"""What quantization costs each layer."""

from typing import TYPE_CHECKING, Any, NamedTuple

from brazen._engine import open_options
from brazen._job import Job
from brazen._library import CLayerReport, FilePath, LayerFunction, decode, library
from brazen._providers import Providers
from brazen.quantization._model import as_file
from brazen.quantization._samples import Reader, Samples, engine_options, read_feeds

if TYPE_CHECKING:
    from onnx import ModelProto


class LayerError(NamedTuple):
    """Errors are root mean squares, relative to the float model's values."""

    node: str  # as `nodes_to_exclude` takes it
    op_type: str
    output: str
    own: float  # given the float model's values as its inputs
    accumulated: float  # with the errors of the layers before it


def layer_errors(
    float_model: "ModelProto | FilePath",
    quantized_model: "ModelProto | FilePath",
    data_reader: Reader,
    providers: Providers | None = None,
) -> list[LayerError]:
    """Run both models on the samples, and list the layers, the worst own error first."""
    layers = []

    def write(_: object, place: Any) -> None:
        layer = place[0]
        names = decode(layer.node), decode(layer.type), decode(layer.output)
        layers.append(LayerError(*names, layer.own, layer.accumulated))

    job = Job()
    samples = Samples(read_feeds(data_reader)).for_job(job)
    report = CLayerReport(LayerFunction(write))
    with (
        as_file(float_model) as wide,
        as_file(quantized_model) as narrow,
        open_options(engine_options(providers)) as options,
    ):
        compare = library.brazen_compare_layers
        job.run(lambda: compare(wide, narrow, samples, report, options, job.progress))
    return layers
