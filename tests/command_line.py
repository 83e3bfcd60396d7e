"""Calls the `brazen` command as a user does."""

import os
import subprocess

import onnx
from onnx import helper

from environment import BUILD, ROOT
from support import make_model


def call(*words, device="cpu", variables=None, **options):
    return subprocess.run(
        [BUILD / "brazen", *map(str, words)],
        **{"stdout": subprocess.PIPE, **options},
        stderr=subprocess.PIPE,
        env={**os.environ, "BRAZEN_DEVICE": device, **(variables or {})},
        timeout=600,
        check=False,
    )


def succeed(*words, **options):
    """Returns what the command printed."""
    result = call(*words, **options)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode()


def refuse(*words, **options):
    """Returns the one line, of a cause and a remedy, that the command failed with."""
    result = call(*words, **options)
    assert result.returncode == 1, result.stderr.decode()
    (line,) = result.stderr.decode().splitlines()
    assert line.startswith("brazen: error: ")
    assert "; " in line
    return line


def build_example(name, folder):
    """Compiles a program of examples/ as its comment says, and returns its path."""
    flags = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{ROOT / 'include'}"]
    linking = [f"-L{BUILD}", "-lbrazen", f"-Wl,-rpath,{BUILD}", "-o", folder / name]
    compiler = os.environ.get("CC", "cc")
    subprocess.run([compiler, *flags, ROOT / f"examples/{name}.c", *linking], check=True)
    return folder / name


def port(name, shape, kind=onnx.TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def save_model(path, nodes, inputs, outputs, **options):
    """`inputs` and `outputs` are lists of ports; `options` are those of `make_model`."""
    ports = ({each.name: each for each in side} for side in (inputs, outputs))
    onnx.save(make_model(nodes, *ports, **options), path)
    return path
