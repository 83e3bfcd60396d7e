"""The processes that bench/gpu.py starts: brazen's command, and PyTorch in each of its modes."""

import multiprocessing
import os
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

import harness

PROCESSES = multiprocessing.get_context("spawn")

VARIANTS = {
    "best": [],
    "own": ["--no-vendor-libraries"],
    "rtx": ["--no-vendor-libraries", "--kernels", "rtx"],
}


class Brazen:
    """The command in one of the VARIANTS, on a folder's model and input, with its own cache."""

    def __init__(self, folder: Path, variant: str, cache: str = "timed", **variables: str) -> None:
        self.folder, self.own_folder = folder, folder / f"{variant}-{cache}"
        self.arguments = [str(folder / "model.onnx"), "--input", f"input={folder / 'input.npy'}"]
        self.arguments += ["--device", "cuda", "--fp16", "--io-type", "fp16", *VARIANTS[variant]]
        self.variables = os.environ | variables | {"BRAZEN_CACHE_DIR": str(self.own_folder)}

    def bench(self, seconds: float) -> Any:
        return harness.bench(*self.arguments, "--profile", "--seconds", seconds, env=self.variables)

    def error(self) -> float:
        """Of the plan that was timed, whose tactics are in the cache."""
        harness.call("run", *self.arguments, "--output-dir", self.own_folder, env=self.variables)
        output = np.load(self.own_folder / "output_0.npy")
        return harness.relative_error(output, np.load(self.folder / "expected.npy"))


def export(name: str, folder: Path, x: Any, variants: list[str]) -> None:
    """Leaves the model and its input in the folder, and its kernels in NVRTC's own cache."""
    import workloads

    workloads.export(name, folder / "model.onnx")
    np.save(folder / "input.npy", x.cpu().contiguous().numpy())
    for variant in variants:
        if variant != "own":
            Brazen(folder, variant, cache="rehearsal").bench(0.001)


def refer(name: str, folder: Path, model: Any, x: Any, turn: Any) -> dict[str, Any]:
    """Leaves the float32 result in the folder, and returns what else there is to know."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    import workloads

    wide = workloads.WORKLOADS[name].model().cuda()
    torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.benchmark = False
    with turn, torch.no_grad():
        with FlopCounterMode(display=False) as counter:
            expected = wide(x.float() if x.is_floating_point() else x).contiguous().cpu().numpy()
        narrow = model(x).cpu().numpy()
    np.save(folder / "expected.npy", expected)
    return {
        "gflop": counter.get_total_flops() / 1e9,
        "peer_error": harness.relative_error(narrow, expected),
        "peer_version": str(torch.__version__),
    }


def serve(name: str, mode: str, folder: Path, variants: list[str], turn: Any, pipe: Any) -> None:
    """Prepares, says so, and then times its mode for as long as it is told to."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "4" if mode == "max-autotune" else "1"
    import torch

    import peer
    import workloads

    torch.set_num_threads(2)
    workload = workloads.WORKLOADS[name]
    model, x = peer.in_half(workload.model(), workload.example())
    replay = peer.Replay(model, x, mode, turn)
    facts = {}
    if mode == "eager":
        facts = refer(name, folder, model, x, turn)
        export(name, folder, x, variants)
    torch.cuda.empty_cache()
    pipe.send(facts)
    pipe.send(replay.time_ms(pipe.recv()))


class Peer:
    """PyTorch on one network in one mode. The eager one also makes the files that brazen needs."""

    def __init__(self, name: str, mode: str, folder: Path, variants: list[str], turn: Any) -> None:
        self.pipe: Connection
        self.pipe, far_end = PROCESSES.Pipe()
        arguments = (name, mode, folder, variants, turn, far_end)
        self.process = PROCESSES.Process(target=serve, args=arguments)
        self.process.start()
        far_end.close()

    def facts(self, patience: float | None) -> Any:
        """None if it has failed, or is not ready within so many seconds."""
        try:
            return self.pipe.recv() if self.pipe.poll(patience) else None
        except EOFError:
            return None

    def time_ms(self, seconds: float) -> float:
        self.pipe.send(seconds)
        return float(self.pipe.recv())

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
