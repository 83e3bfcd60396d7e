"""Models just beyond each limit of docs/security.md are refused, with little memory."""

import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import brazen
from brazen.genai import Tokenizer
from environment import SANITIZED
from limits import ONE, chain, loop, of_weights, outcome, stated, stated_limits
from planner import PROGRAM, plan_schedule
from support import assert_same, ints, make_graph, make_model, node, noise, run


def axes(count):
    return of_weights([node("Reshape", "x shape", "y")], x=ONE, shape=ints(*[1] * count))


def stored_elements(count):
    model = of_weights([node("Shape", "w", "y")])
    model.graph.initializer.append(
        TensorProto(name="w", data_type=TensorProto.UINT8, dims=[0, count])
    )
    return model


def elements(count):
    nodes = [node("Expand", "x shape", "wide"), node("Size", "wide", "y")]
    return of_weights(nodes, x=ONE, shape=ints(count))


def sparse_bytes(count):
    model = of_weights([node("Size", "a", "y")])
    for name, size in ("a", 1000), ("b", count - 1000):
        values = helper.make_tensor(name, TensorProto.UINT8, [0], [])
        indices = helper.make_tensor("", TensorProto.INT64, [0], [])
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [size]))
    return model


def field(number, contents):
    """Protobuf's own messages do not nest this deep."""
    length, size = b"", len(contents)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + contents


def branches(depth):
    graph = make_graph([node("Neg", "x", "y")]).SerializeToString()
    choice = node("If", "yes", "y").SerializeToString()
    branch = onnx.AttributeProto(name="then_branch", type="GRAPH").SerializeToString()
    ports = make_graph([], outputs="y").SerializeToString()
    for _ in range(depth):
        graph = ports + field(1, choice + field(5, branch + field(6, graph)))
    model = of_weights([], "y", x=ONE, yes=True)
    del model.graph.output[:]
    return model.SerializeToString() + field(7, graph)


def with_functions(bodies):
    """Function `fN` has body number N, from `x` to `y`. The model calls the last."""
    model = of_weights([node(f"f{len(bodies) - 1}", "x", "y")], x=ONE)
    model.functions.extend(
        helper.make_function("", f"f{number}", ["x"], ["y"], body, model.opset_import)
        for number, body in enumerate(bodies)
    )
    return model


def calls(depth):
    callers = ([node(f"f{callee}", "x", "y")] for callee in range(depth - 1))
    return with_functions([[node("Neg", "x", "y")], *callers])


def nodes_written_out(count):
    return with_functions([chain("Identity", 999), chain("f0", -(-(count - 1) // 1000))])


def names_written_out(count):
    return with_functions([chain("Sum", 1, 10**5), chain("f0", -(-count // 10**5))])


def recurrence(steps):
    nodes = [node("Expand", "w shape", "x"), node("RNN", "x w w", "_ y", hidden_size=1)]
    return of_weights(nodes, w=ONE.reshape(1, 1, 1), shape=ints(steps, 1, 1))


def pieces(count):
    nodes = [node("Expand", "x shape", "wide"), node("SplitToSequence", "wide", "all")]
    return of_weights([*nodes, node("SequenceLength", "all", "y")], x=ONE, shape=ints(count))


def read_as_shape(nodes, **weights):
    """The first of `numbers` decides a shape, so the host computes them all."""
    nodes += [node("Slice", "numbers zero one", "first"), node("ConstantOfShape", "first", "y")]
    return of_weights(nodes, zero=ints(0), one=ints(1), **weights)


def folding(steps):
    nodes = [node("Range", "start end step", "numbers")]
    return read_as_shape(nodes, start=0, end=steps, step=1)


# The start of a row, a model that has a given number of those, its refusal, and whether one that
# is at the limit is quick to run.
PROBES = [
    ("Axes", axes, "needs 13 axes", True),
    ("Elements of a tensor in", stored_elements, "cannot have", True),
    ("Elements of any", elements, "too many elements", True),
    ("Bytes of all sparse", sparse_bytes, "over 2 GB when filled in", False),
    ("Depth of subgraphs and", calls, "nest more than {} deep", True),
    ("Nodes", nodes_written_out, "more than {} nodes", False),
    ("Inputs", names_written_out, "more than {} inputs", False),
    ("Runs", loop, "more than {} times", True),
    ("Steps of an", recurrence, "at most {}", False),
    ("Pieces", pieces, "use a larger split", False),
    ("Steps of folding", folding, "over {} steps", False),
    ("Depth of subgraphs alone", branches, "nest more than {} deep", True),
]


@pytest.mark.parametrize(
    ("row", "make", "refusal", "is_quick"), PROBES, ids=[probe[1].__name__ for probe in PROBES]
)
def test_each_limit_is_as_stated(row, make, refusal, is_quick, tmp_path):
    limit = stated(row)
    assert refusal.format(limit) in outcome(make(limit + 1), tmp_path)
    if is_quick:
        assert not outcome(make(limit), tmp_path)


def test_the_limits_of_a_template_are_as_stated(tmp_path):
    (tmp_path / "tokenizer.json").write_text('{"model": {"type": "BPE", "vocab": {}}}')
    tokenizer, size = Tokenizer(tmp_path), stated("Bytes that a chat")

    def render(expression):
        return tokenizer.apply_chat_template([], template_str=f"{{{{ {expression} }}}}")

    with pytest.raises(brazen.Error, match=f"more than {stated('Depth of a chat')} deep"):
        render("(" * 9999 + ")" * 9999)
    with pytest.raises(brazen.Error, match="too much text"):
        render(f"('a' * {size}) == ''")
    assert render(f"('a' * {size // 64}) == ''") == "False"


def test_no_text_of_a_model_enters_kernel_source(tmp_path):
    """Two models that differ in all of their texts have the same kernels, to the letter."""
    sources = []
    for text in ("plain", '*/\n#error "\\ %s%n'):
        x, w, label = (f"{text}{number}" for number in range(3))
        steps = [
            ("Conv", [x, w], w + x),
            ("Cast", [w + x], x + w),
            ("Gather", [label, x + w], text),
        ]
        nodes = [helper.make_node(kind, ins, [out], out, text) for kind, ins, out in steps]
        nodes[1].attribute.append(helper.make_attribute("to", TensorProto.INT64))
        weights = {w: noise(16, 16, 3, 3), label: np.array([text], object)}
        model = make_model(nodes, {x: noise(1, 16, 8, 8)}, None, weights)
        model.graph.name = model.producer_name = text
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = text
        folder = tmp_path / str(len(sources))
        plan_schedule(model, {x: noise(1, 16, 8, 8)}, tmp_path)
        words = [PROGRAM, "--fp16", "--dry-run", "--dump", folder, tmp_path / "planned.onnx"]
        subprocess.run([*words, "1x16x8x8"], check=True)
        sources.append([path.read_text() for path in sorted(folder.iterdir())])
    assert sources[0]
    assert sources[0] == sources[1]


def test_every_row_has_a_test():
    """That of the operations is in large/."""
    rows = (*(probe[0] for probe in PROBES), "Operations", "Depth of a chat", "Bytes that a chat")
    assert all(what.startswith(rows) for what in stated_limits())


def doubled_strings():
    nodes = [node("Expand", "text shape", "x"), *chain("StringConcat", 60, inputs=2)]
    return of_weights(nodes, text=np.array(["a" * 10**5], object), shape=ints(10**4))


def large_product():
    nodes = [node("Expand", "one shape", "x"), node("MatMul", "x x", "square")]
    return read_as_shape(
        [*nodes, node("Reshape", "square flat", "numbers")], flat=ints(-1), shape=ints(1000, 1000)
    )


def large_sum():
    nodes = [node("Expand", "one shape", "x"), node("ReduceSum", "x", "numbers")]
    return read_as_shape(nodes, shape=ints(2**50))


@pytest.mark.parametrize("make", [doubled_strings, large_product, large_sum])
def test_all_kinds_of_folding_are_counted(make, tmp_path):
    assert "folding constants and unrolling loops takes over" in outcome(make(), tmp_path)


def test_a_function_may_not_call_itself_through_another_or_a_branch(tmp_path):
    branch = make_graph([node("f1", "x", "z")])
    choice = node("If", "x", "y", then_branch=branch, else_branch=branch)
    for first in [node("f1", "x", "y")], [choice]:
        assert "calls itself" in outcome(with_functions([first, chain("f0", 1)]), tmp_path)


def test_loops_in_loops_share_one_limit(tmp_path):
    inner = loop(0).graph.node[0]
    inner.input[2] = "x"
    assert "ran their bodies more than" in outcome(loop(1000, [inner]), tmp_path)


@pytest.mark.skipif(SANITIZED, reason="it needs the cap on memory")
@pytest.mark.parametrize("last", ["Neg", "Identity"])
def test_a_tensor_beyond_the_memory_is_an_error(last, tmp_path):
    nodes = [node("Expand", "x shape", "wide"), node(last, "wide", "y")]
    assert "cannot allocate" in outcome(of_weights(nodes, x=ONE, shape=ints(2**32)), tmp_path)


@pytest.mark.parametrize(("length", "inputs"), [(60, 2), (5000, 1)])
def test_long_chains_of_products_of_weights_are_computed_once(length, inputs):
    """Each product is the next one's second operand, which a run would have packed ahead."""
    swap = np.eye(64, dtype=np.float32)[::-1]
    nodes = chain("MatMul", length, inputs)
    for product in nodes if inputs == 1 else []:
        product.input.insert(0, "x")
    feeds = {"rows": noise(3, 64)}
    model = make_model([*nodes, node("MatMul", "rows y", "z")], feeds, weights={"x": swap})
    assert_same(run(model, feeds, "cpu"), [feeds["rows"][:, :: 1 if inputs == 2 else -1]])


def test_windows_that_would_wrap_in_32_bits_are_refused(tmp_path):
    far = node("Conv", "x x", "y", strides=[2**30], pads=[2**31 - 1] * 2)
    assert "out of range" in outcome(of_weights([far], x=ONE.reshape(1, 1, 1)), tmp_path)
