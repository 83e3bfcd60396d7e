"""Attention on packed heads: its model, its feeds, and what numpy makes of them."""

from dataclasses import dataclass

import numpy as np

from support import exact, make_model, node


@dataclass(frozen=True)
class Packed:
    """Self-attention whose queries, keys and values are slices of one buffer of ours."""

    tokens: int
    size: int
    batch: int = 2
    heads: int = 2
    biased: bool = False
    causal: bool = False

    def feeds(self):
        feeds = {"x": exact(self.batch, self.tokens, 3 * self.heads * self.size)}
        if self.biased:
            feeds["bias"] = exact(self.heads, self.tokens, self.tokens)
        return feeds

    def model(self):
        nodes = [
            node("MatMul", "x identity", "qkv"),
            node("Split", "qkv", "q k v", axis=2, num_outputs=3),
            node(
                "Attention",
                "q k v bias" if self.biased else "q k v",
                "y",
                q_num_heads=self.heads,
                kv_num_heads=self.heads,
                is_causal=int(self.causal),
            ),
        ]
        identity = np.eye(3 * self.heads * self.size, dtype=np.float32)
        return make_model(nodes, self.feeds(), weights={"identity": identity}, opset=23)

    def expected(self, feeds):
        x = feeds["x"].astype(np.float64).reshape(self.batch, self.tokens, 3, self.heads, -1)
        q, k, v = x.transpose(2, 0, 3, 1, 4)
        scores = q @ k.swapaxes(2, 3) / np.sqrt(self.size) + feeds.get("bias", 0)
        odds = np.tril(np.exp(scores), 0 if self.causal else self.tokens)
        mixed = odds / odds.sum(-1, keepdims=True) @ v
        return [mixed.swapaxes(1, 2).reshape(self.batch, self.tokens, -1)]
