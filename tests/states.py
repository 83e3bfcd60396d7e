"""Models that update a state, and runs that bind it in place."""

from brazen import OrtValue
from support import ints, make_model, node, noise

STATE, ROWS = noise(6, 8), {"at": ints(4, 1).reshape(2, 1), "rows": noise(2, 8)}
UPDATE = node("ScatterND", "state at rows", "next")


def stateful(nodes, outputs="next"):
    return make_model(nodes, {"state": STATE} | ROWS, outputs)


def run_bound(session, inputs, outputs):
    """Gives all outputs; those that `outputs` lacks are left to the session."""
    binding = session.io_binding()
    for name, value in inputs.items():
        binding.bind_ortvalue_input(name, value)
    for output in session.get_outputs():
        if output.name in outputs:
            binding.bind_ortvalue_output(output.name, outputs[output.name])
        else:
            binding.bind_output(output.name)
    session.run_with_iobinding(binding)
    return binding


def placed(device, **arrays):
    return {name: OrtValue.ortvalue_from_numpy(x.copy(), device) for name, x in arrays.items()}
