"""GroupQueryAttention over a cache: its models, their feeds, and what numpy makes of them."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from support import exact, make_model, node, noise

TYPES = {"fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}
EPSILON = 0.125


@dataclass(frozen=True)
class Step:
    """`new` tokens for each sequence, whose cache has `fills` of its `capacity` in use."""

    fills: tuple
    new: int = 1
    capacity: int = 64
    heads: int = 6
    kv_heads: int = 2
    size: int = 32
    rotary: int = 16
    window: int = -1
    softcap: float = 0.0
    kind: str = "fp32"
    norms_heads: bool = False

    def tables(self):
        angles = noise(self.capacity, self.rotary // 2)
        return {"cos": self.narrow(np.cos(angles)), "sin": self.narrow(np.sin(angles))}

    def gains(self):
        pair = self.narrow(exact(2, self.size, seed=3))
        return {"query_gain": pair[0], "key_gain": pair[1]} if self.norms_heads else {}

    def narrow(self, array):
        return array.astype(TYPES[self.kind])

    def feeds(self, unused=np.nan):
        batch, width = len(self.fills), (self.heads + 2 * self.kv_heads) * self.size
        filled = np.arange(self.capacity)[:, None] < np.reshape(self.fills, (-1, 1, 1, 1))
        shape = (batch, self.kv_heads, self.capacity, self.size)
        return {
            "qkv": self.narrow(exact(batch, self.new, width, seed=self.fills[0])),
            "K": self.narrow(np.where(filled, exact(*shape, seed=1), unused)),
            "V": self.narrow(np.where(filled, exact(*shape, seed=2), unused)),
            "last": np.array(self.fills, np.int32) + self.new - 1,
        }

    def model(self, **attributes):
        attributes |= {"qk_norm_epsilon": EPSILON} if self.norms_heads else {}
        attention = node(
            "GroupQueryAttention",
            "qkv _ _ K V last total cos sin" + " _ _ _ _ _ query_gain key_gain" * self.norms_heads,
            "y keys values",
            domain="com.microsoft",
            num_heads=self.heads,
            kv_num_heads=self.kv_heads,
            do_rotary=1,
            local_window_size=self.window,
            softcap=self.softcap,
            **attributes,
        )
        weights = self.tables() | self.gains() | {"total": np.array(self.capacity, np.int32)}
        return make_model([attention], self.feeds(), weights=weights)

    def rotate(self, heads, fill):
        cos, sin = (
            table[fill : fill + self.new].astype(np.float64) for table in self.tables().values()
        )
        first, second, rest = np.split(heads, [self.rotary // 2, self.rotary], axis=-1)
        return np.concatenate([first * cos - second * sin, first * sin + second * cos, rest], -1)

    def attend(self, queries, keys, values, fill):
        keys, values = (np.repeat(x, self.heads // self.kv_heads, 0) for x in (keys, values))
        scores = queries @ keys.transpose(0, 2, 1) / np.sqrt(self.size)
        if self.softcap:
            scores = self.softcap * np.tanh(scores / self.softcap)
        ages = fill + np.arange(self.new)[:, None] - np.arange(keys.shape[1])
        seen = (ages >= 0) & ((ages < self.window) | (self.window < 0))
        weights = np.exp(np.where(seen, scores, -np.inf))
        mixed = weights / weights.sum(-1, keepdims=True) @ values
        return mixed.transpose(1, 0, 2).reshape(self.new, -1)

    def expected(self, feeds):
        """The result and the two caches, in float64."""
        qkv, keys, values = (feeds[name].astype(np.float64) for name in ("qkv", "K", "V"))
        results = []
        for row, fill in enumerate(self.fills):
            heads = qkv[row].reshape(self.new, -1, self.size).transpose(1, 0, 2)
            query, key, value = np.split(heads, [self.heads, self.heads + self.kv_heads])
            for part, gain in zip((query, key), self.gains().values(), strict=False):
                part *= gain.astype(np.float64) / np.sqrt((part**2).mean(-1)[..., None] + EPSILON)
            end = fill + self.new
            keys[row, :, fill:end], values[row, :, fill:end] = self.rotate(key, fill), value
            query = self.rotate(query, fill)
            results.append(self.attend(query, keys[row, :, :end], values[row, :, :end], fill))
        return [np.stack(results), keys, values]
