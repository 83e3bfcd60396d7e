"""The fixtures that all tests share. `environment` says what is under test, and where."""

import collections
import importlib
import os
import signal

import pytest

import environment

pytest.register_assert_rewrite(
    "support", "conv_graphs", "limits", "node_cases", "planner", "injection", "quantizers"
)
injection = importlib.import_module("injection")
support = importlib.import_module("support")

# A shell's background job ignores Ctrl-C, and hands that down; some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# They take gigabytes, so they run only when they are named, as by `make test-large`.
collect_ignore = ["large"]


def pytest_report_header():
    return f"brazen: {environment.BUILD}, GPU: {environment.GPU or 'none'}"


def pytest_runtest_setup(item):
    marks = list(item.iter_markers("faults"))
    needs = {need for mark in marks for need in mark.kwargs}
    if marks and environment.GPU == "real":
        pytest.skip("calls are made to fail only on the CPU and the stand-in")
    if marks and not injection.LIBRARY.exists():
        pytest.skip(f"{injection.LIBRARY} is not built")
    if marks and ("slow" in needs or environment.SANITIZED) and not injection.EXTENT:
        pytest.skip("`make test-faults` runs it")
    if "stand_in" in needs and environment.GPU != "stand-in":
        pytest.skip("it needs the stand-in")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keeps compiled kernels out of the user's cache."""
    os.environ.setdefault("BRAZEN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def open_gpu():
    if not environment.GPU:
        pytest.skip("there is no GPU, and the stand-in is not built")
    # One session that stays keeps the GPU's context, which takes a quarter of a second to create.
    model = support.make_model([support.node("Relu", "x", "y")], {"x": support.noise(1)})
    keeper = support.open_session(model, "cuda") if environment.GPU == "real" else None
    yield "cuda"
    del keeper


@pytest.fixture
def gpu(request, open_gpu):
    """Skips the test unless there is a GPU, or its stand-in and the test is not marked `heavy`."""
    if environment.GPU == "stand-in" and request.node.get_closest_marker("heavy"):
        pytest.skip("too much arithmetic for the GPU stand-in")
    return open_gpu


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Runs the test on each device."""
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")


@pytest.fixture
def stand_in(device):
    """Whether `device` is the stand-in, which takes cases of up to about 50 MFLOP."""
    return device == "cuda" and environment.GPU == "stand-in"


@pytest.fixture(scope="session")
def shared():
    """The folder with other people's models and photos."""
    if not (environment.SHARED / "models").is_dir():
        pytest.skip(f"{environment.SHARED} has no models; name the folder in BRAZEN_SHARED")
    return environment.SHARED


@pytest.fixture(scope="session")
def command():
    """The path of the `brazen` command."""
    return environment.BUILD / "brazen"


@pytest.fixture
def events(tmp_path, monkeypatch):
    """Counts what the stand-in has done since the last call."""
    log = tmp_path / "events"
    monkeypatch.setenv("BRAZEN_STANDIN_LOG", str(log))

    def take():
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return collections.Counter(line.split()[0] for line in lines)

    return take
