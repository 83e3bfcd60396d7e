"""Matmuls with weights in blocks, in each form: their nodes, their weights and their matrices."""

import ml_dtypes
import numpy as np

from block_weights import BNB4_LEVELS, MICROSOFT, codes, packed
from support import node


def powers(*shape, seed=0):
    random = np.random.default_rng([seed, *shape])
    return (random.choice([-1, 1], shape) * 2.0 ** random.integers(-7, -3, shape)).astype("f4")


def spread(parameter, block, depth):
    return np.repeat(parameter, block, -1)[..., :depth]


def n_bits(depth, columns, bits=4, block=32, *, zeros=False, names="x y", seed=0):
    """Gives the nodes, their weights, and the matrix that those stand for."""
    blocks, (x, y) = -(-depth // block), names.split()
    values = codes(bits, columns, blocks * block, seed=seed)
    scales = powers(columns, blocks, seed=seed)
    middles = codes(bits, columns, blocks) if zeros else np.full(scales.shape, 2 ** (bits - 1))
    weights = {f"{y}_b": packed(values, bits).reshape(columns, blocks, -1), f"{y}_s": scales}
    weights |= {f"{y}_z": packed(middles, bits)} if zeros else {}
    attributes = MICROSOFT | {"K": depth, "N": columns, "bits": bits, "block_size": block}
    steps = values[:, :depth].astype(np.float64) - spread(middles, block, depth)
    product = node("MatMulNBits", " ".join([x, *weights]), y, **attributes)
    return [product], weights, (steps * spread(scales, block, depth)).T


def dequantized(depth, columns, block=32):
    values = codes(4, depth, columns).astype(np.int8) - 8
    scales = powers(columns, -(-depth // block))
    nodes = [
        node("DequantizeLinear", "b s", "w", axis=0, block_size=block),
        node("MatMul", "x w", "y"),
    ]
    weights = {"b": values.astype(ml_dtypes.int4), "s": scales.T}
    return nodes, weights, values * spread(scales, block, depth).T.astype(np.float64)


def transposed(depth, columns, block=32):
    """As onnxruntime-genai's builder spells a checkpoint of GPTQ or AWQ."""
    values, zeros = codes(4, columns, depth), codes(4, columns, depth // block)
    scales = powers(columns, depth // block)
    nodes = [
        node("DequantizeLinear", "b s z", "rows", axis=-1, block_size=block),
        node("Transpose", "rows", "w", perm=[1, 0]),
        node("MatMul", "x w", "y"),
    ]
    weights = {"b": values.astype(ml_dtypes.uint4), "s": scales, "z": zeros.astype(ml_dtypes.uint4)}
    steps = values.astype(np.float64) - spread(zeros, block, depth)
    return nodes, weights, (steps * spread(scales, block, depth)).T


def with_groups(depth, columns, *, fills_blocks):
    """With `g_idx`, and zero points that are fractions."""
    nodes, weights, _ = n_bits(depth, columns)
    random, blocks = np.random.default_rng(0), depth // 32
    groups = random.permutation(depth) // 32 if fills_blocks else random.integers(0, blocks, depth)
    zeros = codes(6, columns, blocks).astype(np.float32) / 4
    nodes[0].input.extend(["z", "g"])
    matrix = (codes(4, columns, depth) - zeros[:, groups]) * weights["y_s"][:, groups]
    return nodes, weights | {"z": zeros, "g": groups.astype(np.int32)}, matrix.T.astype(np.float64)


def by_column(depth, columns):
    values, scales = codes(8, depth, columns).view(np.int8), powers(columns)
    nodes = [node("DequantizeLinear", "b s", "w", axis=1), node("MatMul", "x w", "y")]
    return nodes, {"b": values, "s": scales}, values * scales.astype(np.float64)


def bnb4(depth, columns, rounding=np.float16):
    values, scales = codes(4, columns * depth), powers(columns * depth // 64) * 8
    attributes = MICROSOFT | {"K": depth, "N": columns, "block_size": 64, "quant_type": 1}
    matrix = BNB4_LEVELS[1].astype(rounding).astype(np.float64)[values] * np.repeat(scales, 64)
    weights = {"b": values[::2] << 4 | values[1::2], "s": scales}
    return [node("MatMulBnb4", "x b s", "y", **attributes)], weights, matrix.reshape(columns, -1).T


FORMS = {
    "4": lambda: n_bits(512, 80),
    "4-zeros-ragged": lambda: n_bits(203, 37, block=16, zeros=True),
    "2": lambda: n_bits(384, 50, bits=2, block=128),
    "8": lambda: n_bits(640, 48, bits=8, block=256, zeros=True),
    "5": lambda: n_bits(200, 32, bits=5, block=64),
    "qdq": lambda: dequantized(328, 40),
    "by-column": lambda: by_column(136, 24),
    "bnb4": lambda: bnb4(288, 34),
    "act-order": lambda: with_groups(256, 40, fills_blocks=True),
    "transposed": lambda: transposed(256, 24),
    "uneven-groups": lambda: with_groups(96, 24, fills_blocks=False),
}
