"""Measures how the CPU time and the memory of building a model grow with its nodes.

    python bench/growth.py [--nodes 5000 50000] [--graphs chain ...] [--targets cpu sm_90 cuda]

`cpu` and `cuda` open a model and run it once, on tensors so small that planning is most of that.
`sm_90` builds an engine for a GPU that need not be there, with its kernels in the cache. Each
figure is the least of two new processes. It exits 1 if one grows over twice as fast as the nodes.
"""

import argparse
import itertools
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import host

X = np.ones((1, 16, 32), np.float32)
ROUNDS = 2
TOLERANCE = 2


class Graph:
    """Grows from the input `x`."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.functions: list[onnx.FunctionProto] = []
        self.has_external_data = False
        self.random = np.random.default_rng(0)

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, values: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(values), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.standard_normal(shape, np.float32) / 8)

    def project(self, x: str) -> str:
        return self.add("MatMul", x, self.weight(32, 32))

    def save(self, outputs: list[str], path: Path) -> None:
        ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, X.shape)
        graph = helper.make_graph(self.nodes, "graph", [x], ports, self.weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)]
        model = helper.make_model(graph, opset_imports=opsets, functions=self.functions)
        external = self.has_external_data
        onnx.save(model, path, save_as_external_data=external, all_tensors_to_one_file=False)


def chain(graph: Graph, nodes: int) -> list[str]:
    x = "x"
    for index in range(nodes):
        x = graph.add(("Sin", "Neg", "Tanh", "Relu")[index % 4], x)
    return [x]


def fan(graph: Graph, nodes: int) -> list[str]:
    """Products of one input, which one sum joins."""
    return [graph.add("Sum", *(graph.project("x") for _ in range(nodes)))]


def transformer(graph: Graph, nodes: int) -> list[str]:
    x, heads, rows = "x", graph.constant([1, 16, 2, 16]), graph.constant(X.shape)
    while len(graph.nodes) < nodes:
        y = graph.add("LayerNormalization", x, graph.weight(32))
        query, key, value = (
            graph.add("Transpose", graph.add("Reshape", graph.project(y), heads), perm=order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        y = graph.add("MatMul", graph.add("Softmax", graph.add("MatMul", query, key)), value)
        y = graph.add("Reshape", graph.add("Transpose", y, perm=[0, 2, 1, 3]), rows)
        x = graph.add("Add", x, graph.project(y))
        y = graph.project(graph.add("LayerNormalization", x, graph.weight(32)))
        x = graph.add("Add", x, graph.project(graph.add("Gelu", y)))
    return [x]


def weights(graph: Graph, nodes: int) -> list[str]:
    x = "x"
    for _ in range(nodes):
        x = graph.project(x)
    return [x]


def outputs(graph: Graph, nodes: int) -> list[str]:
    return [graph.project("x") for _ in range(nodes)]


def pieces(graph: Graph, nodes: int) -> list[str]:
    """One concat of many pieces, taken apart again."""
    parts = [graph.add("Mul", "x", graph.weight(32)) for _ in range(nodes // 2)]
    whole = graph.add("Concat", *parts, axis=0)
    bounds = [graph.constant([index]) for index in range(len(parts) + 1)]
    slices = [graph.add("Slice", whole, *pair) for pair in itertools.pairwise(bounds)]
    return [whole, graph.add("Sum", *slices)]


def skips(graph: Graph, nodes: int) -> list[str]:
    """All is kept until a second half reads it, every other one first."""
    kept = ["x"]
    for _ in range(nodes // 3):
        kept.append(graph.project(kept[-1]))
    x = kept[-1]
    for skip in kept[::2] + kept[1::2]:
        x = graph.project(graph.add("Add", x, skip))
    return [x]


def cuts(graph: Graph, nodes: int) -> list[str]:
    """Shapes that only the run can tell. A build without a run stops after a few hundred."""
    x, shape = "x", graph.constant(X.shape)
    for _ in range(nodes // 5):
        peak = graph.add("ReduceMax", x, keepdims=0)
        told = graph.add("Where", graph.add("Equal", peak, peak), shape, shape)
        x = graph.add("Sin", graph.add("Reshape", x, told))
    return [x]


def functions(graph: Graph, nodes: int) -> list[str]:
    x, body, opsets = "x", [helper.make_node("Sin", ["a"], ["b"])], [helper.make_opsetid("", 21)]
    for index in range(nodes):
        graph.functions.append(helper.make_function("own", f"f{index}", ["a"], ["b"], body, opsets))
        x = graph.add(f"f{index}", x, domain="own")
    return [x]


def derived(graph: Graph, nodes: int) -> list[str]:
    """Each layer's weights are made from those of the layer before."""
    x, matrix = "x", graph.weight(32, 48)
    for _ in range(nodes // 4):
        matrix = graph.add("Sin", matrix)
        x = graph.add("MatMul", graph.add("MatMul", x, matrix), graph.add("Transpose", matrix))
    return [x]


def files(graph: Graph, nodes: int) -> list[str]:
    """A file of external data for each weight."""
    graph.has_external_data = True
    return weights(graph, nodes)


GRAPHS: dict[str, Callable[[Graph, int], list[str]]] = {
    each.__name__: each
    for each in (
        *(chain, fan, transformer, weights, outputs, pieces),
        *(skips, cuts, functions, derived, files),
    )
}


def build(path: Path, target: str) -> tuple[float, float]:
    """The CPU seconds that it takes, and the most private megabytes."""
    if target == "cuda":
        host.start_gpu()
    start, cache = time.process_time(), str(path.with_name("cache"))
    with host.PeakMemory() as peak:
        if target.startswith("sm_"):
            settings: dict[str, Any] = {
                "device": "cpu",
                "architectures": target,
                "cache_dir": cache,
            }
            host.brazen.build_engine(path, os.devnull, threads=1, **settings)
        else:
            host.open_session(path, device=target, threads="1", cache_dir=cache).run(None, {"x": X})
    return time.process_time() - start, peak.megabytes


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls it in a new process, so that no call finds the memory of another at hand."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(function, *arguments).result()


def measure(path: Path, target: str) -> Any:
    return np.min([apart(build, path, target) for _ in range(ROUNDS)], axis=0)


def write(name: str, nodes: int, path: Path) -> None:
    graph = Graph()
    path.parent.mkdir()
    graph.save(GRAPHS[name](graph, nodes), path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs=2, default=[5000, 50000])
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--targets", nargs="+", default=["cpu", "sm_90"])
    options = parser.parse_args()
    few, many = options.nodes
    print(f"| Graph | Target | Seconds, {few} | {many} | Ratio | MB, {few} | {many} | Ratio |")
    print("|---" * 8 + "|")
    steepest = 0.0
    with tempfile.TemporaryDirectory() as folder:
        for name in options.graphs:
            paths = [Path(folder, f"{name}_{nodes}", "model.onnx") for nodes in options.nodes]
            for nodes, path in zip(options.nodes, paths, strict=True):
                apart(write, name, nodes, path)
            for target in options.targets:
                small, large = (measure(path, target) for path in paths)
                ratios = large / small
                print(
                    f"| {name} | {target} | {small[0]:.3f} | {large[0]:.2f} | {ratios[0]:.1f} "
                    f"| {small[1]:.0f} | {large[1]:.0f} | {ratios[1]:.1f} |",
                    flush=True,
                )
                steepest = max(steepest, *ratios)
    return int(steepest > TOLERANCE * many / few)


if __name__ == "__main__":
    sys.exit(main())
