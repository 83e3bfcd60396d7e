"""What the passes promise: few kernels, little memory, and sources that hold no size.

The models are planned for a GPU, but nothing is compiled or run, so the sizes are real ones.
"""

import re
import subprocess

import onnx
import pytest

from planner import PROGRAM, needs_planner
from support import ints, make_model, node, noise

FRAME, TOKENS = "1x3x1080x1920", "2x200x64"
WEIGHTS = {
    "first": noise(48, 3, 3, 3),
    "same": noise(48, 48, 3, 3),
    "joined": noise(48, 96, 3, 3),
    "bias": noise(48),
    "slopes": noise(48, 1, 1),
    "matrix": noise(64, 64),
    **{f"{name}_matrix": noise(64, 64, seed=ord(name)) for name in "qkv"},
    "wide_matrix": noise(180, 90),
    "row": noise(64),
    "zero": ints(0),
    "endless": ints(1, 2**32 + 5, 64),
    "axes": ints(2, 3, 2, 5, 3, 2, 3, 7),
}

pytestmark = needs_planner


@pytest.fixture
def plan(tmp_path):
    def call(nodes, shape, *options):
        sample = noise(*[1] * len(shape.split("x")))
        onnx.save(make_model(nodes, {"x": sample}, weights=WEIGHTS), tmp_path / "model.onnx")
        words = [PROGRAM, "--fp16", *map(str, options), tmp_path / "model.onnx", shape]
        return subprocess.run(words, capture_output=True, text=True, timeout=60, check=False)

    return call


def schedule_of(process):
    """The number of kernels, and the bytes between them."""
    assert process.returncode == 0, process.stderr
    *kernels, memory = process.stdout.splitlines()
    return len(kernels), int(re.match(r"scratch (\d+)", memory)[1])


def conv(inputs, output):
    return node("Conv", inputs, output, pads=[1] * 4)


def chain(length, step, start="x"):
    """`step(a, b)` gives the nodes from a to b. The values are `start`, then v1, v2..."""
    names = [start] + [f"v{index + 1}" for index in range(length)]
    return [each for index in range(length) for each in step(names[index], names[index + 1])]


STEM = conv("x first bias", "stem")
FUSIONS = {
    "maps and views": (
        1,
        FRAME,
        [node("Sin", "x", "a"), node("Transpose", "a", "b"), node("Mul", "b b", "y")],
    ),
    "bias and activation": (1, FRAME, [STEM, node("PRelu", "stem slopes", "y")]),
    "pixel shuffle": (1, FRAME, [STEM, node("DepthToSpace", "stem", "y", blocksize=4, mode="CRD")]),
    "gate and residual": (
        2,
        FRAME,
        [
            STEM,
            conv("stem same", "a"),
            node("Sigmoid", "a", "gate"),
            node("Add", "a stem", "sum"),
            node("Mul", "sum gate", "y"),
        ],
    ),
    "concat": (
        3,
        FRAME,
        [
            STEM,
            conv("stem same", "a"),
            node("Concat", "stem a", "b", axis=1),
            conv("b joined", "y"),
        ],
    ),
    "softmax": (1, TOKENS, [node("Softmax", "x", "y")]),
    "residual and norm": (
        1,
        TOKENS,
        [node("Add", "x row", "a"), node("LayerNormalization", "a row row", "y")],
    ),
    "linear layer": (
        1,
        TOKENS,
        [node("MatMul", "x matrix", "a"), node("Add", "a row", "b"), node("Gelu", "b", "y")],
    ),
    "queries, keys and values": (
        2,
        TOKENS,
        [
            *(node("MatMul", f"x {name}_matrix", f"{name}_product") for name in "qkv"),
            node("Add", "q_product row", "queries"),
            node("Add", "row v_product", "values"),
            node("Transpose", "k_product", "keys", perm=[0, 2, 1]),
            node("MatMul", "queries keys", "scores"),
            node("Softmax", "scores", "shares"),
            node("MatMul", "shares values", "y"),
        ],
    ),
    "attention": (
        1,
        TOKENS,
        [
            node("Transpose", "x", "keys", perm=[0, 2, 1]),
            node("MatMul", "x keys", "scores"),
            node("Softmax", "scores", "shares"),
            node("MatMul", "shares x", "y"),
        ],
    ),
}


@pytest.mark.parametrize("architecture", [86, 90])
@pytest.mark.parametrize("name", FUSIONS)
def test_only_heavy_work_takes_a_kernel(plan, name, architecture):
    count, shape, nodes = FUSIONS[name]
    assert schedule_of(plan(nodes, shape, "--schedule", "--sm", architecture))[0] == count


@pytest.mark.parametrize("name", FUSIONS)
def test_sources_hold_no_size(plan, tmp_path, name):
    def sources(shape):
        assert plan(nodes, shape, "--dry-run", "--dump", tmp_path / shape).returncode == 0
        return {path.name: path.read_text() for path in (tmp_path / shape).iterdir()}

    _, shape, nodes = FUSIONS[name]
    assert sources(shape) == sources({FRAME: "1x3x1096x1952", TOKENS: "3x216x64"}[shape]) != {}


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)], ids=["in order", "regrouped"])
def test_rows_of_any_width_reach_the_copy_engine(plan, order):
    nodes = [
        node("Tanh", "x", "a"),
        node("Transpose", "a", "b", perm=order),
        node("MatMul", "b wide_matrix", "y"),
    ]
    process = plan(nodes, "40x50x180", "--schedule", "--sm", 90)
    assert schedule_of(process) == (2, 40 * 50 * 192 * 2)
    assert process.stdout.splitlines()[1].startswith("linear_")


def test_a_stack_of_layers_takes_turns_in_two_buffers(plan):
    nodes = [STEM, *chain(20, lambda a, b: [conv(f"{a} same", b)], "stem")]
    assert schedule_of(plan(nodes, FRAME, "--schedule")) == (8, 2 * 48 * 1080 * 1920 * 2)


def shuffle(a, b):
    return [node("Transpose", a, f"{b}t"), node("Reshape", f"{b}t axes", b)]


def shuffles_side_by_side():
    nodes = []
    for piece in range(8):
        nodes += [node("Elu", "x", f"p{piece}_0", alpha=piece + 1.0)]
        for link in range(5):
            nodes += shuffle(f"p{piece}_{link}", f"p{piece}_{link + 1}")
    return [*nodes, node("Concat", " ".join(f"p{piece}_5" for piece in range(8)), "y", axis=0)]


def shuffles_after_a_sum():
    nodes = chain(40, lambda a, b: [*shuffle(a, f"{b}s"), node("Sin", f"{b}s", b)], "shares")
    return [node("Softmax", "x", "shares"), *nodes]


HOSTILE = {
    "a long chain": lambda: chain(50_000, lambda a, b: [node("Add", f"{a} {a}", b)]),
    "reads that double": lambda: chain(
        500, lambda a, b: [*shuffle(a, f"{b}s"), node("Add", f"{a} {b}s", b)]
    ),
    "shuffles": lambda: chain(100, shuffle),
    "shuffles side by side": shuffles_side_by_side,
    "shuffles after a sum": shuffles_after_a_sum,
}


@pytest.mark.parametrize("name", HOSTILE)
def test_no_kernel_outgrows_the_stack_or_its_arguments(plan, name):
    process = plan(HOSTILE[name](), "2x3x2x5x3x2x3x7", "--dry-run")
    assert (process.returncode, process.stderr) == (0, "")


def test_memory_beyond_64_bits_is_refused(plan):
    nodes = chain(70, lambda a, b: [node("CumSum", f"{a} zero", b)])
    nodes += [node("Sum", " ".join(f"v{index + 1}" for index in range(70)), "y")]
    process = plan(nodes, str(2**56), "--schedule")
    assert process.returncode == 1
    assert "too large for any memory" in process.stderr


def test_a_grid_beyond_32_bits_is_refused(plan):
    process = plan([node("Sin", "x", "y")], str(2**44), "--dry-run")
    assert process.returncode == 1
    assert "more than a GPU can count" in process.stderr


def test_attention_with_more_queries_than_its_kernels_count_is_not_fused(plan):
    nodes = [
        node("Expand", "x endless", "queries"),
        node("Concat", "x x", "values", axis=1),
        node("Transpose", "values", "keys", perm=[0, 2, 1]),
        node("MatMul", "queries keys", "scores"),
        node("Softmax", "scores", "shares"),
        node("MatMul", "shares values", "y"),
    ]
    process = plan(nodes, "1x1x64", "--dry-run")
    assert process.returncode == 0, process.stderr
    assert "matmul" in process.stdout
    assert "attention" not in process.stdout
