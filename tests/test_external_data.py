"""Weights in other files, and in buffers that stand in for those."""

import os
import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import brazen
from support import assert_same, ints, make_graph, make_model, node, noise, open_session, run

VALUES = noise(4)
ESCAPE = "not a relative path inside the model's folder"


def external(name="w", kind=TensorProto.FLOAT, shape=VALUES.shape, **entries):
    tensor = TensorProto(name=name, data_type=kind, dims=shape, data_location=TensorProto.EXTERNAL)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def save(folder, *, nodes=None, feeds=None, **entries):
    """Write a model whose weight 'w' is external. onnx.save would insist on the data."""
    model = make_model(nodes or [node("Identity", "w", "y")], feeds)
    model.graph.initializer.append(external(**entries))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def assert_loads(model, **options):
    assert_same(run(model, {}, "cpu", **options), [VALUES], rtol=0, atol=0)


def assert_refused(model, message):
    with pytest.raises(brazen.Error, match=re.escape(message)):
        open_session(model, "cpu")


def lending(model, device, name, buffer):
    options = brazen.SessionOptions()
    options.add_external_initializers_from_files_in_memory([name], [buffer], [len(buffer)])
    providers = [("BrazenExecutionProvider", {"device": device})]
    return brazen.InferenceSession(model.SerializeToString(), options, providers)


@pytest.mark.parametrize("location", ["w.bin", "./w.bin", "sub/../w.bin", "sub/é w.bin", "link"])
def test_locations_inside_the_folder(location, tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("w.bin", "sub/é w.bin"):
        VALUES.tofile(tmp_path / name)
    (tmp_path / "link").symlink_to("w.bin")
    assert_loads(save(tmp_path, location=location))


@pytest.mark.parametrize("entries", [{}, {"length": 16}, {"length": 0}, {"checksum": "wrong"}])
def test_an_unaligned_offset(entries, tmp_path, device):
    (tmp_path / "w.bin").write_bytes(b"odd" + VALUES.tobytes() + b"more")
    feeds = {"x": noise(4, seed=1)}
    nodes = [node("Add", "x w", "y")]
    model = save(tmp_path, nodes=nodes, feeds=feeds, location="w.bin", offset=3, **entries)
    assert_same(run(model, feeds, device), [feeds["x"] + VALUES])


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"length": 12}, "length of 12 bytes, but its shape needs 16"),
        ({"offset": 1}, "needs bytes 1 to 17 of 'w.bin', which has only 16"),
        ({"offset": 2**62}, "which has only 16"),
        ({"offset": 2**64}, "cannot be the offset"),
        ({"offset": -4}, "cannot be the offset"),
        ({"length": "16 bytes"}, "cannot be the length"),
        ({"location": ""}, "has no location"),
        ({"location": "absent.bin"}, "absent.bin' is missing; download or copy it"),
        ({"location": "."}, "is missing"),
        ({"location": "pipe"}, "is missing"),
        ({"location": "pointer"}, "Git LFS pointer"),
    ],
)
def test_bad_references(entries, message, tmp_path):
    VALUES.tofile(tmp_path / "w.bin")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1\nsize 16\n")
    assert_refused(save(tmp_path, **{"location": "w.bin"} | entries), message)


def test_escapes_are_refused(tmp_path):
    folder, sibling = tmp_path / "model", tmp_path / "model2"
    for place in (folder, sibling):
        place.mkdir()
        VALUES.tofile(place / "w.bin")
    (folder / "file").symlink_to(sibling / "w.bin")
    (folder / "door").symlink_to(sibling)
    for location in ("../model2/w.bin", "file", "door/w.bin", sibling / "w.bin", folder / "w.bin"):
        assert_refused(save(folder, location=location), ESCAPE)


def test_a_hugging_face_cache_loads(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main" / "onnx"
    save(blobs, location="model.onnx_data").rename(blobs / "1f")
    VALUES.tofile(blobs / "2e")
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/1f")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/2e")
    assert_loads(snapshot / "model.onnx")


def test_a_folder_behind_a_link_or_left_unnamed(tmp_path, monkeypatch):
    save(tmp_path / "real", location="w.bin")
    VALUES.tofile(tmp_path / "real" / "w.bin")
    (tmp_path / "link").symlink_to("real")
    assert_loads(tmp_path / "link" / "model.onnx")
    monkeypatch.chdir(tmp_path / "link")
    assert_loads("model.onnx")


def test_bytes_use_the_given_folder_or_the_working_one(tmp_path, monkeypatch):
    model = save(tmp_path / "model", location="w.bin").read_bytes()
    VALUES.tofile(tmp_path / "model" / "w.bin")
    monkeypatch.chdir(tmp_path)
    assert_refused(model, "name its folder in the option data_dir")
    assert_loads(model, data_dir=str(tmp_path / "model"))
    monkeypatch.chdir(tmp_path / "model")
    assert_loads(model)


@pytest.mark.parametrize("source", ["file", "buffer"])
def test_subgraphs_and_constants_whose_values_decide_shapes(source, tmp_path, device):
    data = VALUES.tobytes() + ints(2, 2).tobytes()
    shape = external("", TensorProto.INT64, [2], location="data", offset=16)
    nodes = [node("Constant", "", "shape", value=shape), node("Mul", "w x", "product")]
    branch = make_graph([*nodes, node("Reshape", "product shape", "z")])
    branch.initializer.append(external(location="./data"))
    feeds = {"yes": np.array(True), "x": noise(4, seed=1)}
    model = make_model([node("If", "yes", "y", then_branch=branch, else_branch=branch)], feeds)
    if source == "buffer":
        session = lending(model, device, "data", data)
    else:
        (tmp_path / "data").write_bytes(data)
        (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        session = open_session(tmp_path / "model.onnx", device)
    assert_same(session.run(None, feeds), [(VALUES * feeds["x"]).reshape(2, 2)])


def test_the_latest_loan_of_a_name_counts(tmp_path):
    model = onnx.load(save(tmp_path, location="w.bin"), load_external_data=False)
    options = brazen.SessionOptions()
    loans = {"./w.bin": bytes(16), "w.bin": VALUES.tobytes(), "other": bytes(16)}
    options.add_external_initializers_from_files_in_memory([*loans], [*loans.values()], [16] * 3)
    session = brazen.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    assert_same(session.run(None, {}), [VALUES])


def test_a_short_buffer_is_refused(tmp_path):
    model = onnx.load(save(tmp_path, location="w.bin"), load_external_data=False)
    with pytest.raises(brazen.Error, match="of 'w.bin', which has only 15"):
        lending(model, "cpu", "w.bin", bytes(15))


@pytest.mark.parametrize("one_file", [True, False])
def test_as_onnx_saves_it(one_file, tmp_path):
    constant = node("Constant", "", "c", value=numpy_helper.from_array(VALUES * 3, "c"))
    model = make_model([constant, node("Sub", "c w", "y")], weights={"w": VALUES})
    settings = {"all_tensors_to_one_file": one_file, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, **settings)
    assert_same(run(tmp_path / "model.onnx", {}, "cpu"), [VALUES * 3 - VALUES])


def test_a_weight_of_over_4_gb(tmp_path):
    rows = 2**28 + 1
    with open(tmp_path / "w.bin", "wb") as file:  # a hole, but for the last row
        file.seek((rows - 1) * VALUES.nbytes)
        file.write(VALUES.tobytes())
    feeds = {"row": ints(rows - 1, 0)}
    nodes = [node("Gather", "w row", "y")]
    model = save(tmp_path, nodes=nodes, feeds=feeds, shape=[rows, 4], location="w.bin")
    assert_same(run(model, feeds, "cpu"), [np.stack([VALUES, np.zeros_like(VALUES)])])
