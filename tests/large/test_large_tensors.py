"""Tensors of over 2^31 bytes, on the CPU and on a real GPU. A test takes up to 7 GB."""

import numpy as np
import pytest
from onnx import TensorProto, save

from command_line import succeed
from support import ints, make_model, node, run

pytestmark = pytest.mark.heavy

ROWS, COLUMNS = 2**15 + 32, 2**16
COUNT = ROWS * COLUMNS
# A prime, so that a position which has wrapped finds another number.
PERIOD = 251
SOME_ROWS = [0, 1, 2**14, 2**15 - 1, 2**15, ROWS - 1]


@pytest.fixture(scope="module")
def x():
    """The last element is the only 255."""
    flat = np.tile(np.arange(PERIOD, dtype=np.uint8), COUNT // PERIOD + 1)[:COUNT]
    flat[-1] = 255
    return flat.reshape(ROWS, COLUMNS)


@pytest.fixture
def result(device):
    def run_nodes(nodes, feeds, **weights):
        (y,) = run(make_model(nodes, feeds, None, weights), feeds, device)
        return y

    return run_nodes


def assert_rows(actual, expected_of, source):
    """Compares a few megabytes at a time."""
    assert len(actual) == len(source)
    for first in range(0, len(source), 16):
        rows = slice(first, first + 16)
        assert np.array_equal(actual[rows], expected_of(source[rows])), first


def picked_bytes(name, axis):
    """The whole is stored, but only some of it is given back."""
    cast = node("Cast", name, "bytes", to=TensorProto.UINT8)
    return [cast, node("Gather", "bytes picks", "y", axis=axis)]


def test_a_map_of_a_transpose_and_a_broadcast(result, x):
    blocks, row = x.reshape(-1, 16, COLUMNS), x[5] // 3
    nodes = [
        node("Transpose", "x", "turned", perm=[1, 0, 2]),
        node("BitwiseXor", "turned row", "y"),
    ]
    y = result(nodes, {"x": blocks, "row": row})
    assert_rows(y.swapaxes(0, 1), lambda rows: rows ^ row, blocks)


def test_a_slice_backwards_along_one_long_axis(result, x):
    bounds = {"start": ints(-1), "end": ints(0), "axis": ints(0), "step": ints(-1001)}
    y = result([node("Slice", "x start end axis step", "y")], {"x": x.ravel()}, **bounds)
    assert np.array_equal(y, x.ravel()[:0:-1001])


def test_a_concat_and_a_pad(result, x):
    nodes = [node("Concat", "x x2", "both", axis=0), node("Pad", "both pads", "y")]
    y = result(nodes, {"x": x, "x2": x[:3]}, pads=ints(1, 0, 0, 0))
    assert_rows(y[1:-3], lambda rows: rows, x)
    assert np.array_equal(y[-3:], x[:3])
    assert not y[0].any()


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)], ids=str)
def test_a_reduction(result, x, axes):
    y = result([node("ReduceMax", "x axes", "y", keepdims=0)], {"x": x}, axes=ints(*axes))
    assert np.array_equal(y, x.max(axes))


def test_a_position_beyond_31_bits_is_found(result, x):
    assert result([node("ArgMax", "x", "y")], {"x": x.ravel()}).tolist() == [COUNT - 1]


def test_a_gather_from_it(result, x):
    places = ints(0, 2**31 - 1, 2**31, 2**31 + 12345, COUNT - 1, -1, -COUNT)
    y = result([node("Gather", "x places", "y")], {"x": x.ravel(), "places": places})
    assert np.array_equal(y, x.ravel()[places])


def test_a_scatter(result, x):
    places, updates = ints(3, 2**31 + 5, -2), np.uint8([252, 253, 254])
    feeds = {"x": x.ravel(), "places": places, "updates": updates}
    nodes = [node("ScatterElements", "x places updates", "changed"), *picked_bytes("changed", 0)]
    y = result(nodes, feeds, picks=np.stack([places, places + 1]))
    assert np.array_equal(y, [updates, x.ravel()[places + 1]])


def test_a_matmul_of_it(result, x):
    weights = (x[:3].T % 5).astype(np.int8) - 2
    y = result([node("MatMulInteger", "x w", "y")], {"x": x}, w=weights)
    assert np.array_equal(y[SOME_ROWS], x[SOME_ROWS].astype(np.int32) @ weights)


def test_a_matmul_into_it(result, x):
    left, right = x[:, :4].copy(), x[:4] % 7
    nodes = [node("MatMulInteger", "x w", "sums"), *picked_bytes("sums", 0)]
    y = result(nodes, {"x": left}, w=right, picks=SOME_ROWS)
    assert np.array_equal(y, left[SOME_ROWS] @ right)


def test_a_convolution_of_it(result, x):
    picture, weights = x.reshape(1, 16, -1, COLUMNS), x[1, :288].reshape(2, 16, 3, 3) % 5
    y = result([node("ConvInteger", "x w", "y", strides=[23, 64])], {"x": picture}, w=weights)
    windows = np.lib.stride_tricks.sliding_window_view(picture, (3, 3), (2, 3))[:, :, ::23, ::64]
    assert np.array_equal(y, np.einsum("ncyxij,ocij->noyx", windows, weights.astype(np.int32)))


def test_a_convolution_into_it(result, x):
    picture, weights = x[: ROWS // 16][None, None], x[0, 1:17].reshape(16, 1, 1, 1)
    nodes = [node("ConvInteger", "x w", "sums"), *picked_bytes("sums", 2)]
    y = result(nodes, {"x": picture}, w=weights, picks=[0, -1])
    assert np.array_equal(y[0], picture[0][:, [0, -1]] * weights[:, 0])


def test_the_command_reads_and_writes_npy(x, device, tmp_path):
    """The input is a hole in its file, but for the last row."""
    source = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", x.dtype, x.shape)
    source[-1] = x[-1]
    source.flush()
    save(make_model([node("BitwiseNot", "x", "y")], {"x": x}), tmp_path / "model.onnx")
    words = ["--input", f"x={tmp_path / 'x.npy'}", "--output-dir", tmp_path]
    succeed("run", tmp_path / "model.onnx", *words, device=device)
    y = np.load(tmp_path / "output_0.npy", "r")
    (tmp_path / "output_0.npy").unlink()
    assert y.shape == x.shape
    assert np.array_equal(y[SOME_ROWS], ~source[SOME_ROWS])
