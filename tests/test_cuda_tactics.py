"""Every tactic compiles with the real NVRTC for each GPU, and no tuned one spills registers."""

import itertools

import numpy as np
import onnx
import pytest

from attention_cases import Packed
from kv_caches import Step
from planner import compile_tactics, needs_planner
from quantized_graphs import E4M3, E5M2, Graph
from support import ints, make_model, node, noise

ARCHITECTURES = [75, 86, 89, 90, 120]

pytestmark = needs_planner


@pytest.fixture(scope="module")
def sampler(tmp_path_factory):
    """A model with a kernel for every tactic, and its input's shape. Extend it for a new one."""
    widths = [3, 64, 64, 48, 48, 32, 32, 16]
    nodes, weights = [], {"axis": np.array(3), "k": ints(5), "matrix": noise(512, 688)}
    weights["depthwise"] = noise(64, 1, 3, 3)
    weights["heads"] = noise(512, 64)
    weights |= {"codes": np.ones((512, 64), np.int8), "step": np.float32(0.5)}
    for layer, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        weights |= {f"w{layer}": noise(outputs, inputs, 3, 3), f"b{layer}": noise(outputs)}
        nodes += [
            node("Conv", f"x{layer} w{layer} b{layer}", f"sum{layer}", pads=[1, 1, 1, 1]),
            node("LeakyRelu", f"sum{layer}", f"x{layer + 1}"),
        ]
    nodes += [
        node("Conv", "x1 depthwise", "blurred", group=64),
        node("ReduceMax", "x0", "largest"),
        node("Transpose", "x0", "turned", perm=[0, 1, 3, 2]),
        node("CumSum", "x0 axis", "running"),
        node("TopK", "running k", "values indices"),
        node("Tanh", "running", "bounded"),
        node("MatMul", "bounded matrix", "product"),
        node("DequantizeLinear", "codes step", "decoded"),
        node("MatMul", "bounded decoded", "decoded_product"),
        node("MatMul", "bounded heads", "head"),
        node("Transpose", "head", "keys", perm=[0, 1, 3, 2]),
        node("MatMul", "head keys", "scores"),
        node("Softmax", "scores", "shares"),
        node("MatMul", "shares head", "attended"),
    ]
    outputs = f"x{len(widths) - 1} blurred largest turned values product decoded_product attended"
    path = tmp_path_factory.mktemp("sampler") / "sampler.onnx"
    onnx.save(make_model(nodes, {"x0": noise(1, 3, 1, 1)}, outputs, weights), path)
    return path, "1x3x512x512"


def compile_all(sampler, architecture, *options):
    named = [word for name in sorted(compile_tactics("--list")) for word in ("--tactic", name)]
    return compile_tactics("--sm", architecture, "--fp16", *options, *named, *sampler)


def test_the_sampler_reaches_every_tactic(sampler):
    reached = [compile_all(sampler, architecture, "--dry-run") for architecture in ARCHITECTURES]
    assert set().union(*reached) == compile_tactics("--list")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_tactic_compiles(sampler, architecture):
    assert "conv_direct" in compile_all(sampler, architecture)


@pytest.mark.parametrize("architecture", [86, 90])
@pytest.mark.parametrize(
    ("name", "shape"),
    [("compact_x4", "1x3x1080x1920"), ("span_x4", "1x3x1080x1920"), ("arnet_x2", "1x1x1080x1920")],
)
def test_the_upscalers_spill_nothing(shared, name, shape, architecture):
    model = shared / "models" / f"{name}.onnx"
    assert compile_tactics("--sm", architecture, "--fp16", model, shape)


@pytest.mark.parametrize("architecture", [75, 89, 90])
@pytest.mark.parametrize(
    "zeros", [(np.uint8(0), np.int8(0)), (E5M2(0), E4M3(0))], ids=["int8", "float8"]
)
def test_products_of_codes_compile(tmp_path, zeros, architecture):
    graph = Graph()
    x = graph.dequantize(graph.feed(np.zeros((1, 256), zeros[0].dtype)), 1, zeros[0])
    weights = graph.filters(zeros[1], 256, 256, axis=1)
    graph.quantize(graph.apply("MatMul", [x, weights], np.matmul), 1, zeros[0])
    onnx.save(graph.model(), tmp_path / "model.onnx")
    (tactic,) = compile_tactics("--sm", architecture, tmp_path / "model.onnx", "4096x256")
    assert "mma" in tactic or "linear" in tactic


@pytest.mark.parametrize(("architecture", "kind"), [(75, "fp16"), (90, "bf16"), (120, "fp32")])
def test_decoding_with_an_append_compiles(tmp_path, architecture, kind):
    step = Step((0,), capacity=256, size=128, kind=kind)
    onnx.save(step.model(), tmp_path / "step.onnx")
    shapes = ["x".join(map(str, feed.shape)) for feed in step.feeds().values()]
    assert "decode" in compile_tactics("--sm", architecture, tmp_path / "step.onnx", *shapes)


@pytest.mark.parametrize(
    ("options", "case"),
    [
        (("--sm", 86, "--fp16"), Packed(1024, 128, causal=True)),
        (("--sm", 90), Packed(1024, 64, causal=True, biased=True)),
    ],
    ids=["fp16", "tf32"],
)
def test_causal_attention_spills_nothing(tmp_path, options, case):
    onnx.save(case.model(), tmp_path / "model.onnx")
    shapes = ["x".join(map(str, feed.shape)) for feed in case.feeds().values()]
    named = ["--tactic", "attention_mma_64x64", "--tactic", "attention_mma_128x64"]
    assert compile_tactics(*options, *named, tmp_path / "model.onnx", *shapes)
