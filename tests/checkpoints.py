"""Small Hugging Face checkpoints written by numpy, a numpy decoder, and runs of converted ones."""

import json

import ml_dtypes
import numpy as np

from brazen.genai.models.builder import create_model
from support import exact, open_reference, open_session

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
LETTERS = ["<pad>", "<s>", "</s>", "\n", "é", "\x1b", *map(chr, range(32, 127))]
TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}\n{% endfor %}a:"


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


def random_mixtral(inner=96):
    """Four experts, of which a token takes two. Gives the weights, and what `LLAMA` then needs."""
    weights = {name: weight for name, weight in random_weights().items() if ".mlp." not in name}
    for at, expert, part in np.ndindex(2, 4, 3):
        block, shape = f"model.layers.{at}.block_sparse_moe", (inner, 64)[:: -1 if part == 1 else 1]
        weight = exact(*shape, seed=len(weights), scale=0.1)
        weights[f"{block}.experts.{expert}.w{part + 1}.weight"] = weight
        weights[f"{block}.gate.weight"] = exact(4, 64, seed=at, scale=0.2)
    return weights, {"model_type": "mixtral", "intermediate_size": inner, "num_local_experts": 4}


def save_tensors(path, tensors, kind="BF16"):
    """`kind` is that of the floats."""
    types = {"BF16": ml_dtypes.bfloat16, "F16": np.float16, "F32": np.float32, "I32": np.int32}
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, tensor in tensors.items():
        own = "I32" if tensor.dtype == np.int32 else kind
        start, data = len(data), data + tensor.astype(types[own]).tobytes()
        header[name] = {"dtype": own, "shape": tensor.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def save_checkpoint(folder, weights, **config):
    folder.mkdir()
    tied = {"tie_word_embeddings": "lm_head.weight" not in weights}
    (folder / "config.json").write_text(json.dumps(LLAMA | tied | config, indent=2))
    (folder / "tokenizer.json").write_text('{"version": "1.0"}')
    save_tensors(folder / "model.safetensors", weights)
    return folder


def spell_by_letters(checkpoint):
    """Gives it a tokenizer of `LETTERS`, and a chat template."""
    vocabulary = {letter: id for id, letter in enumerate(LETTERS)}
    tokenizer = {"added_tokens": [], "model": {"type": "BPE", "vocab": vocabulary, "merges": []}}
    (checkpoint / "tokenizer.json").write_text(
        json.dumps(tokenizer | {"decoder": {"type": "Fuse"}})
    )
    (checkpoint / "chat_template.jinja").write_text(TEMPLATE)


def convert(checkpoint, precision="fp32", provider="cpu", name="out", **options):
    """Returns the path of the model, in a folder beside the checkpoint."""
    create_model(None, checkpoint, checkpoint.parent / name, precision, provider, None, **options)
    return checkpoint.parent / name / options.get("filename", "model.onnx")


def expected_states(weights, tokens, layers=2):
    """The hidden states of `LLAMA` for one sequence."""

    def norm(x, name):
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-5) * weights[f"{name}.weight"]

    def project(x, name):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def mlp(x, path, parts=("gate_proj", "up_proj", "down_proj")):
        gate, up = (project(x, path + part) for part in parts[:2])
        return project(gate / (1 + np.exp(-gate)) * up, path + parts[2])

    def experts(x, path):
        odds = np.exp(project(x, path + "gate"))
        odds *= odds >= np.sort(odds)[:, -2:-1]
        results = [mlp(x, f"{path}experts.{expert}.", ("w1", "w3", "w2")) for expert in range(4)]
        return np.einsum("te,eth->th", odds / odds.sum(-1, keepdims=True), results)

    def heads(x, name):
        x = project(x, name).reshape(len(x), -1, 32).swapaxes(0, 1)
        return x.repeat(4 // len(x), 0)

    def rotate(x):
        angles = np.arange(x.shape[1])[:, None] * 500.0 ** (-np.arange(16) / 16)
        turned = (x[..., :16] + 1j * x[..., 16:]) * (np.cos(angles) + 1j * np.sin(angles))
        return np.concatenate([turned.real, turned.imag], -1)

    x = weights["model.embed_tokens.weight"][tokens[0]].astype(np.float64)
    for layer in (f"model.layers.{at}." for at in range(layers)):
        y = norm(x, layer + "input_layernorm")
        query, key, value = (heads(y, f"{layer}self_attn.{part}_proj") for part in "qkv")
        shares = np.tril(np.exp(rotate(query) @ rotate(key).swapaxes(1, 2) / np.sqrt(32)))
        y = (shares / shares.sum(-1, keepdims=True) @ value).swapaxes(0, 1).reshape(len(x), -1)
        x = x + project(y, layer + "self_attn.o_proj")
        y = norm(x, layer + "post_attention_layernorm")
        is_dense = layer + "mlp.up_proj.weight" in weights
        x = x + (mlp(y, layer + "mlp.") if is_dense else experts(y, layer + "block_sparse_moe."))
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


def assert_logits(path, expected, steps=0):
    for session in (open_reference(path), open_session(path, "cpu")):
        np.testing.assert_allclose(logits_of(session, steps=steps), expected, atol=1e-4)


def rounded(matrix, bits=4, block=32, *, symmetric=True):
    """Round to nearest, by the formulas of ONNX Runtime's quantizer."""
    rows, columns = matrix.shape
    blocks = np.pad(matrix, [(0, 0), (0, -columns % block)]).reshape(rows, -1, block)
    low, high, top = blocks.min(-1, initial=0), blocks.max(-1, initial=0), 2**bits - 1
    if symmetric:
        zero = np.full_like(low, 2 ** (bits - 1))
        scale = np.where(high > -low, high, low) / -zero
    else:
        scale = (high - low) / top
        zero = np.floor(0.5 - low / scale)
    scale, zero = scale[..., None], zero[..., None]
    codes = np.clip(np.floor(blocks * (1 / scale) + zero + 0.5), 0, top)
    return ((codes - zero) * scale).reshape(rows, -1)[:, :columns]


def rounded_weights(weights, kept=("embed",), **form):
    return {
        name: rounded(weight, **form)
        if weight.ndim == 2 and not any(part in name for part in kept)
        else weight
        for name, weight in weights.items()
    }
