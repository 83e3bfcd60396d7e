"""Small Hugging Face checkpoints written by numpy, a numpy decoder, and runs of converted ones."""

import json

import ml_dtypes
import numpy as np

from brazen.genai.models.builder import create_model
from support import exact

# The vocabulary is odd, and the MLP is no multiple of a block.
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "vocab_size": 101,
    "max_position_embeddings": 64,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
LLAMA = SIZES | {"model_type": "llama", "rms_norm_eps": 1e-5, "rope_theta": 500.0}
TOKENS = np.random.default_rng(0).integers(3, 101, (1, 12))


def random_weights(*, tied=False):
    shapes = {"model.embed_tokens": (101, 64), "model.norm": (64,)}
    layer = {
        "input_layernorm": (64,),
        "post_attention_layernorm": (64,),
        "self_attn.q_proj": (128, 64),
        "self_attn.k_proj": (64, 64),
        "self_attn.v_proj": (64, 64),
        "self_attn.o_proj": (64, 128),
        "mlp.gate_proj": (80, 64),
        "mlp.up_proj": (80, 64),
        "mlp.down_proj": (64, 80),
    }
    shapes |= {f"model.layers.{at}.{name}": shape for at in (0, 1) for name, shape in layer.items()}
    shapes |= {} if tied else {"lm_head": (101, 64)}
    return {
        f"{name}.weight": exact(*shape, seed=seed, scale=0.1 if len(shape) == 2 else 1)
        for seed, (name, shape) in enumerate(shapes.items())
    }


def save_tensors(path, tensors, kind="BF16"):
    dtype = {"BF16": ml_dtypes.bfloat16, "F16": np.float16, "F32": np.float32}[kind]
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, tensor in tensors.items():
        start, data = len(data), data + tensor.astype(dtype).tobytes()
        header[name] = {"dtype": kind, "shape": tensor.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def save_checkpoint(folder, weights, **config):
    folder.mkdir()
    tied = {"tie_word_embeddings": "lm_head.weight" not in weights}
    (folder / "config.json").write_text(json.dumps(LLAMA | tied | config, indent=2))
    (folder / "tokenizer.json").write_text('{"version": "1.0"}')
    save_tensors(folder / "model.safetensors", weights)
    return folder


def convert(checkpoint, precision="fp32", provider="cpu", name="out", **options):
    """Returns the path of the model, in a folder beside the checkpoint."""
    create_model(None, checkpoint, checkpoint.parent / name, precision, provider, None, **options)
    return checkpoint.parent / name / options.get("filename", "model.onnx")


def expected_states(weights, tokens, layers=2):
    """The hidden states of `LLAMA` for one sequence."""

    def norm(x, name):
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-5) * weights[f"{name}.weight"]

    def project(x, name):
        return x @ weights[f"{name}.weight"].T

    def heads(x, name):
        x = project(x, name).reshape(len(x), -1, 32).swapaxes(0, 1)
        return x.repeat(4 // len(x), 0)

    def rotate(x):
        angles = np.arange(x.shape[1])[:, None] * 500.0 ** (-np.arange(16) / 16)
        turned = (x[..., :16] + 1j * x[..., 16:]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1)

    x = weights["model.embed_tokens.weight"][tokens[0]].astype(np.float64)
    for layer in (f"model.layers.{at}." for at in range(layers)):
        y = norm(x, layer + "input_layernorm")
        query, key, value = (heads(y, f"{layer}self_attn.{part}_proj") for part in "qkv")
        shares = np.tril(np.exp(rotate(query) @ rotate(key).swapaxes(1, 2) / np.sqrt(32)))
        y = (shares / shares.sum(-1, keepdims=True) @ value).swapaxes(0, 1).reshape(len(x), -1)
        x = x + project(y, layer + "self_attn.o_proj")
        y = norm(x, layer + "post_attention_layernorm")
        gate, up = (project(y, f"{layer}mlp.{part}_proj") for part in ("gate", "up"))
        x = x + project(gate / (1 + np.exp(-gate)) * up, layer + "mlp.down_proj")
    return norm(x, "model.norm")[None]


def expected_logits(weights, tokens=TOKENS, layers=2):
    head = weights.get("lm_head.weight", weights["model.embed_tokens.weight"])
    return expected_states(weights, tokens, layers) @ head.T


def empty_past(session):
    types = {"float": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
    return {
        port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), types[port.type[7:-1]])
        for port in session.get_inputs()
        if port.name.startswith("past")
    }


def logits_of(session, tokens=TOKENS, steps=0):
    """Feeds a prompt, and then the last `steps` tokens one by one."""
    past, logits, start = empty_past(session), [], 0
    for end in range(tokens.shape[1] - steps, tokens.shape[1] + 1):
        feeds = {"input_ids": tokens[:, start:end], "attention_mask": np.ones((1, end), np.int64)}
        names = ["logits", *(name.replace("past_key_values", "present") for name in past)]
        first, *present = session.run(names, feeds | past)
        logits.append(first)
        past, start = dict(zip(past, present, strict=True)), end
    return np.concatenate(logits, 1)
