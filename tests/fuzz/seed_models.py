"""ONNX models for the search to start from: ONNX's node cases, and those of our own tables."""

import itertools
import re
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import fault_cases
import node_cases
import shardings
import test_fused_attention
import test_sequence_layers
import test_tensor_operators
from block_weights import codes
from environment import ROOT
from experts import Experts
from kv_caches import Step
from layers import Layer, fused, whole
from random_graphs import RandomGraph
from support import ints, make_model, node, noise

# The rows of `jobs` in fuzz_onnx.c. Most models start with a run, and mutations try the rest.
RUN, AMONG_RANKS, JOB_COUNT = 0, 4, 12
DOMAINS = {"OWN": "brazen", "MICROSOFT": "com.microsoft", "RANKS": "com.microsoft"}


def onnx_cases():
    for name in node_cases.CASES:
        if "_expanded" in name:
            continue
        folder = node_cases.FOLDER / name
        model = onnx.load(folder / "model.onnx")
        ports = model.graph.input
        values = node_cases.read_values(folder / "test_data_set_0", "input", ports)
        yield model, {port.name: value for port, value in zip(ports, values)}


def layer_tables(module):
    for function in vars(module).values():
        for mark in getattr(function, "pytestmark", []):
            rows = mark.args[1] if mark.name == "parametrize" else []
            yield from ((row.model, row.feeds) for row in rows if isinstance(row, Layer))


def quantized_weights():
    x, packed, scales = (2, 32), codes(8, 4, 2, 8), np.full((4, 2), 0.5, np.float32)
    sizes = {"K": 32, "N": 4, "block_size": 16}
    for layer in [
        fused("MatMulNBits", x, packed, scales, codes(8, 4, 1), bits=4, accuracy_level=4, **sizes),
        fused("MatMulNBits", x, packed, scales, None, whole(0, 2, 32), (4,), bits=4, **sizes),
        fused("MatMulBnb4", x, packed.ravel(), scales.ravel(), quant_type=1, **sizes),
        fused("GatherBlockQuantized", codes(8, 4, 16), ints(1), scales, bits=4, block_size=16),
    ]:
        yield layer.model, layer.feeds


def own_cases():
    tables = test_tensor_operators
    for case in tables.AS_ONNX_RUNTIME + [row[0] for row in tables.AS_NUMPY + tables.FAULTS]:
        yield case.build()
    yield from layer_tables(test_sequence_layers)
    yield from layer_tables(test_fused_attention)
    yield from ((fault_cases.make_model(case()), {}) for case in fault_cases.CASES)
    yield from ((RandomGraph(seed).model(), {}) for seed in range(60))
    yield from quantized_weights()
    yield Step((3,), capacity=8).model(), Step((3,), capacity=8).feeds()
    for settings in ({"biases": "12"}, {"bits": 4, "block": 16, "zeros": True, "fc3": True}):
        layer = Experts(2, 16, 16, activation_type="silu", **settings)
        yield layer.model(layer.feeds(3)), layer.feeds(3)


def guessed_cases(known):
    """A node of each other operator, with a guess at its inputs and at its file's attributes."""
    guesses = {"integer": 1, "required_integer": 2, "integers": [2, 2], "float": 0.5}
    for source in map(Path.read_text, sorted(ROOT.glob("src/ops/*.c"))):
        read = re.findall(r'op_(\w+)\(node, "(\w+)"', source)
        attributes = {name: guesses[kind] for kind, name in read if kind in guesses}
        for operator, least, rest in re.findall(r'{"([A-Z]\w+)", \w+, (\d+),([^}]*)}', source):
            domain = next((DOMAINS[mark] for mark in DOMAINS if mark in rest), "")
            for sample in () if operator in known else (noise(2, 16), noise(1, 2, 2, 4), ints(1)):
                feeds = {f"x{index}": sample for index in range(int(least))}
                layer = node(operator, " ".join(feeds), "y", domain=domain, **attributes)
                yield make_model([layer], feeds), feeds


def networks():
    """What the passes merge and chain, and the quantizer rewrites. They start with every job."""
    half = numpy_helper.from_array(np.float32([0.5]))
    nodes = [
        node("ConstantOfShape", "shape", "filters", value=half),
        node("Resize", "x _ scales", "large"),
        node("Conv", "large filters", "first", pads=[1] * 4),
        node("Relu", "first", "active"),
        node("Conv", "active filters", "y", pads=[1] * 4),
    ]
    feeds = {"x": noise(1, 32, 6, 6)}
    weights = {"shape": ints(32, 32, 3, 3), "scales": np.float32([1, 1, 2, 2])}
    yield make_model(nodes, feeds, weights=weights), feeds
    nodes = [
        node("Gather", "table ids", "x"),
        node("RMSNormalization", "x gain", "normal"),
        node("MatMul", "normal left", "a"),
        node("MatMul", "normal right", "b"),
        node("Add", "a bias", "shifted"),
        node("Softmax", "b", "shares"),
        node("Mul", "shifted shares", "gated"),
        node("Gemm", "gated table gain", "y"),
    ]
    shapes = {"table": (4, 16), "gain": (16,), "left": (16, 4), "right": (16, 4), "bias": (4,)}
    weights = {name: noise(*shape, seed=len(name)) for name, shape in shapes.items()}
    feeds = {"ids": ints(1)}
    yield make_model(nodes, feeds, {"y": noise(1, 16)}, weights, opset=23), feeds


def sharded_cases():
    for _, case in itertools.chain(shardings.listed_cases(2), shardings.collective_cases(2)):
        yield case.models[1], case.feeds[1]


def settled(model, feeds, job):
    """Declare the feeds' shapes. Small later operands, which often steer, become weights."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for index, port in reversed(list(enumerate(model.graph.input))):
        feed = feeds.get(port.name)
        if not isinstance(feed, np.ndarray):
            continue
        if index > 0 and feed.size <= (8 if feed.dtype.kind == "f" else 64):
            model.graph.initializer.append(numpy_helper.from_array(feed, port.name))
            del model.graph.input[index]
        else:
            kind = helper.np_dtype_to_tensor_dtype(feed.dtype)
            port.CopyFrom(helper.make_tensor_value_info(port.name, kind, feed.shape))
    model.producer_name, model.graph.name = "", ""
    model.model_version, model.doc_string = job, "10210"
    return model.SerializeToString()


def models():
    jobs = itertools.cycle(job for other in range(JOB_COUNT) for job in (RUN, other))
    cases = [*onnx_cases(), *own_cases()]
    known = {layer.op_type for model, _ in cases for layer in model.graph.node}
    for model, feeds in itertools.chain(cases, guessed_cases(known)):
        yield settled(model, feeds, next(jobs))
    yield from (settled(*case, job) for case in networks() for job in range(JOB_COUNT))
    yield from (settled(model, feeds, AMONG_RANKS) for model, feeds in sharded_cases())
