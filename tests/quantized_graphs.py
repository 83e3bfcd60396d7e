"""Builds QDQ graphs beside their values in numpy, which sums in float64 and so is exact."""

import itertools

import ml_dtypes
import numpy as np

from support import make_model, node

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def codes(dtype, *shape, seed=0):
    """Integers over their whole range, or 8-bit floats that are multiples of a half."""
    generator = np.random.default_rng([seed, *shape])
    if np.issubdtype(dtype, np.integer):
        return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)
    return (generator.integers(-8, 9, shape) / 2).astype(dtype)


def convolve(x, weights, pads=0, stride=1, group=1):
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (pads, pads), (pads, pads)])
    windows = np.lib.stride_tricks.sliding_window_view(x, weights.shape[2:], (2, 3))
    pieces = zip(np.split(windows, group, 1), np.split(weights, group), strict=True)
    sums = [np.einsum("ncyxij,ocij->noyx", a[:, :, ::stride, ::stride], b) for a, b in pieces]
    return np.concatenate(sums, 1)


class Graph:
    """Each step adds nodes, and returns the name of their result; `values` has what they give."""

    def __init__(self):
        self.nodes, self.feeds, self.weights, self.values = [], {}, {}, {}
        self.names = (f"v{number}" for number in itertools.count())

    def _keep(self, array, *tables):
        name = next(self.names)
        for table in (self.values, *tables):
            table[name] = array
        return name

    def feed(self, array):
        return self._keep(array, self.feeds)

    def weight(self, array):
        return self._keep(np.asarray(array), self.weights)

    def apply(self, operator, inputs, function, **attributes):
        name = self._keep(function(*(self.values[name] for name in inputs)))
        self.nodes.append(node(operator, " ".join(inputs), name, **attributes))
        return name

    def dequantize(self, x, scale, zero, axis=1):
        shape = [-1 if place == axis else 1 for place in range(self.values[x].ndim)]

        def values(x, scale, zero):
            return (x.astype(float) - zero.astype(float).reshape(shape)) * scale.reshape(shape)

        parameters = [self.weight(np.float32(scale)), self.weight(zero)]
        return self.apply("DequantizeLinear", [x, *parameters], values, axis=axis)

    def quantize(self, x, scale, zero):
        def nearest(x, scale, zero):
            if not np.issubdtype(zero.dtype, np.integer):
                largest = float(ml_dtypes.finfo(zero.dtype).max)
                return np.clip(x / scale, -largest, largest).astype(zero.dtype)
            limits = np.iinfo(zero.dtype)
            return np.clip(np.rint(x / scale) + zero, limits.min, limits.max).astype(zero.dtype)

        parameters = [self.weight(np.float32(scale)), self.weight(zero)]
        return self.apply("QuantizeLinear", [x, *parameters], nearest)

    def rounded(self, x, zero):
        """Through codes that clip the largest values. Powers of two keep the arithmetic exact."""
        reach = 100 if np.issubdtype(zero.dtype, np.integer) else 4
        scale = 2.0 ** np.round(np.log2(2 * self.values[x].std() / reach))
        return self.dequantize(self.quantize(x, scale, zero), scale, zero)

    def filters(self, zero, *shape, axis=0):
        """Weights with a scale, and the zero point, for each of their channels along the axis."""
        scales = 2.0 ** -(6 + np.arange(shape[axis]) % 2)
        zeros = np.broadcast_to(zero, scales.shape)
        return self.dequantize(self.weight(codes(zeros.dtype, *shape)), scales, zeros, axis)

    def conv(self, x, zero, outputs, size, stride=1, group=1):
        weights = self.filters(zero, outputs, self.values[x].shape[1] // group, size, size)
        bias = self.weight(np.arange(outputs, dtype=np.float32) % 5 - 2)
        pads = size // 2
        return self.apply(
            "Conv",
            [x, weights, bias],
            lambda x, w, b: convolve(x, w, pads, stride, group) + b[:, None, None],
            pads=[pads] * 4,
            strides=[stride] * 2,
            group=group,
        )

    def max_pool(self, x):
        def peaks(x):
            x = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
            windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
            return windows[:, :, ::2, ::2].max((4, 5))

        return self.apply("MaxPool", [x], peaks, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def model(self):
        return make_model(self.nodes, self.feeds, weights=self.weights)

    def expected(self):
        return self.values[self.nodes[-1].output[0]]
