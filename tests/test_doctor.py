"""`brazen doctor`, on machines that lack one thing or another."""

import re
import shutil

import pytest

from command_line import call, succeed
from environment import BUILD
from marks import needs_stand_in


def examine(*words, **variables):
    """Gives the verdict and the words on each thing, and the last line."""
    report = succeed("doctor", *words, variables=variables)
    lines = re.findall(r"^(ok|missing) +(\w+) +(.*)", report, re.MULTILINE)
    return {name: f"{verdict}: {words}" for verdict, name, words in lines}, report.splitlines()[-1]


def test_a_machine_with_a_gpu(gpu):
    found, conclusion = examine("--device", gpu)
    assert re.fullmatch(r"ok: for CUDA 1\d\.\d+", found["driver"])
    assert re.fullmatch(r"ok: cuda:0 of \d+: .+, compute capability \d+\.\d, .*", found["GPU"])
    assert re.fullmatch(r"ok: 1\d\.\d+, /.*libnvrtc\.so\.1\d.*", found["NVRTC"])
    assert conclusion == "Models can run on the GPU and the CPU."


@needs_stand_in
@pytest.mark.parametrize(
    ("setting", "value", "thing", "remedy"),
    [
        ("DRIVER", "11080", "driver", "install NVIDIA's driver 545 or later"),
        ("GPUS", "0", "driver", "check nvidia-smi"),
        ("ARCHITECTURE", "61", "GPU", "use a GPU of 7.5 or later"),
        ("ARCHITECTURE", "990", "NVRTC", "update the CUDA toolkit or the Python package"),
    ],
)
def test_what_keeps_models_off_the_gpu(setting, value, thing, remedy):
    variables = {f"BRAZEN_STANDIN_{setting}": value}
    found, conclusion = examine(**variables)
    assert found[thing].startswith("missing: ") and remedy in found[thing]
    assert conclusion == "Models can run on the CPU alone."
    result = call("doctor", device="cuda", variables=variables)
    assert result.returncode == 1 and f"the line on the {thing} says" in result.stderr.decode()


@needs_stand_in
def test_it_examines_the_chosen_gpu():
    assert examine("--device=cuda:1", BRAZEN_STANDIN_GPUS="2")[0]["GPU"].startswith(
        "ok: cuda:1 of 2"
    )
    assert b"there is no GPU cuda:1" in call("doctor", device="cuda:1").stdout


def test_the_cache(tmp_path):
    (tmp_path / "file").write_bytes(bytes(1_500_000))
    assert examine(BRAZEN_CACHE_DIR=str(tmp_path))[0]["cache"] == f"ok: 1.5 MB in {tmp_path}"
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
    found, _ = examine(BRAZEN_CACHE_DIR=str(tmp_path / "file"))
    assert re.match("missing: each run compiles, unless BRAZEN_CACHE_DIR", found["cache"])


def test_what_only_some_users_need(tmp_path):
    found, _ = examine()
    assert found["ffmpeg"].startswith("ok: ffmpeg ") == bool(shutil.which("ffmpeg"))
    assert found["MPI"].startswith("ok") == (BUILD / "libbrazen_mpi.so").exists()
    assert found["PCRE2"].startswith("ok")
    assert "no ffmpeg on the PATH; install it" in examine(PATH=str(tmp_path))[0]["ffmpeg"]
    (tmp_path / "ffmpeg").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "ffmpeg").chmod(0o755)
    assert "ffmpeg -version fails" in examine(PATH=str(tmp_path))[0]["ffmpeg"]
