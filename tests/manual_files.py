"""Small stand-ins for the files that the manual's examples name."""

import shutil
import subprocess

import numpy as np
from PIL import Image

import brazen
from checkpoints import convert, random_weights, save_checkpoint, spell_by_letters
from command_line import port, save_model
from environment import BUILD, ROOT
from provider import release_of_onnxruntime
from support import node, noise


def save_upscaler(path):
    nodes = [
        node("Conv", "input conv.weight", "planes", name="conv", pads=[1] * 4),
        node("DepthToSpace", "planes", "output", name="shuffle", blocksize=2),
    ]
    inputs = [port("input", [1, 3, "height", "width"])]
    outputs = [port("output", [1, 3, "2*height", "2*width"])]
    save_model(path, nodes, inputs, outputs, weights={"conv.weight": noise(12, 3, 3, 3) / 5})


def save_encoder(path):
    nodes = [
        node("MatMul", "input dense", "hidden", name="/encoder/MatMul"),
        node("MatMul", "hidden pooler", "output", name="/pooler/MatMul"),
    ]
    weights = {"dense": noise(128, 128), "pooler": noise(128, 128, seed=1)}
    save_model(path, nodes, [port("input", [1, 128])], [port("output", [1, 128])], weights=weights)


def save_pictures(folder):
    with Image.open(ROOT / "examples/demo.png") as demo:
        picture = demo.convert("RGB").resize((64, 64))
    for name in ("in.png", "small.jpg", "photo.jpg", "frames/1.png", "frames/2.png"):
        (folder / name).parent.mkdir(exist_ok=True)
        picture.save(folder / name)
    planes = np.float32(picture).transpose(2, 0, 1)[None] / 255
    for name in ("picture.npy", "samples/1.npy"):
        (folder / name).parent.mkdir(exist_ok=True)
        np.save(folder / name, planes)


def save_video(path):
    sources = ["-f", "lavfi", "-i", "testsrc=size=64x48", "-f", "lavfi", "-i", "sine"]
    words = ["ffmpeg", "-v", "error", *sources, "-t", "0.2", "-pix_fmt", "yuv420p", path]
    subprocess.run(words, stdin=subprocess.DEVNULL, check=True)


def save_language_models(folder):
    checkpoint = save_checkpoint(
        folder / "Phi-4-mini-instruct",
        random_weights(),
        max_position_embeddings=512,
        architectures=["LlamaForCausalLM"],
    )
    spell_by_letters(checkpoint)
    convert(checkpoint, "int4", "cuda", "phi4-int4")


def save_all(folder):
    """The folder also has what the examples use of a built checkout."""
    for name in ("examples", "include", "cli/upscaler"):
        shutil.copytree(ROOT / name, folder / name)
    (folder / "build").symlink_to(BUILD)
    save_upscaler(folder / "model.onnx")
    brazen.build_engine(folder / "model.onnx", folder / "model.engine", device="cpu")
    save_encoder(folder / "bert.onnx")
    save_pictures(folder)
    save_video(folder / "in.mkv")
    save_language_models(folder)
    release_of_onnxruntime(folder / "onnxruntime")
