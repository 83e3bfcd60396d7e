"""The tree is as docs/architecture.md draws it."""

import re

from environment import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()
FIRST_CELLS = re.findall(r"^\| (`.*?) \|", PAGE, re.MULTILINE)
LAYER_OF = {
    folder: row
    for row, cell in enumerate(FIRST_CELLS)
    for folder in re.findall(r"src/(\w+)/", cell)
}


def test_it_lists_every_folder():
    assert set(LAYER_OF) == {path.name for path in (ROOT / "src").iterdir() if path.is_dir()}


def test_a_folder_includes_only_those_above_it():
    includes = [
        (path.relative_to(ROOT / "src"), folder)
        for path in ROOT.glob("src/**/*.[ch]")
        for folder in re.findall(r'^#include "([\w.]+)/', path.read_text(), re.MULTILINE)
    ]
    assert len(includes) > 500
    assert [
        f"{path} includes {folder}/"
        for path, folder in includes
        if folder != path.parts[0] and LAYER_OF[folder] >= LAYER_OF[path.parts[0]]
    ] == []


def test_it_lists_every_template():
    patterns = re.findall(r"`([\w*]+\.cu)`", " ".join(FIRST_CELLS))
    kernels = ROOT / "src/cuda/kernels"
    assert {path for pattern in patterns for path in kernels.glob(pattern)} == {
        *kernels.glob("*.cu")
    }
