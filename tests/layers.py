"""One-node models as rows of a table, for the tests of the layers of networks."""

import numpy as np
import pytest

from support import assert_same, compare, make_model, node, noise, run


class Layer:
    """A node and its operands. A tuple stands for noise of that shape, and None for no operand.

    The first `fed` operands are inputs, and the rest are weights.
    """

    def __init__(self, operator, *operands, fed=1, outputs=1, opset=21, dtype="f4", **attributes):
        self.operands = [
            noise(*operand, seed=seed, dtype=dtype) if isinstance(operand, tuple) else operand
            for seed, operand in enumerate(operands)
        ]
        names = ["_" if value is None else f"x{index}" for index, value in enumerate(operands)]
        given = [pair for pair in zip(names, self.operands, strict=True) if pair[0] != "_"]
        results = " ".join(f"y{index}" for index in range(outputs))
        nodes = [node(operator, " ".join(names), results, **attributes)]
        self.feeds = dict(given[:fed])
        self.model = make_model(nodes, self.feeds, None, dict(given[fed:]), opset)

    def run(self, device, **options):
        return run(self.model, self.feeds, device, **options)

    def compare(self, device, **settings):
        """Assert that the results are ONNX Runtime's."""
        return compare(self.model, self.feeds, device, **settings)

    def expect(self, device, *expected, **tolerances):
        """Assert that the results are these, but for the width of floats."""
        results = self.run(device)
        pairs = zip(expected, results, strict=True)
        assert_same(results, [np.asarray(a).astype(b.dtype) for a, b in pairs], **tolerances)


def fused(operator, *operands, **settings):
    """A layer from ONNX Runtime's own domain."""
    return Layer(operator, *operands, domain="com.microsoft", **settings)


def table(**rows):
    """Run a test once for each row, which it takes as `layer`."""
    return pytest.mark.parametrize("layer", rows.values(), ids=rows.keys())


def floats(*values):
    return np.array(values, np.float32)


def whole(low, high, *shape, dtype=np.int32):
    """Integers from `low` up to, and without, `high`."""
    return np.random.default_rng([high, *shape]).integers(low, high, shape).astype(dtype)
