"""`cmake --install`, and a program that is built against what it gives."""

import os
import re

import pytest

import brazen
from environment import BUILD, ROOT
from installations import LICENCES, check_commands, finish, only_on_request

pytestmark = only_on_request

EXAMPLE = ROOT / "examples/run_model.c"
PROJECT = f"""
cmake_minimum_required(VERSION 3.20)
project(example C)
find_package(brazen 0.1 REQUIRED)
add_executable(example "{EXAMPLE}")
target_link_libraries(example PRIVATE ${{library}})
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved after the installation, as a package manager would move it."""
    folder = tmp_path_factory.mktemp("cmake")
    finish("cmake", "--install", BUILD, "--prefix", folder / "staged")
    return (folder / "staged").rename(folder / "prefix")


@pytest.fixture
def libraries(prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (archive,) = prefix.glob("lib*/**/libbrazen.a")
    return archive.parent


def check_example(is_shared):
    words = "./example", ROOT / "cli/upscaler/upscaler_x2.onnx"
    shape, mean = finish(*words, env={"BRAZEN_DEVICE": "cpu"}).split(", mean ")
    assert shape == "1x3x32x48"
    assert float(mean) == pytest.approx(0.5, abs=0.01)  # grey stays grey
    needed = re.findall(r"\[(libbrazen.*)\]", finish("readelf", "--dynamic", "example"))
    assert needed == ["libbrazen.so.0"] * is_shared


def test_the_commands(prefix, libraries):
    check_commands(prefix)
    assert {path.stem for path in prefix.glob("share/doc/brazen/licenses/*")} == LICENCES


@pytest.mark.parametrize(("name", "kind"), [("libbrazen.so", "--dynamic"), ("libbrazen.a", "-g")])
def test_a_library_is_small_and_exposes_just_the_api(libraries, name, kind):
    declared = re.findall(r"\b(brazen_\w+)\(", (ROOT / "include/brazen.h").read_text())
    defined = finish("nm", kind, "--defined-only", libraries / name)
    assert set(re.findall(r" \w (\S+)", defined)) == set(declared)
    assert (libraries / name).stat().st_size < 5e6


def test_the_shared_library_has_its_version(libraries):
    assert (libraries / "libbrazen.so").resolve().name == f"libbrazen.so.{brazen.__version__}"


@pytest.mark.parametrize("is_shared", [True, False])
def test_pkg_config(libraries, is_shared):
    def ask(*words):
        variables = os.environ | {"PKG_CONFIG_PATH": str(libraries / "pkgconfig")}
        return finish("pkg-config", *words, "brazen", env=variables).split()

    assert ask("--modversion") == [brazen.__version__]
    if is_shared:
        flags = [*ask("--libs"), f"-Wl,-rpath,{libraries}"]
    else:
        flags = [flag.replace("-lbrazen", "-l:libbrazen.a") for flag in ask("--libs", "--static")]
    finish("cc", EXAMPLE, *ask("--cflags"), *flags, "-o", "example")
    check_example(is_shared)


@pytest.mark.parametrize("library", ["brazen::brazen", "brazen::static"])
def test_find_package(prefix, libraries, library, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    finish("cmake", ".", f"-DCMAKE_PREFIX_PATH={prefix}", f"-Dlibrary={library}")
    finish("cmake", "--build", ".")
    check_example(library == "brazen::brazen")
