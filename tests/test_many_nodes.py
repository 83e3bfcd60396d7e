"""Graphs with more of something than planning would search through one by one."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from brazen import OrtValue
from limits import of_weights, outcome
from support import assert_same, check, exact, ints, make_model, node, noise, open_session, run


def test_more_gaps_in_memory_and_more_weights_than_at_first():
    """Every second of 700 results is read first, and so leaves a gap between two that stay."""
    count, feeds = 700, {"x0": noise(2, 16)}
    weights = {f"w{at}": np.linalg.qr(noise(16, 16, seed=at))[0] for at in range(count)}
    nodes = [node("MatMul", f"x{at} w{at}", f"x{at + 1}") for at in range(count)]
    total = f"x{count}"
    for at in (*range(0, count, 2), *range(1, count, 2)):
        nodes += [node("Add", f"{total} x{at}", f"s{at}"), node("MatMul", f"s{at} w0", f"t{at}")]
        total = f"t{at}"
    check(nodes, feeds, "cpu", weights=weights, atol=1e-3)


@pytest.mark.parametrize("order", [1, -1], ids=["forwards", "backwards"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_weights_that_derive_from_one_another(order, precision, device):
    """Some of the chain become constants on the way, and a second plan finds them in the store."""
    count = 200
    nodes = [node("Add", f"w{at} one", f"w{at + 1}") for at in range(count)]
    read = range(9, count + 1, 19)[::order]
    nodes += [node("MatMul", f"x w{at}", f"y{at}") for at in read]
    weights = {"w0": exact(32, 48).round(), "one": np.float32(1)}
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", 32])
    model = make_model(nodes, {"x": x}, " ".join(f"y{at}" for at in read), weights)
    session = open_session(model, device, precision=precision)
    for rows in 2, 5:
        picks = np.eye(rows, 32, dtype=np.float32)
        expected = [weights["w0"][:rows] + at for at in read]
        assert_same(session.run(None, {"x": picks}), expected, 0, 0)


def test_what_many_weights_derive_from_is_not_planned_for_each(tmp_path):
    """That would take 2 GB."""
    count = 500
    pieces = {f"w{at}": noise(32, 48, seed=at) for at in range(count)}
    nodes = [node("Concat", " ".join(pieces), "all", axis=0), node("Neg", "all", "whole")]
    nodes += [node("RandomUniform", "", "x", shape=[1, 32])]
    for at in range(count):
        nodes += [node("Slice", f"whole n{at} n{at + 1}", f"part{at}")]
        nodes += [node("MatMul", f"x part{at}", f"y{at}")]
    nodes += [node("Sum", " ".join(f"y{at}" for at in range(count)), "y")]
    bounds = {f"n{at}": ints(32 * at) for at in range(count + 1)}
    assert not outcome(of_weights(nodes, **pieces, **bounds), tmp_path, cap=300 << 20)


def test_each_slice_of_a_concat_finds_its_pieces():
    lengths = [3, 0, 1, 1, 4, 0, 0, 2, 5, 1, 2]
    feeds = {f"x{at}": noise(length, seed=at) for at, length in enumerate(lengths)}
    whole = np.concatenate(list(feeds.values()))
    spans = [(start, start + size) for size in (1, 2, 3) for start in range(len(whole) - size + 1)]
    nodes = [node("Concat", " ".join(feeds), "whole", axis=0)]
    nodes += [node("Slice", f"whole n{start} n{end}", f"y{start}_{end}") for start, end in spans]
    outputs = " ".join(each.output[0] for each in nodes[1:])
    model = make_model(nodes, feeds, outputs, {f"n{at}": ints(at) for at in range(len(whole) + 1)})
    assert_same(run(model, feeds, "cpu"), [whole[start:end] for start, end in spans], 0, 0)


@pytest.mark.parametrize("shift", [0, 32, 64], ids=["in_place", "across_two", "over_the_next"])
def test_many_outputs_bound_over_the_inputs(shift):
    count, size = 200, 64
    memory = noise((count + 1) * size)
    feeds = {f"x{at}": memory[at * size :][:size] for at in range(count)}
    expected = -memory[: count * size]
    nodes = [node("Neg", f"x{at}", f"y{at}") for at in range(count)]
    model = make_model(nodes, feeds, " ".join(each.output[0] for each in nodes))
    session = open_session(model, "cpu")
    binding = session.io_binding()
    for at, (name, x) in enumerate(feeds.items()):
        y = memory[at * size + shift :][:size]
        binding.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(x))
        binding.bind_ortvalue_output(f"y{at}", OrtValue.ortvalue_from_numpy(y))
    session.run_with_iobinding(binding)
    assert_same(memory[shift:][: count * size], expected, 0, 0)
