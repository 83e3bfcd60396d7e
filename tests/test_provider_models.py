"""Whole models through the provider: the trained ones, the fault cases and ONNX's node tests.

One node test in 12 runs, or with BRAZEN_LONG=1 all of them.
"""

import zlib
from fnmatch import fnmatchcase

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import fault_cases
import node_cases
from provider import (
    LONG,
    PASSES_CAPTURES,
    compiler,
    from_value,
    needs_plugin,
    open_counting,
    open_with,
    session_options,
    to_value,
)
from support import assert_same, noise, open_reference

pytestmark = needs_plugin


def picture(*shape, dtype=np.float32):
    return {"input": (0.5 + 0.1 * noise(1, *shape)).astype(dtype)}


TRAINED = {
    "arnet_x2": picture(1, 9, 11),
    "compact_x4": picture(3, 9, 11),
    "compact_x4_fp16": picture(3, 9, 11, dtype=np.float16),
    "span_x4": picture(3, 9, 11),
    "temporalfix_fp16": picture(21, 32, 32, dtype=np.float16),
    "vittrack": {"template": noise(1, 3, 128, 128), "search": noise(1, 3, 256, 256)},
    "yunet": picture(3, 32, 64),
    "silero_vad": picture(576) | {"state": noise(2, 1, 128), "sr": np.array(16000)},
}


# These have inputs that only subgraphs read. Before 1.27, they reach us only as context models.
CAPTURING = ("silero_vad", "outer_scope_values")


def open_whole(name, model, device, capfd):
    if name in CAPTURING and not PASSES_CAPTURES:
        model = compiler(model, device, embed=True).compile_to_bytes()
    session, partitions = open_counting(model, device, capfd)
    assert partitions == 1
    return session


@pytest.mark.heavy
@pytest.mark.parametrize("name", TRAINED)
def test_trained_model_is_one_partition(shared, name, device, capfd):
    path = shared / "models" / f"{name}.onnx"
    outputs = open_whole(name, path, device, capfd).run(None, TRAINED[name])
    expected = open_reference(path).run(None, TRAINED[name])
    assert_same(outputs, expected, *((1e-2, 1e-2) if name.endswith("fp16") else (1e-3, 1e-4)))


@pytest.mark.heavy
@pytest.mark.parametrize("make", fault_cases.CASES)
def test_fault_case_is_one_partition(make, device, capfd):
    case = make()
    session = open_whole(make.__name__, fault_cases.make_model(case), device, capfd)
    for inputs, expected in case.runs:
        outputs = session.run(list(expected), fault_cases.stored(inputs))
        assert_same(outputs, list(fault_cases.stored(expected).values()))


# --- ONNX's node tests ---


def run_any_types(session, feeds, expected):
    arrays = [value for value in [*feeds.values(), *expected] if isinstance(value, np.ndarray)]
    if all(array.dtype.isbuiltin != 2 for array in arrays):
        return session.run(None, feeds)
    values = {name: to_value(array) for name, array in feeds.items()}
    return [from_value(value) for value in session.run_with_ort_values(None, values)]


def check_node_case(folder, graph, device):
    settings = session_options(device)
    settings.log_severity_level = 4
    session = open_with(folder / "model.onnx", settings)
    for data_set in folder.glob("test_data_set_*"):
        inputs = node_cases.read_values(data_set, "input", graph.input)
        feeds = {port.name: value for port, value in zip(graph.input, inputs, strict=False)}
        expected = node_cases.read_values(data_set, "output", graph.output)
        outputs = run_any_types(session, feeds, expected)
        assert_same(outputs, expected, *node_cases.tolerances(folder))


def onnxruntime_loads(folder):
    try:
        open_reference(folder / "model.onnx")
    except Exception:
        return False
    return True


def is_barred(graph, device):
    """Whether a port is of a kind that ONNX Runtime cannot pass to or from a plugin."""
    barred = [port for port in graph.output if "sequence_type" in str(port.type)]
    if device == "cuda":
        kinds = ("sequence_type", f"elem_type: {onnx.TensorProto.STRING}\n")
        ports = [*graph.input, *graph.output]
        barred += [port for port in ports if any(kind in str(port.type) for kind in kinds)]
    return bool(barred)


@pytest.mark.heavy
@pytest.mark.skipif(not node_cases.CASES, reason="there are no node tests")
def test_node_cases(device):
    passed, barred, failures = 0, 0, {}
    for name in node_cases.CASES:
        folder = node_cases.FOLDER / name
        is_chosen = LONG or zlib.crc32(name.encode()) % 12 == 0
        is_known = any(fnmatchcase(name, pattern) for pattern in node_cases.KNOWN_FAILURES)
        if not is_chosen or is_known or not onnxruntime_loads(folder):
            continue
        graph = onnx.load(folder / "model.onnx").graph
        try:
            check_node_case(folder, graph, device)
            passed += 1
        except Exception as error:
            barred += is_barred(graph, device)
            if not is_barred(graph, device):
                failures[name] = str(error)[:300]
    total = passed + barred + len(failures)
    print(f"ONNX Runtime {ort.__version__}: {passed} of {total} pass, {barred} have barred ports")
    assert not failures
    assert passed >= (0.98 if LONG and device == "cpu" else 0.9) * total
