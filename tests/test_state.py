"""State in place: outputs that are bound to the memory of inputs."""

import numpy as np
import pytest

import brazen
from marks import needs_stand_in
from provider import on_gpu, open_provider
from states import ROWS, STATE, UPDATE, placed, stateful
from support import assert_same, make_model, node, open_session, run_bound, run_reference

READERS = {
    "none": ([UPDATE], "next"),
    "before": ([node("ReduceSum", "state", "sum"), UPDATE], "next sum"),
    "after": ([UPDATE, node("Sub", "next state", "change")], "next change"),
    "returned": ([UPDATE, node("Identity", "state", "old")], "next old"),
    "updates": (
        [
            node("GatherND", "state at", "old"),
            node("Neg", "at", "far"),
            node("ScatterND", "state far old", "next"),
        ],
        "next",
    ),
    "twice": (
        [
            node("ScatterND", "state at rows", "half"),
            node("ScatterND", "half at rows", "next", reduction="add"),
        ],
        "next",
    ),
    "unchanged": ([node("Identity", "state", "next")], "next"),
}


@pytest.mark.parametrize("readers", READERS)
def test_whatever_else_reads_the_state_sees_it_as_it_was(device, stand_in, readers):
    if stand_in and readers not in ("none", "after", "updates"):
        pytest.skip("the passes are the same for both devices")
    model = stateful(*READERS[readers])
    session, inputs = open_session(model, device), placed(device, state=STATE, **ROWS)
    expected = [STATE]
    for _ in range(3):
        expected = run_reference(model, {"state": expected[0]} | ROWS)
        assert_same(
            run_bound(session, inputs, {"next": inputs["state"]}).copy_outputs_to_cpu(), expected
        )


def test_sharing_may_change_from_run_to_run(device):
    model = stateful([UPDATE])
    session, (expected,) = (
        open_session(model, device),
        run_reference(model, {"state": STATE} | ROWS),
    )
    for shares in (True, False, True, False):
        inputs = placed(device, state=STATE, **ROWS)
        result = inputs["state"] if shares else placed(device, next=STATE * 0)["next"]
        run_bound(session, inputs, {"next": result})
        assert_same(
            [result.numpy(), inputs["state"].numpy()], [expected, expected if shares else STATE]
        )


def test_state_that_is_also_another_input_is_not_written_early():
    nodes = [UPDATE, node("Sub", "next twin", "change")]
    feeds = {"state": STATE, "twin": STATE} | ROWS
    model, inputs = make_model(nodes, feeds, "next change"), placed("cpu", state=STATE, **ROWS)
    state = inputs["state"]
    binding = run_bound(open_session(model, "cpu"), inputs | {"twin": state}, {"next": state})
    assert_same(binding.copy_outputs_to_cpu(), run_reference(model, feeds))


@needs_stand_in
@pytest.mark.parametrize("host", ["brazen", "onnxruntime"])
def test_state_is_never_copied(gpu, events, host):
    model, feeds = stateful([UPDATE]), {"state": STATE} | ROWS
    if host == "brazen":
        session, inputs = open_session(model, gpu), placed(gpu, **feeds)
    else:
        session, inputs = open_provider(model, gpu), {name: on_gpu(x) for name, x in feeds.items()}
    for _ in range(2):  # the first run uploads constants
        events()
        run_bound(session, inputs, {"next": inputs["state"]})
    seen = events()
    assert (seen["launch"], seen["copy"]) == (1, 0)
    assert_same([inputs["state"].numpy()], run_reference(model, feeds))


def test_an_overflow_in_place_is_reported_and_not_repeated(gpu):
    nodes = [
        node("MatMul", "rows w", "sums"),
        node("ScatterND", "state at sums", "next", reduction="add"),
    ]
    model = make_model(nodes, {"state": STATE} | ROWS, weights={"w": np.eye(8, dtype=np.float32)})
    session = open_session(model, gpu, precision="fp16")
    feeds = {"state": STATE} | ROWS | {"rows": ROWS["rows"] * 1e6}
    inputs = placed(gpu, **feeds)
    with pytest.raises(brazen.Error, match="too large for float16"):
        run_bound(session, inputs, {"next": inputs["state"]})
    inputs["state"].update_inplace(STATE)
    run_bound(session, inputs, {"next": inputs["state"]})
    assert_same([inputs["state"].numpy()], run_reference(model, feeds))
