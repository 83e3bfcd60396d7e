"""The models of bench/cpu.py, and their inputs. Each is made once, in a folder, if it is not there.

The trained ones come from BRAZEN_SHARED or ../shared, and MiniLM and SmolLM2 from Hugging Face.
Exporting ResNet-50 and BERT-base needs torch, timm and transformers.
"""

import importlib
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import host

Feeds = dict[str, Any]

SHARED = Path(os.environ.get("BRAZEN_SHARED") or host.ROOT.parent / "shared")
LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE = 2048  # each extent of the matmul that is held against the peak
TOKENS: tuple[int, ...] = (1, 128)
MINILM = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], TOKENS)
SHAPES: dict[str, dict[str, tuple[int, ...]]] = {
    "compact_x4": {"input": (1, 3, 128, 128)},
    "span_x4": {"input": (1, 3, 256, 256)},
    "arnet_x2": {"input": (1, 1, 360, 640)},
    "yunet": {"input": (1, 3, 480, 640)},
    "vittrack": {"template": (1, 3, 128, 128), "search": (1, 3, 256, 256)},
    "silero_vad": {"input": (1, 576), "state": (2, 1, 128)},
    "minilm": MINILM,
    "resnet50-b1": {"input": (1, 3, 224, 224)},
    "bert-b1": {"input": TOKENS},
    "minilm-int8": MINILM,
    "bert-b1-int8": {"input": TOKENS},
}


def make_feeds(name: str) -> Feeds:
    random = np.random.default_rng(0)
    if name.startswith(("bert", "minilm")):
        ranges = {"attention_mask": (1, 2), "token_type_ids": (0, 1)}
        return {
            port: random.integers(*ranges.get(port, (1000, 30000)), TOKENS) for port in SHAPES[name]
        }
    feeds: Feeds = {port: random.random(shape, np.float32) for port, shape in SHAPES[name].items()}
    return feeds | ({"sr": np.array(16000)} if name == "silero_vad" else {})


def export(path: Path) -> None:
    script = host.ROOT / "bench/workloads.py"
    subprocess.run([sys.executable, script, path.parent, path.stem], check=True)


def link_minilm(path: Path) -> None:
    name = "onnx/model_quantized.onnx" if path.stem.endswith("int8") else "onnx/model.onnx"
    hub = importlib.import_module("huggingface_hub")
    path.symlink_to(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", name))


def quantize_bert(path: Path) -> None:
    """As ONNX Runtime advises for transformers: activations get their ranges as they come."""
    tools = importlib.import_module("onnxruntime.quantization")
    tools.quantize_dynamic(find("bert-b1.onnx", path.parent), path)


def checkpoint() -> Path:
    hub = importlib.import_module("huggingface_hub")
    patterns = ["*.json", "merges.txt", "model.safetensors"]
    return Path(hub.snapshot_download(LANGUAGE_MODEL, allow_patterns=patterns))


def convert_language_model(path: Path) -> None:
    subprocess.run([host.BUILD / "brazen", "convert", checkpoint(), "-o", path], check=True)


def write_gguf(path: Path) -> None:
    """All matrices in Q4_0, the tied table too, as they are in 4 bits in the ONNX file."""
    gguf, source = importlib.import_module("gguf"), checkpoint()
    config = json.loads((source / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    tensors = importlib.import_module("safetensors.torch").load_file(source / "model.safetensors")
    for name, tensor in tensors.items():
        array = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, not halves
            array = array.reshape(count, 2, -1, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        kind = gguf.GGMLQuantizationType["Q4_0" if array.ndim == 2 else "F32"]
        own_name = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(own_name, gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_matmul(path: Path) -> None:
    onnx = importlib.import_module("onnx")
    a, y = (onnx.helper.make_tensor_value_info(name, 1, [LARGE, LARGE]) for name in "ay")
    b = onnx.numpy_helper.from_array(np.random.default_rng(0).random((LARGE, LARGE), "f4"), "b")
    nodes = [onnx.helper.make_node("MatMul", ["a", "b"], ["y"])]
    graph = onnx.helper.make_graph(nodes, "matmul", [a], [y], [b])
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 21)]), path)


MAKERS: dict[str, Callable[[Path], None]] = {
    "minilm.onnx": link_minilm,
    "minilm-int8.onnx": link_minilm,
    "resnet50-b1.onnx": export,
    "bert-b1.onnx": export,
    "bert-b1-int8.onnx": quantize_bert,
    "matmul.onnx": write_matmul,
    "smollm2-int4": convert_language_model,
    "smollm2-q4_0.gguf": write_gguf,
}


def find(name: str, folder: Path) -> Path | None:
    """Says why, if the file is not there and cannot be made."""
    path = (folder if name in MAKERS else SHARED / "models") / name
    reason = f"there is no {path}"
    try:
        if name in MAKERS and not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            MAKERS[name](path)
    except (ImportError, OSError, subprocess.CalledProcessError) as failure:
        reason = str(failure)
    if not path.exists():
        print(f"{name} is left out: {reason}", file=sys.stderr)
    return path if path.exists() else None
