"""Converts a Hugging Face checkpoint to ONNX, with the arguments of onnxruntime-genai's builder."""

import argparse
import os
import sys

from brazen._command import CommandParser
from brazen._engine import EngineOptions, open_options
from brazen._job import Job
from brazen._library import (
    Error,
    FileError,
    FilePath,
    InvalidArgumentError,
    encode_path,
    library,
    word_list,
)

__all__ = ["create_model"]

_SMALL_FILES = ["*.json", "*.jinja", "merges.txt", "tokenizer.model"]


def _spell(key: str, value: object) -> str:
    if isinstance(value, list | tuple | set):
        return ("/" if key.endswith("op_types_to_quantize") else ",").join(map(str, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _download(name: str, cache_dir: FilePath | None, token: str | None, *, weights: bool) -> str:
    try:
        import huggingface_hub
    except ImportError:
        raise FileError(
            f"'{name}' is no folder, and downloading needs huggingface_hub; "
            "run `pip install huggingface_hub`, or name a folder"
        ) from None
    switches = {"true": True, "1": True, "false": False, "0": False}
    return str(
        huggingface_hub.snapshot_download(
            name,
            cache_dir=os.fspath(cache_dir) if cache_dir else None,
            token=switches.get(token.lower(), token) if token else None,
            allow_patterns=_SMALL_FILES + ["model*.safetensors"] * weights,
        )
    )


def create_model(
    model_name: FilePath | None,
    input_path: FilePath | None,
    output_dir: FilePath,
    precision: str,
    execution_provider: str,
    cache_dir: FilePath | None = None,
    **extra_options: object,
) -> None:
    """Write the model, genai_config.json and the tokenizer into `output_dir`.

    The checkpoint is the folder `input_path`. If that is empty, it is `model_name`: a folder, or a
    model on the Hugging Face hub, which is downloaded into `cache_dir`. Options are strings or
    Python values, and None leaves one out; docs/language-models.md lists them.
    """
    options = {key: _spell(key, value) for key, value in extra_options.items() if value is not None}
    token = options.pop("hf_token", None)
    source = input_path or model_name
    if not source:
        raise InvalidArgumentError("there is no checkpoint; give a model's name or a folder")
    if not input_path and not os.path.isdir(source):
        weights = options.get("config_only") not in ("true", "True", "1")
        source = _download(os.fspath(source), cache_dir, token, weights=weights)

    extra = word_list(os.fsencode(f"{key}={value}") for key, value in options.items())
    texts = [*map(encode_path, (source, output_dir, precision, execution_provider))]
    job = Job()
    with open_options(EngineOptions({})) as handle:
        job.run(lambda: library.brazen_convert(*texts, extra, handle, job.progress))


def _pair(word: str) -> tuple[str, str]:
    key, equals, value = word.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"'{word}' has no value; write KEY=VALUE")
    return key.strip(), value.strip()


def _main() -> None:
    example = "-i Phi-4-mini-instruct -o phi4-int4 -p int4 -e cuda"
    parser = CommandParser("genai.models.builder", __doc__, example)
    add = parser.add_argument
    add("-m", "--model_name", help="a model on the Hugging Face hub")
    add("-i", "--input", default="", help="a folder with config.json and safetensors")
    add("-o", "--output", required=True, help="the folder to write")
    add("-p", "--precision", required=True, help="int4, int8, fp16, bf16 or fp32")
    add("-e", "--execution_provider", required=True, help="cpu, cuda or NvTensorRtRtx")
    add("-c", "--cache_dir", help="where downloads are kept")
    add("--extra_options", metavar="KEY=VALUE", type=_pair, nargs="+", action="extend", default=[])
    given = parser.read()
    try:
        create_model(
            given.model_name,
            given.input,
            given.output,
            given.precision,
            given.execution_provider,
            given.cache_dir,
            **dict(given.extra_options),
        )
    except (Error, OSError) as error:
        sys.exit(f"brazen: error: {error}")


if __name__ == "__main__":
    _main()
