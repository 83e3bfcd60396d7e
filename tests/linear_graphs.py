"""A matmul with weights, as the tensor cores' kernels take it."""

import numpy as np

from support import exact, node


def stored(name):
    """A node that leaves an input in a buffer of ours, where it can be 16-bit."""
    return node("Neg", name, f"stored_{name}")


def linear(rows, depth, columns):
    x, w = exact(rows, depth), exact(depth, columns)
    bias, residual = exact(columns), exact(rows, columns)
    nodes = [
        stored("x"),
        node("Gemm", "stored_x w bias", "sum"),
        node("Relu", "sum", "active"),
        node("Add", "active residual", "y"),
    ]
    expected = np.maximum(-x.astype(np.float64) @ w + bias, 0) + residual
    return nodes, {"x": x, "residual": residual}, {"w": w, "bias": bias}, expected
