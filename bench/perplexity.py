"""What quantizing costs a language model: perplexity, and divergence from its float32 self.

    python bench/perplexity.py FLOAT32_FOLDER FOLDER...

The folders hold converted models of the cpu form, from any builder. All run on ONNX Runtime, so
that only their weights differ.
"""

import argparse
import importlib
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray


def passages(folder: Path, text: str, count: int, length: int) -> NDArray[np.int64]:
    """Runs of tokens that are spread evenly over the text."""
    tokenizers = importlib.import_module("tokenizers")
    ids = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    starts = np.linspace(0, len(ids) - length, count).astype(int)
    return np.array([ids[start : start + length] for start in starts], np.int64)


def open_model(folder: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(folder / "model.onnx", options)


def log_probabilities(session: Any, tokens: NDArray[np.int64]) -> NDArray[np.float32]:
    feeds = {
        port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
        for port in session.get_inputs()
        if port.name.startswith("past")
    } | {"input_ids": tokens[None], "attention_mask": np.ones_like(tokens[None])}
    logits: NDArray[np.float32] = session.run(["logits"], feeds)[0][0, :-1]
    for row in logits:
        row -= row.max()
        row -= np.log(np.exp(row).sum())
    return logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--text", type=Path, help="by default, Python's language reference")
    parser.add_argument("--passages", type=int, default=8)
    parser.add_argument("--length", type=int, default=256)
    given = parser.parse_args()
    text = given.text.read_text() if given.text else "\n".join(topics.values())
    tokens = passages(given.folders[0], text, given.passages, given.length)
    print(f"{'model':24}{'perplexity':>12}{'divergence':>12}")
    exact = None
    for folder in given.folders:
        session = open_model(folder)
        found = [row for passage in tokens for row in log_probabilities(session, passage)]
        exact = exact or found
        loss = -np.mean([row[token] for row, token in zip(found, tokens[:, 1:].flat, strict=True)])
        divergence = np.mean([np.exp(p) @ (p - q) for p, q in zip(exact, found, strict=True)])
        print(f"{folder.name:24}{np.exp(loss):12.3f}{divergence:12.4f}", flush=True)


if __name__ == "__main__":
    main()
