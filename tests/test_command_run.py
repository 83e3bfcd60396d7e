"""Tensors through `brazen run`, against numpy's own reading and writing."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from command_line import port, refuse, save_model, succeed

VALUES = np.arange(24).reshape(2, 3, 4)


def save_identity(folder, kind=TensorProto.FLOAT, shape=None):
    node = helper.make_node("Identity", ["x"], ["y"])
    ports = [port("x", shape, kind)], [port("y", shape, kind)]
    return save_model(folder / "model.onnx", [node], *ports, opset=25)


def run(folder, model, *inputs, **options):
    succeed("run", model, "--input", *inputs, "--output-dir", "new/out", cwd=folder, **options)
    return {path.stem: np.load(path) for path in (folder / "new" / "out").iterdir()}


def assert_passes_through(folder, array, kind, version=None):
    with open(folder / "x.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    result = run(folder, save_identity(folder, kind), "x=x.npy")["output_0"]
    expected = array.astype(array.dtype.newbyteorder("<"))
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("name", ["?", "b", "B", "h", "H", "i", "I", "i8", "u8", "e", "f", "d"])
def test_every_type_in_either_byte_order(tmp_path, name, order):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(name))
    assert_passes_through(tmp_path, VALUES.astype(order + name), kind)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
def test_every_version_in_either_order_of_axes(tmp_path, version, order):
    assert_passes_through(tmp_path, VALUES.astype(">f4", order), TensorProto.FLOAT, version)


@pytest.mark.parametrize("shape", [(), (1,), (3, 0, 2)])
def test_scalars_and_empty_arrays(tmp_path, shape):
    assert_passes_through(tmp_path, np.full(shape, 7, np.float32), TensorProto.FLOAT)


@pytest.mark.parametrize("name", ["<U3", ">U3"])
def test_strings(tmp_path, name):
    assert_passes_through(tmp_path, np.array([["", "é€🙂"], ["a", "bc"]], name), TensorProto.STRING)


@pytest.mark.parametrize(
    ("kind", "array"),
    [
        (TensorProto.BFLOAT16, np.float32([2**100, -1.5, 0])),
        (TensorProto.FLOAT8E4M3FN, np.float32([448, -1.5, 0])),
        (TensorProto.FLOAT4E2M1, np.float32([6, -1.5, 0.5])),
        (TensorProto.INT4, np.int8([-8, 7, -1])),
        (TensorProto.UINT2, np.uint8([3, 0, 1, 2, 3])),
    ],
)
def test_types_that_npy_lacks(tmp_path, kind, array):
    assert_passes_through(tmp_path, array, kind)
    # The same values as ONNX stores them show that the two conversions are not wrong alike.
    narrow = array.astype(helper.tensor_dtype_to_np_dtype(kind))
    onnx.save_tensor(numpy_helper.from_array(narrow), tmp_path / "x.pb")
    result = run(tmp_path, tmp_path / "model.onnx", "x=x.pb")["output_0"]
    np.testing.assert_array_equal(result, array, strict=True)


@pytest.mark.parametrize(
    "inputs", [["b=b.pb", "a=1=a.npy"], ["b=b.pb", "--input=a=1=a.npy"], ["a.npy", "--input=b.pb"]]
)
def test_several_inputs_and_outputs(tmp_path, device, inputs):
    nodes = [helper.make_node(name, ["a=1", "b"], [name]) for name in ("Sub", "Greater")]
    outputs = [port("Sub", None), port("Greater", None, TensorProto.BOOL)]
    model = save_model(tmp_path / "m.onnx", nodes, [port("a=1", None), port("b", None)], outputs)
    a, b = VALUES.astype(np.float32), np.float32([9, 1, 30, 4])
    np.save(tmp_path / "a.npy", a)
    onnx.save_tensor(numpy_helper.from_array(b), tmp_path / "b.pb")
    results = run(tmp_path, model, *inputs, device=device)
    np.testing.assert_equal(results, {"output_0": a - b, "output_1": a > b})


def test_sequences(tmp_path):
    ports = [[helper.make_tensor_sequence_value_info(n, TensorProto.INT64, None)] for n in "xy"]
    model = save_model(tmp_path / "m.onnx", [helper.make_node("Identity", ["x"], ["y"])], *ports)
    np.save(tmp_path / "first.npy", VALUES)
    np.save(tmp_path / "second.npy", VALUES[1])
    results = run(tmp_path, model, "x=first.npy", "x=second.npy")
    np.testing.assert_equal(results, {"output_0_0": VALUES, "output_0_1": VALUES[1]})


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ([], "input 'x' is missing"),
        (["z=good.npy"], "no input 'z'; use 'x'"),
        (["x=good.npy", "x=good.npy"], "given twice"),
        (["x=absent.npy"], "'absent.npy': no such file"),
        (["x=cut.npy"], "cut.npy: the array is cut short"),
        (["x=header.npy"], "header.npy: the array is cut short"),
        (["x=complex.npy"], "astype"),
        (["x=objects.npy"], "astype"),
        (["x=text.csv"], "neither a .npy file"),
        (["x=double.npy"], "float64"),
        (["x=flat.npy"], "2x3x4"),
    ],
)
def test_refuses_bad_inputs_and_writes_nothing(tmp_path, inputs, expected):
    good = VALUES.astype(np.float32)
    arrays = {"good": good, "flat": good.ravel(), "double": good.astype(float)}
    for name, array in {**arrays, "complex": good * 1j, "objects": good.astype(object)}.items():
        np.save(tmp_path / name, array)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "good.npy").read_bytes()[:-1])
    (tmp_path / "header.npy").write_bytes((tmp_path / "good.npy").read_bytes()[:40])
    (tmp_path / "text.csv").write_text("1,2,3\n")
    model = save_identity(tmp_path, shape=[2, 3, 4])
    words = [f"--input={pair}" for pair in inputs]
    assert expected in refuse("run", model, *words, "--output-dir=out", cwd=tmp_path)
    assert list(tmp_path.glob("out/*")) == []
