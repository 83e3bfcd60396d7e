"""The operators that quantized language models carry, against ONNX Runtime and numpy."""

import numpy as np
import pytest

import brazen
from block_weights import MICROSOFT, codes, packed
from support import assert_same, check, ints, make_model, node, noise, run


def matmul_case(bits, zero_points, *, grouped):
    """40 inputs in 3 blocks, and 5 outputs. Gives the model, its feeds and the result."""
    values, scales, feeds = codes(bits, 5, 48), noise(5, 3), {"x": noise(2, 3, 40)}
    zeros = {None: np.full((5, 3), 2 ** (bits - 1)), "packed": codes(bits, 5, 3)}.get(
        zero_points, noise(5, 3, seed=1)
    )
    groups = (np.arange(40) % 3 if grouped else np.arange(40) // 16).astype(np.int32)
    weights = {"b": packed(values, bits).reshape(5, 3, -1), "s": scales.ravel(), "c": noise(5)}
    if zero_points:
        weights["z"] = packed(zeros, bits) if zero_points == "packed" else zeros
    if grouped:
        weights["g"] = groups
    inputs = " ".join(name if name in weights else "_" for name in "bszgc")
    attributes = MICROSOFT | {"K": 40, "N": 5, "bits": bits, "block_size": 16}
    model = make_model(
        [node("MatMulNBits", f"x {inputs}", "y", **attributes)], feeds, None, weights
    )
    matrix = (values[:, :40].astype(np.float64) - zeros[:, groups]) * scales[:, groups]
    return model, feeds, (feeds["x"] @ matrix.T + weights["c"]).astype(np.float32)


@pytest.mark.parametrize("bits", range(1, 9))
@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
@pytest.mark.parametrize("grouped", [False, True])
def test_matmul_n_bits(bits, zero_points, grouped):
    model, feeds, expected = matmul_case(bits, zero_points, grouped=grouped)
    assert_same(run(model, feeds, "cpu"), [expected], atol=1e-5 * 2**bits)


@pytest.mark.parametrize(
    ("bits", "zero_points", "grouped"),
    [(4, "packed", False), (3, "float", True)]
    + [
        pytest.param(bits, [None, "packed", "float"][bits % 3], False, marks=pytest.mark.heavy)
        for bits in range(1, 9)
    ],
)
def test_matmul_n_bits_on_the_gpu(gpu, bits, zero_points, grouped):
    model, feeds, expected = matmul_case(bits, zero_points, grouped=grouped)
    assert_same(run(model, feeds, gpu), [expected], atol=1e-5 * 2**bits)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [("bits", 9, "9 bits"), ("N", 6, "the weights"), ("K", 2**31 - 1, "the weights")],
)
def test_matmul_n_bits_checks_its_attributes(name, value, cause):
    model, feeds, _ = matmul_case(4, None, grouped=False)
    next(each for each in model.graph.node[0].attribute if each.name == name).i = value
    with pytest.raises(brazen.Error, match=cause):
        run(model, feeds, "cpu")


@pytest.mark.parametrize(
    ("kind", "bits", "axes"),
    [("uint8", 4, (0, 1)), ("uint8", 8, (0, 1)), ("int4", 4, (1, 0)), ("uint4", 4, (1, 1))],
)
@pytest.mark.parametrize("zero_points", [False, True])
def test_gather_block_quantized(device, stand_in, kind, bits, axes, zero_points):
    if stand_in and (bits, axes, zero_points) != (4, (1, 1), True):
        pytest.skip("the stand-in runs a sample")

    def stored(values):
        return packed(values, bits) if kind == "uint8" else values.astype(kind)

    grid = (32, 4) if axes[1] else (2, 64)
    weights = {"data": stored(codes(bits, 32, 64)), "scales": noise(*grid)}
    weights |= {"zeros": stored(codes(bits, *grid))} if zero_points else {}
    attributes = {"gather_axis": axes[0], "quantize_axis": axes[1], "block_size": 16, "bits": bits}
    inputs = "data at scales" + " zeros" * zero_points
    gather = node("GatherBlockQuantized", inputs, "y", **attributes, **MICROSOFT)
    check([gather], {"at": ints(3, -1, 0, 17).reshape(2, 2)}, device, weights=weights)


def check_attention(device, lengths, new, held, extras=None, *, is_packed=True, **attributes):
    """`lengths` count the `new` tokens too, and the past has room for `held`."""
    batch, total = len(lengths), max(lengths)
    filled = np.arange(held)[:, None] < np.reshape(lengths, (-1, 1, 1, 1)) - new
    feeds = {"q": noise(batch, new, 256 if is_packed else 128)}
    feeds |= {} if is_packed else {name: noise(batch, new, 64, seed=ord(name)) for name in "kv"}
    feeds |= {name: noise(batch, 2, held, 32, seed=ord(name)) * filled for name in "KV"}
    feeds |= {"last": np.array(lengths, np.int32) - 1, "total": np.array(total, np.int32)}
    feeds |= {"cos": np.cos(noise(16, 8)), "sin": np.sin(noise(16, 8))} | (extras or {})
    order = ["q", "k", "v", "K", "V", "last", "total", "cos", "sin", "positions", "bias", "sinks"]
    inputs = " ".join(name if name in feeds else "_" for name in order)
    attributes = MICROSOFT | {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1} | attributes
    check([node("GroupQueryAttention", inputs, "y keys values", **attributes)], feeds, device)


def test_a_step_of_unequal_sequences(device):
    check_attention(device, [7, 4], 1, 6)


@pytest.mark.parametrize(
    "case",
    [
        {"lengths": [5, 5], "new": 5, "held": 0},
        {"lengths": [5], "new": 5, "held": 0, "is_packed": False, "do_rotary": 0, "scale": 0.3},
        {"lengths": [9], "new": 4, "held": 5, "rotary_interleaved": 1, "softcap": 1.5},
        {"lengths": [9], "new": 4, "held": 5, "local_window_size": 3},
        {"lengths": [6, 3], "new": 1, "held": 12, "smooth_softmax": 1},
        {"lengths": [6], "new": 2, "held": 4, "extras": {"positions": ints(9, 2)[None]}},
        {"lengths": [6], "new": 2, "held": 4, "extras": {"bias": noise(1, 4, 2, 6)}},
        {"lengths": [6], "new": 2, "held": 4, "extras": {"sinks": noise(4)}},
    ],
)
def test_group_query_attention(case):
    check_attention("cpu", **case)


def test_a_cache_that_is_too_short_is_refused():
    with pytest.raises(brazen.Error, match="the past is shorter"):
        check_attention("cpu", [7], 1, 3)
