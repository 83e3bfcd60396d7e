"""`pip install` from a git URL, and the wheel of `make wheel`, each in a new environment."""

import functools
import re
import sys
import zipfile

import numpy as np
import onnxruntime
import pytest

from command_line import port, save_model
from environment import BUILD, ROOT
from installations import LICENCES, check_commands, finish, only_on_request, use
from support import node, noise

pytestmark = only_on_request

X = noise(1, 3, 4, 8)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """Of a commit of the working tree. pip keeps what it builds of one, so it compiles once."""
    folder = tmp_path_factory.mktemp("repository")
    author = "-c", "user.name=test", "-c", "user.email=test@example.org"
    git = functools.partial(finish, "git", *author, f"--git-dir={folder}", f"--work-tree={ROOT}")
    finish("git", "init", "--bare", folder)
    git("add", "--all", ROOT)
    git("commit", "--no-gpg-sign", "--no-verify", "--message=All")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIP_CACHE_DIR", str(tmp_path_factory.mktemp("pip")))
        patch.delenv("PIP_NO_CACHE_DIR", raising=False)
        yield f"git+file://localhost{folder}@{git('rev-parse', 'HEAD').strip()}"


@pytest.fixture(scope="module")
def wheel(url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    finish(ROOT / "tools/wheel.sh", f"brazen @ {url}", folder)
    (path,) = folder.iterdir()
    return path


@pytest.fixture(scope="module", params=["url", "wheel"])
def prefix(request, tmp_path_factory):
    """A new environment with brazen, its NVRTC and ONNX Runtime."""
    source = request.getfixturevalue(request.param)
    folder = tmp_path_factory.mktemp("environment")
    finish(sys.executable, "-m", "venv", folder)
    install = functools.partial(finish, folder / "bin/pip", "install", "--no-compile", cwd=folder)
    install(f"brazen[cuda13] @ {source}" if request.param == "url" else f"{source}[cuda13]")
    install("--no-deps", f"onnxruntime=={onnxruntime.__version__}")
    return folder


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model("relu.onnx", [node("Relu", "x", "y")], [port("x", X.shape)], [port("y", X.shape)])
    np.save("x.npy", X)
    return tmp_path


def check_relu(prefix, source):
    """The source makes `y` of `x`."""
    use(
        prefix,
        "python",
        "-c",
        f"import numpy as np\nx = np.load('x.npy')\n{source}\nnp.save('y', y)",
    )
    np.testing.assert_array_equal(np.load("y.npy"), np.maximum(X, 0))


def plugin_of(prefix, name):
    if not (BUILD / f"libbrazen_{name}.so").exists():
        pytest.skip(f"this machine cannot get the headers of {name}")
    return use(prefix, "python", "-c", f"import brazen; print(brazen.{name}_plugin_path(), end='')")


def test_the_commands(prefix):
    check_commands(prefix)


def test_the_python_package(prefix):
    source = """
import brazen, brazen.genai.models.builder, brazen.quantization
(y,) = brazen.InferenceSession("relu.onnx").run(None, {"x": x})
"""
    check_relu(prefix, source)


def test_the_provider(prefix):
    source = f"""
import onnxruntime as ort
name = "BrazenExecutionProvider"
ort.register_execution_provider_library(name, {plugin_of(prefix, "onnxruntime")!r})
options = ort.SessionOptions()
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
options.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name == name][:1], {{}})
(y,) = ort.InferenceSession("relu.onnx", options).run(None, {{"x": x}})
"""
    check_relu(prefix, source)


def test_the_plugin_for_vapoursynth(prefix):
    vapoursynth = ROOT / ".deps/vapoursynth"
    if not (vapoursynth / "bin/python").exists():
        pytest.skip("VapourSynth needs Python 3.12 or later")
    source = f"""
import sys
sys.path.append({str(ROOT / "tests")!r})
from vapoursynth_clips import clip_of, core, planes_of, vs
core.std.LoadPlugin({plugin_of(prefix, "vapoursynth")!r})
y = np.stack(planes_of(core.brazen.Model(clip_of(x.swapaxes(0, 1), vs.RGBS), "relu.onnx")), 1)
"""
    check_relu(vapoursynth, source)


def test_the_extra_s_nvrtc_compiles(prefix, folder):
    (folder / "libnvrtc.so.13").touch()  # at which the loader's search for this machine's own ends
    report = use(prefix, "brazen", "doctor", LD_LIBRARY_PATH=str(folder))
    assert re.search(rf"ok +NVRTC +13\.\d+, {re.escape(str(prefix))}/", report), report


def test_the_wheel_suits_other_machines(wheel, folder):
    assert re.fullmatch(r"brazen-[\d.]+-py3-none-manylinux_2_\d+_\w+\.whl", wheel.name)
    with zipfile.ZipFile(wheel) as files:
        files.extractall()
    assert {path.stem for path in folder.glob("*.dist-info/licenses/*")} == LICENCES
    headers = finish("readelf", "--dynamic", "brazen/brazen", *folder.glob("brazen/*.so"))
    needed = set(re.findall(r"NEEDED.*\[(?:lib)?(\w+)", headers))
    assert needed <= {"c", "m", "dl", "pthread", "ld", "mpi"}
