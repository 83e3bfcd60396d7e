"""The builder in a workflow of the real Olive."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from brazen.genai import Tokenizer
from checkpoints import convert, random_weights, save_checkpoint
from environment import ROOT

pytestmark = pytest.mark.skipif(
    not os.environ.get("BRAZEN_EXPORTS") or not find_spec("olive"),
    reason="it needs olive-ai; run `make test-exports`",
)


def run_module(folder, *words):
    variables = os.environ | {"PYTHONPATH": str(ROOT / "python"), "OLIVE_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-m", *words]
    return subprocess.run(
        command, cwd=folder, env=variables, stdout=subprocess.PIPE, check=True
    ).stdout


def test_a_workflow_writes_the_builder_s_model(tmp_path):
    checkpoint = save_checkpoint(
        tmp_path / "checkpoint", random_weights(), architectures=["LlamaForCausalLM"]
    )
    tokenizer = {"added_tokens": [], "model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}
    (checkpoint / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = {"precision": "int4", "int4_block_size": 16, "use_qdq": True, "search": {"top_k": 7}}
    accelerator = {"device": "gpu", "execution_providers": ["NvTensorRTRTXExecutionProvider"]}
    workflow = {
        "input_model": {"type": "HfModel", "model_path": str(checkpoint)},
        "systems": {"rtx": {"type": "LocalSystem", "accelerators": [accelerator]}},
        "target": "rtx",
        "passes": {"build": {"type": "BrazenModelBuilder", **settings}},
        "output_dir": "built",
    }
    (tmp_path / "workflow.json").write_text(json.dumps(workflow))
    (tmp_path / "passes.json").write_bytes(run_module(tmp_path, "brazen.genai.olive"))
    run_module(
        tmp_path, "olive", "run", "--config", "workflow.json", "--package-config", "passes.json"
    )

    built = next((tmp_path / "built").rglob("model.onnx")).parent
    direct = convert(checkpoint, "int4", "NvTensorRtRtx", block_size=16).parent
    for name in ("model.onnx", "model.onnx.data"):
        assert (built / name).read_bytes() == (direct / name).read_bytes()
    assert json.loads((built / "genai_config.json").read_text())["search"]["top_k"] == 7
    assert Tokenizer(built).encode("a").tolist() == [0]
