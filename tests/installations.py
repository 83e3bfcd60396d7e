"""Starts what is installed as a user would: outside the checkout, with no variable of ours."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from environment import BUILD, ROOT

only_on_request = pytest.mark.skipif(
    not os.environ.get("BRAZEN_PACKAGES"), reason="it takes minutes; run `make test-package`"
)

LICENCES = {"json-c", "libjpeg-turbo", "libpng", "utf8proc", "xxhash", "zlib"}


def finish(*words, **options):
    """Returns what a program has printed."""
    result = subprocess.run(words, capture_output=True, text=True, timeout=1200, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def use(prefix, program, *words, **variables):
    """The same for one in `prefix`/bin, with the working folder for a home."""
    path = os.pathsep.join([str(prefix / "bin"), os.defpath])
    home = {"PATH": path, "HOME": os.getcwd(), "BRAZEN_DEVICE": "cpu"}
    return finish(prefix / "bin" / program, *words, env=home | variables)


def check_commands(prefix):
    """`brazen` with its built-in upscaler, `trtexec`, and the module for MPI."""
    with Image.open(ROOT / "examples/demo.png") as demo:
        demo.crop((40, 40, 72, 64)).save("small.png")
    use(prefix, "brazen", "upscale", "small.png", "large.png")
    finish(BUILD / "brazen", "upscale", "small.png", "expected.png", "--device", "cpu")
    with Image.open("large.png") as large, Image.open("expected.png") as expected:
        assert large.size == (64, 48)
        np.testing.assert_allclose(np.asarray(large, int), np.asarray(expected, int), atol=1)

    shutil.copy(ROOT / "cli/upscaler/upscaler_x2.onnx", "upscaler.onnx")
    flags = "--saveEngine=upscaler.engine", "--onnx=upscaler.onnx", "--skipInference"
    assert "PASSED" in use(prefix, "trtexec", *flags)
    assert "Conv" in use(prefix, "brazen", "inspect", "upscaler.engine")

    if (BUILD / "libbrazen_mpi.so").exists():
        assert "ok       MPI" in use(prefix, "brazen", "doctor")
