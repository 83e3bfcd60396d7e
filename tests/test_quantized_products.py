"""Products of 8-bit codes, against numpy.

Scales are powers of two and the sums are small, so float32 holds every step and results are equal.
"""

import numpy as np
import pytest

import environment
from planner import plan_schedule
from quantized_graphs import E4M3, E5M2, Graph, codes, convolve
from support import assert_same, exact, make_model, node, run

i8, u8 = np.int8, np.uint8


def assert_exact(graph, device, **options):
    (actual,) = run(graph.model(), graph.feeds, device, **options)
    np.testing.assert_array_equal(actual.astype(float), graph.expected().astype(float))


def activations(graph, zero, *shape):
    """Those in float8 are coarse, as tensor cores keep only about 13 bits of their sums."""
    coarse = zero.dtype in (E4M3, E5M2)
    x = codes(E4M3, *shape).astype(np.float32) if coarse else exact(*shape)
    return graph.rounded(graph.feed(x), zero)


def residual_block(side=10, width=32, batch=2):
    """As ONNX Runtime quantizes a ResNet: each ReLU has become a zero point of -128."""
    graph, low = Graph(), i8(-128)
    x = graph.rounded(graph.feed(exact(batch, 3, 2 * side, 2 * side)), i8(3))
    x = graph.rounded(graph.conv(x, i8(0), width, 3), low)
    scale = graph.values[graph.nodes[-1].input[1]]
    x = graph.dequantize(graph.quantize(graph.max_pool(x), scale, low), scale, low)
    y = graph.rounded(graph.conv(x, i8(0), width, 3), low)
    y = graph.rounded(graph.conv(y, i8(0), width, 1), i8(-7))
    graph.rounded(graph.apply("Add", [y, x], np.add), low)
    return graph


def one_conv(x_zero, weights_zero, inputs=32, outputs=48, side=9, **settings):
    graph = Graph()
    x = activations(graph, x_zero, 2, inputs, side, side + 2)
    y = graph.conv(x, weights_zero, outputs, **{"size": 3} | settings)
    graph.rounded(y, x_zero)
    return graph


def linear(x_zero, weights_zero, rows=37, depth=208, columns=72):
    graph = Graph()
    x = activations(graph, x_zero, rows, depth)
    weights = graph.filters(weights_zero, columns, depth)
    turned = graph.apply("Transpose", [weights], np.transpose)
    graph.rounded(graph.apply("MatMul", [x, turned], np.matmul), x_zero)
    return graph


def scores(a_zero, b_zero):
    """Two run-time operands, through the reshapes and transposes of attention's heads."""
    graph, heads = Graph(), []
    for zero, order in ((a_zero, (0, 2, 1, 3)), (b_zero, (0, 2, 3, 1))):
        x = graph.rounded(graph.feed(exact(2, 19, 96, seed=order[2])), zero)
        x = graph.apply("Reshape", [x, graph.weight([2, 19, 3, 32])], np.reshape)
        heads.append(graph.apply("Transpose", [x], lambda x, o=order: x.transpose(o), perm=order))
    graph.apply("MatMul", heads, np.matmul)
    return graph


def joined():
    """A concat of codes with different scales, read by a convolution that must pad it."""
    graph = Graph()
    x = graph.rounded(graph.feed(exact(1, 32, 6, 7)), i8(0))
    y = graph.rounded(graph.conv(x, i8(0), 32, 1), i8(-20))
    z = graph.apply("Add", [graph.conv(y, i8(0), 32, 1), y], np.add)
    both = graph.apply("Concat", [y, z], lambda *pieces: np.concatenate(pieces, 1), axis=1)
    graph.conv(graph.rounded(both, i8(11)), i8(0), 16, 3)
    return graph


ASYMMETRIC = codes(u8, 48) // 8 + 112
GRAPHS = {
    "residual": residual_block,
    "conv-zero-points": lambda: one_conv(u8(77), ASYMMETRIC, stride=2),
    "conv-signed-by-unsigned": lambda: one_conv(i8(0), u8(0), size=1),
    "conv-ragged": lambda: one_conv(i8(-5), i8(0), inputs=40, outputs=21),
    "conv-half-a-step": lambda: one_conv(i8(-128), i8(0), inputs=16, outputs=16),
    "conv-thin-twice": lambda: residual_block(width=8),
    "conv-grouped": lambda: one_conv(u8(9), ASYMMETRIC, inputs=64, group=2),
    "conv-depthwise": lambda: one_conv(i8(-128), u8(128), inputs=48, group=48),
    "conv-concat": joined,
    "conv-wider-than-its-input": lambda: one_conv(i8(9), i8(0), side=2, size=7, stride=2),
    "conv-float8": lambda: one_conv(E4M3(0), E4M3(0), size=1),
    "conv-16-bit": lambda: one_conv(np.uint16(30000), i8(0), size=1),
    "linear": lambda: linear(i8(-128), i8(0)),
    "linear-zero-points": lambda: linear(u8(131), codes(i8, 33) // 16, depth=77, columns=33),
    "linear-float8": lambda: linear(E5M2(0), E4M3(0)),
    "scores": lambda: scores(u8(120), i8(-3)),
}
ON_THE_STAND_IN = [
    "residual",
    "conv-concat",
    "conv-depthwise",
    "linear-zero-points",
    "linear-float8",
]


@pytest.mark.parametrize("name", GRAPHS)
def test_qdq_graph(device, name):
    if device != "cpu" and environment.GPU == "stand-in" and name not in ON_THE_STAND_IN:
        pytest.skip("the stand-in runs a sample")
    assert_exact(GRAPHS[name](), device)


MATMUL_TACTICS = ["matmul_mma_128x128", "matmul_wgmma_64x32", "matmul_wgmma_128x128"]
MATMUL_TACTICS += [
    "linear_128x256",
    "linear_128x128_turns_by2",
    "linear_64x48_split",
    "matmul_direct",
]
CONV_TACTICS = ["conv_gemm_mma_128x64", "conv_gemm_wgmma_128x64", "conv_mma_64_2x4x1"]
CONV_TACTICS += ["conv_wgmma_64_2x2x2", "conv_patch_64_1x2", "conv_direct"]
MIXES = {"u8-i8": (u8(0), i8(0)), "i8-u8": (i8(0), u8(0)), "float8": (E5M2(0), E4M3(0))}


@pytest.mark.heavy
@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("tactic", MATMUL_TACTICS + CONV_TACTICS)
def test_tactic(gpu, monkeypatch, tactic, mix):
    monkeypatch.setenv("BRAZEN_TACTIC", tactic)
    graph = (
        linear(*MIXES[mix], rows=300, depth=400, columns=264)
        if tactic in MATMUL_TACTICS
        else one_conv(*MIXES[mix], inputs=64, outputs=96, side=21)
    )
    assert_exact(graph, gpu, kernels="rtx" if "_mma_" in tactic else "best")


@pytest.mark.heavy
@pytest.mark.parametrize("kernels", ["best", "rtx", "rtx20"])
def test_larger_network(gpu, kernels):
    assert_exact(residual_block(side=28, width=64, batch=3), gpu, kernels=kernels, precision="fp16")


def kernels_of(graph, folder, *options):
    """A line for each kernel that the GPU would run."""
    return plan_schedule(graph.model(), graph.feeds, folder, *options)[:-1]


@pytest.mark.parametrize(("name", "count"), [("residual", 5), ("conv-concat", 4)])
def test_only_codes_lie_between_the_layers(tmp_path, name, count):
    """A kernel quantizes the input, and one runs each convolution and pool."""
    kernels = kernels_of(GRAPHS[name](), tmp_path, "--fp16")
    assert len(kernels) == count
    assert "".join(kernels).count(":float") == 2  # the input and the output
    assert all("int8:planes" in kernel for kernel in kernels[1:])


@pytest.mark.parametrize("architecture", ["75", "90"])
@pytest.mark.parametrize("name", [name for name in GRAPHS if name != "conv-16-bit"])
def test_no_product_is_left_to_a_general_kernel(tmp_path, name, architecture):
    tactics = [
        line.split()[0] for line in kernels_of(GRAPHS[name](), tmp_path, "--sm", architecture)
    ]
    assert not [tactic for tactic in tactics if "direct" in tactic or "tiled" in tactic]


@pytest.mark.parametrize("types", [(u8, i8), (i8, i8), (u8, u8)])
def test_matmul_integer_with_run_time_zero_points(types):
    feeds = {"a": codes(types[0], 2, 35, 70), "b": codes(types[1], 2, 70, 18)}
    feeds |= {"p": codes(types[0], 2, 35, 1), "q": codes(types[1], 18)}
    a, b, p, q = (feed.astype(np.int32) for feed in feeds.values())
    model = make_model([node("MatMulInteger", "a b p q", "y")], feeds)
    assert_same(run(model, feeds, "cpu"), [(a - p) @ (b - q)])


def test_conv_integer_pads_with_a_run_time_zero_point(device):
    feeds = {"x": codes(u8, 1, 4, 7, 9), "p": np.array(201, u8)}
    weights = {"w": codes(i8, 6, 2, 3, 3), "q": codes(i8, 6)}
    nodes = [node("ConvInteger", "x w p q", "y", pads=[2] * 4, strides=[2, 2], group=2)]
    centred = weights["w"].astype(int) - weights["q"][:, None, None, None]
    expected = convolve(feeds["x"].astype(int) - 201, centred, 2, 2, 2).astype(np.int32)
    assert_same(run(make_model(nodes, feeds, weights=weights), feeds, device), [expected])


@pytest.mark.parametrize(
    "zero", [i8(-128), i8(5), u8(0), u8(128), u8(77), E4M3(0), E5M2(0)], ids=repr
)
def test_quantizing_rounds_ties_to_even_and_saturates(device, zero):
    if device != "cpu" and environment.GPU == "stand-in" and zero not in (5, 128):
        pytest.skip("the stand-in runs a sample")
    extremes = [np.inf, -np.inf, 1e30, -1e30, 3e7, -3e7, 5e6, -5e6]
    graph = Graph()
    graph.quantize(graph.feed(np.float32([*np.arange(-300, 300, 0.25), *extremes])), 0.5, zero)
    assert_exact(graph, device)


def test_quantizing_divides_exactly(device):
    """Around each tie, where a product with the scale's reciprocal would often miss."""
    scale = np.float32(0.0371)
    ties = (np.arange(-128, 128, dtype=np.float32) + 0.5) * scale
    graph = Graph()
    x = graph.feed(np.stack([ties, np.nextafter(ties, 9), np.nextafter(ties, -9)]))
    graph.quantize(x, scale, i8(5))
    assert_exact(graph, device)
