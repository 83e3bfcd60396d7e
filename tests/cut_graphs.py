"""A model that is cut where lowering needs what only a run can give."""

import numpy as np

from support import make_graph, make_model, node, noise

# Two cuts, and a value that crosses both.
PICK = make_model(
    [
        node("Exp", "x", "early"),
        node("Relu", "x", "positive"),
        node("NonZero", "positive", "places"),
        node("Gather", "early places", "picked"),
        node("ReduceSum", "x", "total", keepdims=0),
        node("Greater", "total zero", "is_up"),
        node(
            "If",
            "is_up",
            "signed",
            then_branch=make_graph([node("Identity", "early", "up")]),
            else_branch=make_graph([node("Neg", "early", "down")]),
        ),
    ],
    {"x": noise(8)},
    "picked signed",
    {"zero": np.float32(0)},
)
