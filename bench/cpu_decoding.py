"""The decoding rows of bench/cpu.py: brazen, onnxruntime-genai and llama.cpp on one 4-bit model.

The first two read the same folder, and choose each token greedily. llama-bench chooses none.
"""

import importlib
import importlib.util
import json
import shlex
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cpu_models import find

TOKENS = 128
TURNS = 5
PATIENCE = 6  # seconds after which an engine gets no further turn

Decoder = Callable[[], float]  # gives tokens a second


def open_genai(package: str, folder: Path, threads: int) -> Decoder:
    genai = importlib.import_module(package)
    config = genai.Config(str(folder))
    config.clear_providers()
    if package == "brazen.genai":
        config.set_provider_option("brazen", "device", "cpu")
        config.set_provider_option("brazen", "threads", str(threads))
    else:
        session = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": session}}))
    model = genai.Model(config)

    def decode() -> float:
        parameters = genai.GeneratorParams(model)
        parameters.set_search_options(min_length=TOKENS + 4, max_length=TOKENS + 4, do_sample=False)
        generator = genai.Generator(model, parameters)
        generator.append_tokens([1, 504])
        generator.generate_next_token()
        began = time.perf_counter()
        for _ in range(TOKENS):
            generator.generate_next_token()
        return TOKENS / (time.perf_counter() - began)

    return decode


def run_llama_bench(command: str, model: Path, threads: int) -> float:
    words = ["-m", model, "-t", threads, "-p", 0, "-n", TOKENS, "-r", 1, "-o", "json"]
    report = subprocess.run(
        [*shlex.split(command), *map(str, words)], capture_output=True, check=True
    )
    return float(json.loads(report.stdout)[0]["avg_ts"])


def race(models: Path, threads: int, llama_commands: list[str]) -> dict[str, float]:
    """The median rate of each engine, which take turns."""
    folder = find("smollm2-int4", models)
    if not folder:
        return {}
    decoders = {"brazen": open_genai("brazen.genai", folder, threads)}
    if importlib.util.find_spec("onnxruntime_genai"):
        decoders["onnxruntime-genai"] = open_genai("onnxruntime_genai", folder, threads)
    for command in llama_commands:
        if gguf := find("smollm2-q4_0.gguf", models):
            decoders[Path(shlex.split(command)[-1]).name] = partial(
                run_llama_bench, command, gguf, threads
            )
    rates: dict[str, list[float]] = {engine: [] for engine in decoders}
    for _ in range(TURNS):
        for engine, decode in decoders.items():
            if sum(TOKENS / rate for rate in rates[engine]) < PATIENCE:
                rates[engine].append(decode())
    return {engine: statistics.median(each) for engine, each in rates.items()}
