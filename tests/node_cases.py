"""ONNX's own node tests: where they are, which of them fail and why, and how one is checked.

They come with onnx up to 1.22. With a later one, name a copy of their folder in BRAZEN_NODE_CASES.
"""

import json
import os
from fnmatch import fnmatchcase
from pathlib import Path

import onnx
import pytest
from onnx import numpy_helper

import brazen.backend
from environment import EMULATOR
from support import assert_same, run

FOLDER = Path(
    os.environ.get("BRAZEN_NODE_CASES") or Path(onnx.__file__).parent / "backend/test/data/node"
)
CASES = sorted(path.parent.name for path in FOLDER.glob("*/model.onnx"))

# Patterns of cases, and why they fail. A case that passes must not match.
KNOWN_FAILURES = {
    "test_adam_multiple": "the expected values use an epsilon that the node does not set",
    "test_dft_inverse*": "it expects numpy's rounding error of 2e-7 where the result is exactly 0",
    "test_qlinearmatmul_?D_int8_*": "it expects a wrapped result; the specification saturates",
    "test_maxunpool_export_with_output_shape": "we count the indices in the output's shape, "
    "as PyTorch and ONNX Runtime do",
    "test_resize_downsample_scales_*_align_corners": "we align the corners of the result's whole "
    "extent, as PyTorch and ONNX Runtime do, and not of a fractional one",
    "test_bernoulli*": "the expected values are one draw of numpy's generator",
    "test_image_decoder_*": "ImageDecoder is not supported: the library links no image codecs",
    "test_training_dropout": "the expected values are one draw of numpy's generator",
    "test_training_dropout_default*": "the expected values are one draw of numpy's generator",
    "test_training_dropout_mask": "the expected values are one draw of numpy's generator",
}


def read_value(path, declared):
    data, kind = path.read_bytes(), declared.type.WhichOneof("value")
    if kind == "sequence_type":
        return numpy_helper.to_list(onnx.SequenceProto.FromString(data))
    if kind == "optional_type":
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(data))
    return numpy_helper.to_array(onnx.TensorProto.FromString(data))


def read_values(folder, role, declared):
    paths = [folder / f"{role}_{index}.pb" for index in range(len(declared))]
    return [read_value(*pair) for pair in zip(paths, declared, strict=True) if pair[0].exists()]


def tolerances(folder):
    path = folder / "data.json"
    given = json.loads(path.read_text()) if path.exists() else {}
    return given.get("rtol", 1e-3), given.get("atol", 1e-7)


def with_known_failure(name):
    reasons = [reason for pattern, reason in KNOWN_FAILURES.items() if fnmatchcase(name, pattern)]
    return pytest.param(name, marks=[pytest.mark.xfail(reason=r, strict=True) for r in reasons])


def check_case(name, device):
    folder = FOLDER / name
    graph = onnx.load(folder / "model.onnx").graph
    data_sets = sorted(folder.glob("test_data_set_*"))
    assert data_sets
    for data_set in data_sets:
        inputs = read_values(data_set, "input", graph.input)
        if EMULATOR:
            feeds = {port.name: value for port, value in zip(graph.input, inputs)}
            outputs = run(folder / "model.onnx", feeds, device)
        else:
            outputs = brazen.backend.prepare(folder / "model.onnx", device.upper()).run(inputs)
        assert_same(outputs, read_values(data_set, "output", graph.output), *tolerances(folder))
