"""Codes as ONNX Runtime's operators on quantized weights store them."""

import numpy as np

MICROSOFT = {"domain": "com.microsoft"}

_FP4 = [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]
_NF4 = [-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0]
_NF4 += [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1]
BNB4_LEVELS = np.array([_FP4 + [-level for level in _FP4], _NF4], np.float32)  # by quant_type


def codes(bits, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 2**bits, shape, np.uint8)


def packed(values, bits):
    """Low bits first, with each row padded to whole bytes."""
    planes = (values[..., None] >> np.arange(bits, dtype=np.uint8)) & 1
    return np.packbits(planes.reshape(*values.shape[:-1], -1), -1, bitorder="little")
