"""Times GroupQueryAttention alone: a chain of layers with Phi-4-mini's heads and caches in place.

    python bench/caches.py [--device cuda] [--precision fp16] BATCHxFILL[xNEW]...

For each case it prints the time of a layer, the rate at which that reads its cache, and the time
that the host takes to enqueue a run.
"""

import argparse
import time

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

import host
from brazen._engine import Context
from brazen._library import library

HEADS, KV_HEADS, SIZE, ROTARY = 24, 8, 128, 96
TYPES: dict[str, type[np.floating]] = {"fp16": np.float16, "fp32": np.float32}


def make_model(layers: int, capacity: int, kind: type[np.floating]) -> bytes:
    angles = np.outer(np.arange(capacity), 1e4 ** -np.linspace(0, 1, ROTARY // 2))
    weights = {"cos": np.cos(angles).astype(kind), "sin": np.sin(angles).astype(kind)}
    weights |= {"total": np.array(capacity, np.int32), "axis": np.array([2])}
    weights |= {"start": np.array([0]), "end": np.array([KV_HEADS * SIZE])}
    nodes, pasts, presents = [], [], []
    for layer in range(layers):
        x, new = f"x{layer}", f"new{layer}"
        pasts += [f"past{2 * layer}", f"past{2 * layer + 1}"]
        presents += [f"present{2 * layer}", f"present{2 * layer + 1}"]
        nodes += [
            helper.make_node("Slice", [x, "start", "end", "axis"], [new]),
            helper.make_node(
                "GroupQueryAttention",
                [x, new, new, *pasts[-2:], "last", "total", "cos", "sin"],
                [f"x{layer + 1}", *presents[-2:]],
                domain="com.microsoft",
                num_heads=HEADS,
                kv_num_heads=KV_HEADS,
                do_rotary=1,
            ),
        ]
    number = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
    inputs = [helper.make_tensor_value_info(name, number, None) for name in ["x0", *pasts]]
    inputs.append(helper.make_tensor_value_info("last", TensorProto.INT32, None))
    outputs = [helper.make_empty_tensor_value_info(name) for name in [f"x{layers}", *presents]]
    constants = [numpy_helper.from_array(data, name) for name, data in weights.items()]
    graph = helper.make_graph(nodes, "layers", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


def measure(options: argparse.Namespace, batch: int, fill: int, new: int = 1) -> str:
    kind, capacity = TYPES[options.precision], 1 << (fill + new - 1).bit_length()
    settings = {
        name: getattr(options, name) for name in ("device", "precision", "kernels", "threads")
    }
    session = host.brazen.InferenceSession(
        make_model(options.layers, capacity, kind),
        providers=[("BrazenExecutionProvider", settings)],
    )
    cache = np.full((batch, KV_HEADS, capacity, SIZE), 0.01, kind)
    arrays: dict[str, NDArray[np.generic]] = {
        f"past{index}": cache for index in range(2 * options.layers)
    }
    arrays["x0"] = np.ones((batch, new, HEADS * SIZE), kind)
    arrays["last"] = np.full(batch, fill + new - 1, np.int32)
    tensors = {
        name: host.brazen.OrtValue.ortvalue_from_numpy(
            array.copy() if options.device == "cpu" else array, options.device
        )._tensor
        for name, array in arrays.items()
    }
    context = Context(session._pool.engine)
    presents = {f"present{index}": tensors[f"past{index}"] for index in range(2 * options.layers)}
    for _ in range(3):
        context.run({name: [tensor] for name, tensor in tensors.items()}, presents)

    start = time.perf_counter()
    for _ in range(options.runs):
        library.brazen_context_enqueue(context._handle)
    enqueue = (time.perf_counter() - start) / options.runs
    library.brazen_context_wait(context._handle)
    layer = (time.perf_counter() - start) / options.runs / options.layers
    rate = 2 * cache.nbytes * fill / capacity / layer
    return (
        f"{layer * 1e6:8.2f} us a layer {rate / 1e9:6.0f} GB/s {enqueue * 1e6:8.1f} us to enqueue"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", default="fp16", choices=TYPES)
    parser.add_argument("--kernels", default="best")
    parser.add_argument("--threads", default="1")
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--runs", type=int, default=50)
    options = parser.parse_args()
    for case in options.cases:
        print(f"{case:12}", measure(options, *map(int, case.split("x"))), flush=True)


if __name__ == "__main__":
    main()
