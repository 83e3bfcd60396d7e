"""Builds small ONNX models, runs them on brazen and on ONNX Runtime, and compares the results.

def test_relu(device):
    check([node("Relu", "x", "y")], {"x": noise(2, 3)}, device)
"""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import brazen
import emulator
from environment import EMULATOR

OPSET = 21


def node(operator, inputs, outputs, **attributes):
    """Make a node from space-separated value names; `_` is an omitted one."""
    names = [["" if name == "_" else name for name in side.split()] for side in (inputs, outputs)]
    return helper.make_node(operator, *names, **attributes)


def noise(*shape, seed=0, dtype=np.float32):
    """Normal noise that depends on the shape and the seed alone."""
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def exact(*shape, seed=0, scale=1.0):
    """Noise that float16 and bfloat16 both hold exactly."""
    values = (noise(*shape, seed=seed) * scale).astype(ml_dtypes.bfloat16).astype(np.float32)
    return np.where(np.abs(values) < 2**-14, 0, values)


def ints(*values):
    return np.array(values, np.int64)


def texts(*values):
    return np.array(values, object)


def declare(name, sample=None):
    """Declare a value like an array or a list of arrays, with free extents; untyped without one."""
    if isinstance(sample, onnx.ValueInfoProto):
        return sample
    if sample is None:
        return helper.make_empty_tensor_value_info(name)
    if isinstance(sample, list):
        kind = helper.np_dtype_to_tensor_dtype(sample[0].dtype)
        return helper.make_tensor_sequence_value_info(name, kind, None)
    kind = helper.np_dtype_to_tensor_dtype(sample.dtype)
    return helper.make_tensor_value_info(name, kind, [None] * sample.ndim)


def make_graph(nodes, inputs=None, outputs=None, weights=None):
    """`inputs` maps names to samples for `declare`, and so may `outputs`.

    Else `outputs` is space-separated names, by default those of the last node.
    """
    samples = outputs if isinstance(outputs, dict) else {}
    names = outputs.split() if isinstance(outputs, str) else samples or nodes[-1].output
    return helper.make_graph(
        nodes,
        "graph",
        [declare(*item) for item in (inputs or {}).items()],
        [declare(name, samples.get(name)) for name in names if name],
        [numpy_helper.from_array(np.asarray(data), name) for name, data in (weights or {}).items()],
    )


def make_model(nodes, inputs=None, outputs=None, weights=None, opset=OPSET):
    domains = {"": opset, "com.microsoft": 1, "ai.onnx.ml": 3}
    opsets = [helper.make_opsetid(*item) for item in domains.items()]
    graph = make_graph(nodes, inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def weights_of(model):
    """Those of a model or of a graph, by name."""
    graph = getattr(model, "graph", model)
    return {each.name: numpy_helper.to_array(each) for each in graph.initializer}


class SampleReader:
    """Gives calibration its samples."""

    def __init__(self, feeds):
        self.all = feeds
        self.set_range(0, len(feeds))

    def __len__(self):
        return len(self.all)

    def set_range(self, start_index, end_index):
        self.feeds = iter(self.all[start_index:end_index])

    def get_next(self):
        return next(self.feeds, None)


def _source(model):
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else model


def open_session(model, device, **options):
    """Open a ModelProto, bytes or a path, in strict fp32 unless `options` say otherwise."""
    settings = {"device": device, "precision": "fp32"} | options
    return brazen.InferenceSession(
        _source(model), providers=[("BrazenExecutionProvider", settings)]
    )


def open_reference(model):
    """Open a model on ONNX Runtime, with its rewrites off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(_source(model), options, ["CPUExecutionProvider"])


def run(model, feeds, device, **options):
    if EMULATOR:
        return emulator.run(_source(model), feeds, device=device, **{"precision": "fp32"} | options)
    return open_session(model, device, **options).run(None, feeds)


def run_reference(model, feeds):
    return open_reference(model).run(None, feeds)


def run_bound(session, inputs, outputs):
    """Gives all outputs; those that `outputs` lacks are left to the session."""
    binding = session.io_binding()
    for name, value in inputs.items():
        binding.bind_ortvalue_input(name, value)
    for output in session.get_outputs():
        if output.name in outputs:
            binding.bind_ortvalue_output(output.name, outputs[output.name])
        else:
            binding.bind_output(output.name)
    session.run_with_iobinding(binding)
    return binding


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    """Compare arrays, None or lists of them. All but the values of floats must match exactly."""
    if expected is None:
        assert actual is None
    elif isinstance(expected, list | tuple):
        assert isinstance(actual, list | tuple)
        assert len(actual) == len(expected)
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_same(actual_item, expected_item, rtol, atol)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if "float" in expected.dtype.name:
            wide = [array.astype(np.float64) for array in (actual, expected)]
            np.testing.assert_allclose(*wide, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def compare(model, feeds, device, *, rtol=1e-4, atol=1e-5, **options):
    """Assert that brazen gives what ONNX Runtime gives, and return brazen's outputs."""
    outputs = run(model, feeds, device, **options)
    assert_same(outputs, run_reference(model, feeds), rtol, atol)
    return outputs


def check(nodes, feeds, device, *, outputs=None, weights=None, opset=OPSET, **settings):
    """`compare` on the model that these nodes make. `settings` are tolerances and options."""
    return compare(make_model(nodes, feeds, outputs, weights, opset), feeds, device, **settings)


def relative_error(actual, expected):
    """The norm of the difference, over that of `expected`."""
    expected = expected.astype(np.float64)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def psnr(actual, expected, peak=1.0):
    error = np.mean(np.square(actual.astype(np.float64) - expected))
    return 10 * np.log10(peak**2 / error) if error else np.inf
