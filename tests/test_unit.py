"""Runs each C test of tests/unit/ in a process and a folder of its own."""

import subprocess

import pytest

from environment import EMULATED_BUILD, EMULATOR, WINDOWS

PROGRAM = EMULATED_BUILD / ("unit_tests.exe" if WINDOWS else "unit_tests")


def names():
    if not PROGRAM.exists():
        reason = f"{PROGRAM} is not built; configure with -DBRAZEN_TESTS=ON"
        return [pytest.param("", marks=pytest.mark.skip(reason=reason))]
    return sorted(subprocess.check_output([*EMULATOR, PROGRAM], text=True).split())


@pytest.mark.parametrize("name", names())
def test_unit(name, tmp_path):
    command = [*EMULATOR, PROGRAM, name]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=300)
    assert result.returncode == 0, result.stderr.decode(errors="replace")
