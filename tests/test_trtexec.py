"""The stand-in for trtexec, called as video tools call it."""

import os
import re
import subprocess

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

import brazen
from command_line import port, save_model
from environment import BUILD
from support import node, noise
from videos import save_upscaler

STAMP = r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] "
QUICK = ("--warmUp=0", "--duration=0")
FILES = ("--onnx=model.onnx", "--saveEngine=model.engine")
FP16_PORTS = "--inputIOFormats=fp16:chw --outputIOFormats=fp16:chw"
SMALL = "input:1x3x8x12"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_upscaler("model.onnx")
    return tmp_path


def trtexec(*words, program="trtexec", device="cpu", variables=None, code=0):
    """`variables`, if given, are the whole environment, as with vs-mlrt."""
    kept = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
    result = subprocess.run(
        [BUILD / program, *words],
        env=kept | variables if variables is not None else os.environ | {"BRAZEN_DEVICE": device},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == code, result.stdout + result.stderr
    return result


def refusal(*words):
    result = trtexec(*words, code=1)
    assert result.stdout.splitlines()[-1].startswith("&&&& FAILED TensorRT.trtexec ")
    (line,) = result.stderr.splitlines()
    assert re.match(STAMP + r"\[E\] .*(; |\?$)", line)
    assert not os.path.exists("model.engine")
    return line


def run_engine(x, path="model.engine"):
    return brazen.InferenceSession(path, providers=["CPUExecutionProvider"]).run(
        None, {"input": x}
    )[0]


def assert_upscales(height, width, dtype=np.float32, path="model.engine"):
    x = noise(1, 3, height, width).astype(dtype)
    (expected,) = reference(x.astype(np.float32))
    actual = run_engine(x, path)
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, expected, atol=0.05)


def reference(x):
    return onnxruntime.InferenceSession(save_upscaler("reference.onnx")).run(None, {"input": x})


def summary(text):
    """The figures of each line of the performance summary, whose form it checks."""
    number = r"([0-9.e+-]+)"
    fields = ["min", "max", "mean", "median", *(rf"percentile\({n}%\)" for n in (90, 95, 99))]
    spread = ", ".join(f"{field} = {number} ms" for field in fields)
    measures = ["Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time", "D2H Latency"]
    forms = {"Throughput": f"{number} qps"} | dict.fromkeys(measures, spread)
    forms |= dict.fromkeys(["Total Host Walltime", "Total GPU Compute Time"], f"{number} s")
    lines = text.split("[I] === Performance summary ===\n")[1].splitlines()
    figures = {}
    for (name, form), line in zip(forms.items(), lines):
        match = re.fullmatch(rf"{STAMP}\[I\] {name}: {form}", line)
        assert match, line
        figures[name] = [float(each) for each in match.groups()]
    assert list(figures) == list(forms)
    return figures


@pytest.mark.heavy
def test_the_command_that_video_users_type(device):
    if device == "cpu":  # which has to time a dozen frames of 1080p
        ports = [port("input", [1, 3, "height", "width"])], [port("output", None)]
        save_model("model.onnx", [node("Relu", "input", "output")], *ports)
    flags = (
        "--onnx=model.onnx --saveEngine=model.engine --shapes=input:1x3x1080x1920 --fp16 --verbose"
    )
    result = trtexec(*flags.split(), device=device)
    first, banner, *middle, last = result.stdout.splitlines()
    tail = f"TensorRT.trtexec [TensorRT v101699] [b0] # {BUILD / 'trtexec'} {flags}"
    assert (first, last) == (f"&&&& RUNNING {tail}", f"&&&& PASSED {tail}")
    assert f"This is brazen {brazen.__version__}" in banner
    assert all(re.match(STAMP + r"\[[IV]\] ", line) for line in middle)
    assert re.search(
        r"Building.*Serializing.*100%.*Engine built in [0-9.e-]+ sec\.\n.*Starting inference",
        result.stdout,
        re.S,
    )
    assert summary(result.stdout)["Total Host Walltime"][0] >= 3
    x = np.ones((1, 3, 1080, 1920), np.float32)
    assert run_engine(x).shape[2:] == ((1080, 1920) if device == "cpu" else (2160, 3840))


MLRT = "--timingCacheFile=model.engine.cache --device=0"
MLRT_TACTICS = "--tacticSources=-CUBLAS,-CUBLAS_LT,-CUDNN,+EDGE_MASK_CONVOLUTIONS,+JIT_CONVOLUTIONS"
MLRT_RANGE = f"--minShapes=input:1x3x0x0 --optShapes={SMALL} --maxShapes=input:1x3x1080x1920"
MLRT_TUNER = "--maxAuxStreams=0 --maxTactics=9 --tilingOptimizationLevel=1 --l2LimitForTiling=-1"
CALLERS = {
    "vs-mlrt": f"{MLRT} --shapes={SMALL} {MLRT_TACTICS} --skipInference --noTF32 "
    "--inputIOFormats=fp32:chw --outputIOFormats=fp32:chw --builderOptimizationLevel=3",
    "vs-mlrt in Hybrid": f"{MLRT} --memPoolSize=workspace:1073741824 {MLRT_RANGE} --fp16 --verbose "
    f"{MLRT_TACTICS} --useCudaGraph --noDataTransfers --noTF32 {FP16_PORTS} "
    "--layerPrecisions=*:fp16 --layerOutputTypes=*:fp16 --precisionConstraints=obey "
    f"--builderOptimizationLevel=3 --bf16 {MLRT_TUNER}",
    "vs-mlrt with RIFE": f"{MLRT} --shapes={SMALL} --fp16 --skipInference "
    "--precisionConstraints=obey --layerPrecisions=/Conv:fp32,/Mul:fp32,ONNXTRT_Broadcast_*:fp32",
    "vs-mlrt for 8.5": f"{MLRT} --workspace=128 {MLRT_RANGE} --buildOnly --heuristic "
    "--preview=+fasterDynamicShapes0805",
    "vs-mlrt for 11": f"{MLRT} --shapes={SMALL} --noCudaGraph --skipInference",
    "vs-mlrt for tensorrt_rtx": f"{MLRT} --useGpu {MLRT_RANGE} --specializeStrategyDS=eager "
    "--tacticSources=+EDGE_MASK_CONVOLUTIONS --useCudaGraph --noDataTransfers "
    f"--builderOptimizationLevel=3 {MLRT_TUNER}",
    "AnimeJaNai": f"--stronglyTyped --optShapes={SMALL} {FP16_PORTS} --builderOptimizationLevel=5 "
    "--tacticSources=-CUDNN,-CUBLAS,-CUBLAS_LT --skipInference",
    "AnimeJaNai, older": f"--fp16 --minShapes=input:1x3x8x8 --optShapes={SMALL} "
    "--maxShapes=input:1x3x1080x1920 --skipInference --infStreams=4 --builderOptimizationLevel=4 "
    "--tacticSources=+CUDNN,-CUBLAS,-CUBLAS_LT",
    "vapourkit": f"--optShapes={SMALL} --bf16 {FP16_PORTS} --builderOptimizationLevel=3 "
    "--useCudaGraph --tacticSources=+CUDNN,-CUBLAS,-CUBLAS_LT --verbose",
    "vs_temporalfix": "--stronglyTyped --skipInference --memPoolSize=workspace:4096 "
    f"--builderOptimizationLevel=3 {FP16_PORTS} --optShapes={SMALL}",
    "vs_temporalfix for 11": "--skipInference --inputIOFormats=chw --outputIOFormats=chw "
    f"--optShapes={SMALL}",
}


@pytest.mark.parametrize("caller", CALLERS)
def test_a_callers_command_line_under_an_empty_environment(caller, folder):
    flags = CALLERS[caller].split()
    program = "tensorrt_rtx" if "--useGpu" in flags else "trtexec"
    words = ["--onnx=model.onnx", "--saveEngine=model.engine.tmp", *flags, *QUICK]
    result = trtexec(*words, program=program, variables={"CUDA_MODULE_LOADING": "LAZY"})
    assert sorted(os.listdir(folder)) == ["model.engine.tmp", "model.onnx"]
    assert os.path.getsize("model.engine.tmp") >= 1024
    assert ("Performance summary" in result.stdout) != bool(
        {"--skipInference", "--buildOnly"} & {*flags}
    )
    assert_upscales(
        8, 12, np.float16 if FP16_PORTS in CALLERS[caller] else np.float32, "model.engine.tmp"
    )


@pytest.mark.parametrize("flags", ["", "--noDataTransfers --noCudaGraph", "--infStreams=3"])
def test_a_loaded_engine_is_timed_at_its_own_shape(device, flags):
    trtexec(*FILES, f"--shapes={SMALL}", "--skipInference")
    words = ["--loadEngine=model.engine", "--iterations=7", "--dumpProfile", *flags.split()]
    result = trtexec(*words, *QUICK, device=device)
    assert not result.stderr
    assert "Timing trace has 7 queries" in result.stdout
    figures = summary(result.stdout)
    assert figures["Throughput"][0] * figures["Total Host Walltime"][0] == pytest.approx(
        7, rel=1e-3
    )
    least, most, mean, median, *percentiles = figures["GPU Compute Time"]
    assert 0 < least <= median <= percentiles[0] <= percentiles[2] == most
    assert figures["Total GPU Compute Time"][0] == pytest.approx(7 * mean / 1e3, rel=1e-3)
    copies = figures["H2D Latency"][2] + figures["D2H Latency"][2]
    assert (copies > 0) == (device == "cuda" and "--noDataTransfers" not in flags)
    assert figures["Latency"][2] == pytest.approx(mean + copies, rel=1e-3)
    assert re.search(rf"TFLOP/s +GB/s.*\n{STAMP}\[I\] +0 .*/Conv", result.stdout)


def test_shapes_alone_fix_the_size_and_beside_a_range_only_choose_the_run():
    trtexec(*FILES, "--shapes=input:1x3x4x4", "--shapes='input':1x3x8x12", "--skipInference")
    with pytest.raises(brazen.Error, match="1x3x9x12.*1x3x8x12|1x3x8x12.*1x3x9x12"):
        run_engine(noise(1, 3, 9, 12))
    trtexec(*FILES, *MLRT_RANGE.split(), "--shapes=in*:1x3x5x5", *QUICK)
    assert_upscales(9, 12)
    assert (
        "1x3x2000x5"
        in trtexec("--loadEngine=model.engine", "--shapes=input:1x3x2000x5", code=1).stderr
    )


def test_several_profiles():
    profiles = f"--profile=0 --optShapes={SMALL} --profile=1 --optShapes=input:1x3x5x5"
    trtexec(*FILES, *profiles.split(), "--useProfile=1", *QUICK)
    assert_upscales(8, 12)
    assert_upscales(5, 5)
    assert "no profile 2" in trtexec("--loadEngine=model.engine", "--useProfile=2", code=1).stderr


def test_a_free_extent_without_a_shape_is_timed_as_1_and_stays_free():
    assert re.fullmatch(STAMP + r"\[W\] .*1x3x1x1.*\n", trtexec(*FILES, *QUICK).stderr)
    assert_upscales(6, 7)


def test_a_static_model_takes_only_its_own_shape():
    save_upscaler("model.onnx", size=(8, 12))
    assert "Static model does not take explicit shapes" in refusal(
        *FILES, "--optShapes=input:1x3x9x9"
    )
    trtexec(*FILES, f"--shapes={SMALL}", "--skipInference")
    assert_upscales(8, 12)


@pytest.mark.parametrize(
    ("dtype", "flags", "stored"),
    [
        (np.float32, "--noTF32", "precision=fp32"),
        (np.float16, "--noTF32", "precision=model"),
        (np.float32, "--noTF32 --fp16 --bf16", "precision=fp16"),
        (np.float32, "--bf16", "precision=bf16"),
        (np.float32, "--stronglyTyped --fp16", "precision=model"),
        (
            np.float32,
            "--layerPrecisions=*:fp16,'/Conv':fp32 --layerOutputTypes=a:b*:fp32",
            "fp32_nodes=/Conv,a:b*",
        ),
    ],
)
def test_the_precision_that_an_engine_stores(dtype, flags, stored, folder):
    save_upscaler("model.onnx", dtype=dtype)
    trtexec(*FILES, *flags.split(), "--skipInference")
    assert stored.encode() in (folder / "model.engine").read_bytes().replace(b"\0", b"=")


def test_an_engine_that_is_built_again_keeps_its_precision(folder):
    trtexec(*FILES, "--fp16", "--skipInference")
    for flag, precision in [("--noTF32", b"fp16"), ("--stronglyTyped", b"model")]:
        trtexec("--onnx=model.engine", "--saveEngine=model.engine", flag, "--skipInference")
        assert b"precision\0" + precision in (folder / "model.engine").read_bytes()


def test_a_list_of_formats_may_name_the_inputs_that_hold_no_floats():
    inputs = [port("input", [2]), port("index", [1], TensorProto.INT64)]
    save_model("model.onnx", [node("Gather", "input index", "y")], inputs, [port("y", None)])
    trtexec(*FILES, "--inputIOFormats=fp16:chw,int32:chw", "--skipInference")
    types = [each.type for each in brazen.InferenceSession("model.engine").get_inputs()]
    assert types == ["tensor(float16)", "tensor(int64)"]


def test_the_tuners_flags_leave_the_engine_as_it_is(folder):
    engines = []
    others = "--builderOptimizationLevel=0 --workspace=1 --hardwareCompatibilityLevel=ampere+"
    for flags in ("", f"{MLRT_TACTICS} {MLRT_TUNER} {others} --versionCompatible"):
        trtexec(*FILES, f"--shapes={SMALL}", "--fp16", "--skipInference", *flags.split())
        engines.append((folder / "model.engine").read_bytes())
    assert engines[0] == engines[1]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--int9", "unknown option '--int9'"),
        ("--optshapes=input:1x3x8x8", "did you mean '--optShapes'"),
        ("--shapes=picture:1x3x8x8", "'picture'"),
        ("--onnx=absent.onnx", "absent.onnx"),
        ("--saveEngine=absent/model.engine", "absent/model.engine"),
        ("--saveEngine=./model.onnx", "would replace the model"),
        ("--loadEngine=model.onnx", "two models"),
        ("--inputIOFormats=fp16:hwc8", "'hwc8'"),
        ("--inputIOFormats=uint8:chw", "cannot be 'uint8'"),
        ("--outputIOFormats=fp16:chw,fp32:chw", "cannot be mixed"),
        ("--layerPrecisions=/Conv", "has no type"),
        ("--infStreams=0", "from 1 to 64"),
        ("--device=99", ""),
    ],
)
def test_a_failure_exits_with_1_and_leaves_no_engine(flag, message):
    assert message in refusal(*FILES, flag)


def test_an_engine_of_tensorrt_is_explained(folder):
    (folder / "theirs.engine").write_bytes(b"ftrt" + bytes(2000))
    assert "a TensorRT engine" in refusal("--loadEngine=theirs.engine")


def test_the_log_file_gets_both_streams_appended(folder):
    (folder / "log").write_text("earlier\n")
    result = trtexec("--onnx=absent.onnx", variables={"TRTEXEC_LOG_FILE": "log"}, code=1)
    *start, last = result.stdout.splitlines()
    logged, printed = (
        (folder / "log").read_text(),
        "\n".join(["earlier", *start, result.stderr + last, ""]),
    )
    assert re.sub(STAMP, "", logged) == re.sub(STAMP, "", printed)
    result = trtexec(*FILES, "--skipInference", variables={"TRTEXEC_LOG_FILE": "absent/log"})
    assert "[W] cannot write the log to absent/log" in result.stderr


def test_help_shows_the_version_that_scripts_look_for():
    assert re.search(r"\[TensorRT v101699\].*--saveEngine", trtexec("--help").stdout, re.S)


@pytest.mark.parametrize("start", [(), ("trtexec",), ("--fp16",)])
def test_brazen_itself_takes_the_flags(start):
    assert "&&&& PASSED" in trtexec(*start, *FILES, "--skipInference", program="brazen").stdout
    assert_upscales(3, 4)
