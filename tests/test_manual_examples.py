"""Follows each page from top to bottom, in a folder of stand-in files, and runs its blocks.

sh       runs in bash, and no command of it may fail
console  has "$ command" lines, each followed by what it prints; `...` is any text
python   runs by itself if it has an import, and else after the last block that has
c        is a program, or the body of a function that leaves `status` null

A block after a sentence that ends in a file's name is that file. If the tree has it, test_manual.py
compares the two; else it is saved for the blocks that follow.
"""

import os
import re
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

import manual_files
import ranks
from environment import BUILD, ROOT, built_library, without_stand_in
from manual import PAGES, blocks_of, holds, name_of

pytestmark = pytest.mark.skipif(
    not os.environ.get("BRAZEN_EXAMPLES"), reason="they take a minute; run `make test-docs`"
)

LANGUAGES_LEFT_OUT = {
    "text": "it is nothing to run",
    "bat": "`make test-windows` runs these commands under Wine",
}
COMMANDS_LEFT_OUT = {
    "make": ".ci/run calls the targets",
    "pip": "`make test-package` installs the package in these ways",
    "cmake": "`make test-package` installs the library so",
}
VAPOURSYNTH, TORCH = ROOT / ".deps/vapoursynth/bin", ROOT / ".deps/torch/bin"
# What a block's code holds, and where the Python for it is.
PYTHONS = {r"vapoursynth|vspipe": VAPOURSYNTH, r"\btorch\b|optimum|olive|HuggingFaceTB": TORCH}
NAMES_THE_GPU = r"ortvalue_from_numpy|--device[ =]cuda|BRAZEN_DEVICE=cuda"

C_PROGRAM = """#include <brazen.h>
#include <stdio.h>
int main(void) {
%s
    if (status) fputs(brazen_status_message(status), stderr);
    return status != NULL;
}
"""


def is_online():
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
    address = f"{endpoint}/HuggingFaceTB/SmolLM2-135M-Instruct/resolve/main/config.json"
    try:
        with urllib.request.urlopen(address, timeout=20):
            return True
    except OSError:
        return False


def lack_of(code):
    """What the machine lacks to run this code, if anything."""
    needs = [
        ("vsmlrt", lambda: "BRAZEN_VSMLRT" in os.environ, "vs-mlrt's script, in BRAZEN_VSMLRT"),
        ("HuggingFaceTB|Xenova", is_online, "the Hugging Face hub"),
        ("mpirun", (BUILD / "libbrazen_mpi.so").exists, "Open MPI"),
        (r"onnxruntime_plugin|\$ORT", built_library("brazen_onnxruntime").exists, "the provider"),
        *((pattern, folder.exists, str(folder)) for pattern, folder in PYTHONS.items()),
    ]
    return next((name for words, has, name in needs if re.search(words, code) and not has()), None)


class Reader:
    """Types in what a page shows."""

    def __init__(self, folder, packages):
        self.folder, self.packages = folder, packages
        self.imports = ""

    def variables(self, code):
        pythons = [folder for pattern, folder in PYTHONS.items() if re.search(pattern, code)]
        programs = [BUILD, *pythons, Path(sys.executable).parent, os.environ["PATH"]]
        modules = [ROOT / "python", self.packages, os.environ.get("BRAZEN_VSMLRT")]
        on_gpu = re.search(NAMES_THE_GPU, code)
        own = {
            "PATH": os.pathsep.join(map(str, programs)),
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, modules))),
            "BRAZEN_DEVICE": "cuda" if on_gpu else "cpu",
            "ORT": str(self.folder / "onnxruntime"),
            "XDG_CONFIG_HOME": str(self.folder),
            "OLIVE_DISABLE_TELEMETRY": "1",
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
        }
        return (os.environ if on_gpu else without_stand_in()) | ranks.SETTINGS | own

    def call(self, words, code):
        result = subprocess.run(
            words,
            cwd=self.folder,
            env=self.variables(code),
            input="Hello\n",
            capture_output=True,
            text=True,
            errors="replace",
            timeout=900,
            check=False,
        )
        assert result.returncode == 0, code + result.stdout[-2000:] + result.stderr[-4000:]
        return result.stdout

    def sh(self, code):
        left_out = rf"(?m)^(?:{'|'.join(COMMANDS_LEFT_OUT)})\b(?:.*\\\n)*.*"
        return self.call(["bash", "-eu", "-o", "pipefail", "-c", re.sub(left_out, "", code)], code)

    def console(self, code):
        before, *turns = re.split(r"(?m)^\$ ((?:.*\\\n)*.*)\n", code)
        assert turns and not before
        for command, shown in zip(turns[::2], turns[1::2], strict=True):
            printed = self.sh(command)
            assert holds(printed, shown), f"{command} printed:\n{printed}"

    def python(self, code):
        if re.search(r"(?m)^(import|from) ", code):
            self.imports = code
        else:
            code = self.imports + code
        self.call(["env", "python", "-c", code], code)

    def c(self, code):
        (self.folder / "block.c").write_text(code if " main(" in code else C_PROGRAM % code)
        self.sh("cc -std=c11 -Wall -Werror block.c -Iinclude -Lbuild -lbrazen -Wl,-rpath,build")
        self.sh("./a.out")

    def follow(self, block):
        if not block.file:
            assert block.language in ("sh", "console", "python", "c"), "name the block's language"
            getattr(self, block.language)(block.code)
        elif not (ROOT / block.file).exists():
            (self.folder / block.file).write_text(block.code)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    manual_files.save_all(folder)
    return folder


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """A copy of VapourSynth: an example installs plugins, which other tests must not see."""
    folder = tmp_path_factory.mktemp("packages")
    for package in VAPOURSYNTH.parent.glob("lib/*/site-packages/vapoursynth"):
        shutil.copytree(package, folder / package.name)
    return folder


@pytest.fixture
def reader(files, packages, tmp_path):
    return Reader(shutil.copytree(files, tmp_path / "reader", symlinks=True), packages)


@pytest.mark.parametrize("page", [page for page in PAGES if any(blocks_of(page))], ids=name_of)
def test_a_page(page, reader):
    skipped = []
    for block in blocks_of(page):
        if block.language in LANGUAGES_LEFT_OUT:
            continue
        if lack := lack_of(block.code):
            skipped.append(f"{block.place} needs {lack}")
        else:
            print(block.place)
            reader.follow(block)
    if skipped:
        pytest.skip(f"{'; '.join(skipped)}. The page's other blocks passed")


def test_the_examples_of_the_help(reader):
    examples = re.findall(r"(?m)^  (brazen .*)", reader.sh("brazen --help"))
    assert len(examples) >= 9
    reader.sh("\n".join(examples))
