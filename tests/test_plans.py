"""Plans, cuts and weights, watched through the allocator."""

import ctypes
import gc

import numpy as np
import pytest
from onnx import TensorProto

import brazen
from brazen._library import library
from cut_graphs import PICK
from support import assert_same, ints, make_graph, make_model, node, noise, open_session, run

Resize = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
realloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("realloc", ctypes.CDLL(None))
)


class Allocator(ctypes.Structure):
    """A brazen_allocator that keeps count."""

    _fields_ = (("resize", Resize), ("self", ctypes.c_void_p))

    def __init__(self):
        super().__init__(Resize(self._resize))
        self.blocks, self.calls, self.bytes, self.peak = {}, 0, 0, 0

    def _resize(self, _, memory, size):
        self.calls += size > 0
        self.bytes += size - self.blocks.pop(memory, 0)
        self.peak = max(self.peak, self.bytes)
        resized = realloc(memory, size)
        if size:
            self.blocks[resized] = size
        return resized


ALLOCATORS = []  # kept, since the traceback of a failed test keeps its sessions


@pytest.fixture
def allocator(monkeypatch):
    """Gives the test's sessions their memory, and checks that they return all of it."""
    counting, create = Allocator(), library.brazen_options_create
    ALLOCATORS.append(counting)
    brazen.get_device()  # opens an engine that stays
    monkeypatch.setattr(
        library, "brazen_options_create", lambda _, out: create(ctypes.byref(counting), out)
    )
    yield counting
    gc.collect()
    assert not counting.blocks


W = noise(8, 8)
LAYER = make_model(
    [node("Transpose", "w", "t"), node("MatMul", "x t", "h"), node("Softmax", "h", "y")],
    {"x": W},
    weights={"w": W},
)


def layer(x):
    odds = np.exp(x @ W.T)
    return odds / odds.sum(-1, keepdims=True)


def check_pick(session, x):
    expected = [np.exp(x)[x > 0][None], np.exp(x) * (1 if x.sum() > 0 else -1)]
    assert_same(session.run(None, {"x": x}), expected)


def make_counter():
    """A Loop that adds 1 until its value reaches a limit, which needs a cut in each iteration."""
    body = make_graph(
        [node("Add", "value one", "next"), node("Less", "next limit", "more")],
        {"iteration": np.int64(0), "going": np.True_, "value": np.float32(0)},
        "more next next",
    )
    return make_model(
        [node("Loop", "_ yes start", "end steps", body=body)],
        {"start": np.float32(0), "limit": np.float32(0)},
        weights={"one": np.float32(1), "yes": np.True_},
    )


def check_counter(session, start, limit):
    steps = np.arange(start + 1, limit + 1, dtype=np.float32)
    outputs = session.run(None, {"start": np.float32(start), "limit": np.float32(limit)})
    assert_same(outputs, [np.array(steps[-1]), steps])


def test_known_shapes_and_branches_allocate_nothing(allocator, device):
    plain, cut = open_session(LAYER, device), open_session(PICK, device)

    def run_all():
        for x in (W, W[:3]):
            assert_same(plain.run(None, {"x": x}), [layer(x)])
        for x in (W[0], -W[0], np.abs(W[0])):
            check_pick(cut, x)

    run_all()
    run_all()
    calls = allocator.calls
    for _ in range(20):
        run_all()
    assert allocator.calls == calls


def test_a_thousand_shapes_leave_memory_flat(allocator, device, stand_in):
    session, sizes = open_session(LAYER, device), []
    for count in range(300 if stand_in else 1000):
        x = noise(1 + count * 37 % 1000, 8)
        assert_same(session.run(None, {"x": x}), [layer(x)])
        sizes.append(allocator.bytes)
    assert max(sizes[200:]) < 1.2 * max(sizes[:200])


def test_memory_shrinks_to_the_size_being_run(allocator):
    session = open_session(LAYER, "cpu")
    session.run(None, {"x": noise(1 << 18, 8)})
    large = allocator.bytes
    for _ in range(20):
        assert_same(session.run(None, {"x": W}), [layer(W)])
    assert allocator.bytes < large - (8 << 20)


def test_branches_are_bounded_and_stay_right(allocator):
    session, sizes = open_session(PICK, "cpu"), []
    generator = np.random.default_rng(0)
    for _ in range(600):
        x = noise(generator.integers(60, 64), seed=len(sizes)) + generator.uniform(-2, 2)
        check_pick(session, x.astype(np.float32))
        sizes.append(allocator.bytes)
    assert max(sizes[200:]) < 1.2 * max(sizes[:200])


def test_a_loop_takes_longer_and_shorter_paths(device):
    session = open_session(make_counter(), device)
    for start, limit in [(0, 3), (5, 8), (0, 5), (0, 1), (2, 6), (0, 5)]:
        check_counter(session, start, limit)


def test_a_cut_in_each_iteration_costs_linear_memory(allocator):
    def cost(iterations):
        allocator.peak = 0
        check_counter(open_session(make_counter(), "cpu"), 0, iterations)
        return allocator.peak

    assert cost(1600) < 5 * cost(400)


def test_a_shape_given_as_input(device):
    model = make_model([node("Reshape", "x shape", "y")], {"x": W, "shape": ints(0)})
    session = open_session(model, device)
    for shape in [(4, 16), (16, 4), (2, 4, 8), (4, 16)]:
        for place in {"cpu", device}:
            value = brazen.OrtValue.ortvalue_from_numpy(ints(*shape), place)
            assert_same(session.run(None, {"x": W, "shape": value}), [W.reshape(shape)])
    with pytest.raises(brazen.Error, match="Reshape"):
        session.run(None, {"x": W, "shape": ints(3, 3)})


def test_plans_and_contexts_share_computed_weights(allocator):
    weight = noise(512, 1024, dtype=np.float16)
    nodes = [node("Cast", "w", "wide", to=TensorProto.FLOAT), node("MatMul", "x wide", "y")]
    session = open_session(make_model(nodes, {"x": W}, None, {"w": weight}), "cpu", threads=1)
    held = session._pool.take()
    sizes = []
    for rows in range(32, 40):
        x = noise(rows, 512)
        assert_same(session.run(None, {"x": x}), [x @ weight.astype(np.float32)], atol=1e-3)
        sizes.append(allocator.bytes)
        if rows == 35:
            session._pool.give_back(held)
    assert sizes[-1] - sizes[0] < weight.size * 4


def test_plain_weights_are_not_copied_on_the_cpu(allocator):
    table = noise(1024, 1024)
    model = make_model([node("Gather", "table i", "y")], {"i": ints(0)}, None, {"table": table})
    assert_same(run(model, {"i": ints(5, 1000)}, "cpu", threads=1), [table[[5, 1000]]])
    assert allocator.peak < table.nbytes / 4


def test_a_large_recipe_reaches_the_gpu_in_slices(allocator, gpu):
    weights = {"column": noise(1, 5000, 1), "row": noise(4096)}
    nodes = [node("Add", "column row", "table"), node("Gather", "table i", "y", axis=1)]
    rows = ints(0, 1023, 1024, 4999)
    expected = weights["column"][:, rows] + weights["row"]
    assert_same(run(make_model(nodes, {"i": rows}, None, weights), {"i": rows}, gpu), [expected])
    assert allocator.peak < 40 << 20
