"""Weight-only quantization, against ONNX Runtime's quantizer, ONNX Runtime itself, and numpy."""

import ctypes
import importlib
import os

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime.capi import _pybind_state as reference

import brazen
from brazen._job import Job
from brazen._library import library
from brazen.quantization import QuantFormat, matmul_4bits_quantizer, quant_utils
from brazen.quantization.matmul_4bits_quantizer import MatMul4BitsQuantizer
from brazen.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from brazen.quantization.matmul_nbits_quantizer import (
    DefaultWeightOnlyQuantConfig,
    MatMulNBitsQuantizer,
)
from command_line import call, refuse, succeed
from support import (
    assert_same,
    compare,
    make_graph,
    make_model,
    node,
    noise,
    relative_error,
    run,
    run_reference,
    weights_of,
)

FORMS = pytest.mark.parametrize("form", QuantFormat, ids=lambda form: form.name)
SYMMETRIES = pytest.mark.parametrize("symmetric", [False, True], ids=["asymmetric", "symmetric"])
X = {"x": noise(3, 64)}


def product(weight):
    x = np.zeros((1, len(weight)), weight.dtype)
    return make_model([node("MatMul", "x w", "y", name="m")], {"x": x}, {"y": x}, {"w": weight})


def chain(opset=21, more=()):
    nodes = [node("MatMul", "x a", "h", name="first"), node("MatMul", "h b", "y", name="second")]
    weights = {"a": noise(64, 64), "b": noise(64, 40)}
    return make_model([*nodes, *more], X, {"y": X["x"]}, weights, opset)


def quantized(model, *arguments, kind=MatMulNBitsQuantizer, **settings):
    quantizer = kind(model, *arguments, **settings)
    quantizer.process()
    return quantizer.model.model


def types_of(model):
    return [each.op_type for each in model.graph.node]


def unpack(rows, bits, count):
    codes = rows[..., None] >> np.arange(0, 8, bits) & (1 << bits) - 1
    return codes.reshape(len(rows), -1)[:, :count]


def awkward(rows, columns, dtype):
    """Noise, with columns of zeros, of one sign, and of ties between two codes."""
    weight = noise(rows, columns)
    weight[:, 0] = 0
    weight[:, 1], weight[:, 2] = abs(weight[:, 1]), -abs(weight[:, 2])
    weight[:, 3] = np.arange(rows) % 16 / 2 - 3
    weight[::16, 3], weight[1::16, 3] = -8, 7
    return weight.astype(dtype)


@pytest.fixture
def source(tmp_path):
    onnx.save(chain(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


# --- The codes ---


@SYMMETRIES
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("bits", "size"), [(2, 16), (2, 64), (4, 32), (4, 256), (8, 16), (8, 128)])
def test_operator_codes_are_onnxruntimes(bits, size, dtype, symmetric):
    rows, columns = 333, 131
    blocks = -(-rows // size)
    weight = awkward(rows, columns, dtype)
    given = weight if dtype is np.float16 else weight.astype(np.float32)
    codes = np.zeros((columns, blocks, size * bits // 8), np.uint8)
    scales = np.zeros((columns, blocks), given.dtype)
    zeros = np.zeros((columns, -(-blocks * bits // 8)), np.uint8)
    quantize = getattr(reference, f"quantize_matmul_{bits}bits")
    quantize(codes, given, scales, zeros, size, columns, rows, symmetric)

    ours = weights_of(quantized(product(weight), bits, size, symmetric))
    assert ours[f"w_Q{bits}"].shape == codes.shape
    assert_same(ours["w_scales"], scales.astype(dtype), 0, 0)
    if symmetric:
        assert "w_zero_points" not in ours
    else:
        assert_same(unpack(ours["w_zero_points"], bits, blocks), unpack(zeros, bits, blocks))
    assert_same(unpack(ours[f"w_Q{bits}"], bits, rows), unpack(codes, bits, rows))


def embedding(table):
    """The table is also a MatMul's matrix."""
    nodes = [node("Gather", "t i", "e", name="embed"), node("MatMul", "x t", "y", name="m")]
    feeds = {"i": np.arange(len(table))[::-1].copy(), "x": noise(2, len(table)).astype(table.dtype)}
    return make_model(nodes, feeds, {"e": table, "y": table}, {"t": table}), feeds


@SYMMETRIES
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_table_codes_are_onnxruntimes(dtype, symmetric):
    theirs = pytest.importorskip("onnxruntime.quantization.matmul_nbits_quantizer")
    table = awkward(77, 31, dtype).T.copy()
    with np.errstate(all="ignore"):
        codes, scales, zeros = theirs.DefaultWeightOnlyQuantizer.quantize_ndarray(
            table, 1, 16, symmetric
        )
    model = quantized(embedding(table)[0], 4, 16, symmetric, op_types_to_quantize=["Gather"])
    assert types_of(model) == ["GatherBlockQuantized", "MatMul"]
    ours = {each.name: each.raw_data for each in model.graph.initializer}
    assert_same(weights_of(model)["t_scales"], scales, 0, 0)
    assert ours["t_Q4"] == codes.tobytes()
    assert ours.get("t_zero_points") == (None if symmetric else zeros.tobytes())


@SYMMETRIES
def test_tables_and_matrices_by_way_of_a_config(tmp_path, symmetric):
    model, feeds = embedding(noise(33, 48))
    onnx.save(model, tmp_path / "model.onnx")
    config = matmul_4bits_quantizer.DefaultWeightOnlyQuantConfig(
        block_size=32,
        is_symmetric=symmetric,
        quant_format=quant_utils.QuantFormat.QOperator,
        op_types_to_quantize=("MatMul", "Gather"),
        quant_axes=(("MatMul", 0), ("Gather", 1)),
    )
    loaded = quant_utils.load_model_with_shape_infer(tmp_path / "model.onnx")
    small = quantized(loaded, kind=MatMul4BitsQuantizer, algo_config=config)
    assert types_of(small) == ["GatherBlockQuantized", "MatMulNBits"]
    assert "t" not in weights_of(small)
    results = run(small, feeds, "cpu"), run_reference(small, feeds), run_reference(model, feeds)
    for ours, theirs, floats in zip(*results, strict=True):
        assert relative_error(ours, theirs) < 1e-5
        assert relative_error(ours, floats) < 0.15


@pytest.mark.parametrize(
    ("value", "settings", "message"),
    [
        (np.nan, {}, "'t' holds a NaN"),
        (0, {"bits": 8}, "Gather has only"),
        (0, {"quant_format": QuantFormat.QDQ}, "Gather has only"),
        (0, {"op_types_to_quantize": ["Conv"]}, "only MatMul and Gather"),
    ],
)
def test_refusals_of_tables(value, settings, message):
    model, _ = embedding(np.full((4, 16), value, np.float32))
    with pytest.raises(brazen.Error, match=message):
        quantized(model, **{"op_types_to_quantize": ["Gather"]} | settings)


@SYMMETRIES
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("size", "columns"), [(32, 130), (24, 131), (600, 70)])
def test_qdq_codes_are_onnxruntimes(size, columns, dtype, symmetric):
    rows = 701
    weight = awkward(rows, columns, dtype)
    scales = np.zeros((-(-rows // size), columns), dtype)
    codes, zeros = (np.zeros((each.size + 1) // 2, np.uint8) for each in (weight, scales))
    reference.quantize_qdq_matmul_4bits(
        codes, weight, scales, zeros, size, columns, rows, symmetric
    )

    model = quantized(product(weight), 4, size, symmetric, quant_format=QuantFormat.QDQ)
    ours = {each.name: each.raw_data for each in model.graph.initializer}
    assert ours.pop("w_DQ_scales") == scales.tobytes()
    assert ours.pop("w_DQ_Q4") == codes.tobytes()
    assert ours == ({} if symmetric else {"w_DQ_zero_points": zeros.tobytes()})


@pytest.mark.parametrize("kind", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("size", [16, 256])
def test_bnb4_codes_are_onnxruntimes(size, dtype, kind):
    weight = awkward(333, 131, dtype)
    codes, largest = (
        np.zeros(-(-weight.size // 2), np.uint8),
        np.zeros(-(-weight.size // size), dtype),
    )
    reference.quantize_matmul_bnb4(codes, weight.T.copy(), largest, size, kind, 131, 333)
    ours = weights_of(quantized(product(weight), kind, size, kind=MatMulBnb4Quantizer))
    assert_same([ours["w_Bnb4"], ours["w_absmax"]], [codes, largest], 0, 0)


@pytest.mark.parametrize("kind", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4])
def test_bnb4_runs_as_in_onnxruntime(kind, device):
    model = quantized(product(noise(37, 9)), kind, 16, kind=MatMulBnb4Quantizer)
    assert types_of(model) == ["MatMulBnb4"]
    compare(model, {"x": noise(3, 37)}, device)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("quant_type", 2, "quant_type"),
        ("N", 10, "the weights is 167"),
        ("block_size", 32, "absmax is 21"),
        ("transB", 0, "for training"),
    ],
)
def test_a_bnb4_node_that_does_not_fit_is_refused(name, value, message):
    attributes = {"K": 37, "N": 9, "block_size": 16, "quant_type": 1, name: value}
    model = quantized(product(noise(37, 9)), 1, 16, kind=MatMulBnb4Quantizer)
    changed = node("MatMulBnb4", "x w_Bnb4 w_absmax", "y", domain="com.microsoft", **attributes)
    model.graph.node[0].CopyFrom(changed)
    with pytest.raises(brazen.Error, match=message):
        run(model, {"x": noise(3, 37)}, "cpu")


def test_large_blocks_follow_the_formula():
    weight, x = noise(1024, 8), noise(2, 1024)
    blocks = weight.T.reshape(8, 2, 512)
    scales = np.take_along_axis(blocks, abs(blocks).argmax(-1)[..., None], -1) / -8
    levels = np.clip(np.round(blocks / scales), -8, 7)
    model = quantized(product(weight), 4, 512, True)
    codes = unpack(weights_of(model)["w_Q4"], 4, 1024)
    assert_same(codes, (levels + 8).reshape(8, -1).astype(codes.dtype))
    assert_same(run(model, {"x": x}, "cpu"), [x @ (levels * scales).reshape(8, -1).T], atol=1e-4)


# --- The graph ---


@FORMS
def test_nodes_and_weights_are_onnxruntimes(form):
    pytest.importorskip("onnx_ir", reason="ONNX Runtime's quantizer needs onnx_ir")
    module = importlib.import_module("onnxruntime.quantization.matmul_nbits_quantizer")
    settings = {"block_size": 32, "accuracy_level": 4, "nodes_to_exclude": ["second"]}
    kind, their_form = module.MatMulNBitsQuantizer, module.QuantFormat[form.name]
    theirs = quantized(chain(), kind=kind, quant_format=their_form, **settings)
    ours = quantized(chain(), quant_format=form, **settings)
    assert list(ours.graph.node) == list(theirs.graph.node)
    assert weights_of(ours).keys() == weights_of(theirs).keys()


@SYMMETRIES
@pytest.mark.parametrize(
    ("bits", "form", "error"),
    [(2, "QOperator", 0.7), (4, "QOperator", 0.15), (8, "QOperator", 0.01), (4, "QDQ", 0.15)],
)
def test_onnxruntime_gives_our_values(bits, form, error, symmetric):
    original = chain(opset=17)
    del original.opset_import[1:]
    model = quantized(original, bits, 32, symmetric, quant_format=QuantFormat[form])
    onnx.checker.check_model(model)
    compare(model, X, "cpu", atol=1e-3)
    (actual,), (expected,) = run(model, X, "cpu"), run_reference(original, X)
    assert 0 < np.linalg.norm(actual - expected) < error * np.linalg.norm(expected)


@FORMS
def test_subgraphs_share_outer_weights_and_have_their_own(form):
    def branch(nodes, **weights):
        return make_graph(nodes, outputs={nodes[-1].output[0]: X["x"]}, weights=weights)

    choice = node(
        "If",
        "flag",
        "y",
        then_branch=branch([node("MatMul", "h outer", "t")]),
        else_branch=branch([node("MatMul", "h inner", "e")], inner=noise(64, 64, seed=1)),
    )
    feeds = X | {"flag": np.array(True)}
    nodes = [node("MatMul", "x outer", "h"), choice]
    original = make_model(nodes, feeds, {"y": X["x"]}, {"outer": noise(64, 64)})
    model = quantized(original, 4, 16, True, quant_format=form)
    onnx.checker.check_model(model)
    other, then = (each.g for each in model.graph.node[-1].attribute)
    stem = "_DQ" if form is QuantFormat.QDQ else ""
    assert weights_of(model).keys() == {f"outer{stem}_Q4", f"outer{stem}_scales"}
    assert weights_of(other).keys() == {f"inner{stem}_Q4", f"inner{stem}_scales"}
    assert not then.initializer
    for flag in (True, False):
        feeds["flag"] = np.array(flag)
        compare(model, feeds, "cpu", atol=1e-3)
        assert relative_error(*run(model, feeds, "cpu"), *run(original, feeds, "cpu")) < 0.3


def test_a_subgraphs_input_hides_a_weight():
    square = noise(64, 64)
    body = make_graph([node("MatMul", "x w", "row")], {"w": square}, {"row": square})
    scan = node("Scan", "stack", "y", body=body, num_scan_inputs=1)
    model = quantized(make_model([scan], X | {"stack": square[None]}, "y", {"w": square}))
    assert model.graph.node[0].attribute[0].g.node[0].op_type == "MatMul"


def test_what_is_no_constant_matrix_stays():
    weights = {"w": noise(64, 64), "cube": noise(2, 64, 8), "w_Q4": noise(64)}
    nodes = [
        node("MatMul", "x w", "a"),
        node("Gemm", "x w", "b"),
        node("MatMul", "x cube", "c"),
        node("MatMul", "x w_Q4", "d"),
        node("MatMul", "w v", "e"),
    ]
    feeds = X | {"v": noise(64, 2)}
    original = make_model(nodes, feeds | {"w": weights["w"]}, "a b c d e", weights)
    helper.set_model_props(original, {"licence": "MIT"})
    model = quantized(original)
    assert types_of(model) == ["MatMulNBits", "Gemm", "MatMul", "MatMul", "MatMul"]
    assert [each.name for each in model.graph.input] == ["x", "v"]
    assert model.metadata_props == original.metadata_props
    assert_same(run_reference(model, feeds)[1:], run_reference(original, feeds)[1:])


def test_an_attribute_keeps_its_zero_bytes():
    custom = node("Custom", "y", "z", domain="com.microsoft", table=b"a\0b")
    assert quantized(chain(more=[custom])).graph.node[-1].attribute[0].s == b"a\0b"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (chain(11), "the model has 11"),
        (chain(18, [node("GridSample", "y y", "z", mode="bilinear")]), "GridSample.*changed at 20"),
    ],
    ids=["old", "sampling"],
)
def test_qdq_does_not_change_what_nodes_mean(model, message):
    with pytest.raises(brazen.UnsupportedError, match=message):
        quantized(model, quant_format=QuantFormat.QDQ)
    assert types_of(quantized(model))[0] == "MatMulNBits"


@SYMMETRIES
@pytest.mark.parametrize("bits", [2, 8])
def test_both_forms_hold_the_same_weights(bits, symmetric):
    model, x = product(noise(72, 67)), {"x": noise(1, 72)}
    operator, qdq = (
        quantized(model, bits, 16, symmetric, quant_format=form) for form in QuantFormat
    )
    onnx.checker.check_model(qdq)
    expected = run(operator, x, "cpu")[0]
    for result in (run(qdq, x, "cpu"), run_reference(qdq, x)):
        assert relative_error(result[0], expected) < 1e-5


def test_qdq_brings_reductions_and_splits_up_to_date():
    nodes = [node("MatMul", "x w", "h"), node("Split", "h", "p q", axis=1)]
    nodes += [node("ReduceMean", "q", "y", axes=[1])]
    model = make_model(nodes, X, {"y": X["x"]}, {"w": noise(64, 64) + 1}, 13)
    small = quantized(model, block_size=16, quant_format=QuantFormat.QDQ)
    assert relative_error(run_reference(small, X)[0], run_reference(model, X)[0]) < 0.05


# --- Python ---


def test_both_generations_of_names():
    original = chain()
    expected = quantized(original, 4, 32, True, nodes_to_exclude=["first"])
    assert original == chain()
    assert types_of(expected) == ["MatMul", "MatMulNBits"]
    assert quantized(original, 32, True, ["first"], kind=MatMul4BitsQuantizer) == expected
    assert quantized(original, 32, True, None, ["first"], kind=MatMul4BitsQuantizer) == expected
    config = DefaultWeightOnlyQuantConfig(32, True)
    assert quantized(original, nodes_to_exclude=["first"], algo_config=config) == expected
    assert types_of(quantized(original, nodes_to_include=["first"])) == ["MatMulNBits"] * 2


@pytest.mark.parametrize("external", [False, True])
def test_saving(source, external):
    quantizer = MatMulNBitsQuantizer(source)
    quantizer.process()
    expected = run(quantized(source), X, "cpu")
    quantizer.model.save_model_to_file(source, external)
    assert source.with_suffix(".onnx.data").exists() == external
    assert_same(run_reference(str(source), X), expected, atol=1e-3)
    quantizer.model.model.doc_string = "changed"
    quantizer.model.save_model_to_file(source, external)
    assert onnx.load(source).doc_string == "changed"
    assert_same(run(source, X, "cpu"), expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"quant_axes": (("Gather", 0),)},
        {"quant_axes": (("MatMul", 1),)},
        {"channel_wised_quantize": True},
        {"algo_config": object()},
    ],
)
def test_other_methods_are_refused(settings):
    with pytest.raises(brazen.UnsupportedError):
        quantized(chain(), **settings)


# --- The command, and the files ---


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--exclude f*", ["MatMul", "MatMulNBits"]),
        ("--nf4 --exclude second", ["MatMulBnb4", "MatMul"]),
        ("--include first --bits 8", ["MatMulNBits", "MatMul"]),
        ("--include * --exclude first --qdq --symmetric", ["MatMul", "DequantizeLinear", "MatMul"]),
        ("--external-data --block-size 16 --accuracy-level 1", ["MatMulNBits"] * 2),
    ],
)
def test_command(source, words, expected):
    target = source.with_name("small.onnx")
    succeed("quantize", source, "-o", target, *words.split())
    assert types_of(onnx.load(target)) == expected
    assert target.with_suffix(".onnx.data").exists() == ("--external-data" in words)
    compare(str(target), X, "cpu", atol=1e-3)


def test_a_name_that_matches_nothing_is_reported(source):
    result = call("quantize", source, "-o", source.with_name("small.onnx"), "--include", "frist")
    assert b"'frist' names no MatMul" in result.stderr
    assert b"nothing was quantized" in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--bits 3", "choose 2, 4 or 8"),
        ("--bits 4x", "a whole number"),
        ("--block-size 48", "a power of two"),
        ("--qdq --block-size 7", "whole bytes"),
        ("--fp4 --bits 8", "no choice of bits"),
        ("--fp16", "for running a model"),
        ("-o model.onnx", "would replace"),
        ("-o absent/small.onnx", "absent"),
    ],
)
def test_refusals_leave_nothing(source, words, message):
    line = refuse("quantize", source, "-o", "small.onnx", *words.split(), cwd=source.parent)
    assert message in line
    assert os.listdir(source.parent) == ["model.onnx"]
    assert onnx.load(source) == chain()


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_a_failure_keeps_the_older_file(source, value):
    weight, target = noise(64, 8), source.with_name("small.onnx")
    weight[40, 3] = value
    onnx.save(product(weight), source)
    target.write_bytes(b"older")
    assert "node 'm' (MatMul): its weight 'w'" in refuse("quantize", source, "-o", target)
    assert "its weight 'w'" in refuse("quantize", source, "-o", target, "--nf4")
    assert target.read_bytes() == b"older"


def test_no_model_is_written_without_its_data(source):
    target = source.with_name("small.onnx")
    target.with_suffix(".onnx.data").mkdir()
    assert "small.onnx.data" in refuse("quantize", source, "-o", target, "--external-data")
    assert not target.exists()


def test_cancelling(source):
    job = Job(lambda *_: 1 / 0)
    with pytest.raises(brazen.Error, match="cancelled"):
        library.brazen_quantize(bytes(source), bytes(source) + b"2", None, None, None, job.progress)
    assert os.listdir(source.parent) == ["model.onnx"]


def test_a_result_over_2_gb_needs_external_data(source):
    model = chain()
    table = model.graph.initializer.add(name="table", data_type=TensorProto.UINT8, dims=[2**31])
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    source.write_bytes(model.SerializeToString())
    with source.with_name("table.bin").open("wb") as file:
        file.truncate(2**31)  # a hole, which takes no room
    settings = (ctypes.c_char_p * 2)(b"external_data=off")
    with pytest.raises(brazen.InvalidArgumentError, match="over 2 GB"):
        library.brazen_quantize(bytes(source), bytes(source) + b"2", settings, None, None, None)
