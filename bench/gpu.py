"""Times brazen and PyTorch on the same GPU, one after the other, and checks brazen's output.

    python bench/gpu.py [NAME[:MODE,...] ...] [--json FILE]

All the networks are exported and compiled side by side before anything is timed. It prints a
Markdown table, and exits 1 if a network fails or an output is further from fp32 than twice
PyTorch's own. bench/chart.py draws the JSON.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import harness
from gpu_workers import PROCESSES, VARIANTS, Brazen, Peer

# What an H100 80GB HBM3 sustains.
TERAFLOPS, GIGABYTES_PER_SECOND = 665, 2980

# PyTorch's modes besides eager, for each network. On the deepest, max-autotune takes minutes.
BOTH, QUICK = "compile,max-autotune", "compile"
NETWORKS = {
    "compact-1080p": BOTH,
    "span-1080p": BOTH,
    "esrgan-480p": QUICK,
    "fiveconv-b8": BOTH,
    "resnet50-b1": QUICK,
    "resnet101v2-b8": QUICK,
    "vit-b8": BOTH,
    "bert-b1": BOTH,
    "bert-b32": BOTH,
    "swinir-256": QUICK,
    "flow-1088": QUICK,
    "detector-b8": QUICK,
    "convnext-b8": QUICK,
}

# A column is left blank where a row lacks what it needs.
COLUMNS: dict[str, Callable[[Any], str]] = {
    "Network": lambda row: f"`{row['name']}`",
    "ms": lambda row: f"{row['best']['ms']:.3g}",
    "PyTorch, ms": lambda row: f"{row['peer_ms']:.3g}",
    "Its mode": lambda row: min(row["peer_modes"], key=row["peer_modes"].get),
    "Times PyTorch": lambda row: f"{row['peer_ms'] / row['best']['ms']:.2f}",
    "Floor, ms": lambda row: f"{row['gflop'] / TERAFLOPS:.3g}",
    "Kernels' floors, ms": lambda row: f"{row['best']['kernel_floors_ms']:.3g}",
    "No vendor library, ms": lambda row: f"{row['own']['ms']:.3g}",
    "RTX family, ms": lambda row: f"{row['rtx']['ms']:.3g}",
    "Over the best": lambda row: f"{row['rtx']['ms'] / row['best']['ms']:.2f}",
    "Error": lambda row: f"{worst_error(row):.1e}",
    "PyTorch's error": lambda row: f"{row['peer_error']:.1e}",
    "Activations, MB": lambda row: f"{row['best']['scratch_bytes'] / 1e6:.0f}",
    "Over what is live": lambda row: (
        f"{row['best']['scratch_bytes'] / row['best']['live_bytes']:.2f}"
    ),
    "Cold start, s": lambda row: f"{row['cold_start_seconds']:.2f}",
    "Warm start, s": lambda row: f"{row['warm_start_seconds']:.2f}",
}


@dataclass
class Network:
    name: str
    folder: Path
    peers: dict[str, Peer]  # by mode
    facts: dict[str, Any] = field(default_factory=dict)


def worst_error(row: Any) -> float:
    return float(max(row[variant]["error"] for variant in VARIANTS if variant in row))


def floor_ms(kernel: Any) -> float:
    """The time of its arithmetic or of its traffic with memory, whichever is longer."""
    share = max(kernel["tflops"] / TERAFLOPS, kernel["gb_per_s"] / GIGABYTES_PER_SECOND)
    return float(kernel["ms"] * share)


def summary(report: Any) -> dict[str, Any]:
    kept = ["device_name", "device_memory_bytes", "scratch_bytes", "live_bytes"]
    return {key: report[key] for key in kept} | {
        "ms": report["median_ms"],
        "kernel_floors_ms": sum(map(floor_ms, report["kernels"])),
        "kernels": [[each["tactic"], each["ms"], floor_ms(each)] for each in report["kernels"]],
    }


def measure(network: Network, options: argparse.Namespace) -> dict[str, Any]:
    modes = {mode: peer.time_ms(options.seconds) for mode, peer in network.peers.items()}
    for peer in network.peers.values():
        peer.stop()
    row: dict[str, Any] = {
        "name": network.name,
        "peer_ms": min(modes.values()),
        "peer_modes": modes,
    }
    row |= network.facts
    timed = {}
    for variant in ["best", *options.variants]:
        if variant == "own" and not any("cublas" in each[0] for each in row["best"]["kernels"]):
            row["own"] = row["best"]
            continue
        timed[variant] = Brazen(network.folder, variant)
        row[variant] = summary(timed[variant].bench(options.seconds))
    with ThreadPoolExecutor() as pool:
        for variant, error in zip(timed, pool.map(Brazen.error, timed.values()), strict=True):
            row[variant]["error"] = error
    if network.name in options.starts:
        brazen = Brazen(network.folder, "best", cache="cold", CUDA_CACHE_DISABLE="1")
        row["cold_start_seconds"] = harness.start_seconds(brazen.bench(0.001))
        row["warm_start_seconds"] = harness.start_seconds(brazen.bench(0.001))
    return row


def prepare(options: argparse.Namespace, stack: ExitStack) -> list[Network]:
    """Leaves out the modes that fail or are late, and says so."""
    root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    turn, networks = PROCESSES.RLock(), []
    deadline = time.monotonic() + options.patience
    for name, modes in options.networks:
        (folder := root / name).mkdir()
        networks.append(Network(name, folder, {}))
        for mode in dict.fromkeys(["eager", *modes]):
            peer = Peer(name, mode, folder, ["best", *options.variants], turn)
            stack.callback(peer.stop)
            networks[-1].peers[mode] = peer
    for network in networks:
        network.facts = network.peers["eager"].facts(None) or {}
    late = []
    for network in networks:
        for mode, peer in list(network.peers.items())[1:]:
            if peer.facts(max(deadline - time.monotonic(), 0)) is None:
                print(f"{network.name}: PyTorch's {mode} is not ready; left out", file=sys.stderr)
                late.append(network.peers.pop(mode))
    for peer in late:
        peer.stop()
    return networks


def cells(row: Any) -> Iterator[str]:
    for column in COLUMNS.values():
        try:
            yield column(row)
        except KeyError:
            yield ""


def network_and_modes(text: str) -> tuple[str, list[str]]:
    name, _, chosen = text.partition(":")
    modes = (chosen or NETWORKS.get(name, "")).split(",")
    if name not in NETWORKS or not set(modes) <= {"eager", *BOTH.split(",")}:
        raise argparse.ArgumentTypeError(
            f"'{text}' is unknown; give one of {', '.join(NETWORKS)}, with any of eager,{BOTH}"
        )
    return name, modes


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    everything = list(map(network_and_modes, NETWORKS))
    parser.add_argument("networks", nargs="*", type=network_and_modes, default=everything)
    parser.add_argument("--variants", nargs="*", choices=["own", "rtx"], default=["own", "rtx"])
    parser.add_argument("--starts", nargs="*", default=[], help="networks whose starts to time")
    parser.add_argument("--seconds", type=float, default=1.0, help="of each timing")
    parser.add_argument("--patience", type=float, default=600, help="seconds for torch.compile")
    parser.add_argument("--json", type=Path, help="a file that is rewritten after each row")
    return parser.parse_args()


def main() -> int:
    options, rows, began = parse_options(), [], time.monotonic()
    with ExitStack() as stack:
        networks = prepare(options, stack)
        print(f"prepared in {time.monotonic() - began:.0f} s", file=sys.stderr)
        harness.heading(*COLUMNS)
        for network in networks:
            try:
                rows.append(measure(network, options))
            except (subprocess.CalledProcessError, EOFError, BrokenPipeError) as failure:
                print(f"{network.name} failed: {failure!r}", file=sys.stderr)
                continue
            harness.row(*cells(rows[-1]))
            if options.json:
                options.json.write_text(json.dumps(rows) + "\n")
    are_right = [worst_error(row) <= 2 * row["peer_error"] for row in rows]
    return 0 if len(rows) == len(networks) and all(are_right) else 1


if __name__ == "__main__":
    sys.exit(main())
