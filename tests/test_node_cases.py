"""ONNX's own node tests, at its tolerances. Choose among them as in `-k "cpu and conv"`."""

import os
import re
import zlib

import pytest

from cpu_levels import WITH_BYTES, fixture_over
from environment import EMULATOR
from node_cases import (
    CASES,
    FOLDER,
    check_case,
    with_known_failure,
)

# The stand-in takes a second to compile a kernel, so it runs one case in this many.
STAND_IN_STRIDE = int(os.environ.get("BRAZEN_STAND_IN_STRIDE", "40"))
EMULATOR_STRIDE = 8
INTEGER_PRODUCT = re.compile("test_(qlinear|convinteger|matmulinteger)")


def is_sampled(name, stride):
    return zlib.crc32(name.encode()) % stride == 0


SAMPLE = [
    name for name in CASES if is_sampled(name, EMULATOR_STRIDE) or INTEGER_PRODUCT.match(name)
]
x86_level = fixture_over([name for name in WITH_BYTES if name.startswith("avx")])


@pytest.mark.skipif(not CASES, reason=f"there are no node tests in {FOLDER}")
@pytest.mark.parametrize("name", [with_known_failure(name) for name in CASES or ["none"]])
def test_case(name, device, stand_in):
    if stand_in and not is_sampled(name, STAND_IN_STRIDE):
        pytest.skip("not in the stand-in's sample")
    if EMULATOR and name not in SAMPLE:
        pytest.skip("not in the emulator's sample")
    check_case(name, device)


@pytest.mark.parametrize("name", [with_known_failure(name) for name in SAMPLE])
def test_case_at_each_level_of_x86(name, x86_level):
    check_case(name, "cpu")
