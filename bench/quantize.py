"""Times weight-only quantization from file to file, against ONNX Runtime's quantizer.

    python bench/quantize.py [--gigabytes 1]

Both get the same script: 4 bits, blocks of 32, and external data. ONNX Runtime's needs onnx_ir.
It exits 1 if their files differ in any weight.
"""

import argparse
import importlib
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

from loading import WIDTH, generate


def generate_matmuls(path: Path, gigabytes: float) -> None:
    generate(path, gigabytes, np.ones((1, WIDTH), np.float32))
    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        node.op_type = "MatMul"
        node.ClearField("attribute")
    for weight in model.graph.initializer:  # without a length, onnx reads to the end of the file
        weight.external_data.add(key="length", value=str(4 * WIDTH**2))
    onnx.save(model, path)


def quantize(package: str, source: Path) -> dict[str, bytes]:
    module = importlib.import_module(f"{package}.quantization.matmul_nbits_quantizer")
    target = str(source.with_name(f"{package}.onnx"))
    start = time.perf_counter()
    quantizer = module.MatMulNBitsQuantizer(str(source), bits=4, block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(target, True)
    print(f"{package:12}{time.perf_counter() - start:6.2f} s")
    return {weight.name: weight.raw_data for weight in onnx.load(target).graph.initializer}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "model.onnx")
        generate_matmuls(source, parser.parse_args().gigabytes)
        return quantize("brazen", source) != quantize("onnxruntime", source)


if __name__ == "__main__":
    sys.exit(main())
