"""Times generation at Phi-4-mini's size, end to end through `brazen.genai`.

    python bench/generate.py [--form cuda|NvTensorRtRtx|cpu] [--shared] [--kernels rtx] [--peer]
    python bench/generate.py --model FOLDER [--only decode batch ...] [--device cpu]

It writes a model of random weights unless it is given one, and prints a row of a Markdown table for
each measurement. Rates are those of whole calls from Python, after a few that are not timed.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import host
import random_decoder
from brazen import genai

SHORT, LONG, PREFILL, WARM_UP = 512, 16384, 2048, 4


class Bench:
    def __init__(self, folder: Path, tokens: int, **settings: str) -> None:
        self.tokens = tokens
        self.free_at_first = 0.0
        if settings["device"] != "cpu":
            host.start_gpu()
            self.free_at_first = host.free_gpu_megabytes()
        config = genai.Config(folder)
        config.overlay('{"model": {"eos_token_id": []}, "search": {"do_sample": false}}')
        for key, value in settings.items():
            config.set_provider_option("brazen", key, value)
        self.model = genai.Model(config)

    def prompt(self, length: int, batch: int = 1) -> np.ndarray:
        return np.random.default_rng(0).integers(1, 30000, (batch, length))

    def start(self, context: int, batch: int = 1, **search: float) -> genai.Generator:
        params = genai.GeneratorParams(self.model)
        params.set_search_options(batch_size=batch, **search)
        generator = genai.Generator(self.model, params)
        generator.append_tokens(self.prompt(context, batch))
        for _ in range(WARM_UP):
            generator.generate_next_token()
        return generator

    def decode(self, context: int, batch: int = 1, **search: float) -> str:
        generator = self.start(context, batch, **search)
        start = time.perf_counter()
        for _ in range(self.tokens):
            generator.generate_next_token()
            generator.get_next_tokens()
        return f"{batch * self.tokens / (time.perf_counter() - start):.1f} tokens/s"

    def prefill(self) -> str:
        generator, prompt, seconds = self.start(PREFILL), self.prompt(PREFILL), []
        for _ in range(5):
            generator.rewind_to(0)
            start = time.perf_counter()
            generator.append_tokens(prompt)
            seconds.append(time.perf_counter() - start)
        return f"{statistics.median(seconds) * 1e3:.1f} ms"

    def memory(self) -> str:
        generator = self.start(SHORT)
        if self.free_at_first:
            used = (self.free_at_first - host.free_gpu_megabytes()) / 1e3
        else:
            used = host.private_megabytes() / 1e3
        return f"{used:.2f} GB after {generator.token_count()} tokens"


MEASUREMENTS: dict[str, tuple[str, Callable[[Bench], str]]] = {
    "memory": ("Memory beyond the CUDA context", Bench.memory),
    "decode": ("Greedy, at 512 tokens", lambda bench: bench.decode(SHORT)),
    "top-k": (
        "With top-k 50, top-p 0.9 and a penalty",
        lambda bench: bench.decode(
            SHORT, do_sample=True, top_k=50, top_p=0.9, repetition_penalty=1.1
        ),
    ),
    "top-p": (
        "With top-p 0.9 alone",
        lambda bench: bench.decode(SHORT, do_sample=True, top_k=0, top_p=0.9),
    ),
    "batch": ("Batch 8, in all", lambda bench: bench.decode(SHORT, 8)),
    "prefill": ("A prompt of 2,048 tokens", Bench.prefill),
    "long": ("Greedy, at 16,384 tokens", lambda bench: bench.decode(LONG)),
}


def measure(folder: Path, arguments: argparse.Namespace) -> None:
    bench = Bench(folder, arguments.tokens, device=arguments.device, kernels=arguments.kernels)
    print("| Measurement | Result |\n|---|---|")
    for name in arguments.only:
        title, function = MEASUREMENTS[name]
        print(f"| {title} | {function(bench)} |", flush=True)
    if arguments.peer:
        import peer_decode  # only this needs PyTorch

        rate = peer_decode.tokens_per_second("int4")
        print(f"| PyTorch's int4 step, compiled, at 512 tokens | {rate:.1f} tokens/s |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", type=Path, help="a folder to use in place of a random model")
    random_decoder.add_arguments(parser)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--kernels", default="best")
    parser.add_argument("--tokens", type=int, default=128, help="how many steps to time")
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
    parser.add_argument("--peer", action="store_true", help="also time PyTorch")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(arguments.model or random_decoder.write_decoder(Path(folder), arguments), arguments)


if __name__ == "__main__":
    main()
