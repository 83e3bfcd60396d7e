"""Models that update a state, and runs that bind it in place."""

from brazen import OrtValue
from support import ints, make_model, node, noise

STATE, ROWS = noise(6, 8), {"at": ints(4, 1).reshape(2, 1), "rows": noise(2, 8)}
UPDATE = node("ScatterND", "state at rows", "next")


def stateful(nodes, outputs="next"):
    return make_model(nodes, {"state": STATE} | ROWS, outputs)


def placed(device, **arrays):
    return {name: OrtValue.ortvalue_from_numpy(x.copy(), device) for name, x in arrays.items()}
