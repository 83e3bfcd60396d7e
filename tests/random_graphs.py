"""Seeded random ONNX graphs, made of the steps that the passes fuse, fold and lay out.

Every step is continuous and keeps its numbers near 1, so that one tolerance fits all graphs.
"""

import math
import random
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MOST_ELEMENTS = 12_000
# Around the width of a plane of channels, where padding begins and ends.
CHANNELS = [1, 3, 4, 8, 12, 16, 17, 28, 32, 40]


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[int, ...]

    @property
    def rank(self):
        return len(self.shape)


class RandomGraph:
    def __init__(self, seed, most_steps=None):
        self.dice = random.Random(seed)
        self.noise = np.random.default_rng(seed)
        self.nodes, self.weights, self.feeds = [], {}, {}
        self.values = [self.input(self.first_shape())]
        steps = self.dice.randint(2, 60 if seed % 10 == 9 else 14)
        while len(self.values) <= min(steps, most_steps or steps):
            self.take_step()
        self.outputs = self.choose_outputs()

    def first_shape(self):
        if self.dice.random() < 0.55:
            sides = (self.dice.randint(1, 9), self.dice.randint(1, 11))
            return (self.dice.choice([1, 1, 2]), self.dice.choice(CHANNELS), *sides)
        extents = [1, 2, 3, 4, 5, 6, 7, 8, 16, 33]
        return tuple(self.dice.choices(extents, k=self.dice.randint(1, 3)))

    def take_step(self):
        recent = self.dice.random() < 0.75
        x = self.values[-1] if recent else self.dice.choice(self.values)
        step = self.dice.choices(list(STEPS), list(STEPS.values()))[0]
        mark = len(self.nodes)
        result = step(self, x)
        if result and math.prod(result.shape) <= MOST_ELEMENTS and result.rank <= 6:
            self.values.append(result)
        else:
            del self.nodes[mark:]

    def choose_outputs(self):
        """What nothing reads, then values that others read too, inputs and repeats."""
        read = {name for node in self.nodes for name in node.input}
        outputs = [value for value in self.values if value.name not in read]
        for value in self.dice.choices(self.values, k=self.dice.choice([0, 0, 1, 2])):
            outputs.append(self.node("Identity", [value], value.shape))
        return outputs

    def model(self):
        def declare(name, shape):
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

        graph = helper.make_graph(
            self.nodes,
            "random",
            [declare(name, feed.shape) for name, feed in self.feeds.items()],
            [declare(value.name, value.shape) for value in self.outputs],
            [numpy_helper.from_array(weight, name) for name, weight in self.weights.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)

    def __str__(self):
        lines = [f"{name}: {feed.shape}" for name, feed in self.feeds.items()]
        lines += [
            f"{n}: {w.tolist() if w.dtype == np.int64 else w.shape}"
            for n, w in self.weights.items()
        ]
        graph = helper.make_graph(self.nodes, "random", [], self.model().graph.output)
        return "\n".join([*lines, onnx.printer.to_text(graph)])

    def node(self, operator, inputs, shape, **attributes):
        result = Value(f"v{len(self.nodes)}", tuple(shape))
        names = [value.name if value else "" for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [result.name], **attributes))
        return result

    def normal(self, shape, scale=1.0):
        return np.asarray(self.noise.standard_normal(shape) * scale, np.float32)

    def input(self, shape):
        value = Value(f"x{len(self.feeds)}", tuple(shape))
        self.feeds[value.name] = self.normal(shape)
        return value

    def weight(self, array):
        value = Value(f"w{len(self.weights)}", np.shape(array))
        self.weights[value.name] = np.asarray(array)
        return value

    def integers(self, numbers):
        return self.weight(np.array(numbers, np.int64))

    def operand(self, shape, scale=1.0):
        """An earlier value of this shape, a new input or a weight."""
        earlier = [value for value in self.values if value.shape == tuple(shape)]
        if earlier and self.dice.random() < 0.7:
            return self.dice.choice(earlier)
        if self.dice.random() < 0.3:
            return self.input(shape)
        return self.weight(self.normal(shape, scale))

    def axis(self, x):
        return self.dice.randrange(x.rank)


def with_extent(shape, axis, extent):
    return (*shape[:axis], extent, *shape[axis + 1 :])


def broadcast_partner(graph, x):
    if graph.dice.random() < 0.5:
        return x.shape
    trailing = x.shape[graph.dice.randint(0, x.rank) :]
    return tuple(graph.dice.choice([1, n if n > 1 else graph.dice.randint(1, 3)]) for n in trailing)


def unary(graph, x):
    names = ["Relu", "LeakyRelu", "Sigmoid", "Tanh", "Neg", "Abs", "Erf", "Softsign", "HardSwish"]
    return graph.node(graph.dice.choice(names), [x], x.shape)


def binary(graph, x):
    other = graph.operand(broadcast_partner(graph, x))
    operator = graph.dice.choice(["Add", "Add", "Sub", "Mul", "Max", "Min"])
    if operator == "Mul":
        other = graph.node("Sigmoid", [other], other.shape)
    shape = np.broadcast_shapes(x.shape, other.shape)
    return graph.node(operator, graph.dice.sample([x, other], 2), shape)


def long_chain(graph, x):
    """More maps than one kernel takes."""
    start = x
    for _ in range(graph.dice.choice([3, 3, 40])):
        x = graph.node("Mean", [graph.node("Tanh", [x], x.shape), start], x.shape)
    return x


def through_integers(graph, x):
    """Adds what integer arithmetic makes of the shape, which is known but is no weight."""
    count = graph.node("Size", [x], ())
    ramp = graph.node("Range", [graph.integers(0), count, graph.integers(1)], ())
    ramp = graph.node("Mod", [ramp, graph.integers(3)], ())
    ramp = graph.node("Reshape", [ramp, graph.node("Shape", [x], ())], x.shape)
    return graph.node(
        "Sub", [x, graph.node("Cast", [ramp], x.shape, to=TensorProto.FLOAT)], x.shape
    )


def where(graph, x):
    mask = graph.weight(graph.normal(broadcast_partner(graph, x)) > 0)
    shape = np.broadcast_shapes(x.shape, mask.shape)
    return graph.node("Where", [mask, x, graph.operand(x.shape)], shape)


def transpose(graph, x):
    order = graph.dice.sample(range(x.rank), x.rank)
    return x.rank and graph.node("Transpose", [x], [x.shape[axis] for axis in order], perm=order)


def reshape(graph, x):
    shape, rest = [], math.prod(x.shape)
    for _ in range(graph.dice.randint(0, 3)):
        shape.append(graph.dice.choice([n for n in range(1, 41) if rest % n == 0]))
        rest //= shape[-1]
    shape.insert(graph.dice.randint(0, len(shape)), rest)
    return graph.node("Reshape", [x, graph.integers(shape)], shape)


def expand(graph, x):
    shape = [graph.dice.randint(1, 4) if n == 1 else n for n in (1, *x.shape)]
    return graph.node("Expand", [x, graph.integers(shape)], shape)


def along_axis(step):
    return lambda graph, x: x.rank and step(graph, x, graph.axis(x))


@along_axis
def strided_slice(graph, x, axis):
    first, last = (graph.dice.randrange(x.shape[axis]) for _ in range(2))
    step = graph.dice.choice([1, 1, 2, 3]) * (1 if first <= last else -1)
    end = last + 1 if step > 0 else last - 1 - x.shape[axis]
    shape = with_extent(x.shape, axis, (last - first) // step + 1)
    return graph.node("Slice", [x, *(graph.integers([n]) for n in (first, end, axis, step))], shape)


@along_axis
def concat(graph, x, axis):
    if x.rank == 4 and graph.dice.random() < 0.7:
        axis = 1
    outline = with_extent(x.shape, axis, 0)
    fitting = [v for v in graph.values if v.rank == x.rank]
    fitting = [v for v in fitting if with_extent(v.shape, axis, 0) == outline]
    pieces = [x, *graph.dice.choices(fitting, k=graph.dice.choice([1, 1, 1, 2, 2, 3, 9]))]
    if graph.dice.random() < 0.3:
        pieces[-1] = graph.operand(with_extent(x.shape, axis, graph.dice.randint(1, 5)))
    graph.dice.shuffle(pieces)
    shape = with_extent(x.shape, axis, sum(piece.shape[axis] for piece in pieces))
    return graph.node("Concat", pieces, shape, axis=axis)


@along_axis
def gather(graph, x, axis):
    counts = graph.dice.choice([(), (1,), (5,), (2, 3)])
    indices = graph.integers(graph.noise.integers(-x.shape[axis], x.shape[axis], counts))
    shape = (*x.shape[:axis], *counts, *x.shape[axis + 1 :])
    return graph.node("Gather", [x, indices], shape, axis=axis)


@along_axis
def scatter(graph, x, axis):
    shape = with_extent(x.shape, axis, graph.dice.randint(1, 3))
    indices = graph.integers(graph.noise.integers(0, x.shape[axis], shape))
    inputs = [x, indices, graph.operand(shape)]
    reduction = graph.dice.choice(["add", "max"])
    return graph.node("ScatterElements", inputs, x.shape, axis=axis, reduction=reduction)


@along_axis
def softmax(graph, x, axis):
    return graph.node(graph.dice.choice(["Softmax", "LogSoftmax"]), [x], x.shape, axis=axis)


@along_axis
def running_sum(graph, x, axis):
    inputs = [x, graph.integers(axis)]
    return graph.node("CumSum", inputs, x.shape, reverse=graph.dice.randint(0, 1))


@along_axis
def largest(graph, x, axis):
    count = graph.dice.randint(1, x.shape[axis])
    shape = with_extent(x.shape, axis, count)
    result = graph.node("TopK", [x, graph.integers([count])], shape, axis=axis)
    graph.nodes[-1].output.append(f"{result.name}_places")
    return result


@along_axis
def reduce(graph, x, axis):
    axes = sorted({axis, *graph.dice.choices(range(x.rank), k=graph.dice.randint(0, 2))})
    keep = graph.dice.random() < 0.6
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keep or a not in axes]
    operator = graph.dice.choice(["ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin"])
    result = graph.node(operator, [x, graph.integers(axes)], shape, keepdims=int(keep))
    return graph.node("Sub", [x, result], x.shape) if keep and graph.dice.random() < 0.5 else result


@along_axis
def normalize(graph, x, axis):
    inputs = [x, graph.weight(graph.normal(x.shape[axis:]))]
    return graph.node("LayerNormalization", inputs, x.shape, axis=axis, epsilon=0.5)


def pad(graph, x):
    mode = graph.dice.choice(["constant", "constant", "edge", "reflect"])
    padded = range(2, 4) if x.rank == 4 and graph.dice.random() < 0.7 else range(x.rank)
    amounts = [
        graph.dice.randint(0, min(2, n - 1 if mode == "reflect" else 2)) * (axis in padded)
        for _ in range(2)
        for axis, n in enumerate(x.shape)
    ]
    shape = [n + amounts[axis] + amounts[x.rank + axis] for axis, n in enumerate(x.shape)]
    fill = graph.dice.choice([None, graph.weight(np.float32(0.5))])
    return x.rank and graph.node("Pad", [x, graph.integers(amounts), fill], shape, mode=mode)


def matmul(graph, x):
    if x.rank < 2:
        return None
    depth, columns = x.shape[-1], graph.dice.choice([x.shape[-1], 1, 5, 16, 24])
    batch = graph.dice.choice([(), (), x.shape[:-2]])
    right = graph.operand((*batch, depth, columns), depth**-0.5)
    product = graph.node("MatMul", [x, right], (*x.shape[:-1], columns))
    return (
        product if right.name in graph.weights else graph.node("Softsign", [product], product.shape)
    )


def conv(graph, x):
    if x.rank not in (3, 4, 5) or x.shape[1] > 96:
        return None
    dice, channels, sides = graph.dice, x.shape[1], x.shape[2:]
    outputs = dice.choice([channels, dice.choice(CHANNELS), dice.choice(CHANNELS)])
    groups = dice.choice([1, 1, 1, math.gcd(channels, outputs)])
    if dice.random() < 0.65:
        size = dice.choice([1, 3, 3])
        kernel, pads = [size] * len(sides), [size // 2] * 2 * len(sides)
        strides = dilations = [1] * len(sides)
    else:
        kernel, strides, dilations = ([dice.randint(1, n) for _ in sides] for n in (4, 2, 2))
        pads = [dice.randint(0, 2) for _ in 2 * sides]
    shape = [
        (n + pads[a] + pads[len(sides) + a] - dilations[a] * (kernel[a] - 1) - 1) // strides[a] + 1
        for a, n in enumerate(sides)
    ]
    if min(shape) < 1:
        return None
    taps = (channels // groups, *kernel)
    inputs = [x, graph.weight(graph.normal((outputs, *taps), math.prod(taps) ** -0.5))]
    if dice.random() < 0.7:
        inputs.append(graph.weight(graph.normal(outputs)))
    attributes = {"group": groups, "pads": pads, "strides": strides, "dilations": dilations}
    return graph.node("Conv", inputs, (x.shape[0], outputs, *shape), **attributes)


def on_images(step):
    return lambda graph, x: x.rank == 4 and step(graph, x, *x.shape)


@on_images
def pixel_shuffle(graph, x, batch, channels, height, width):
    if channels % 4 == 0:
        shape, mode = (
            (batch, channels // 4, height * 2, width * 2),
            graph.dice.choice(["CRD", "DCR"]),
        )
        return graph.node("DepthToSpace", [x], shape, blocksize=2, mode=mode)
    shape = (batch, channels * 4, height // 2, width // 2)
    return height % 2 == width % 2 == 0 and graph.node("SpaceToDepth", [x], shape, blocksize=2)


@on_images
def enlarge(graph, x, batch, channels, height, width):
    shape = (batch, channels, height * 2, width * 2)
    mode = graph.dice.choice(["nearest", "linear"])
    return graph.node("Resize", [x, None, None, graph.integers(shape)], shape, mode=mode)


@on_images
def pool(graph, x, batch, channels, height, width):
    shape = (batch, channels, (height + 1) // 2, (width + 1) // 2)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
    return graph.node(graph.dice.choice(["MaxPool", "AveragePool"]), [x], shape, **window)


# How often each is tried.
STEPS = {
    unary: 6,
    binary: 9,
    long_chain: 1,
    through_integers: 1,
    where: 1,
    transpose: 3,
    reshape: 3,
    expand: 1,
    strided_slice: 3,
    concat: 4,
    gather: 2,
    scatter: 1,
    softmax: 1,
    running_sum: 1,
    largest: 1,
    reduce: 3,
    normalize: 1,
    pad: 3,
    matmul: 3,
    conv: 12,
    pixel_shuffle: 3,
    enlarge: 1,
    pool: 1,
}
