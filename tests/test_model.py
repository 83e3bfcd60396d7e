"""Reading ONNX files: every encoding, the order of nodes, and files that are damaged or foreign."""

import io
import pickle
import re
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import brazen
from support import assert_same, ints, make_graph, make_model, node, noise, open_session, run

X = {"x": noise(3)}
NUMBER_TYPES = [
    name
    for name, number in TensorProto.DataType.items()
    if number <= TensorProto.INT2 and not name.startswith(("UNDEFINED", "COMPLEX", "STRING"))
]


def refusal(model):
    with pytest.raises(brazen.Error) as caught:
        open_session(model, "cpu")
    assert "; " in str(caught.value), "a message gives a remedy"
    return str(caught.value)


def holding(tensor):
    """A model whose output is the dense or sparse weight 'w'."""
    model = make_model([node("Identity", "w", "y")], opset=25)
    is_dense = isinstance(tensor, TensorProto)
    (model.graph.initializer if is_dense else model.graph.sparse_initializer).append(tensor)
    return model


def value_of(tensor):
    return run(holding(tensor), {}, "cpu")[0]


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def nested(number, body):
    return varint(number << 3 | 2) + varint(len(body)) + body


def with_graph_fields(model, fields):
    """Protobuf merges a message that is given twice, so this adds to the model's graph."""
    return model.SerializeToString() + nested(7, fields)


# --- Encodings ---


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", NUMBER_TYPES)
def test_tensor_encodings(name, raw):
    kind = getattr(TensorProto, name)
    signed = name.startswith(("INT", "FLOAT", "BFLOAT", "DOUBLE")) and name != "FLOAT8E8M0"
    values = np.array([1, -2, 1, -1, -2] if signed else [1, 2, 2, 1, 2])
    array = values.astype(helper.tensor_dtype_to_np_dtype(kind))
    tensor = (
        numpy_helper.from_array(array, "w") if raw else helper.make_tensor("w", kind, [5], array)
    )
    assert tensor.HasField("raw_data") == raw
    assert_same(value_of(tensor), array, rtol=0, atol=0)


@pytest.mark.parametrize(
    "array",
    [
        np.array(["", "naïve", "a b"], object),
        np.array([2**64 - 1, 2**63], np.uint64),
        np.array(-(2**63), np.int64),
        np.zeros((2, 0), np.float32),
    ],
    ids=["strings", "uint64", "scalar", "empty"],
)
def test_unusual_tensors(array):
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    assert_same(value_of(helper.make_tensor("w", kind, array.shape, array.flatten())), array)


def test_repeated_fields_may_be_packed_or_not_or_both():
    values = noise(2, 2)
    floats = [value.tobytes() for value in values.flat]
    tensor = nested(1, b"\2\2") + b"\x10\1" + nested(8, b"w")
    tensor += b"\x25" + floats[0] + nested(4, floats[1] + floats[2]) + b"\x25" + floats[3]
    permutation = nested(1, b"perm") + nested(8, b"\1\0")  # and no declared kind
    transpose = node("Transpose", "w", "y").SerializeToString() + nested(5, permutation)
    unknown = nested(99, b"a later version's field")
    fields = nested(5, tensor) + nested(1, transpose) + unknown
    assert_same(run(with_graph_fields(make_model([], outputs="y"), fields), {}, "cpu"), [values.T])


def sparse(indices):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors(indices):
    expected = np.float32([[0, 5, 0], [0, 0, 7]])
    assert_same(value_of(sparse(indices)), expected)
    constant = make_model([node("Constant", "", "y", sparse_value=sparse(indices))])
    assert_same(run(constant, {}, "cpu"), [expected])


@pytest.mark.parametrize(
    "indices", [[1, 6], [-1, 2], [[0, 3], [1, 2]], [1], [[0], [1]], [1.0, 2.0]]
)
def test_bad_sparse_indices(indices):
    assert "tensor 'w': its sparse indices" in refusal(holding(sparse(indices)))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "holds 8 bytes, but its shape needs 12"),
        ({"dims": [3], "float_data": [1]}, "holds 1 numbers, but its shape needs 3"),
        ({"dims": [2**40]}, "holds 0 numbers"),
        ({"dims": [-1]}, "axis 0 cannot have -1"),
        ({"dims": [0, 2**40, 2**40]}, "axis 2 cannot have"),
        ({"dims": [1] * 13}, "13 axes"),
        ({"data_type": 0}, "no element type"),
        ({"data_type": 14}, "complex numbers"),
        ({"data_type": 99}, "element type 99 is unknown"),
    ],
)
def test_bad_tensors(fields, message):
    assert message in refusal(holding(TensorProto(**{"name": "w", "data_type": 1} | fields)))


def test_old_files_have_no_opset_and_no_attribute_kinds():
    model = make_model([node("LeakyRelu", "x", "y", alpha=0.5)], X)
    model.ir_version = 2
    model.ClearField("opset_import")
    model.graph.node[0].attribute[0].ClearField("type")
    assert_same(run(model, X, "cpu"), [np.maximum(X["x"], X["x"] / 2)])


def test_the_standard_domain_may_be_spelled_out():
    model = make_model([node("Neg", "x", "y", domain="ai.onnx")], X)
    model.opset_import[0].domain = "ai.onnx"
    assert_same(run(model, X, "cpu"), [-X["x"]])


# --- Order and names ---


def choice(output, *nodes):
    branch = make_graph(nodes)
    return node("If", "yes", output, then_branch=branch, else_branch=branch)


def test_nodes_are_sorted_with_the_reads_of_subgraphs():
    inner = choice("b", node("Abs", "c", "d"), node("Neg", "late", "c"), node("Neg", "d", "e"))
    nodes = [node("Neg", "a", "y"), choice("a", inner), node("Exp", "x", "late")]
    model = make_model(nodes, X, "y", {"yes": True})
    assert_same(run(model, X, "cpu"), [np.exp(X["x"])])


def test_a_long_chain_in_reverse_needs_no_deep_stack():
    chain = [node("Identity", f"v{index}", f"v{index + 1}") for index in range(100_000)]
    feeds = {"v0": noise(2)}
    assert_same(run(make_model(chain[::-1], feeds, "v100000"), feeds, "cpu"), [feeds["v0"]])


def test_the_last_of_a_repeated_weight_counts():
    model = holding(numpy_helper.from_array(ints(1), "w"))
    model.graph.initializer.append(numpy_helper.from_array(ints(2), "w"))
    assert_same(run(model, {}, "cpu"), [ints(2)])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Add", "x y", "y")], "node 'y' (Add): it reads 'y', which depends on its own"),
        ([node("Neg", "a", "y"), choice("a", node("Neg", "y", "b"))], "depends on its own"),
        ([node("Neg", "x", "y"), node("Abs", "x", "y")], "(Abs): 'y' is defined twice"),
        ([node("Neg", "x", "x")], "'x' is defined twice"),
        ([node("Neg", "ghost", "y")], "no input, weight or node gives 'ghost'"),
        ([choice("y", node("Neg", "ghost", "b"))], "(If): no input, weight or node gives 'ghost'"),
        ([node("Neg", "x", "z")], "output 0: no input, weight or node gives 'y'"),
    ],
)
def test_bad_names(nodes, message):
    assert message in refusal(make_model(nodes, X, "y", {"yes": True}))


def test_subgraphs_have_a_depth_limit():
    graph = b""
    for _ in range(5000):
        graph = nested(1, nested(5, nested(6, graph)))
    assert "subgraphs nest more than" in refusal(with_graph_fields(make_model([], X, "x"), graph))


# --- Damaged and foreign files ---


def sample_bytes():
    nodes = [
        node("Concat", "x w", "a", axis=0),
        choice("y", node("LeakyRelu", "a", "b", alpha=0.5)),
    ]
    model = make_model(nodes, X, weights={"w": noise(2), "yes": True})
    model.producer_name = "test"
    del model.opset_import[1:]
    return model.SerializeToString()


def test_every_truncation_is_named():
    whole = sample_bytes()
    assert "empty" in refusal(b"")
    for size in range(1, len(whole)):
        assert "truncated" in refusal(whole[:size]), size


def test_changed_bytes_give_a_model_or_a_message():
    whole, random = np.frombuffer(sample_bytes(), np.uint8), np.random.default_rng(0)
    messages = []
    for _ in range(3000):
        changed = whole.copy()
        changed[random.integers(len(whole), size=2)] = random.choice(
            [0, 1, 2, 18, 127, 128, 255], 2
        )
        try:
            open_session(changed.tobytes(), "cpu")
        except brazen.Error as error:
            messages.append(str(error))
    assert len(messages) > 1000
    assert all("; " in message for message in messages)


def written_by(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def write_checkpoint(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))


FOREIGN_FILES = {
    "PNG": written_by(lambda file: Image.new("L", (4, 4)).save(file, "PNG")),
    "JPEG": written_by(lambda file: Image.new("L", (4, 4)).save(file, "JPEG")),
    "NumPy": written_by(lambda file: np.save(file, noise(3))),
    "zip.*torch.onnx.export": written_by(write_checkpoint),
    "pickle": pickle.dumps({"weight": 1}, protocol=2),
    "safetensors": (8).to_bytes(8, "little") + b'{"a":{}}',
    "TensorRT engine": b"ftrt\0\0\0\0" + bytes(range(64)),
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "web page": b"\xef\xbb\xbf\n\n<!DOCTYPE html>\n<html></html>",
    "JSON": b'{"architectures": []}',
    "text form": onnx.printer.to_text(make_model([node("Neg", "x", "y")], X)).encode(),
    "be text": b"Entry not found",
    "blank": bytes(4096),
    "empty": b"",
    "not an ONNX model; check": numpy_helper.from_array(noise(3)).SerializeToString(),
}


@pytest.mark.parametrize("pattern", FOREIGN_FILES)
def test_foreign_files_are_named(pattern, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(FOREIGN_FILES[pattern])
    before, after = refusal(path).split(str(path))
    assert not before
    assert re.search(pattern, after)


def test_folders_and_missing_files(tmp_path):
    assert "no such file" in refusal(tmp_path / "model.onnx")
    assert "it is a folder; name an .onnx file" in refusal(tmp_path)
    (tmp_path / "model.onnx").touch()
    assert "such as 'model.onnx'" in refusal(tmp_path)
