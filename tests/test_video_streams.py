"""y4m streams, video files and folders through `brazen upscale`, and the ways that they end."""

import os
import pty
import re
import resource
import select
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import videos
from command_line import call, refuse, succeed
from environment import BUILD, ROOT
from videos import decode, distance, encode, ffmpeg, needs_ffmpeg, noise_frames, probe, upscale

FRAMES = noise_frames(40, 12, 8, "mono")
STREAM = encode(FRAMES, "mono")
HEADER, FRAME = STREAM[: STREAM.index(b"FRAME")], STREAM[-6 - 12 * 8 :]
MATROSKA = b"\x1aE\xdf\xa3"


@pytest.fixture
def identity(tmp_path):
    return videos.save_identity(tmp_path / "identity.onnx", channels=1)


def start(*words, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [BUILD / "brazen", "upscale", "--device", "cpu", *words]
    return subprocess.Popen(command, bufsize=0, **{**pipes, **options})


def failure(result):
    assert result.returncode == 1
    line = result.stderr.decode().splitlines()[-1]
    assert re.match("brazen: error: .*; ", line)
    return line


# --- y4m ---


@pytest.mark.parametrize("streams", [1, 4])
def test_keeps_the_frames_in_order(identity, device, streams):
    video = upscale(STREAM, identity, "--streams", streams, device=device)
    assert distance(video.frames, FRAMES) == 0
    assert re.search(r"brazen: 40 frames, [\d.]+ fps", video.said)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("C420 W4 H2 F30000:1001 Ip A0:0 XLENGTH=1", "F30000:1001 Ip A0:0 C420jpeg"),
        ("H2  W4 A32:27 F25:1 XYSCSS=420JPEG", "F25:1 Ip A32:27 C420jpeg"),
    ],
)
def test_reads_tags_in_any_order(identity, tags, expected):
    video = upscale(f"YUV4MPEG2 {tags}\nFRAME Ip Xnote\n".encode() + bytes([99] * 12), identity)
    assert video.tags == f"W4 H2 {expected} XCOLORRANGE=LIMITED".split()
    assert (video.frames[0][0] == 99).all()


@pytest.mark.parametrize("fields", ["It", "Ib", "Im"])
def test_warns_of_interlacing(identity, fields):
    assert "interlaced" in upscale(encode(FRAMES[:1], "mono", fields), identity).said


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (b"W4 H4", "does not end"),
        (b"W4 H4 " + b"X" * 5000 + b"\n", "does not end"),
        (b"W4\n", "4x0"),
        (b"W-4 H4\n", "'W-4'"),
        (b"W99999999999999999999 H4\n", "damaged"),
        (b"W100000 H4\n", "100000x4"),
        (b"W4 H4 F25\n", "'F25'"),
        (b"W4 H4 C444alpha\n", "'444alpha'"),
        (b"W4 H4 C420p17\n", "'420p17'"),
        (b"W4 H4 Cmono\n", "no frames"),
        (b"W4 H4 Cmono\nFRAMF\n", "FRAME"),
    ],
    ids=range(11),
)
def test_refuses_a_bad_stream_and_keeps_the_old_output(tmp_path, identity, header, cause):
    output = tmp_path / "out.y4m"
    output.write_bytes(b"old")
    assert cause in refuse(
        "upscale", "--model", identity, "-", output, input=b"YUV4MPEG2 " + header
    )
    assert output.read_bytes() == b"old"


def test_does_not_overwrite_its_source(tmp_path):
    path = tmp_path / "video.y4m"
    path.write_bytes(STREAM)
    assert "overwrite" in refuse("upscale", path, path)
    assert "cannot hold a video" in refuse("upscale", path, tmp_path / "out.png")
    assert path.read_bytes() == STREAM
    (path := tmp_path / "video.mkv").write_bytes(MATROSKA)
    assert "overwrite" in refuse("upscale", path, path)


def test_a_container_in_a_pipe_is_refused_with_the_way_round(tmp_path):
    assert "yuv4mpegpipe" in failure(call("upscale", "-", tmp_path / "out.mkv", input=MATROSKA))


# --- Endings ---


@pytest.mark.parametrize("missing", [1, 96, 99])
def test_a_cut_off_frame_leaves_those_before_it(identity, missing):
    result = call("upscale", "--model", identity, "--streams", 3, "-", "-", input=STREAM[:-missing])
    assert "frame 40: it is cut off" in failure(result)
    assert distance(decode(result.stdout).frames, FRAMES[:-1]) == 0


def test_a_broken_pipe_ends_it_though_the_input_stays_open(identity):
    with start("--model", identity, "-", "-") as process:
        process.stdout.close()
        process.stdin.write(HEADER + FRAME)
        assert process.wait(60) == 1
        assert b"the pipe was closed" in process.stderr.read()


def test_a_full_disk_leaves_whole_frames(tmp_path, identity):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    output = tmp_path / "out.y4m"
    result = call("upscale", "--model", identity, "-", output, input=STREAM, preexec_fn=limit)
    assert "larger than allowed" in failure(result)
    assert distance(decode(output.read_bytes()).frames, FRAMES[:9]) == 0


def read_exactly(pipe, size):
    data = b""
    while len(data) < size:
        data += (more := pipe.read(size - len(data)))
        assert more
    return data


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_whole_frames(identity, number):
    with start("--model", identity, "-", "-") as process:
        process.stdin.write(STREAM[:-50])
        written = process.stdout.readline() + read_exactly(process.stdout, 39 * len(FRAME))
        process.send_signal(number)
        assert process.wait(60) == 1
        assert distance(decode(written + process.stdout.read()).frames, FRAMES[:39]) == 0
        assert b"interrupted" in process.stderr.read()


def test_progress_gives_the_time_left_on_a_terminal(identity):
    screen, terminal = pty.openpty()
    with start("--model", identity, "-", "-", stderr=terminal) as process:
        process.stdin.write(HEADER[:-1] + b" XLENGTH=999999\n" + FRAME)
        while not select.select([screen], [], [], 0.1)[0]:
            process.stdin.write(FRAME)
        shown = b""
        while b"\r" not in shown:
            shown += os.read(screen, 1000)
    os.close(screen)
    os.close(terminal)
    assert re.match(rb"brazen: \d+ of 999999 frames, [\d.]+ fps, \d+:\d\d:\d\d left", shown)


def test_memory_stays_flat(identity):
    def resident():
        return int(
            re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]
        )

    quarantine = {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=0"}
    with start("--model", identity, "-", "-", env=os.environ | quarantine) as process:
        process.stdin.write(HEADER + FRAME)
        process.stdout.readline()
        sizes = []
        for _ in range(20):
            process.stdin.write(FRAME * 500)
            read_exactly(process.stdout, 500 * len(FRAME))
            sizes.append(resident())
    assert sizes[-1] - sizes[1] < 256


# --- Files, through ffmpeg ---

LOSSLESS = ["--encode", "-c:v ffv1"]
PATTERN = ["-f", "lavfi", "-i", "testsrc2=size=64x48:rate=24000/1001:duration=0.5"]
TONE = ["-f", "lavfi", "-i", "sine=duration=0.7"]


def packets_of(report, kind, key="pts_time"):
    return sorted(float(each[key]) for each in report["packets"] if each["codec_type"] == kind)


def mean_colour(path):
    rgb = ffmpeg("-i", path, "-pix_fmt", "rgb24", "-f", "rawvideo", "-")
    return np.frombuffer(rgb, np.uint8).reshape(-1, 3).mean(0)


def stream_of(report, kind):
    (stream,) = (each for each in report["streams"] if each["codec_type"] == kind)
    return stream


@pytest.fixture
def doubler(tmp_path):
    return videos.save_repeater(tmp_path / "doubler.onnx")


@needs_ffmpeg
@pytest.mark.parametrize(("suffix", "subtitles"), [(".mkv", "subrip"), (".mp4", "mov_text")])
def test_keeps_audio_subtitles_timing_and_tags(tmp_path, doubler, suffix, subtitles):
    (tmp_path / "words.srt").write_text("1\n00:00:00,100 --> 00:00:00,400\nHello\n")
    tags = {"color_space": "bt2020nc", "color_primaries": "bt2020", "color_transfer": "smpte2084"}
    tags |= {"color_range": "pc", "chroma_location": "topleft", "pix_fmt": "yuv420p10le"}
    options = ["-colorspace", "-color_primaries", "-color_trc", "-color_range"]
    options += ["-chroma_sample_location", "-pix_fmt"]
    words = [word for pair in zip(options, tags.values(), strict=True) for word in pair]
    name = "-a:b $(touch c) 'd'.mkv"  # an option, a protocol and a command
    frames = "setsar=4/3,setparams=color_primaries=bt2020:color_trc=smpte2084"
    words += ["-vf", frames, "-c:a", "ac3", "-c:s", "srt", "-metadata", "title=Tone"]
    ffmpeg(*PATTERN, *TONE, "-i", tmp_path / "words.srt", *words, f"file:{tmp_path / name}")
    succeed("upscale", "--model", doubler, "--", name, f"-x:y{suffix}", cwd=tmp_path)

    source, result = probe(tmp_path / name), probe(tmp_path / f"-x:y{suffix}")
    kept = {**tags, "width": 128, "sample_aspect_ratio": "4:3"}
    assert {key: stream_of(result, "video").get(key) for key in kept} == kept
    for kind in ("video", "audio"):
        np.testing.assert_allclose(packets_of(result, kind), packets_of(source, kind), atol=0.002)
    assert packets_of(result, "audio", "size") == packets_of(source, "audio", "size")
    assert stream_of(result, "subtitle")["codec_name"] == subtitles
    assert result["streams"][0]["codec_type"] == "video"
    assert result["format"]["tags"]["title"] == "Tone"
    assert len(list(tmp_path.iterdir())) == 4


@needs_ffmpeg
@pytest.mark.parametrize("pixels", ["yuv420p", "yuv422p10le"])
def test_keeps_uneven_times_and_every_sample(tmp_path, doubler, pixels):
    source, result = tmp_path / "in.mkv", tmp_path / "out.mkv"
    times = ["-vf", "settb=1/1000,setpts=200+N*30+N*N*3", "-enc_time_base:v", "1/1000"]
    codecs = ["-fps_mode", "passthrough", "-pix_fmt", pixels, "-c:v", "ffv1", "-c:a", "flac"]
    ffmpeg(*PATTERN, *TONE, *times, *codecs, source)
    succeed("upscale", "--model", doubler, *LOSSLESS, source, result)
    assert packets_of(probe(result), "video") == packets_of(probe(source), "video")

    y4m = ["-fps_mode", "passthrough", "-strict", "-1", "-f", "yuv4mpegpipe", "-"]
    before, after = (ffmpeg("-r", 25, "-i", path, *y4m) for path in (source, result))
    siting = stream_of(probe(source), "video").get("chroma_location", "left")
    assert distance(decode(after).frames, upscale(before, doubler, "--siting", siting).frames) == 0


@needs_ffmpeg
@pytest.mark.parametrize(("name", "codec"), [("in.avi", "png"), ("in.h264", "libx264")])
def test_decodes_rgb_and_streams_without_times(tmp_path, doubler, name, codec):
    ffmpeg("-f", "lavfi", "-i", "color=0xCC7326:size=32x24,format=rgb24", "-frames", 5,
           "-c:v", codec, tmp_path / name)  # fmt: skip
    succeed("upscale", "--model", doubler, *LOSSLESS, tmp_path / name, tmp_path / "out.mkv")
    rgb = ffmpeg("-i", tmp_path / "out.mkv", "-pix_fmt", "rgb24", "-f", "rawvideo", "-")
    colours = np.frombuffer(rgb, np.uint8).reshape(5, 48, 64, 3).astype(int)
    assert np.abs(colours - [0xCC, 0x73, 0x26]).max() <= 3


@needs_ffmpeg
def test_a_recording_that_starts_between_key_frames_stays_in_step(tmp_path, doubler):
    whole = ffmpeg(*PATTERN, *TONE, "-c:v", "libx264", "-g", 6, "-bf", 0, "-f", "mpegts", "-")
    source, result = tmp_path / "in.ts", tmp_path / "out.mkv"
    source.write_bytes(whole[188 * 5 :])  # within the first frame
    succeed("upscale", "--model", doubler, *LOSSLESS, source, result)
    before, after = probe(source), probe(result)
    start = float(before["format"]["start_time"])
    decodable = np.array(packets_of(before, "video")[-6:])
    np.testing.assert_allclose(packets_of(after, "video"), decodable - start, atol=0.002)


@needs_ffmpeg
def test_sound_that_starts_late_stays_late(tmp_path, doubler):
    source, result = tmp_path / "in.ts", tmp_path / "out.mkv"
    ffmpeg(*PATTERN, "-itsoffset", 0.3, *TONE, source)
    succeed("upscale", "--model", doubler, *LOSSLESS, source, result)
    before, after = (
        packets_of(report, "audio")[0] - packets_of(report, "video")[0]
        for report in (probe(source), probe(result))
    )
    assert after == pytest.approx(before, abs=0.002)


@needs_ffmpeg
@pytest.mark.parametrize(("name", "counts"), [("out.mkv", [24]), ("out.y4m", [23, 24])])
def test_a_video_that_changes_its_size_keeps_its_length(tmp_path, doubler, name, counts):
    """At a constant rate, ffmpeg may drop the frame that it holds when the size changes."""
    codec = ["-c:v", "libx264", "-bf", 0, "-f", "mpegts"]
    later = ["-s", "80x60", "-output_ts_offset", 0.5005]
    source = tmp_path / "in.ts"
    source.write_bytes(ffmpeg(*PATTERN, *codec, "-") + ffmpeg(*PATTERN, *codec, *later, "-"))
    succeed("upscale", "--model", doubler, source, tmp_path / name)
    assert len(packets_of(probe(tmp_path / name), "video")) in counts


@needs_ffmpeg
def test_interpolated_frames_fall_between_uneven_times(tmp_path):
    source, result = tmp_path / "in.mkv", tmp_path / "out.mkv"
    times = ["-vf", "settb=1/1000,setpts=N*30+N*N*2", "-enc_time_base:v", "1/1000"]
    ffmpeg(*PATTERN, *times, "-fps_mode", "passthrough", "-pix_fmt", "gray", "-c:v", "ffv1", source)
    model = videos.save_mixer(tmp_path / "first.onnx", np.eye(3, 7))
    succeed("upscale", "--model", model, *LOSSLESS, source, result)
    before, after = (packets_of(probe(path), "video") for path in (source, result))
    assert len(after) == 2 * len(before)
    np.testing.assert_allclose(after[:-1], np.interp(np.arange(23) / 2, np.arange(12), before))


@needs_ffmpeg
def test_ctrl_c_leaves_a_file_that_plays(tmp_path, identity):
    """A terminal interrupts the whole process group."""
    frame = b"FRAME\n" + bytes([99] * 512 * 512)
    words = ["--model", identity, "-", tmp_path / "out.mp4"]
    with start(*words, start_new_session=True) as process:
        process.stdin.write(b"YUV4MPEG2 W512 H512 F25:1 Cmono\n" + frame * 24)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 1
        (count,) = re.findall(rb"(\d+) frames", process.stderr.read())[-1:]
    assert len(packets_of(probe(tmp_path / "out.mp4"), "video")) == int(count) > 0


@needs_ffmpeg
def test_quotes_ffmpeg_and_keeps_the_old_output(tmp_path, identity):
    (output := tmp_path / "out.mkv").write_bytes(b"old")
    words = ["upscale", "--model", identity, "--encode", "-c:v absent", "-", output]
    assert "Unknown encoder 'absent'" in failure(call(*words, input=STREAM))
    (tmp_path / "words.mkv").write_text("These are no frames.")
    assert "words.mkv: ffprobe failed" in refuse("upscale", tmp_path / "words.mkv", output)
    assert output.read_bytes() == b"old"
    assert len(list(tmp_path.iterdir())) == 3


def test_says_when_ffmpeg_is_missing(tmp_path):
    (tmp_path / "in.mkv").write_bytes(MATROSKA)
    message = refuse("upscale", tmp_path / "in.mkv", "-", variables={"PATH": str(tmp_path)})
    assert "need ffmpeg" in message


@needs_ffmpeg
def test_the_recipes_in_the_manual_work(tmp_path):
    flat = ["-vf", "drawbox=color=0xCC7326:thickness=fill,setparams=colorspace=bt709"]
    ffmpeg(*PATTERN, *TONE, *flat, "-pix_fmt", "yuv420p", tmp_path / "in.mkv")
    colour = mean_colour(tmp_path / "in.mkv")
    videos.save_repeater(tmp_path / "model.onnx")
    (tmp_path / "frames").mkdir()
    Image.new("RGB", (4, 4)).save(tmp_path / "frames" / "1.png")
    variables = {"PATH": f"{BUILD}{os.pathsep}{os.environ['PATH']}", "BRAZEN_DEVICE": "cpu"}
    recipes = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "video.md").read_text(), re.DOTALL)
    recipes = [recipe for recipe in recipes if "out.mkv" in recipe and "vspipe" not in recipe]
    assert len(recipes) >= 3
    for recipe in recipes:
        shell = ["bash", "-e", "-o", "pipefail", "-c", recipe]
        subprocess.run(
            shell, cwd=tmp_path, env=os.environ | variables, stdin=subprocess.DEVNULL, check=True
        )
        report = probe(tmp_path / "out.mkv")
        assert (stream_of(report, "video")["width"], len(packets_of(report, "video"))) == (128, 12)
        assert packets_of(report, "audio")
        assert np.abs(mean_colour(tmp_path / "out.mkv") - colour).max() <= 3
        (tmp_path / "out.mkv").unlink()


# --- Folders ---


def test_upscales_each_picture_in_a_folder(tmp_path, doubler):
    source, result = tmp_path / "in", tmp_path / "deep" / "out"
    source.mkdir()
    shapes = {"a.png": (5, 7, 3), "b.png": (5, 7, 3), "c.PNG": (9, 4, 3), "e.png": (9, 4)}
    random = np.random.default_rng(0)
    pictures = {name: random.integers(0, 256, shape, np.uint8) for name, shape in shapes.items()}
    for name, pixels in pictures.items():
        Image.fromarray(pixels).save(source / name)
    (source / "notes.txt").write_text("no picture")
    assert b"4 pictures" in call("upscale", "--model", doubler, source, result).stderr

    (source / "d.png").write_text("no picture")
    (result / "e.png").unlink()
    outcome = call("upscale", "--model", doubler, source, result)
    assert "1 of 5 pictures" in failure(outcome)
    assert b"d.png" in outcome.stderr
    assert {path.name for path in result.iterdir()} == set(pictures)
    for name, pixels in pictures.items():
        np.testing.assert_array_equal(Image.open(result / name), pixels.repeat(2, 0).repeat(2, 1))
    assert "another folder" in refuse("upscale", source, source)
    assert "no PNG or JPEG" in refuse("upscale", tmp_path, result)
