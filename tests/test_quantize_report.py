"""The report of each layer's error."""

import numpy as np
import pytest

from brazen import quantization as ours
from quantizers import (
    CPU,
    TOKENS,
    build,
    quantized,
    transformer,
)
from support import (
    SampleReader,
    noise,
    run_reference,
)


def test_the_report_finds_the_layer_to_exclude():
    """One large weight, which meets only zeros, takes the codes from the others."""
    weights = {name: noise(16, 16, seed=ord(name)) for name in "uvw"}
    weights["u"][:, 0], weights["v"][0, 0] = 0, 200
    rows = [
        ("MatMul", "x u", "a"),
        ("MatMul", "a v", "b"),
        ("Relu", "b", "r"),
        ("MatMul", "r w", "y"),
    ]
    feeds = [{"x": noise(8, 16, seed=seed)} for seed in range(2)]
    model = build(rows, feeds, noise(1), weights, 17)
    small = quantized(model, feeds)
    layers = ours.layer_errors(model, small, SampleReader(feeds), CPU)
    assert layers[0][:3] == ("b_node", "MatMul", "r")
    assert len(layers) == 3
    assert layers[0].own > 10 * layers[1].own > 10 * layers[2].own > 0

    exact, rough = (
        np.stack([run_reference(each, feed)[0] for feed in feeds]) for each in (model, small)
    )
    last = next(layer for layer in layers if layer.output == "y")
    expected = np.linalg.norm(rough - exact) / np.linalg.norm(exact)
    assert last.accumulated == pytest.approx(expected, rel=1e-2)
    mended = quantized(model, feeds, nodes_to_exclude=[layers[0].node])
    assert max(layer.accumulated for layer in ours.layer_errors(model, mended, feeds, CPU)) < 0.03


def test_the_report_of_a_dynamic_model():
    layers = ours.layer_errors(transformer(), quantized(transformer()), TOKENS, CPU)
    assert {layer.node for layer in layers if layer.own > 1e-5} == {"e_node", "m_node"}
