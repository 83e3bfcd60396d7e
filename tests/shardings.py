"""Cases of the operators across ranks. Each computes on the whole tensors, and then shards."""

from typing import NamedTuple

import numpy as np

from block_weights import MICROSOFT
from experts import Experts
from support import ints, make_model, node, noise


class Case(NamedTuple):
    """Each has an item for each rank."""

    models: list
    feeds: list
    expected: list

    def tasks(self, **options):
        pairs = zip(self.models, self.feeds, strict=True)
        return [
            ("run", {"model": model.SerializeToString(), "feeds": feeds, **options})
            for model, feeds in pairs
        ]


class Spec(NamedTuple):
    """`axes` is such as "RSR". `mesh` is an array of ranks, whose axis `along` deals the pieces."""

    axes: str
    mesh: np.ndarray
    along: int = 0

    def shard(self, whole, rank):
        if "S" not in self.axes:
            return whole
        axis, owners = self.axes.index("S"), np.moveaxis(self.mesh, self.along, 0)
        pieces = zip(np.split(whole, len(owners), axis), owners, strict=True)
        return np.concatenate([piece for piece, ranks in pieces if np.any(ranks == rank)], axis)


def spec_attributes(side, specs):
    return {
        f"{side}_shard_specs": [spec.axes.replace("S", f"S[{spec.along}]") for spec in specs],
        f"{side}_device_mesh_shapes": [str(list(spec.mesh.shape)) for spec in specs],
        f"{side}_device_mesh_elements": [str(spec.mesh.ravel().tolist()) for spec in specs],
    }


def sharded(count, operator, operands, whole, result, *lists, **attributes):
    """`operands` pairs whole tensors with their specs, and `result` is the spec of `whole`."""
    names = [f"x{index}" for index in range(len(operands))]
    weights = {f"list{index}": ints(*items) for index, items in enumerate(lists)}
    specs = [spec for _, spec in operands] + [Spec("R", np.arange(count))] * len(lists)
    attributes = spec_attributes("input", specs) | spec_attributes("output", [result]) | attributes
    inputs = " ".join([*names, *weights])
    layer = node(f"Distributed{operator}", inputs, "y", **attributes, **MICROSOFT)
    feeds = [
        {name: spec.shard(x, rank) for name, (x, spec) in zip(names, operands, strict=True)}
        for rank in range(count)
    ]
    expected = [result.shard(whole, rank) for rank in range(count)]
    return Case([make_model([layer], feeds[0], weights=weights)] * count, feeds, expected)


REDUCTIONS = {"ReduceSum": np.sum, "ReduceMean": np.mean, "ReduceMax": np.max}

# --- ONNX Runtime's own cases, for two ranks. "S x3" repeats the mesh. ---

MATMULS = [
    ((2, 4), "RS", (4, 2), "SR", "RR"),
    ((2, 4), "RS", (4, 2), "RS", "RR"),
    ((2, 4), "RS", (4, 2), "RS", "RS"),
    ((4, 2), "SR", (2, 2), "RS", "RR"),
    ((4, 2), "RR", (2, 4), "RS", "RS"),
    ((4, 2), "RR", (2, 6), "SR", "RR"),
    ((2, 2, 4), "SRR", (4, 2), "RR", "SRR"),
    ((2, 2, 4), "SRR", (1, 2, 4, 2), "RRRR", "RSRR"),
]
LLAMA_RESHAPES = [
    ((21, 4096), "RS", (3, 7, 4096), "RRS"),
    ((21, 4096), "RR", (3, 7, 4096), "RRR"),
    ((3, 7, 4096), "RRS", (3, 7, 64, 64), "RRSR"),
    *(((3, 64, 7, n), "RSRR", (192, 7, n), "SRR x3") for n in (7, 64)),
]
RESHAPES = [
    ((2, 3), "SR", (6,), "S"),
    ((2, 4), "RS", (8,), "S x2"),
    ((2, 3, 5), "SRR", (2, 15), "SR"),
    ((2, 4, 5), "RSR", (2, 20), "RS"),
    ((2, 3, 6), "RRS", (2, 18), "RS x3"),
    ((6,), "S", (2, 3), "SR"),
    ((16,), "S", (1, 16), "RS"),
    *(((16,), "S", (rows, 16 // rows), "SR") for rows in (2, 4, 8, 16)),
    ((16,), "S x2", (2, 8), "RS"),
    ((16,), "S x2", (1, 16), "RS x2"),
    *(((16,), "S x2", (rows, 16 // rows), "SR x2") for rows in (4, 8, 16)),
    *LLAMA_RESHAPES,
    *(case[2:] + case[:2] for case in LLAMA_RESHAPES),
]
EXPANSIONS = [
    ((8, 1), "RR", (8, 4), "RS"),
    ((8, 1), "RR", (1, 4), "RR"),
    ((8, 1), "RR", (8, 8), "RS x2"),
    ((8, 1), "SR", (1, 4), "SR"),
    ((2, 4, 256, 4), "RSRR", (2, 4, 256, 4), "RSRR"),
]


def listed_cases(count):
    """For four ranks, the axes that are split are twice as long, or all of a product's."""
    factor = count // 2

    def spec(text):
        axes, _, repeats = text.partition(" x")
        return Spec(axes, np.tile(np.arange(count), int(repeats or 1)))

    def widen(shape, text):
        return tuple(n * factor if text[at] == "S" else n for at, n in enumerate(shape))

    for left, a, right, b, result in MATMULS:
        x, y = (noise(*(n * factor if n > 1 else n for n in shape)) for shape in (left, right))
        case = sharded(count, "MatMul", [(x, spec(a)), (y, spec(b))], x @ y, spec(result))
        yield f"MatMul {left} {a} {right} {b} {result}", case
    for text in ("SR", "RS"):
        x, end = noise(2 * factor, 4 * factor), 2 * factor
        operands = [(x, spec(text))]
        case = sharded(count, "Slice", operands, x[:, :end], spec(text), [0], [end], [1])
        yield f"Slice {text}", case
    for given, a, wanted, b in RESHAPES:
        x, shape = noise(*widen(given, a)), widen(wanted, b)
        case = sharded(count, "Reshape", [(x, spec(a))], x.reshape(shape), spec(b), shape)
        yield f"Reshape {given} {a} {wanted} {b}", case
    for given, a, shape, b in EXPANSIONS:
        x = noise(*given)
        whole = x * np.ones(shape, np.float32)
        yield (
            f"Expand {a} {shape} {b}",
            sharded(count, "Expand", [(x, spec(a))], whole, spec(b), shape),
        )
    for name, reduce in REDUCTIONS.items():
        for axis, text in enumerate(("RR", "SR")):
            x = noise(8, 4)
            whole = reduce(x, axis, keepdims=True)
            yield (
                f"{name} {text}",
                sharded(count, name, [(x, spec(text))], whole, spec(text), [axis]),
            )


def variant_cases(count):
    """Other types, and what the operators' first revision spelled otherwise."""
    mesh = np.arange(count)[::-1]
    x, y = (noise(*shape).round().astype(np.float16) for shape in ((4, 8), (8, 4)))
    operands = [(x, Spec("RS", mesh)), (y, Spec("SR", mesh))]
    yield "MatMul float16", sharded(count, "MatMul", operands, x @ y, Spec("SR", mesh))
    total = sharded(count, "ReduceSum", operands[:1], x.sum(), Spec("R", mesh), [0, 1], keepdims=0)
    yield "ReduceSum to a scalar", total

    lists = {"device_mesh_shape": [count], "device_mesh_elements": mesh.tolist()}
    case = sharded(count, "MatMul", operands, x @ y, Spec("RS", mesh), **lists)
    attributes = case.models[0].graph.node[0].attribute
    for attribute in [each for each in attributes if "put_device_mesh" in each.name]:
        attributes.remove(attribute)
    yield "meshes as integers", case

    case = expert_case(count, by_experts=True, biases="12", activation_type="relu")
    for model in case.models:
        model.graph.node[0].input[2:] = ["w1", "w2", "b1", "b2"]
    yield "weights before biases", case


# --- Random specs ---


def random_spec(random, count, shape):
    """Ranks may repeat, in any order, and two of four may hold the same pieces."""
    meshes = [np.arange(count), np.tile(np.arange(count), 2), np.arange(count).reshape(2, -1)]
    mesh = meshes[random.integers(3)]
    mesh, along = random.permutation(mesh.ravel()).reshape(mesh.shape), random.integers(mesh.ndim)
    fitting = [axis for axis, n in enumerate(shape) if n % mesh.shape[along] == 0]
    split = random.choice(fitting) if fitting and random.random() < 0.85 else None
    return Spec("".join("RS"[int(axis == split)] for axis in range(len(shape))), mesh, along)


def random_operator(random, operator):
    """Gives its operands, its result, its lists and its attributes."""
    shape = [int(n) for n in random.choice([1, 3, 8, 8, 16], random.integers(2, 5))]
    x, axis = noise(*shape), int(random.integers(-len(shape), len(shape)))
    if operator == "MatMul":
        batch = [int(random.choice([1, n])) for n in shape[random.integers(3) : -2]]
        y = noise(*batch, shape[-1], 8, seed=1)
        return [x, y], x @ y, [], {}
    if operator == "Slice":
        start, end, step = [(0, 8, 1), (1, 99, 1), (-1, -99, -1), (0, 99, 2)][random.integers(4)]
        whole = x.take(np.arange(shape[axis])[start:end:step], axis)
        return [x], whole, [[start], [end], [axis], [step]], {}
    if operator == "Reshape":
        wanted = [-1, *random.permutation(shape)[random.integers(3) :]]
        return [x], x.reshape(wanted), [wanted], {}
    if operator == "Expand":
        wanted = [8] * random.integers(2) + [8 if n == 1 else 1 for n in shape]
        return [x], x * np.ones(wanted, np.float32), [wanted], {}
    if operator == "Unsqueeze":
        return [x], np.expand_dims(x, axis), [[axis]], {}
    if operator == "Squeeze":
        return [np.expand_dims(x, axis)], x, [[axis]], {}
    axes = tuple(
        int(each) for each in random.permutation(len(shape))[: random.integers(3)] - x.ndim
    )
    keeps = len(axes) == x.ndim or bool(random.integers(2))
    return [x], REDUCTIONS[operator](x, axes, keepdims=keeps), [axes], {"keepdims": keeps}


def random_cases(count, total):
    operators = [
        "MatMul",
        "Slice",
        "Reshape",
        "Expand",
        "Squeeze",
        "Unsqueeze",
        *REDUCTIONS,
        "MatMul",
    ]
    for seed in range(total):
        random, operator = np.random.default_rng([count, seed]), operators[seed % len(operators)]
        tensors, whole, lists, attributes = random_operator(random, operator)
        operands = [(x, random_spec(random, count, x.shape)) for x in tensors]
        result = random_spec(random, count, whole.shape)
        yield (
            f"{operator} {seed}",
            sharded(count, operator, operands, whole, result, *lists, **attributes),
        )


# --- Collectives and experts ---


def collective(operator, parts, expected, **attributes):
    model = make_model([node(operator, "x", "y", **attributes, **MICROSOFT)], {"x": parts[0]})
    return Case([model] * len(parts), [{"x": part} for part in parts], expected)


def collective_cases(count, types=(np.float32, np.float16, np.float64, np.int64)):
    for dtype in types:
        parts = [(noise(4, 6, seed=rank) * 8).round().astype(dtype) for rank in range(count)]
        name, size = np.dtype(dtype).name, {"group_size": count}
        yield f"AllReduce {name}", collective("AllReduce", parts, [sum(parts)] * count)
        for axis in ({}, {"axis": 0}):
            joined = [np.concatenate(parts, axis.get("axis", 1))] * count
            yield f"AllGather {name} {axis}", collective("AllGather", parts, joined, **size, **axis)
        traded = np.stack(parts).reshape(count, count, -1).swapaxes(0, 1).reshape(count, 4, 6)
        yield f"AllToAll {name}", collective("AllToAll", parts, list(traded), **size)


def expert_case(count, by_experts, **settings):
    layer = Experts(hidden=32, inner=64, k=2, **settings)
    feeds, models = layer.feeds(5), []
    for rank in range(count):
        weights = dict(layer.weights)
        for name in weights.keys() - {"b2"}:
            axis = 0 if by_experts else 2 if name == "w2" else 1
            weights[name] = np.split(weights[name], count, axis)[rank]
        split = (
            {"local_experts_start_index": rank * 8 // count}
            if by_experts
            else {"tensor_shards": count}
        )
        inputs = " ".join(
            name if name in weights else "_" for name in ["w1", "b1", "w2", "b2", "w3", "b3"]
        )
        moe = node(
            "ShardedMoE", f"x logits {inputs}", "y", **layer.attributes, **split, **MICROSOFT
        )
        models.append(make_model([moe], feeds, weights=weights))
    return Case(models, [feeds] * count, [layer.expected(feeds).astype(np.float32)] * count)


def expert_cases(count):
    mixtral = {"fc3": True, "activation_type": "silu", "normalize_routing_weights": 1}
    for by_experts, way in ((True, "experts"), (False, "tensor")):
        yield (
            f"ShardedMoE by {way}",
            expert_case(count, by_experts, biases="12", activation_type="gelu"),
        )
        yield f"ShardedMoE by {way}, gated", expert_case(count, by_experts, biases="123", **mixtral)
