"""If, Loop, Scan and SequenceMap, and the sequences and optionals that they carry."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from support import (
    assert_same,
    check,
    ints,
    make_graph,
    make_model,
    node,
    noise,
    open_reference,
    open_session,
    run,
)

TRUE, FALSE = np.array(True), np.array(False)
COUNTER = {"i": np.array(0), "go": TRUE}


def real(value):
    return np.array(value, np.float32)


def branch(*nodes, weights=None):
    return make_graph(nodes, weights=weights)


def loop_body(nodes, carried, outputs, weights=None):
    """A body that passes its condition on as `on`, unless `outputs` starts with another."""
    nodes = [node("Identity", "go", "on"), *nodes]
    return make_graph(nodes, COUNTER | carried, outputs, weights)


def check_runs(nodes, runs, device, **model_parts):
    """Compare several runs of one session with ONNX Runtime, and then all of them again."""
    model = make_model(nodes, runs[0], **model_parts)
    session, reference = open_session(model, device), open_reference(model)
    for feeds in 2 * runs:
        assert_same(session.run(None, feeds), reference.run(None, feeds))


def test_nested_branches_read_outer_values_and_weights(device):
    inner = node(
        "If",
        "second",
        "picked",
        then_branch=branch(node("Add", "hidden outer_weight", "sum")),
        else_branch=branch(node("Mul", "x own", "product"), weights={"own": noise(40, seed=2)}),
    )
    nodes = [
        node("Relu", "x", "hidden"),
        node("ReduceSum", "x", "total", keepdims=0),
        node("Less", "zero total", "first"),
        node(
            "If",
            "first",
            "chosen",
            then_branch=branch(inner),
            else_branch=branch(node("Transpose", "hidden", "turned")),
        ),
        node("ReduceMax", "hidden", "peak"),
        node("Add", "chosen peak", "y"),
    ]
    x = noise(3, 40)
    runs = [{"x": x + shift, "second": second} for shift in (1, -1) for second in (TRUE, FALSE)]
    check_runs(nodes, runs, device, weights={"outer_weight": noise(40), "zero": real(0)})


def test_a_branch_that_shapes_rule_out_is_never_lowered(device):
    nodes = [
        node("Size", "x", "size"),
        node("Equal", "size six", "fits"),
        node(
            "If",
            "fits",
            "y",
            then_branch=branch(node("Reshape", "x grid", "folded")),
            else_branch=branch(node("Neg", "x", "negated")),
        ),
    ]
    runs = [{"x": noise(6)}, {"x": noise(5)}]
    check_runs(nodes, runs, device, weights={"six": np.array(6), "grid": ints(2, 3)})


@pytest.mark.parametrize("inputs", ["trips _ x", "_ start x", "trips start x"])
def test_loop_with_each_way_to_stop(device, inputs):
    body = loop_body(
        [
            node("Mul", "state factor", "next"),
            node("ReduceMax", "next", "peak", keepdims=0),
            node("Less", "peak limit", "below"),
            node("Add", "i i", "twice"),
        ],
        {"state": noise(3)},
        {"below": TRUE, "next": noise(3), "next_again": noise(3), "twice": np.array(0)},
    )
    body.node.append(node("Identity", "next", "next_again"))
    runs = [
        {"x": real([1, 2, peak]), "trips": np.array(trips), "start": TRUE}
        for peak, trips in [(3, 2), (3, 100), (30, 4)]
    ]
    nodes = [node("Loop", inputs, "last history counts", body=body)]
    check_runs(nodes, runs, device, weights={"factor": real(2), "limit": real(50)})


def test_loop_that_never_runs_gives_its_state_and_nothing_gathered(device):
    item = helper.make_tensor_value_info("item", TensorProto.INT32, [2, 3])
    nodes = [node("Neg", "state", "next"), node("Cast", "state", "item", to=TensorProto.INT32)]
    body = loop_body(nodes, {"state": noise(2, 3)}, {"on": TRUE, "next": None, "item": item})
    feeds = {"x": noise(2, 3), "start": FALSE}
    model = make_model([node("Loop", "_ start x", "last items", body=body)], feeds)
    assert_same(run(model, feeds, device), [feeds["x"], np.empty((0, 2, 3), np.int32)])


def test_nested_loops_with_a_state_that_grows(device):
    inner = loop_body(
        [node("Gather", "x i", "row"), node("Add", "sum row", "more")], {"sum": noise(4)}, "on more"
    )
    for value in (*inner.input[:2], inner.output[0]):
        value.name += "_inner"
    inner.node[0].CopyFrom(node("Identity", "go_inner", "on_inner"))
    inner.node[1].input[1] = "i_inner"
    outer = loop_body(
        [
            node("Loop", "i _ bias", "total", body=inner),
            node("Concat", "all total", "grown", axis=0),
        ],
        {"all": noise(4)},
        "on grown",
    )
    nodes = [node("Loop", "trips _ bias", "y", body=outer)]
    runs = [{"x": noise(4, 4), "trips": np.array(trips)} for trips in (4, 1)]
    check_runs(nodes, runs, device, weights={"bias": noise(4)})


def test_long_loop_collects_a_sequence():
    trips = 2000
    nodes = [
        node("Cast", "i", "number", to=TensorProto.FLOAT),
        node("Add", "sum number", "more"),
        node("SequenceInsert", "items more", "longer"),
    ]
    body = loop_body(nodes, {"sum": real(0), "items": [real(0)]}, "on more longer")
    nodes = [
        node("SequenceEmpty", "", "none"),
        node("Loop", "trips _ x none", "last all", body=body),
        node("ConcatFromSequence", "all", "y", axis=0, new_axis=1),
    ]
    feeds = {"x": real(1), "trips": np.array(trips)}
    (y,) = run(make_model(nodes, feeds), feeds, "cpu")
    assert_same(y, 1 + np.cumsum(np.arange(trips, dtype=np.float32)), rtol=0, atol=0)


def test_an_endless_loop_is_stopped():
    body = loop_body([node("SequenceInsert", "items x", "more")], {"items": [real(0)]}, "on more")
    nodes = [
        node("SequenceEmpty", "", "none"),
        node("Loop", "_ _ none", "y", body=body, name="spin"),
    ]
    model = make_model(nodes, {"x": real(0)})
    with pytest.raises(Exception, match=r"node 'spin' \(Loop\): .* more than 100000 times"):
        run(model, {"x": real(0)}, "cpu")


def test_a_fault_in_a_body_names_both_nodes():
    body = loop_body([node("Add", "state w", "next", name="bias")], {"state": noise(2)}, "on next")
    nodes = [node("Loop", "trips _ x", "y", body=body, name="steps")]
    model = make_model(nodes, {"x": noise(2)}, weights={"w": noise(3), "trips": np.array(2)})
    message = r"node 'steps' \(Loop\): node 'bias' \(Add\): the shapes 2 and 3 do not broadcast"
    with pytest.raises(Exception, match=message):
        run(model, {"x": noise(2)}, "cpu")


def scan_body():
    nodes = [
        node("Mul", "a b", "product"),
        node("Add", "state product", "next"),
        node("Sub", "next w", "item"),
    ]
    return make_graph(nodes, dict.fromkeys(["state", "a", "b"], noise(3)), "next item product")


def test_scan_along_any_axis_in_either_direction(device):
    scan = node(
        "Scan",
        "first left right",
        "last items products",
        body=scan_body(),
        num_scan_inputs=2,
        scan_input_axes=[0, -1],
        scan_input_directions=[0, 1],
        scan_output_axes=[1, 0],
        scan_output_directions=[0, 1],
    )
    feeds = {"first": noise(3), "left": noise(4, 3), "right": noise(3, 4)}
    check([scan], feeds, device, weights={"w": noise(3, seed=1)})


@pytest.mark.parametrize("lengths", ["_", "lengths"])
def test_scan_of_opset_8_has_a_batch_and_lengths(device, lengths):
    inputs = f"{lengths} first left right"
    scan = node("Scan", inputs, "last items products", body=scan_body(), num_scan_inputs=2)
    feeds = {"first": noise(2, 3), "left": noise(2, 4, 3), "right": noise(2, 4, 3, seed=1)}
    check([scan], feeds, device, weights={"w": noise(3), "lengths": ints(4, 2)}, opset=8)


def test_sequence_map_reads_outer_values(device):
    nodes = [node("Mul", "item scale", "scaled"), node("Add", "scaled shift", "mapped")]
    body = make_graph(nodes, {"item": noise(1), "scale": real(0)}, {"mapped": noise(1)})
    feeds = {"items": [noise(2), noise(5), noise(0)], "factor": real(3), "shift": real(1)}
    check([node("SequenceMap", "items factor", "y", body=body)], feeds, device)


def test_sequences_that_share_a_start_stay_apart(device):
    nodes = [
        node("SplitToSequence", "x two", "start"),
        node("SequenceInsert", "start a", "with_a"),
        node("SequenceInsert", "start b", "with_b"),
        node("SequenceErase", "with_a", "shorter"),
        node("SequenceInsert", "shorter b place", "inserted"),
        node("SequenceErase", "with_b place", "erased"),
        node("SequenceAt", "with_a place", "item"),
    ]
    feeds = {"x": noise(7), "a": noise(1), "b": noise(3), "place": np.array(-2)}
    outputs = "with_a with_b shorter inserted erased item"
    check(nodes, feeds, device, outputs=outputs, weights={"two": np.array(2)})


def test_a_position_outside_a_sequence_is_refused():
    feeds = {"items": [noise(2)], "place": np.array(1)}
    with pytest.raises(Exception, match="position 1 is outside a sequence of 1; "):
        run(make_model([node("SequenceAt", "items place", "y")], feeds), feeds, "cpu")


def test_an_optional_input_picks_a_branch(device):
    kind = helper.make_optional_type_proto(helper.make_tensor_type_proto(TensorProto.FLOAT, [2]))
    given = branch(node("OptionalGetElement", "bias", "got"), node("Add", "x got", "sum"))
    nodes = [
        node("OptionalHasElement", "bias", "has"),
        node("If", "has", "y", then_branch=given, else_branch=branch(node("Neg", "x", "negated"))),
    ]
    x, bias = noise(2), noise(2, seed=1)
    model = make_model(nodes, {"x": x, "bias": helper.make_value_info("bias", kind)})
    session = open_session(model, device)
    assert_same(session.run(None, {"x": x, "bias": bias}), [x + bias])
    assert_same(session.run(None, {"x": x}), [-x])


def test_a_shape_may_be_a_roll_that_an_earlier_segment_fused(device):
    """Both rolls are one value. Its operand has been read, but only a run can give it now."""

    def roll(name):
        return [
            node("Slice", "shape one three", f"{name}_tail"),
            node("Slice", "shape zero one", f"{name}_head"),
            node("Concat", f"{name}_tail {name}_head", name, axis=0),
        ]

    nodes = [
        node("Reshape", "x shape", "plain"),
        *roll("first"),
        node("Mul", "first factor", "product"),
        node("Reshape", "x product", "scaled"),
        *roll("second"),
        node("Reshape", "x second", "rolled"),
    ]
    feeds = {"x": noise(24), "shape": ints(2, 3, 4), "factor": ints(1)}
    weights = {"zero": ints(0), "one": ints(1), "three": ints(3)}
    check(nodes, feeds, device, outputs="plain scaled rolled", weights=weights)


@pytest.mark.parametrize("kept", ["product", "scaled", "sees", "weights"])
def test_attention_may_be_repeated_after_a_cut_that_one_of_its_steps_crosses(device, kept):
    """Both attentions are one value, which the first segment has fused."""

    def attention(name):
        return [
            node("MatMul", "q k", f"{name}_product"),
            node("Mul", f"{name}_product scale", f"{name}_scaled"),
            node("Less", "places length", f"{name}_sees"),
            node("Where", f"{name}_sees {name}_scaled never", f"{name}_masked"),
            node("Softmax", f"{name}_masked", f"{name}_weights"),
            node("MatMul", f"{name}_weights v", name),
        ]

    either = branch(node("Neg", "q", "turned"))
    nodes = [
        node("Shape", "k", "keys", start=2),
        node("Squeeze", "keys", "count"),
        node("Range", "zero count one", "places"),
        *attention("first"),
        node("ReduceMax", "first", "most", keepdims=0),
        node("Less", "most scale", "is_small"),
        node("If", "is_small", "chosen", then_branch=either, else_branch=either),
        *attention("second"),
    ]
    q, k, v = noise(3, 2, 32, 32)
    feeds = {"q": q, "k": k, "v": v, "length": ints(20, 9).reshape(2, 1, 1)}
    weights = {"scale": real(0.2), "never": real(-np.inf), "zero": np.array(0), "one": np.array(1)}
    check(nodes, feeds, device, outputs=f"chosen second first_{kept}", weights=weights)
