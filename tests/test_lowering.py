"""Model-local functions, opsets, and what is said of a model that cannot be lowered."""

import numpy as np
import onnx
import pytest

from support import assert_same, compare, make_model, node, noise, open_session, run

HEADER = '<ir_version: 10, opset_import: ["": 21, "local": 1, "other": 3]>'
LOCAL = '<domain: "local", opset_import: ["": 21, "local": 1, "other": 3]>'


def parse(graph, *functions):
    return onnx.parser.parse_model("\n".join([HEADER, graph, *(LOCAL + f for f in functions)]))


def assert_refused(model, message):
    with pytest.raises(Exception, match=message):
        run(model, {"x": noise(4)}, "cpu")


def test_functions_take_attributes_defaults_and_omitted_inputs(device):
    model = parse(
        """main (float[4] x) => (float[4] a, float[4] b, float[4] c) <float top = {0.25}> {
            a = local.Outer <slope = 0.5> (x, top)
            b = local.Leak (x)
            c = local.Leak <alpha = 0.125> (x, , top)
        }""",
        "Outer <slope> (x, high) => (y) { y = local.Leak <alpha: float = @slope> (x, , high) }",
        """Leak <alpha: float = 0.75> (x, low, high) => (y) {
            leaked = LeakyRelu <alpha: float = @alpha> (x)
            y = Clip (leaked, low, high)
        }""",
    )
    x = np.array([-4, -1, 0.125, 2], np.float32)
    expected = [[-2, -0.5, 0.125, 0.25], [-3, -0.75, 0.125, 2], [-0.5, -0.125, 0.125, 0.25]]
    assert_same(run(model, {"x": x}, device), list(np.array(expected, np.float32)))


def test_a_branch_in_a_function_reads_its_attributes_and_inputs(device):
    model = parse(
        """main (float[4] x, bool on) => (float[4] y) {
            half = local.Gate <slope = 0.5> (x, on)
            y = local.Gate <slope = 0.25> (half, on)
        }""",
        """Gate <slope> (value, flag) => (result) {
            result = If (flag) <
                then_branch = yes () => (float[4] a) {
                    a = LeakyRelu <alpha: float = @slope> (value)
                },
                else_branch = no () => (float[4] b) { b = Neg (value) }>
        }""",
    )
    for on in (True, False):
        compare(model, {"x": noise(4), "on": np.array(on)}, device)


def test_overloads_are_told_apart():
    model = parse(
        "main (float[4] x) => (float[4] a, float[4] b) { a = local.F (x) b = local.F (x) }",
        "F (x) => (y) { y = Neg (x) }",
        "F (x) => (y) { y = Abs (x) }",
    )
    model.functions[1].overload = model.graph.node[1].overload = "magnitude"
    x = noise(4)
    assert_same(run(model, {"x": x}, "cpu"), [-x, np.abs(x)])


def test_recursion_is_refused():
    model = parse(
        "main (float[4] x) => (float[4] y) { y = local.Ping (x) }",
        "Ping (x) => (y) { y = local.Pong (x) }",
        "Pong (x) => (y) { y = local.Ping (x) }",
    )
    assert_refused(model, "the function calls itself; ")


def test_functions_cannot_stand_for_unbounded_work():
    doubling = [
        f"F{n} (x) => (y) {{ t = local.F{n + 1} (x) y = local.F{n + 1} (t) }}" for n in range(40)
    ]
    main = "main (float[4] x) => (float[4] y) { y = local.F0 (x) }"
    assert_refused(parse(main, *doubling, "F40 (x) => (x) { }"), "with its functions written out")


def test_one_message_lists_every_unsupported_operator_once():
    model = parse(
        """main (float[4] x, bool on) => (float[4] y) {
            a = Splat (x)
            b = Splat (a)
            c = local.F (b)
            y = If (on) <
                then_branch = yes () => (float[4] d) { d = other.Warp (c) },
                else_branch = no () => (float[4] e) { e = Neg (c) }>
        }""",
        "F (x) => (y) { y = other.Blur (x) }",
    )
    listed = r"Splat \(opset 21\), Blur \(other, opset 3\), Warp \(other, opset 3\); export them"
    with pytest.raises(Exception, match=f"unsupported operators: {listed}"):
        open_session(model, "cpu")


def test_a_newer_opset_is_tried():
    x = noise(4)
    assert_same(run(make_model([node("Neg", "x", "y")], {"x": x}, opset=99), {"x": x}, "cpu"), [-x])


@pytest.mark.parametrize(
    ("faulty", "opset", "message"),
    [
        (node("Add", "x w", "y"), 21, r"node '#0 -> y' \(Add\): the shapes 4 and 2x3 do not broad"),
        (node("Add", "x whole", "y"), 21, "it mixes the types float32 and int64; add a Cast"),
        (
            node("Add", "x", "y", name="lone"),
            21,
            "node 'lone' .*it has 1 inputs; give it at least 2",
        ),
        (node("Add", "_ x", "y"), 21, "input 0 is absent"),
        (node("Add", "x ghost", "y"), 21, "'ghost'"),
        (node("Neg", "x", "y z"), 21, "it does not give an output 1"),
        (node("Elu", "x", "y", alpha="big"), 21, "'alpha' is of the wrong kind; make it a float"),
        (node("Gelu", "x", "y", approximate="fast"), 21, "is 'fast'; make it 'none' or 'tanh'"),
        (node("Gelu", "x", "y"), 19, r"unsupported operator: Gelu \(opset 19\)"),
        (node("Expand", "x whole", "y"), 21, "too many elements"),
    ],
)
def test_faults_give_their_node_cause_and_remedy(faulty, opset, message):
    weights = {"w": noise(2, 3), "whole": np.array([2**40, 2**40, 1, 1])}
    assert_refused(make_model([faulty], {"x": noise(4)}, weights=weights, opset=opset), message)
