"""MoE and QMoE, against numpy, and against ONNX Runtime where that is right."""

import ml_dtypes
import numpy as np
import pytest

import brazen
from experts import Experts
from planner import plan_tactics
from support import compare, open_session, relative_error, run

MIXTRAL = {"k": 2, "activation_type": "silu", "fc3": True, "normalize_routing_weights": 1}
CLAMPED = {"activation_type": "swiglu", "activation_alpha": 1.702, "activation_beta": 1.0}
CLAMPED |= {"swiglu_limit": 0.75, "k": 3}
PLAIN = {"weights_prepacked": 0}

CASES = {
    "defaults": {},
    "gelu": {"activation_type": "gelu", "k": 2, "biases": "12"},
    "identity": {"activation_type": "identity", "k": 8, "biases": "2"},
    "silu": {"activation_type": "silu", "k": 2, "count": 40},
    "mixtral": MIXTRAL | {"biases": "123"},
    "one-bias": {"fc3": True, "biases": "3", "hidden": 19, "inner": 7},
    "other-bias": {"fc3": True, "biases": "1", "count": 1},
    "interleaved": CLAMPED | {"swiglu_fusion": 1, "biases": "12"},
    "unmarked": {"activation_type": "swiglu"},
    "halves": CLAMPED | {"swiglu_fusion": 2, "biases": "1"},
    "apart": CLAMPED | {"fc3": True},
    "4-bit": MIXTRAL | {"bits": 4},
    "4-bit-row-zeros": MIXTRAL | {"bits": 4, "zeros": True},
    "4-bit-blocks": CLAMPED | {"bits": 4, "block": 32, "zeros": True, "biases": "12"},
    "8-bit": {"bits": 8, "k": 2, "zeros": True},
    "8-bit-ragged": MIXTRAL | {"bits": 8, "block": 64, "biases": "123"},
    "2-bit": MIXTRAL | {"bits": 2, "block": 16, "zeros": True},
}


def check(experts, feeds, device, tolerance=2e-6, **options):
    (actual,) = run(experts.model(feeds), feeds, device, **options)
    assert (actual.dtype, actual.shape) == (feeds["x"].dtype, feeds["x"].shape)
    assert relative_error(actual.astype(np.float64), experts.expected(feeds)) < tolerance


@pytest.mark.parametrize("tokens", [(1,), (2,), (3, 13)], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_each_case(case, tokens):
    experts = Experts(**CASES[case])
    check(experts, experts.feeds(*tokens), "cpu")


@pytest.mark.parametrize(
    ("case", "tokens", "precision"),
    [("mixtral", 1, "fp16"), ("4-bit-blocks", 9, "fp16"), ("gelu", 1, "fp32")]
    + [
        pytest.param(case, tokens, precision, marks=pytest.mark.heavy)
        for case in ("mixtral", "one-bias", "4-bit", "8-bit-ragged", "2-bit")
        for tokens, precision in [(2, "fp16"), (100, "fp16"), (600, "bf16"), (30, "fp32")]
    ],
)
def test_on_the_gpu(gpu, case, tokens, precision):
    experts = Experts(**CASES[case])
    tolerance = {"fp32": 2e-6, "fp16": 5e-4, "bf16": 4e-3}[precision]
    check(experts, experts.feeds(tokens), gpu, tolerance, precision=precision)


@pytest.mark.heavy
@pytest.mark.parametrize("kernels", ["best", "rtx"])
@pytest.mark.parametrize("tokens", [1, 200, 1000])
@pytest.mark.parametrize("bits", [0, 4, 8])
def test_larger_layers(gpu, bits, tokens, kernels):
    experts = Experts(8, 512, 704, bits=bits, dtype=np.float16, **MIXTRAL | (PLAIN if bits else {}))
    check(experts, experts.feeds(tokens), gpu, 1e-3, precision="fp16", kernels=kernels)


@pytest.mark.parametrize(
    "case",
    [
        CASES["gelu"],
        CASES["interleaved"] | {"normalize_routing_weights": 1},
        CASES["4-bit-blocks"] | {"swiglu_fusion": 1, "normalize_routing_weights": 1, "inner": 128},
    ],
)
def test_onnx_runtime_agrees(case):
    experts = Experts(**case)
    feeds = experts.feeds(2, 5)
    compare(experts.model(feeds), feeds, "cpu")


@pytest.mark.parametrize("tokens", [1, 40])
def test_the_sparse_mixer(device, stand_in, tokens):
    if stand_in:
        pytest.skip("the stand-in runs a sample")
    experts = Experts(16, **MIXTRAL, use_sparse_mixer=1)
    feeds = experts.feeds(tokens)
    feeds["logits"] = feeds["logits"] / 16 + np.resize(np.float32([3, -3]), (tokens, 1))
    check(experts, feeds, device)


def test_one_plan_serves_any_routing():
    """Also the most uneven ones, and equal logits, of which the first win."""
    experts = Experts(**MIXTRAL)
    feeds = experts.feeds(37)
    session = open_session(experts.model(feeds), "cpu")
    for crowd in range(0, 37, 4):
        feeds["logits"][:crowd] = 0
        assert relative_error(session.run(None, feeds)[0], experts.expected(feeds)) < 2e-6


@pytest.mark.parametrize("bits", [0, 4])
def test_older_files_declare_the_axes_swapped(bits):
    experts = Experts(bits=bits, **MIXTRAL)
    for layer, matrix in experts.matrices.items():
        experts.weights[f"w{layer}"].shape = (8, matrix.shape[2], -1)
    check(experts, experts.feeds(5), "cpu")


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_types(dtype):
    experts = Experts(bits=4, dtype=dtype, **MIXTRAL | PLAIN)
    check(experts, experts.feeds(5), "cpu", ml_dtypes.finfo(dtype).eps)


def test_weights_that_are_inputs_and_logits_that_are_not():
    experts = Experts(**MIXTRAL)
    feeds = experts.feeds(5)
    check(experts, feeds | experts.weights, "cpu")
    experts.weights["logits"], x = feeds["logits"], {"x": feeds["x"]}
    assert relative_error(run(experts.model(x), x, "cpu")[0], experts.expected(feeds)) < 2e-6


def test_no_tokens():
    experts = Experts(**MIXTRAL)
    feeds = experts.feeds(0)
    assert run(experts.model(feeds), feeds, "cpu")[0].shape == (0, 64)


def test_one_token_takes_five_kernels(tmp_path):
    experts = Experts(bits=4, block=32, biases="123", **MIXTRAL)
    feeds = experts.feeds(1)
    tactics = plan_tactics(experts.model(feeds), feeds, tmp_path)
    assert tactics == ["sort", "rows", "packed_stream", "packed_stream", "rows"]


def test_very_many_tokens_go_through_in_parts(tmp_path):
    """Else the products would be too large for the kernels' indices."""
    experts = Experts(inner=1024, **MIXTRAL)
    feeds = {name: np.broadcast_to(x, (300000, x.size)) for name, x in experts.feeds(1).items()}
    tactics = plan_tactics(experts.model(feeds), feeds, tmp_path)
    assert sum(name.startswith("packed_") for name in tactics) == 6


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ({"bits": 4, "dtype": np.float16}, "leaves no mark.*weights_prepacked=0"),
        ({"bits": 4, "weights_prepacked": 1}, "are in CUTLASS's order"),
        ({"bits": 4, "quant_type": "nvfp4"}, "quant_type is 'nvfp4'"),
        ({"bits": 3}, "expert_weight_bits is 3"),
        ({"dtype": np.int32}, "the input is int32"),
        ({"k": 9}, "k is 9"),
        ({"activation_type": "tanh"}, "activation_type"),
        ({"activation_type": "swiglu", "swiglu_fusion": 3}, "swiglu_fusion is 3"),
    ],
)
def test_what_cannot_be_decoded_is_refused(case, cause):
    experts = Experts(**case)
    feeds = experts.feeds(3)
    with pytest.raises(brazen.Error, match=cause):
        run(experts.model(feeds), feeds, "cpu")


@pytest.mark.parametrize("name", ["x", "logits", "w1", "w2", "w3", "s2", "z3", "b1"])
@pytest.mark.parametrize("axis", [0, 1])
def test_each_shape_is_checked(name, axis):
    experts = Experts(bits=4, block=32, zeros=True, biases="1", **MIXTRAL)
    feeds = experts.feeds(3)
    tensors = feeds if name in feeds else experts.weights
    tensors[name] = np.delete(tensors[name], 0, axis)
    with pytest.raises(brazen.Error, match="shape"):
        run(experts.model(feeds), feeds, "cpu")
