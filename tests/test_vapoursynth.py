"""The plugin, in real VapourSynth.

BRAZEN_VAPOURSYNTH_PYTHON  a Python with VapourSynth and numpy; by default that of `make test`
BRAZEN_VSMLRT              a folder with vs-mlrt's vsmlrt.py, for the test that runs it
"""

import json
import os
import subprocess
import textwrap
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import brazen
from brazen import vapoursynth as setup
from command_line import port, save_model
from environment import BUILD, ROOT, built_library
from support import node
from videos import save_upscaler

PYTHON = Path(
    os.environ.get("BRAZEN_VAPOURSYNTH_PYTHON") or ROOT / ".deps/vapoursynth/bin/python"
).absolute()
PLUGIN = built_library("brazen_vapoursynth")
PRELUDE = """
import json, numpy as np, vapoursynth as vs
from vapoursynth_clips import clip_of, core, failure, planes_of
x = np.load("x.npy")
"""
X = np.random.default_rng(0).random((3, 5, 22, 27), np.float32)  # planes, frames, height, width

pytestmark = pytest.mark.skipif(not PLUGIN.exists(), reason="run `make vapoursynth` for the plugin")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Also a folder of plugins that VapourSynth loads by itself."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VAPOURSYNTH_EXTRA_PLUGIN_PATH", str(tmp_path / "plugins"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    paths = [
        ROOT / "python",
        ROOT / "tests",
        os.environ.get("BRAZEN_VSMLRT"),
        os.environ.get("PYTHONPATH"),
    ]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, filter(None, paths))))
    np.save("x.npy", X)
    save_upscaler("model.onnx")
    return tmp_path


def python(*words, device="cpu"):
    if not PYTHON.exists():
        pytest.skip("VapourSynth needs Python 3.12 or later; see BRAZEN_VAPOURSYNTH_PYTHON")
    environment = os.environ | {"BRAZEN_DEVICE": device}
    result = subprocess.run([PYTHON, *words], env=environment, capture_output=True, timeout=600)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def script(source, device="cpu", loads=True):
    """Returns what it has printed as JSON, if anything."""
    load = f"core.std.LoadPlugin({str(PLUGIN)!r})\n" if loads else ""
    return json.loads(python("-c", PRELUDE + load + textwrap.dedent(source), device=device) or "0")


def save_enlarger(path):
    """Repeats each pixel 2x2 times."""
    resize = node("Resize", "input _ scales", "output", mode="nearest")
    ports = [port("input", [1, 3, "height", "width"])], [port("output", None)]
    save_model(path, [resize], *ports, weights={"scales": np.float32([1, 1, 2, 2])})


def expected(x, path="model.onnx"):
    session = onnxruntime.InferenceSession(path)
    frames = [session.run(None, {"input": frame[None]})[0][0] for frame in x.swapaxes(0, 1)]
    return np.stack(frames, 1)


def expected_in_tiles(x, tile, overlap):
    """vs-mlrt's rule for a scale of 2. Pairs are (height, width)."""

    def spans(size, tile, overlap):
        for start in [*range(0, size - tile, tile - 2 * overlap), size - tile]:
            first, end = overlap * (start > 0), 2 * tile - overlap * (start + tile < size)
            yield (
                slice(start, start + tile),
                slice(first, end),
                slice(2 * start + first, 2 * start + end),
            )

    result = np.zeros_like(expected(x))
    for y, y_kept, y_target in spans(x.shape[2], tile[0], overlap[0]):
        for w, w_kept, w_target in spans(x.shape[3], tile[1], overlap[1]):
            result[..., y_target, w_target] = expected(x[..., y, w].copy())[..., y_kept, w_kept]
    return result


def build(*flags):
    words = [BUILD / "trtexec", "--onnx=model.onnx", "--saveEngine=model.engine", "--skipInference"]
    subprocess.run([*words, "--device=cpu", *flags], check=True, capture_output=True)


def test_an_onnx_file_runs_on_padded_rows_with_frames_in_flight(device):
    save_upscaler("映像 é.onnx")
    report = script(
        """
        source = clip_of(x, vs.RGBS, Kept=7)
        clip = core.brazen.Model(source, "映像 é.onnx", num_streams=2, options=["precision=fp32"])
        np.save("y.npy", planes_of(clip))
        print(json.dumps([clip.format.name, clip.get_frame(1).props["Kept"]]))
        """,
        device,
    )
    assert report == ["RGBS", 7]
    np.testing.assert_allclose(np.load("y.npy"), expected(X), atol=1e-5)


def test_an_engine_keeps_its_output_type_and_takes_either_float():
    build("--shapes=input:1x3x22x27", "--inputIOFormats=fp16:chw", "--outputIOFormats=fp16:chw")
    script(
        """
        np.save("half.npy", planes_of(core.brazen.Model(clip_of(x, vs.RGBH), "model.engine")))
        np.save("single.npy", planes_of(core.brazen.Model(clip_of(x, vs.RGBS), "model.engine")))
        """
    )
    for result in np.load("half.npy"), np.load("single.npy"):
        assert result.dtype == np.float16
        np.testing.assert_allclose(result, expected(X), atol=4e-3)


def test_tiles_lie_where_vs_mlrt_puts_them():
    build("--minShapes=input:1x3x0x0", "--maxShapes=input:1x3x12x16")
    script(
        """
        source = clip_of(x, vs.RGBS)
        np.save("pair.npy", planes_of(core.brazen.Model(source, "model.engine", [1, 3], [16, 10])))
        np.save("one.npy", planes_of(core.brazen.Model(source, "model.engine", 2, 12)))
        """
    )
    np.testing.assert_allclose(
        np.load("pair.npy"), expected_in_tiles(X, (10, 16), (3, 1)), atol=1e-5
    )
    np.testing.assert_allclose(np.load("one.npy"), expected(X), atol=1e-5)


def test_the_planes_of_all_clips_are_the_channels_and_any_number_come_back():
    save_upscaler("model.onnx", inputs=4, outputs=2)
    message = script(
        """
        clips = [clip_of(x[1:2], vs.GRAYS), clip_of(x, vs.RGBS)]
        result = core.brazen.Model(clips, "model.onnx", flexible_output_prop="P")
        planes = [result["clip"].std.PropToClip(f"P{n}") for n in range(result["num_planes"])]
        np.save("y.npy", [planes_of(plane)[0] for plane in planes])
        print(json.dumps(failure(core.brazen.Model, clips, "model.onnx")))
        """
    )
    np.testing.assert_allclose(np.load("y.npy"), expected(np.concatenate([X[1:2], X])), atol=5e-3)
    assert "flexible_output_prop" in message


@pytest.mark.parametrize(
    ("format", "height", "tags", "matrix"),
    [
        ("YUV420P8", 24, {}, 6),
        ("YUV420P10", 24, {"_Matrix": 1, "_ChromaLocation": 2}, 1),
        ("YUV422P16", 24, {"_Matrix": 9, "_Range": 1}, 9),
        ("YUV444P8", 360, {"_Matrix": 5}, 1),
    ],
)
def test_yuv_is_converted_as_zimg_converts_it(format, height, tags, matrix, device, stand_in):
    if stand_in and format != "YUV420P8":
        pytest.skip("one format shows that the frames reach the stand-in")
    save_enlarger("model.onnx")
    report = script(
        f"""
        plane, n, y, x = np.mgrid[:3, :3, :{height}, :36]
        waves = .5 + .3 * np.sin(x / 14 + y / 17 + 2 * plane + n)
        tags = {tags}
        kept = dict(range=tags.get("_Range", 0), chromaloc=tags.get("_ChromaLocation", 0))
        to_yuv = lambda clip, matrix: clip.resize.Bicubic(format=vs.{format}, matrix=matrix, **kept)
        source = to_yuv(clip_of(waves, vs.RGBS), tags.get("_Matrix", 6))
        enlarged = source.resize.Bicubic(format=vs.RGBS).resize.Point(72, {2 * height})
        source = source.std.RemoveFrameProps().std.SetFrameProps(Kept=1, **tags)
        clip = core.brazen.Model(source, "model.onnx")
        pairs = zip(planes_of(clip), planes_of(to_yuv(enlarged, {matrix})))
        error = max(np.mean((a - b.astype(float)) ** 2) for a, b in pairs)
        error /= (2 ** clip.format.bits_per_sample - 1) ** 2
        print(json.dumps([clip.format.name, int(clip.get_frame(0).props["_Matrix"]), error]))
        """,
        device,
    )
    assert report[:2] == [format, matrix]
    assert report[2] < 10 ** (-48 / 10)


def test_yuv_goes_through_an_engine_and_tiles_of_it_equal_the_whole():
    build("--shapes=input:1x3x8x8", "--inputIOFormats=fp16:chw")
    script(
        """
        source = clip_of(x, vs.RGBS).resize.Bicubic(64, 48, format=vs.YUV420P8, matrix=1)
        for name, tiles in ("whole", {}), ("tiled", {"tilesize": 32}):
            planes = planes_of(core.brazen.Model(source, "model.engine", **tiles))
            np.save(name, np.concatenate([plane.ravel() for plane in planes]).astype(int))
        """
    )
    assert np.load("whole.npy").size == 5 * 128 * 96 * 3 // 2
    assert np.abs(np.load("whole.npy") - np.load("tiled.npy")).max() <= 1


def test_a_model_over_several_frames_takes_a_clip_of_integers_for_each():
    ports = [port("input", [1, 9, "height", "width"])], [port("output", None)]
    mix = np.kron([0.5, 0.375, 0.125], np.eye(3)).astype(np.float32).reshape(3, 9, 1, 1)
    save_model("model.onnx", [node("Conv", "input mix", "output")], *ports, weights={"mix": mix})
    script(
        """
        source = clip_of((x * 255).round(), vs.RGB24)
        clips = [source[n : n + 3] for n in range(3)]
        np.save("y.npy", planes_of(core.brazen.Model(clips, "model.onnx")))
        """
    )
    codes, result = (X * 255).round(), np.load("y.npy")
    assert result.dtype == np.uint8
    wanted = 0.5 * codes[:, :3] + 0.375 * codes[:, 1:4] + 0.125 * codes[:, 2:]
    np.testing.assert_allclose(result, wanted, atol=0.7)


def test_bad_calls_give_a_cause_and_a_remedy(folder):
    build("--shapes=input:1x3x8x8")
    (folder / "cut.engine").write_bytes((folder / "model.engine").read_bytes()[:-1])
    (folder / "theirs.engine").write_bytes(b"ftrt" + bytes(2000))
    cases = {
        "rgb, 'absent.onnx'": "absent.onnx",
        "rgb, 'model.engine'": "1x3x22x27",
        "rgb, 'cut.engine'": "serialization",
        "rgb, 'theirs.engine'": "serialization",
        "rgb, 'model.onnx', overlap=2": "give tilesize",
        "rgb, 'model.onnx', 4, 8": "overlap cannot be 4",
        "rgb, 'model.onnx', tilesize=[8, 23]": "tilesize cannot be 23",
        "rgb, 'model.onnx', num_streams=-1": "num_streams",
        "rgb, 'model.onnx', device_id=99": "",
        "rgb, 'model.onnx', options='fp16'": "KEY=VALUE",
        "[rgb, rgb], 'model.onnx'": "1x6x22x27",
        "[rgb, rgb[1:]], 'model.onnx'": "clip 1 has 4 frames",
        "[rgb, clip_of(x, vs.RGBH)], 'model.onnx'": "clip 1 is RGBH",
        "[yuv, yuv], 'model.onnx'": "not 2",
        "yuv.std.SetFrameProps(_Matrix=14), 'model.onnx'": "matrix 14",
        "yuv + yuv.std.SetFrameProps(_Matrix=1), 'model.onnx'": "frame 2: its matrix",
    }
    messages = script(
        f"""
        rgb, yuv = clip_of(x, vs.RGBS), core.std.BlankClip(None, 8, 8, vs.YUV420P8, 2)
        call = lambda case: [frame for frame in eval(f"core.brazen.Model({{case}})").frames(1)]
        print(json.dumps([failure(call, case) for case in {list(cases)}]))
        """
    )
    for fragment, message in zip(cases.values(), messages):
        assert message.startswith("brazen.Model: ") and fragment in message and "; " in message


def test_vspipe_writes_the_upscaled_frames(folder):
    save_enlarger("model.onnx")
    (folder / "upscale.vpy").write_text(
        "import brazen\nfrom vapoursynth import core, YUV420P8\n"
        "core.std.LoadPlugin(brazen.vapoursynth_plugin_path())\n"
        "clip = core.std.BlankClip(None, 8, 6, YUV420P8, 3, color=[90, 100, 140])\n"
        "core.brazen.Model(clip, 'model.onnx').set_output()\n"
    )
    python("-m", "vapoursynth", "config")
    stream = python(
        "-c", "import vapoursynth; vapoursynth.vspipe()", "-c", "y4m", "upscale.vpy", "-"
    )
    header, *frames = stream.split(b"FRAME\n")
    assert b" W16 H12 " in header
    assert frames == [bytes([90] * 192 + [100] * 48 + [140] * 48)] * 3


def test_only_the_entry_point_is_exported():
    for plugin in BUILD.glob("libbrazen_vapoursynth*.so"):
        symbols = subprocess.check_output(["nm", "-D", "--defined-only", plugin], text=True)
        assert symbols.split()[2::3] == ["VapourSynthPluginInit2"]


# --- Under vs-mlrt's names ---


def set_up(action):
    python("-m", "brazen.vapoursynth", action, "--plugin-dir", "plugins")


def test_the_setup_gives_what_vs_mlrt_asks_for_and_can_be_undone(folder):
    set_up("install")
    set_up("install")
    report = script(
        """
        import os, subprocess
        for plugin, name in (core.trt, b"trtexec"), (core.trt_rtx, b"tensorrt_rtx"):
            builder = os.path.join(os.path.dirname(plugin.Version()["path"]), b"vsmlrt-cuda", name)
            words = [builder, "--onnx=model.onnx", "--saveEngine=model.engine", "--skipInference"]
            subprocess.run(words, check=True, capture_output=True)
            np.save(name.decode(), planes_of(plugin.Model(clip_of(x, vs.RGBS), "model.engine")))
        version, device = core.trt.Version(), core.trt.DeviceProperties(0)
        texts = [version["path"], version["tensorrt_version"], device["name"]]
        print(json.dumps([text.decode() for text in texts] + [hasattr(core, "brazen")]))
        """,
        loads=False,
    )
    assert Path(report[0]).parent == folder / "plugins"
    assert report[1] == "101699" and report[2] and report[3]
    for name in "trtexec", "tensorrt_rtx":
        np.testing.assert_allclose(np.load(f"{name}.npy"), expected(X), atol=5e-3)
    set_up("uninstall")
    assert not os.listdir("plugins")


def test_a_real_installation_is_set_aside_only_when_asked_and_comes_back(folder, monkeypatch):
    theirs = {"ort": folder / "first/libvsort.so", "trt": folder / "second/libvstrt.so"}
    builder = folder / "first/vsmlrt-cuda/trtexec"
    for path in (*theirs.values(), builder):
        path.parent.mkdir(exist_ok=True)
        path.write_text(path.name)
    monkeypatch.setattr(setup, "loaded_plugins", lambda: theirs)

    def files():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before = files()
    with pytest.raises(setup.SetupError, match="libvstrt.so.*trtexec; add --replace"):
        setup.install(folder / "plugins", with_aliases=True, replace=False)
    assert files() == before
    for _ in range(2):
        setup.install(folder / "plugins", with_aliases=True, replace=True)
    assert builder.resolve() == BUILD / "brazen"
    assert theirs["trt"].resolve() == BUILD / "libbrazen_vapoursynth_trt.so"
    setup.uninstall(folder / "plugins")
    assert files() == before


def test_a_missing_plugin_says_how_to_get_it(folder, monkeypatch):
    assert brazen.vapoursynth_plugin_path() == str(PLUGIN)
    monkeypatch.setattr("brazen._plugins.LIBRARY_PATH", folder / "libbrazen.so")
    with pytest.raises(brazen.FileError, match="make vapoursynth"):
        brazen.vapoursynth_plugin_path()


@pytest.mark.skipif("BRAZEN_VSMLRT" not in os.environ, reason="BRAZEN_VSMLRT names no vsmlrt.py")
@pytest.mark.parametrize("backend", ["TRT", "TRT_RTX"])
def test_vs_mlrts_own_script(backend):
    set_up("install")
    script(
        f"""
        import vsmlrt
        def save(name, *tiles, **options):
            backend = vsmlrt.Backend.{backend}(**options)
            clip = vsmlrt.inference(clip_of(x, vs.RGBS), "model.onnx", *tiles, backend=backend)
            np.save(name, planes_of(clip))
        save("static")
        save("dynamic", static_shape=False, opt_shapes=(16, 16), max_shapes=(64, 64), num_streams=2)
        save("tiled", (1, 3), (16, 10), verbose=True, workspace=1 << 30)
        """,
        loads=False,
    )
    np.testing.assert_allclose(np.load("static.npy"), expected(X), atol=5e-3)
    np.testing.assert_allclose(np.load("dynamic.npy"), expected(X), atol=5e-3)
    np.testing.assert_allclose(
        np.load("tiled.npy"), expected_in_tiles(X, (10, 16), (3, 1)), atol=5e-3
    )


@pytest.mark.faults(slow=True)
@pytest.mark.parametrize("format", ["vs.RGBS", "vs.YUV420P8, matrix=1"])
def test_any_allocation_may_fail(format, monkeypatch):
    monkeypatch.setenv("BRAZEN_BUILD", str(BUILD))
    surfaced = script(
        f"""
        import injection
        options = ["device=cpu", "threads=1"]
        source = clip_of(x[:, :1, :, :26], vs.RGBS).resize.Point(format={format})

        def scenario(attempt):
            clip = attempt(core.brazen.Model, source, "model.onnx", options=options)
            return [np.array(plane) for plane in attempt(clip.get_frame, 0)]

        def check(attempt):
            assert all(map(np.array_equal, scenario(attempt), right))

        injection.watch(injection.environment.built_library("brazen_vapoursynth"))
        right = scenario(lambda function, *arguments, **keywords: function(*arguments, **keywords))
        print(injection.exhaust(injection.MEMORY, check))
        """
    )
    assert surfaced > 0
