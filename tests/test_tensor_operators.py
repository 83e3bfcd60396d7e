"""Operators on plain tensors, where ONNX's node tests leave off."""

import math
import os
import zlib

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import brazen
from layers import floats
from support import assert_same, ints, make_model, noise, open_session, run, run_reference, texts

LOWEST, HIGHEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max
MICROSOFT = "com.microsoft"
ALL = 99
STAND_IN_STRIDE = int(os.environ.get("BRAZEN_STAND_IN_STRIDE", "20"))


class Case:
    """A model of one node. None is an omitted input."""

    def __init__(self, operator, opset, *inputs, outputs=1, **attributes):
        names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
        self.node = helper.make_node(
            operator, names, [f"y{i}" for i in range(outputs)], **attributes
        )
        self.inputs = [(n, np.asarray(x)) for n, x in zip(names, inputs, strict=True) if n]
        self.opset = opset

    def __str__(self):
        return f"{self.node.op_type}-{self.opset}"

    def build(self, fed=ALL):
        """Give the model and its feeds, which are the first `fed` inputs; the rest are weights."""
        feeds = dict(self.inputs[:fed])
        return make_model([self.node], feeds, None, dict(self.inputs[fed:]), self.opset), feeds


@pytest.fixture(params=[0, 1, ALL], ids=["folded", "weights", "fed"])
def fed(request, case, stand_in):
    """Decides whether a value is folded, read at a cut, or computed by a kernel."""
    if stand_in and zlib.crc32(f"{case}{request.param}".encode()) % STAND_IN_STRIDE:
        pytest.skip("not in the stand-in's sample")
    return request.param


X, IMAGE, EMPTY = 3 * noise(2, 3, 5), noise(2, 4, 4, 6), noise(2, 0, 3)
COUNTS = (3 * noise(3, 7)).astype(np.int32)
WORDS = texts("pear", "fig", "", "fig", "Äpfel", "pear").reshape(2, 3)

AS_ONNX_RUNTIME = [
    # Opsets before the node tests'
    Case("Clip", 7, X, min=-1.0, max=0.5),
    Case("Clip", 7, X, max=0.5),
    Case("Hardmax", 11, X),
    Case("LogSoftmax", 7, X, axis=0),
    Case("Pad", 7, X, pads=[0, 1, -1, 2, 0, 3], value=1.5),
    Case("Pad", 7, X, pads=[0, 2, 1, 1, 0, 3], mode="reflect"),
    Case("ReduceMean", 7, X, axes=[0, 2], keepdims=0),
    Case("ReduceSum", 11, X, axes=[-1]),
    Case("Slice", 7, X, starts=[1, -4], ends=[HIGHEST, -1], axes=[0, 2]),
    Case("Softmax", 11, X),
    Case("SpaceToDepth", 7, IMAGE, blocksize=2),
    Case("Split", 7, X, axis=2, split=[1, 4], outputs=2),
    Case("Squeeze", 7, noise(1, 3, 1), axes=[2]),
    Case("Squeeze", 7, noise(1, 3, 1)),
    Case("TopK", 7, X, k=2, axis=1, outputs=2),
    Case("Unsqueeze", 11, X, axes=[-1, 0]),
    # Legacy operators, and ONNX Runtime's own
    Case("Affine", 7, X, alpha=2.0, beta=-1.0),
    Case("Crop", 7, IMAGE, border=[1, 0, 2, 1]),
    Case("Crop", 7, IMAGE, border=[2, 1, 0, 0], scale=[2, 3]),
    Case("DynamicSlice", 9, X, ints(1), ints(-1), ints(2)),
    Case("ImageScaler", 7, IMAGE, scale=0.5, bias=[1.0, 2.0, 3.0, 4.0]),
    Case("ParametricSoftplus", 7, X, alpha=2.0, beta=0.5),
    Case("ScaledTanh", 7, X, alpha=2.0, beta=0.5),
    Case("BiasGelu", 17, X, noise(5), domain=MICROSOFT),
    Case("FastGelu", 17, X, domain=MICROSOFT),
    Case("FastGelu", 17, X, noise(5), domain=MICROSOFT),
    Case("Gelu", 17, X, domain=MICROSOFT),
    Case("QuickGelu", 17, X, domain=MICROSOFT),
    Case("Range", 17, np.int32(2), np.int32(7), domain=MICROSOFT),
    Case("Trilu", 17, X, np.int64(1), upper=0, domain=MICROSOFT),
    # Empty tensors and scalars
    Case("Add", 14, EMPTY, noise(1, 3)),
    Case("Compress", 11, X, np.zeros(3, bool), axis=1),
    Case("Concat", 13, noise(2, 0, 5), X, axis=1),
    Case("CumSum", 14, EMPTY, np.int64(1), exclusive=1, reverse=1),
    Case("Expand", 13, np.float32(2), ints(3, 0)),
    Case("Flatten", 13, np.float32(2), axis=0),
    Case("Gather", 13, X, ints(), axis=1),
    Case("Gather", 13, X, np.int32(-1), axis=2),
    Case("NonZero", 13, EMPTY),
    Case("NonZero", 13, np.zeros((2, 2), bool)),
    Case("Pad", 18, EMPTY, ints(0, 1, 0, 0, 1, 0), np.float32(7)),
    Case("Range", 11, np.int64(3), np.int64(3), np.int64(1)),
    Case("ReduceProd", 18, EMPTY, ints(1)),
    Case("ReduceSum", 13, np.float32(2)),
    Case("Reshape", 14, EMPTY, ints(-1, 6)),
    Case("ScatterND", 16, X, ints().reshape(0, 2), noise(0, 5)),
    Case("Slice", 13, EMPTY, ints(-1), ints(LOWEST), ints(1), ints(-1)),
    Case("Softmax", 13, EMPTY, axis=1),
    Case("Tile", 13, X, ints(2, 0, 1)),
    Case("TopK", 11, X, ints(0), outputs=2),
    # Integers
    Case("ArgMin", 13, COUNTS, axis=1, select_last_index=1),
    Case("Div", 14, COUNTS, ints(-2).astype(np.int32)),
    Case("Mod", 13, COUNTS, ints(-3, 3, 2, -2, 1, -1, 5).astype(np.int32)),
    Case("Pow", 15, COUNTS, ints(0, 1, 2, 3, 4, 5, 7).astype(np.int32)),
    Case("ReduceL2", 18, COUNTS, ints(1)),
    Case("ReduceMean", 18, COUNTS, ints(1)),
    Case("Sign", 13, COUNTS.astype(np.uint8)),
    Case("TopK", 11, COUNTS, ints(1), outputs=2),
    Case("TopK", 11, np.round(9 * noise(2, 700)).astype(np.int32), ints(20), outputs=2),
    Case("TopK", 11, np.arange(500, 0, -1) // 3, ints(4), largest=0, outputs=2),
    Case("TopK", 11, COUNTS, ints(5), largest=0, outputs=2),
    # Strings
    Case("Cast", 13, floats(0.1, -2, 1e20, np.nan, -np.inf), to=TensorProto.STRING),
    Case("Cast", 13, ints(LOWEST, 7), to=TensorProto.STRING),
    Case("Cast", 13, texts("1e-3", "-INF", "NaN", "100.5"), to=TensorProto.FLOAT),
    Case("Cast", 13, texts(str(HIGHEST), "-4", "2.7"), to=TensorProto.INT64),
    Case("Gather", 13, WORDS, ints(2, 0), axis=1),
    Case("Tile", 13, WORDS, ints(1, 2)),
    Case("Unique", 11, WORDS, outputs=4),
    Case("Where", 16, np.array([True, False, True]), WORDS, texts("none")),
    # Corners
    Case("DynamicQuantizeLinear", 11, np.zeros(3, np.float32), outputs=3),
    Case("GatherElements", 13, X, ints(-1, 2, 0, -3).reshape(1, 2, 2), axis=1),
    Case("GatherND", 13, IMAGE, ints(3, -1, 0, 2).reshape(2, 1, 2), batch_dims=1),
    Case("OneHot", 11, ints(-1, 4, -5, 0), np.int64(4), floats(-1, 2), axis=0),
    Case("Pad", 18, X, ints(-1, 2), None, ints(2), mode="edge"),
    Case("Pow", 15, np.abs(X), np.float32(0.5)),
    Case("Pow", 15, X, np.float32(3)),
    Case("Pow", 15, X, floats(2).reshape(1, 1, 1, 1)),
    Case("QuantizeLinear", 21, X, np.abs(X[..., :3]) / 9, axis=2, block_size=2),
    Case("Range", 11, np.float32(0), np.float32(0.3), np.float32(0.1)),
    Case("Softplus", 22, floats(-200, -20, 0, 20, 200)),
    Case("Tile", 13, noise(2, *[1] * 10, 3), ints(2, *[1] * 10, 2)),
    Case("Unique", 11, COUNTS.T % ints(2), axis=0, outputs=4),
    Case("Unique", 11, COUNTS.reshape(1, 7, 3) % ints(2), axis=1, sorted=0, outputs=4),
]


@pytest.mark.parametrize("case", AS_ONNX_RUNTIME, ids=str)
def test_agrees_with_onnx_runtime(case, fed, device):
    assert_same(run(*case.build(fed), device), run_reference(*case.build()), 1e-5, 1e-6)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def e8m0(x, **attributes):
    return Case("Cast", 24, x, to=TensorProto.FLOAT8E8M0, **attributes)


def powers_of_two(*values):
    return np.array(values).astype(ml_dtypes.float8_e8m0fnu)


LARGE = np.full((2, 300), 400, np.float16)
AWKWARD = floats(0, 1.25, 1.5, 2, 3.4e38, np.inf, np.nan)
TOP, BOTTOM = 2.0**127, 2.0**-127

AS_NUMPY = [
    (Case("Add", 6, X, noise(3), broadcast=1, axis=1), X + noise(3)[:, None]),
    (Case("ArgMax", 13, floats(1, np.nan, 3), keepdims=0), np.int64(1)),
    (Case("BiasAdd", 17, X, noise(5), X, domain=MICROSOFT), X + noise(5) + X),
    (
        Case("BiasSplitGelu", 17, IMAGE, np.zeros(6, np.float32), domain=MICROSOFT),
        (IMAGE[..., :3] * gelu(IMAGE[..., 3:])).astype(np.float32),
    ),
    (
        Case("BitCast", 26, ints(-1, 7, -8).astype(ml_dtypes.int4), to=TensorProto.UINT4),
        ints(15, 7, 8).astype(ml_dtypes.uint4),
    ),
    (Case("BitwiseNot", 18, ints(0, 5).astype(np.uint64)), ~ints(0, 5).astype(np.uint64)),
    (e8m0(AWKWARD), powers_of_two(BOTTOM, 2, 2, 2, TOP, TOP, np.nan)),
    (e8m0(AWKWARD, round_mode="down"), powers_of_two(BOTTOM, 1, 1, 2, TOP, TOP, np.nan)),
    (
        e8m0(AWKWARD, round_mode="nearest", saturate=0),
        powers_of_two(np.nan, 1, 2, 2, np.nan, np.nan, np.nan),
    ),
    (Case("Concat", 13, floats(), X, axis=1), X),
    (Case("Constant", 13, value_floats=[1.0, 2.5]), floats(1, 2.5)),
    (Case("Constant", 13, value_int=HIGHEST), np.int64(HIGHEST)),
    (Case("Constant", 13, value_strings=["a", ""]), texts("a", "")),
    (Case("NonZero", 13, np.float32(3)), ints().reshape(0, 1)),
    (Case("Pad", 19, noise(3), ints(7, 8), mode="reflect"), np.pad(noise(3), (7, 8), "reflect")),
    (Case("Pad", 19, noise(3), ints(7, 8), mode="wrap"), np.pad(noise(3), (7, 8), "wrap")),
    (Case("Pad", 19, texts("a"), ints(1, 0)), texts("", "a")),
    (
        Case("Pow", 15, ints(3, -2, -1, -1, 2), ints(39, 63, 1001, -4, -1)),
        ints(3**39, LOWEST, -1, 1, 0),
    ),
    (
        Case("Range", 11, np.int64(LOWEST), np.int64(HIGHEST), np.int64(HIGHEST)),
        ints(LOWEST, -1, HIGHEST - 1),
    ),
    (Case("ReduceL2", 18, LARGE), np.full((1, 1), 400 * 600**0.5, np.float16)),
    (Case("ReduceLogSumExp", 18, floats(-np.inf, -np.inf)), floats(-np.inf)),
    (Case("ReduceLogSumExp", 18, floats(1000, 1000)), floats(1000 + np.log(2))),
    (Case("ReduceMean", 18, LARGE, ints(1)), LARGE[:, :1]),
    (Case("ReduceSumSquare", 18, X, noop_with_empty_axes=1), X * X),
    (Case("Slice", 13, X, ints(HIGHEST), ints(LOWEST), ints(2), ints(LOWEST)), X[..., -1:]),
    (Case("Slice", 13, X, ints(LOWEST), ints(HIGHEST), ints(2), ints(HIGHEST)), X[..., :1]),
    (Case("Unique", 11, floats()), floats()),
]


@pytest.mark.parametrize(("case", "expected"), AS_NUMPY, ids=[str(row[0]) for row in AS_NUMPY])
def test_gives_what_the_specification_says(case, expected, fed, device):
    assert_same(run(*case.build(fed), device)[0], np.asarray(expected), 1e-5, 1e-6)


FAULTS = [
    (Case("ArgMax", 13, EMPTY, axis=1), "axis 1 is empty"),
    (Case("BitCast", 26, X, to=TensorProto.INT64), "float32 cannot be read as int64"),
    (Case("Cast", 13, texts("seven"), to=TensorProto.FLOAT), "'seven' is no number"),
    (Case("Cast", 13, X, to=TensorProto.COMPLEX64), "other than complex"),
    (Case("Clip", 13, X, floats(1, 2)), "min has the shape 2; give one number"),
    (Case("Constant", 13), "no single value"),
    (Case("ConstantOfShape", 9, ints(*[1] * 13)), "needs 13 axes"),
    (Case("ConstantOfShape", 9, ints(HIGHEST, 2)), "too many elements"),
    (Case("DepthToSpace", 13, IMAGE, blocksize=3), "feed it a multiple of 9"),
    (Case("DequantizeLinear", 21, COUNTS, floats(1, 2)), "give one number, or the shape 7"),
    (Case("Gather", 13, EMPTY, ints(0), axis=1), "index is out of range"),
    (Case("Gather", 13, X, ints(2)), "index is out of range"),
    (Case("Gather", 13, X, ints(0, LOWEST)), "index is out of range"),
    (Case("Gather", 13, X, floats(0)), "cast them to int64"),
    (Case("GatherElements", 13, COUNTS, ints(0, 3).reshape(1, 2)), "index is out of range"),
    (Case("GatherND", 13, X, ints(0, 0, 0, 0)), "do not fit data of 2x3x5"),
    (Case("OneHot", 11, ints(0), np.int64(0), floats(0, 1)), "positive depth"),
    (Case("Pad", 18, X, ints(1, 1)), "give two for each of its 3 axes"),
    (Case("Pad", 18, noise(3), ints(HIGHEST, HIGHEST)), "give smaller pads"),
    (Case("Pad", 18, floats(), ints(1, 1), mode="edge"), "no elements to pad with"),
    (Case("Range", 11, np.float32(0), np.float32(np.inf), np.float32(1)), "has no end"),
    (Case("Range", 11, np.int64(0), np.int64(1), np.int64(0)), "has no end"),
    (Case("Reshape", 14, X, ints(-1, 4)), "2x3x5 cannot be reshaped to -1x4"),
    (Case("Reshape", 14, X, ints(-1, -1)), "cannot be reshaped"),
    (Case("ReverseSequence", 10, X, ints(1, 2, 3)), "sequence length is out of range"),
    (Case("ScatterElements", 16, noise(3), ints(3), floats(1)), "index is out of range"),
    (Case("ScatterND", 16, X, ints(0).reshape(1, 1), noise(3, 5)), "give them the shape 1x3x5"),
    (Case("Slice", 13, X, ints(0), ints(1), ints(0), ints(0)), "a step is 0"),
    (Case("Slice", 13, X, ints(0, 0), ints(1, 1), ints(2, -1)), "axis 2 is repeated"),
    (Case("SpaceToDepth", 13, IMAGE, blocksize=4), "pad its sides to multiples of 4"),
    (Case("Split", 13, X, ints(1, HIGHEST), outputs=2), "does not split"),
    (Case("Squeeze", 13, X, ints(1)), "axis 1 of 2x3x5 is not 1"),
    (Case("TensorScatter", 24, X, X[:, :2], ints(0, 2)), "outside the cache"),
    (Case("Tile", 13, X, ints(1, HIGHEST, 1)), "cannot be repeated"),
    (Case("TopK", 11, X, ints(6), outputs=2), "k is 6"),
    (Case("Transpose", 13, X, perm=[1, 0]), "list all 3"),
]


@pytest.mark.parametrize(("case", "message"), FAULTS, ids=[str(row[0]) for row in FAULTS])
def test_names_the_fault(case, message, fed, device):
    with pytest.raises(brazen.Error, match=message):
        run(*case.build(fed), device)


DRAWS = 20_000
LIKE = np.zeros(DRAWS, np.float64)

# The node, and the mean and the deviation of its distribution.
DISTRIBUTIONS = [
    (Case("Bernoulli", 15, LIKE + 0.2, seed=1.0), 0.2, 0.4),
    (Case("Dropout", 13, LIKE + 1, np.float32(0.2), np.True_, seed=1), 1, 0.5),
    (
        Case("Multinomial", 7, np.log(floats(2, 1, 1))[None], sample_size=DRAWS, seed=1.0),
        0.75,
        11**0.5 / 4,
    ),
    (Case("RandomNormal", 7, shape=[2, DRAWS // 2], mean=3.0, scale=2.0, seed=1.0), 3, 2),
    (Case("RandomNormalLike", 7, LIKE, dtype=TensorProto.FLOAT16, seed=1.0), 0, 1),
    (Case("RandomUniform", 7, shape=[DRAWS], low=-1.0, high=5.0, seed=1.0), 2, 3**0.5),
    (Case("RandomUniformLike", 7, LIKE, seed=1.0), 0.5, 12**-0.5),
]


@pytest.mark.parametrize(
    ("case", "mean", "deviation"), DISTRIBUTIONS, ids=[str(row[0]) for row in DISTRIBUTIONS]
)
def test_draws_from_its_distribution(case, mean, deviation, device):
    draws = run(*case.build(), device)[0].astype(float).ravel()
    four_sigma = 4 / DRAWS**0.5
    assert draws.size == DRAWS
    assert draws.mean() == pytest.approx(mean, abs=four_sigma * deviation)
    assert draws.std() == pytest.approx(deviation, rel=four_sigma)
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < four_sigma


def two_runs(device, **attributes):
    model, _ = Case("RandomUniform", 7, shape=[8], **attributes).build(0)
    session = open_session(model, device)
    return [session.run(None, {})[0].tolist() for _ in range(2)]


def test_a_seed_makes_sessions_repeat_but_not_runs(device):
    first, second = two_runs(device, seed=5.0)
    assert first != second
    assert two_runs(device, seed=5.0) == [first, second]
    assert two_runs(device, seed=6.0)[0] != first
    assert two_runs(device) != two_runs(device)


def test_dropout_gives_the_mask_that_it_used(device):
    case = Case("Dropout", 13, X, np.float32(0.5), np.True_, outputs=2)
    y, mask = run(*case.build(), device)
    assert 0 < mask.sum() < mask.size
    assert_same(y, X * mask * 2)
