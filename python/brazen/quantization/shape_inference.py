"""Readies a float model for quantization."""

import os
from typing import TYPE_CHECKING

from brazen._library import FilePath, InvalidArgumentError, UnsupportedError
from brazen.quantization._model import ONNXModel, write_quantized

if TYPE_CHECKING:
    from onnx import ModelProto

_LEAST_EXTERNAL_BYTES = 1024


def quant_pre_process(
    input_model: "ModelProto | FilePath | None" = None,
    output_model_path: FilePath | None = None,
    skip_optimization: bool = False,
    skip_onnx_shape: bool = False,
    skip_symbolic_shape: bool = False,
    auto_merge: bool = False,
    int_max: int = 2**31 - 1,
    guess_output_rank: bool = False,
    verbose: int = 0,
    save_as_external_data: bool = False,
    all_tensors_to_one_file: bool = True,
    external_data_location: str | None = None,
    external_data_size_threshold: int = _LEAST_EXTERNAL_BYTES,
    input_model_path: FilePath | None = None,
) -> None:
    """Fold each BatchNormalization into its Conv, and make weights of constants.

    brazen's quantizer needs no shapes, so none are inferred, whatever the arguments about that.
    """
    model = input_model_path if input_model is None else input_model
    if model is None or output_model_path is None:
        raise InvalidArgumentError("a path is missing; give input_model and output_model_path")
    location = f"{os.path.basename(output_model_path)}.data"
    if save_as_external_data and not (
        all_tensors_to_one_file
        and external_data_location in (None, location)
        and external_data_size_threshold == _LEAST_EXTERNAL_BYTES
    ):
        raise UnsupportedError(
            f"all tensors of 1 KB or more go to {location!r}; leave out the arguments about that"
        )
    if skip_optimization:
        ONNXModel(model).save_model_to_file(output_model_path, save_as_external_data)
        return
    data = "on" if save_as_external_data else "auto"
    write_quantized(model, output_model_path, ["method=prepare", f"external_data={data}"])
