"""Attention as PyTorch's two exporters and ONNX Runtime's optimiser write it is one kernel."""

import functools
import io

import numpy as np
import onnx
import pytest

from marks import exports_slowly
from planner import plan_tactics
from support import noise, relative_error, run, run_reference

pytestmark = [pytest.mark.filterwarnings("ignore"), exports_slowly]

TOKENS, HEADS, SIZE = 300, 2, 32
WIDTH = HEADS * SIZE
FEEDS = {
    "x": noise(2, TOKENS, WIDTH),
    "mask": (np.arange(TOKENS) < np.array([[TOKENS], [100]])).astype(np.int64),
}
EXPORTERS = {
    "torchscript": {"dynamo": False, "opset_version": 17},
    "dynamo": {"dynamo": True, "opset_version": 18},
    "dynamo-23": {"dynamo": True, "opset_version": 23},
}


def by_hand(torch, name):
    """A layer whose attention is written with one of torch's functions."""
    fused = torch.nn.functional.scaled_dot_product_attention
    future, bias = torch.ones(TOKENS, TOKENS).triu(1) > 0, torch.randn(HEADS, TOKENS, TOKENS)
    attend = {
        "causal": lambda q, k, v, _: fused(q, k, v, is_causal=True),
        "padded": lambda q, k, v, mask: fused(q, k, v, mask[:, None, None] > 0),
        "biased": lambda q, k, v, _: fused(q, k, v, bias),
        "filled": lambda q, k, v, _: (
            (q @ k.transpose(2, 3) / 8).masked_fill(future, -np.inf).softmax(-1) @ v
        ),
        "einsum": lambda q, k, v, _: torch.einsum(
            "bhij,bhjd->bhid", torch.einsum("bhid,bhjd->bhij", q, k).softmax(-1), v
        ),
    }[name]

    def call(layer, x, mask):
        q, k, v = layer(x).reshape(2, TOKENS, 3, HEADS, SIZE).permute(2, 0, 3, 1, 4)
        return attend(q, k, v, mask).transpose(1, 2).flatten(2)

    return torch.nn.Linear(WIDTH, 3 * WIDTH), call


def multi_head(torch, _):
    layer = torch.nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
    return layer, lambda layer, x, mask: layer(x, x, x, key_padding_mask=mask == 0)[0]


def classic(torch, _):
    """BERT's layer as it was first written, which ONNX Runtime's optimiser knows."""
    norms = [torch.nn.LayerNorm(WIDTH) for _ in range(2)]
    layer = torch.nn.ModuleList([*norms, *(torch.nn.Linear(WIDTH, WIDTH) for _ in range(4))])

    def call(layer, x, mask):
        before, after, *parts, merge = layer
        x = before(x)
        q, k, v = (part(x).view(2, TOKENS, HEADS, SIZE).permute(0, 2, 1, 3) for part in parts)
        penalties = (1 - mask.unsqueeze(1).unsqueeze(2).float()) * -10000
        mixed = (q @ k.transpose(2, 3) / SIZE**0.5 + penalties).softmax(-1) @ v
        return after(merge(mixed.permute(0, 2, 1, 3).reshape(2, TOKENS, WIDTH)) + x)

    return layer, call


def from_transformers(_, name):
    transformers = pytest.importorskip("transformers", minversion="5")
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_attention_heads": HEADS}
    config = transformers.AutoConfig.for_model(
        name, vocab_size=8, num_hidden_layers=1, num_key_value_heads=1, use_cache=False, **sizes
    )
    layer = transformers.AutoModel.from_config(config)
    return layer, lambda layer, x, mask: layer(inputs_embeds=x, attention_mask=mask)[0]


LAYERS = dict.fromkeys(["causal", "padded", "biased", "filled", "einsum"], by_hand)
LAYERS |= dict.fromkeys(["bert", "llama"], from_transformers)
LAYERS |= {"multi-head": multi_head, "classic": classic}


@functools.cache
def export(name, exporter):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layer, call = LAYERS[name](torch, name)

    class Module(torch.nn.Module):
        def forward(self, x, mask):
            return call(self.layer, x, mask) * mask[..., None]

    module, file = Module(), io.BytesIO()
    module.layer = layer
    inputs = tuple(map(torch.from_numpy, FEEDS.values()))
    options = EXPORTERS[exporter] | {"input_names": list(FEEDS)}
    if options["dynamo"]:
        pytest.importorskip("onnxscript")
        return torch.onnx.export(module.eval(), inputs, **options).model_proto
    torch.onnx.export(module.eval(), inputs, file, **options)
    return onnx.load_from_string(file.getvalue())


def check(model, expected, device, folder):
    assert sum(name.startswith("attention") for name in plan_tactics(model, FEEDS, folder)) == 1
    assert relative_error(run(model, FEEDS, device, precision="fp16")[0], expected) < 2**-9


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", LAYERS)
def test_an_export(device, tmp_path, name, exporter):
    expected = run_reference(export(name, "torchscript"), FEEDS)[0]
    check(export(name, exporter), expected, device, tmp_path)


def test_onnx_runtime_s_optimised_form(device, tmp_path):
    optimizer = pytest.importorskip("onnxruntime.transformers.optimizer")
    original = export("classic", "torchscript")
    onnx.save(original, tmp_path / "original.onnx")
    path = str(tmp_path / "original.onnx")
    model = optimizer.optimize_model(path, "bert", HEADS, WIDTH, opt_level=0).model
    assert "Attention" in [node.op_type for node in model.graph.node]
    check(model, run_reference(original, FEEDS)[0], device, tmp_path)
