"""Ranges of shapes."""

import json

import numpy as np
import pytest

import brazen
from command_line import port, succeed
from engine_files import MODEL, RANGE, build, load, ramp
from environment import GPU
from support import assert_same, ints, make_graph, make_model, node, noise, run_reference

SUM = make_model([node("Add", "a:0 b", "y")], {"a:0": noise(1, 1), "b": noise(1, 1)})


def run_sum(session, a, b):
    return session.run(None, {"a:0": noise(*a), "b": noise(*b)})[0].shape


@pytest.mark.parametrize("size", [(1, 1), (6, 8), (7, 3), (12, 16)])
def test_each_shape_in_the_range_runs(size, device):
    feeds = {"x": ramp(1, 4, *size)}
    session = load(build(precision="fp16", **RANGE), device)
    assert_same(session.run(None, feeds), run_reference(MODEL, feeds), 0, 0)


def test_a_shape_outside_is_refused_with_both_named():
    session = load(build(**RANGE | {"min_shapes": "x:1x4x2x2"}))
    for height, width in [(13, 16), (2, 1)]:
        message = f"'x' is 1x4x{height}x{width}, but the engine takes 1x4x2x2 to 1x4x12x16; give"
        with pytest.raises(brazen.InvalidArgumentError, match=message):
            session.run(None, {"x": ramp(1, 4, height, width)})
    assert session.run(None, {"x": ramp(1, 4, 2, 2)})[0].shape == (1, 8, 2, 2)


def test_without_a_profile_every_shape_runs():
    for session in (load(build()), load(build(**RANGE), opt_shapes="")):
        assert session.get_profiles() == []
        assert session.run(None, {"x": ramp(1, 4, 50, 1)})[0].shape == (1, 8, 50, 1)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("opt", "opt opt opt"),
        ("min", "min min min"),
        ("max", "max max max"),
        ("min opt", "min opt opt"),
        ("opt max", "opt opt max"),
        ("min max", "min max max"),
    ],
)
def test_missing_bounds_are_copied(given, expected):
    rows = {"min": 1, "opt": 2, "max": 3}
    engine = build(SUM, **{f"{bound}_shapes": f"b:{rows[bound]}x5" for bound in given.split()})
    assert load(engine).get_profiles() == [{"b": tuple((rows[b], 5) for b in expected.split())}]


def test_all_inputs_must_lie_in_one_of_several_profiles():
    session = load(build(SUM, min_shapes="*:1x1,*:5x5", max_shapes="'a:0':2x2,b:2x2,a:0:9x9,b:9x9"))
    assert [profile["b"][2] for profile in session.get_profiles()] == [(2, 2), (9, 9)]
    assert run_sum(session, (2, 1), (1, 2)) == (2, 2)
    assert run_sum(session, (6, 6), (6, 6)) == (6, 6)
    message = (
        "'b' is 6x6, but profile 0 takes 1x1 to 2x2, and .* 1x1, but profile 1 takes 5x5 to 9x9"
    )
    with pytest.raises(brazen.InvalidArgumentError, match=message):
        run_sum(session, (1, 1), (6, 6))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opt_shapes": "z:1x4x8x8"}, "opt_shapes: there is no input 'z'; choose among 'x'"),
        ({"opt_shapes": "x:1x4x8y8"}, "is no shape; "),
        ({"opt_shapes": "x:1x3x8x8"}, r"'x': its shape is 1x3x8x8, but the model takes 1x4x\["),
        (RANGE | {"opt_shapes": "x:1x4x13x8"}, "opt 1x4x13x8 and max 1x4x12x16 are no range; "),
        (RANGE | {"min_shapes": "x:1x4x0"}, "are no range; give them one rank"),
        ({"min_shapes": "x:1x4x0x0"}, "min 1x4x0x0 alone would allow only empty tensors; "),
        (RANGE | {"max_shapes": "x:1x4x9x9,x:1x4x20x20"}, "max_shapes gives 2 profiles"),
    ],
)
def test_a_profile_that_cannot_be_is_refused(options, message):
    with pytest.raises(brazen.InvalidArgumentError, match=message):
        build(**options)


def test_a_model_that_fails_at_opt_is_refused_and_at_a_bound_only_reported(caplog):
    model = make_model([node("SpaceToDepth", "x", "y", blocksize=2)], {"x": noise(1, 1, 2, 2)})
    with pytest.raises(brazen.Error, match="SpaceToDepth"):
        build(model, opt_shapes="1x1x3x3")
    build(model, min_shapes="1x1x1x1", opt_shapes="1x1x4x4")
    assert "lacks kernels for its min shapes" in caplog.text


def test_a_shape_that_is_an_input_does_not_stop_a_build(caplog):
    inputs = {"x": port("x", [6]), "shape": port("shape", [3], 7)}
    session = load(build(make_model([node("Reshape", "x shape", "y")], inputs)))
    assert "fail on inputs of zeros" in caplog.text
    assert session.run(None, {"x": noise(6), "shape": ints(1, 2, 3)})[0].shape == (1, 2, 3)


def test_a_loop_that_never_ends_on_zeros_does_not_stop_a_build(caplog):
    steps = [node("Add", "value value", "doubled"), node("Less", "doubled limit", "again")]
    ports = {"trip": ints(0)[0], "go": np.True_, "value": np.float32(0)}
    loop = node("Loop", "_ start x", "y", body=make_graph(steps, ports, "again doubled"))
    weights = {"start": np.True_, "limit": np.float32(100)}
    session = load(build(make_model([loop], {"x": np.float32(0)}, None, weights)))
    assert "reads over 256 values" in caplog.text
    assert session.run(None, {"x": np.array(3, np.float32)}) == [192]


def test_memory_follows_the_size_that_runs(device, tmp_path):
    if device == "cuda" and GPU == "real":
        pytest.skip("a real GPU's figure counts other processes too")

    def memory(largest):
        build(path=tmp_path / "engine", precision="fp16", **RANGE | {"max_shapes": largest})
        report = succeed("bench", tmp_path / "engine", "--json", "--seconds=0.001", device=device)
        return json.loads(report)["device_memory_bytes"]

    assert memory("x:1x4x4320x7680") == memory("x:1x4x6x8")
