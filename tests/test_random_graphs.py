"""Random graphs give the same values fused, unfused, folded by the evaluator and on ONNX Runtime.

BRAZEN_RANDOM_GRAPHS=5000 makes a long run, and BRAZEN_RANDOM_GRAPHS=4711:4712 repeats one seed.
"""

import itertools
import os

import numpy as np
import pytest
from onnx import TensorProto

import environment
from random_graphs import RandomGraph
from support import assert_same, make_model, node, open_session, run, run_reference

CHOSEN = os.environ.get("BRAZEN_RANDOM_GRAPHS")
# Each graph needs kernels of its own, and the stand-in takes about a second to compile one.
GPU_GRAPHS = 3 if environment.GPU == "stand-in" else 12


def seeds(count, suits=lambda graph: True):
    """The first `count` seeds whose graphs suit, or else all that the user chose."""
    if CHOSEN:
        return range(*map(int, CHOSEN.split(":")))
    return itertools.islice((seed for seed in itertools.count() if suits(RandomGraph(seed))), count)


def assert_close(actual, expected, tolerance):
    scale = max(1.0, *(np.abs(array).max() for array in expected))
    assert_same(actual, expected, rtol=0, atol=tolerance * scale)


def check_seeds(chosen, compute, tolerance=2e-5):
    """Fail with all the seeds that are wrong, and the first one's shortest wrong graph."""

    def fault(graph):
        try:
            assert_close(compute(graph), run_reference(graph.model(), graph.feeds), tolerance)
        except Exception as error:
            return f"{graph}\n{error!r}"
        return None

    wrong = [seed for seed in chosen if fault(RandomGraph(seed))]
    if wrong:
        faults = (fault(RandomGraph(wrong[0], steps)) for steps in itertools.count(1))
        pytest.fail(f"seeds {wrong} are wrong; the first in short:\n{next(filter(None, faults))}")


@pytest.mark.parametrize("fusion", ["on", "off"])
def test_random_graphs(device, fusion):
    chosen = seeds(120 if device == "cpu" else GPU_GRAPHS)

    def second_run(graph):
        """It replays a CUDA graph, over memory that a run on other values has left behind."""
        session = open_session(graph.model(), device, fusion=fusion)
        floats = {name: x for name, x in graph.feeds.items() if x.dtype.kind == "f"}
        session.run(None, graph.feeds | {name: np.ones_like(x) for name, x in floats.items()})
        return session.run(None, graph.feeds)

    check_seeds(chosen, second_run)


def test_random_graphs_in_fp16(gpu):
    """Strict fp32 keeps convolutions off the tensor cores, and so leaves those kernels out."""

    def compute(graph):
        return run(graph.model(), graph.feeds, gpu, precision="fp16")

    def is_short_conv_stack(graph):
        return len(graph.nodes) < 10 and sum(step.op_type == "Conv" for step in graph.nodes) > 1

    check_seeds(seeds(GPU_GRAPHS, is_short_conv_stack), compute, 1e-2)


def test_random_graphs_on_the_evaluator():
    """A cast to strings reads its input while lowering, which evaluates what weights decide."""

    def evaluate(graph):
        names = [value.name for value in graph.outputs]
        casts = [node("Cast", name, f"{name}_text", to=TensorProto.STRING) for name in names]
        outputs = " ".join(cast.output[0] for cast in casts)
        model = make_model(graph.nodes + casts, {}, outputs, graph.weights | graph.feeds, opset=18)
        return [text.astype(np.float32) for text in run(model, {}, "cpu")]

    check_seeds(seeds(50), evaluate)
