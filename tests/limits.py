"""The limits that docs/security.md states, and models that reach them under a cap on memory."""

import re
import resource

import numpy as np
from onnx import helper

from command_line import call
from environment import ROOT, SANITIZED
from support import make_graph, make_model, node

MEMORY_CAP = 1 << 30
ONE = np.ones(1, np.float32)


def stated_limits():
    page = (ROOT / "docs/security.md").read_text()
    rows = re.findall(r"^\| (.+) \| (2\^)?([\d,]+) \|$", page, re.MULTILINE)
    return {
        what: 2 ** int(digits) if power else int(digits.replace(",", ""))
        for what, power, digits in rows
    }


def stated(start):
    (limit,) = (limit for what, limit in stated_limits().items() if what.startswith(start))
    return limit


def outcome(model, folder, cap=MEMORY_CAP):
    """What the command says of a model without inputs: nothing if it runs."""
    path = folder / "model.onnx"
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())

    def cap_memory():
        if not SANITIZED:  # which reserves terabytes
            resource.setrlimit(resource.RLIMIT_AS, (cap, cap))

    result = call("run", path, "--output-dir", folder, "--threads", 1, preexec_fn=cap_memory)
    assert result.returncode == bool(result.stderr), result.stderr.decode()
    return result.stderr.decode()


def of_weights(nodes, outputs=None, **weights):
    return make_model(nodes, None, outputs, weights)


def chain(operator, length, inputs=1):
    names = ["x", *(f"v{index}" for index in range(length - 1)), "y"]
    return [
        helper.make_node(operator, [names[at]] * inputs, [names[at + 1]]) for at in range(length)
    ]


def loop(trips, body=None, state=ONE):
    ports = dict.fromkeys(["trip", "goes_on", "x"])
    body = make_graph(body or chain("Identity", 1), ports, "goes_on y")
    return of_weights([node("Loop", "trips _ first", "y", body=body)], trips=trips, first=state)
