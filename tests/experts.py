"""Random layers of experts, as MoE and QMoE nodes and in numpy."""

import numpy as np

from block_weights import MICROSOFT, codes, packed
from support import exact, make_model, node


def route(logits, k=1, normalize_routing_weights=0, use_sparse_mixer=0, **_):
    """One token's experts, with their shares."""
    order = np.argsort(-logits, kind="stable")
    odds = np.exp(logits[order] - logits.max())
    if not use_sparse_mixer:
        total = odds[:k].sum() if normalize_routing_weights else odds.sum()
        return zip(order, odds[:k] / total, strict=False)
    shares = []
    for place in range(k):
        best, rest = logits[order[place]], logits[order[place:]]
        close = best - rest <= 0.02 * np.maximum(np.abs(rest), best)
        shares.append(odds[place] / odds[place:][close].sum())
    return zip(order, shares, strict=False)


def activate(gate, up, activation_type="relu", **attributes):
    if activation_type == "swiglu":
        if up is None:
            in_halves = attributes.get("swiglu_fusion") == 2
            gate, up = np.split(gate, 2) if in_halves else (gate[::2], gate[1::2])
        limit = attributes.get("swiglu_limit", np.inf)
        gate, up = np.minimum(gate, limit), np.clip(up, -limit, limit)
        swish = gate / (1 + np.exp(-attributes.get("activation_alpha", 1) * gate))
        return swish * (up + attributes.get("activation_beta", 0))
    active = {
        "relu": lambda x: np.maximum(x, 0),
        "gelu": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
        "silu": lambda x: x / (1 + np.exp(-x)),
        "identity": lambda x: x,
    }[activation_type](gate)
    return active if up is None else active * up


class Experts:
    """`biases` names the layers that have one. A `block` of 0 is one scale for each row."""

    def __init__(
        self, count=8, hidden=64, inner=96, *, fc3=False, biases="", bits=0, block=0, zeros=False,
        dtype=np.float32, **attributes,
    ):  # fmt: skip
        self.count, self.hidden, self.bits, self.dtype = count, hidden, bits, dtype
        self.attributes = attributes | ({"expert_weight_bits": bits} if bits else {})
        self.attributes |= {"block_size": block} if block else {}
        self.weights, self.matrices = {}, {}
        is_fused = attributes.get("activation_type") == "swiglu" and not fc3
        shapes = {1: (count, inner * (1 + is_fused), hidden), 2: (count, hidden, inner)}
        for layer, shape in (shapes | ({3: shapes[1]} if fc3 else {})).items():
            if bits:
                self.matrices[layer] = self._quantized(layer, shape, block, zeros)
            else:
                self.matrices[layer] = exact(*shape, seed=layer, scale=shape[2] ** -0.5)
                self.weights[f"w{layer}"] = self.matrices[layer].astype(dtype)
            if str(layer) in biases:
                self.weights[f"b{layer}"] = exact(*shape[:2], seed=layer).astype(dtype)

    def _quantized(self, layer, shape, block, has_zeros):
        """Scales are powers of two, so the weights are exact in 16 bits."""
        grid = (*shape[:2], -(-shape[2] // block)) if block else shape[:2]
        values = codes(self.bits, *shape, seed=layer)
        scales = 2.0 ** (-1 - self.bits - codes(1, *grid, seed=layer).astype(int))
        zeros = codes(self.bits, *grid) if has_zeros else np.full(grid, 2 ** (self.bits - 1))
        self.weights |= {f"w{layer}": packed(values, self.bits)}
        self.weights |= {f"s{layer}": scales.astype(self.dtype)}
        self.weights |= {f"z{layer}": packed(zeros, self.bits)} if has_zeros else {}
        groups = np.arange(shape[2]) // (block or shape[2])
        zeros, scales = (each.reshape(*shape[:2], -1)[..., groups] for each in (zeros, scales))
        return (values.astype(np.float32) - zeros) * scales

    def feeds(self, *tokens):
        logits = exact(int(np.prod(tokens)), self.count, seed=1)
        x = exact(*tokens, self.hidden)
        return {"x": x.astype(self.dtype), "logits": logits.astype(self.dtype)}

    def model(self, feeds):
        order = "w1 s1 b1 w2 s2 b2 w3 s3 b3 z1 z2 z3" if self.bits else "w1 b1 w2 b2 w3 b3"
        inputs = " ".join(name if name in self.weights else "_" for name in order.split())
        operator = "QMoE" if self.bits else "MoE"
        layer = node(operator, f"x logits {inputs}", "y", **self.attributes, **MICROSOFT)
        weights = {name: data for name, data in self.weights.items() if name not in feeds}
        return make_model([layer], feeds, weights=weights)

    def _linear(self, layer, expert, x):
        if layer not in self.matrices:
            return None
        bias = self.weights.get(f"b{layer}")
        return self.matrices[layer][expert] @ x + (0 if bias is None else bias[expert].astype("f8"))

    def expected(self, feeds):
        tokens = feeds["x"].reshape(-1, self.hidden).astype(np.float64)
        sums = np.zeros_like(tokens)
        for x, logits, y in zip(tokens, feeds["logits"].astype(np.float64), sums, strict=True):
            for expert, share in route(logits, **self.attributes):
                gate, up = self._linear(1, expert, x), self._linear(3, expert, x)
                y[:] += share * self._linear(2, expert, activate(gate, up, **self.attributes))
        return sums.reshape(feeds["x"].shape)
