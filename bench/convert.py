"""Times `brazen convert` on a checkpoint of Phi-4-mini's size, and watches its private memory.

    python bench/convert.py FOLDER [cuda NvTensorRtRtx cuda:algo_config=search ...]

Unless FOLDER holds a checkpoint, one with random weights is written there first. It takes 7.7 GB.
"""

import argparse
import json
import math
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import harness
from random_decoder import CONTEXT, HEAD, HEADS, HIDDEN, KV_HEADS, LAYERS, MLP, VOCAB

CONFIG = {
    "model_type": "phi3",
    "hidden_size": HIDDEN,
    "intermediate_size": MLP,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "vocab_size": VOCAB,
    "tie_word_embeddings": True,
    "partial_rotary_factor": 0.75,
    "max_position_embeddings": CONTEXT,
    "original_max_position_embeddings": 4096,
    "rope_scaling": {"type": "longrope", "short_factor": [1.0] * 48, "long_factor": [8.0] * 48},
    "eos_token_id": 0,
}
LAYER = {
    "input_layernorm": [HIDDEN],
    "self_attn.qkv_proj": [(HEADS + 2 * KV_HEADS) * HEAD, HIDDEN],
    "self_attn.o_proj": [HIDDEN, HEADS * HEAD],
    "post_attention_layernorm": [HIDDEN],
    "mlp.gate_up_proj": [2 * MLP, HIDDEN],
    "mlp.down_proj": [HIDDEN, MLP],
}


def write_checkpoint(folder: Path) -> None:
    """The weights repeat one run of normal numbers, as drawing them all would take a minute."""
    shapes = {"embed_tokens": [VOCAB, HIDDEN], "norm": [HIDDEN]}
    shapes |= {f"layers.{at}.{name}": LAYER[name] for at in range(LAYERS) for name in LAYER}
    header, size = {}, 0
    for name, shape in shapes.items():
        start, size = size, size + 2 * math.prod(shape)
        header[f"model.{name}.weight"] = {
            "dtype": "BF16",
            "shape": shape,
            "data_offsets": [start, size],
        }
    numbers = np.random.default_rng(0).standard_normal(4_000_037, np.float32) * np.float32(0.02)
    run = (numbers.view(np.uint32) >> 16).astype(np.uint16).tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for start in range(0, size, len(run)):
            file.write(run[: size - start])
        file.flush()
        os.fsync(file.fileno())  # or else the conversion would wait for it
    (folder / "config.json").write_text(json.dumps(CONFIG))


def measure(command: list[str]) -> tuple[float, int]:
    """The seconds that it takes, and the most memory that no file backs, in kB."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, int(found[1]) if found else 0)
            time.sleep(0.005)
        if process.returncode:
            raise SystemExit(process.communicate()[1])
    return time.perf_counter() - start, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("forms", nargs="*", help="a provider, and options after colons")
    given = parser.parse_args()
    if not (given.folder / "config.json").exists():
        write_checkpoint(given.folder)
    for form in given.forms:
        provider, *options = form.split(":")
        with tempfile.TemporaryDirectory(dir=given.folder.parent) as output:
            command = harness.command("convert", given.folder, "-o", output, "-p", "int4")
            command += ["-e", provider, *(["--extra-options", *options] if options else [])]
            seconds, peak = measure(command)
        print(f"{form:32}{seconds:6.1f} s{peak * 1024 / 1e9:6.2f} GB", flush=True)


if __name__ == "__main__":
    main()
