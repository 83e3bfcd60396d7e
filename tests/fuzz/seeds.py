"""Inputs for each target to start from. A function has its target's name, and yields bytes."""

import io
import itertools
import json

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import engine_files
import png_files
import seed_models
import test_chat_templates
import test_tokenizer
from command_line import port
from environment import ROOT
from support import make_model, node, noise
from test_convert_codes import AWQ, GPTQ, quantized_module


def folder(files):
    """As `fuzz_unpack_folder` reads it. What is neither bytes nor text becomes JSON."""

    def encoded(content):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        return text.encode() if isinstance(text, str) else text

    return b"\n".join(b"=== %s\n%s" % (name.encode(), encoded(it)) for name, it in files.items())


onnx = seed_models.models


def engine():
    nodes = [node("Add", "x w", "y", name="add")]
    small = make_model(nodes, {"x": port("x", ["n", 1])}, weights={"w": noise(256)})
    profile = {"min_shapes": "x:1x1", "opt_shapes": "x:2x1", "max_shapes": "x:4x1"}
    yield folder({"model": engine_files.build(small)})
    yield folder({"model": engine_files.build(small, io_type="fp16", fp32_nodes="a*", **profile)})
    for path in sorted(engine_files.KEPT.iterdir()):
        yield folder({"model": path.read_bytes()})
    for path in sorted(ROOT.glob("tests/contexts/*/*.onnx")):
        sides = {side.name: side.read_bytes() for side in path.parent.glob("*.bin")}
        needed = {name: side for name, side in sides.items() if name.encode() in path.read_bytes()}
        yield folder({"model": path.read_bytes()} | needed)


def tensor():
    kinds = ["?", "<f2", ">f4", "<f4", "<f8", "i1", ">i2", "<i8", "u1", ">u8", "<U3", ">U2", "S3"]
    for kind, (shape, order, version) in itertools.product(
        kinds, [((), "C", 1), ((2, 3), "F", 2), ((2, 0, 1), "C", 3)]
    ):
        array, file = noise(*shape).astype(kind, order=order), io.BytesIO()
        np.lib.format.write_array(file, array, (version, 0))
        yield file.getvalue()
    for kind in range(TensorProto.FLOAT, TensorProto.INT2 + 1):
        values = [b"a", b"", b"c"] if kind == TensorProto.STRING else [1, 1, 1]
        listed = helper.make_tensor("x", kind, [3], values)
        yield listed.SerializeToString()
        yield numpy_helper.from_array(numpy_helper.to_array(listed)).SerializeToString()


def media():
    for tags, size in [
        ("C420jpeg F30000:1001 Ip A1:1", 12),
        ("C420p10 XCOLORRANGE=FULL XLENGTH=2", 24),
        ("C422 It F0:0", 16),
        ("C444p16", 48),
        ("Cmono XYSCSS=420JPEG", 8),
    ]:
        frames = [line + bytes(size) for line in (b"FRAME\n", b"FRAME Ip\n")]
        yield f"YUV4MPEG2 W4 H2 {tags}\n".encode() + b"".join(frames)
    for order, (kind, mode) in itertools.product(
        "<>", [("PNG", "P"), ("PNG", "LA"), ("JPEG", "RGB"), ("JPEG", "CMYK")]
    ):
        exif, file = Image.Exif(), io.BytesIO()
        exif.endian, exif[0x0112] = order, 6
        Image.new(mode, (3, 2)).save(file, kind, exif=exif, icc_profile=bytes(16), optimize=True)
        yield from (file.getvalue(), exif.tobytes())
    text = b"Raw profile type exif\0\nexif\n32\n" + exif.tobytes().hex().encode()
    chunks = {b"tEXt": text, b"gAMA": bytes(4), b"cHRM": bytes(32), b"cICP": bytes(4)}
    for name, body in chunks.items():
        yield png_files.encode(np.ones((2, 3, 3)), 16, True, png_files.chunk(name, body))


# --- Checkpoints ---

SIZES = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 4,
    "vocab_size": 8,
    "max_position_embeddings": 8,
    "eos_token_id": [2],
}
LAYER = "model.layers.0."
ATTENTION = [f"self_attn.{part}_proj" for part in "qkvo"]
MLP = [f"mlp.{part}_proj" for part in ("gate", "up", "down")]
NORMS = ["input_layernorm", "post_attention_layernorm"]
ROPES = [
    {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4},
    {"rope_type": "yarn", "factor": 2, "beta_fast": 32, "mscale": 1, "mscale_all_dim": 1},
    {"short_factor": [1, 1], "long_factor": [2, 3], "original_max_position_embeddings": 4},
]


def safetensors(tensors):
    """Equal tensors share their bytes, which leaves most of a small file to its header."""
    header, data = {}, b""
    for name, array in tensors.items():
        own = array.tobytes() if array.dtype == np.int32 else array.astype(np.float16).tobytes()
        data += own * (own not in data)
        place = [data.index(own), data.index(own) + len(own)]
        kind = "I32" if array.dtype == np.int32 else "F16"
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": place}
    return b"ONE-LINE%s\n%s" % (json.dumps(header, separators=",:").encode(), data)


def weights(matrices=(*ATTENTION, *MLP), vectors=NORMS, **shapes):
    shapes |= dict.fromkeys(matrices, (8, 8)) | dict.fromkeys(vectors, (8,))
    shapes = {LAYER + name: shape for name, shape in shapes.items()}
    shapes |= {"model.embed_tokens": (8, 8), "model.norm": (8,), "lm_head": (8, 8)}
    return {f"{name}.weight": noise(*shape) for name, shape in shapes.items()}


def conversion(arguments, tensors, others=None, **config):
    files = {"arguments": arguments.replace(" ", "\n")}
    files["config.json"] = {"model_type": "llama"} | SIZES | config
    return folder(files | (others or {"model.safetensors": safetensors(tensors)}))


def checkpoint():
    plain = weights()
    tied = {name: weight for name, weight in plain.items() if "lm_head" not in name}
    yield conversion("fp32 cpu", plain, partial_rotary_factor=0.5)
    yield conversion(
        "int4 cuda block_size=16 use_qdq=1 shared_embeddings=1", tied, tie_word_embeddings=True
    )
    yield conversion("int4 NvTensorRtRtx algo_config=k_quant num_hidden_layers=1", plain)
    for rope in ROPES:
        yield conversion("fp16 cuda", plain, rope_scaling=rope, model_type="mistral")
    gemma = [*NORMS, "pre_feedforward_layernorm", "post_feedforward_layernorm"]
    gemma = weights(vectors=gemma, **{f"self_attn.{part}_norm": (4,) for part in "qk"})
    yield conversion("bf16 cuda", gemma, model_type="gemma3", layer_types=["sliding_attention"])
    fused = {"self_attn.qkv_proj": (24, 8), "mlp.gate_up_proj": (16, 8)}
    yield conversion("int4 cpu", weights([ATTENTION[3], MLP[2]], **fused), model_type="phi3")
    experts = [f"block_sparse_moe.experts.{at}.w{part}" for at in "01" for part in "123"]
    experts = weights([*ATTENTION, *experts], **{"block_sparse_moe.gate": (2, 8)})
    for precision in ("fp32", "int4"):
        yield conversion(f"{precision} cpu", experts, model_type="mixtral", num_local_experts=2)
    for settings in (GPTQ | {"desc_act": True}, AWQ, GPTQ | {"bits": 8, "sym": True}):
        codes, _ = quantized_module(8, 8, settings, 0, 0)
        tensors = weights([*ATTENTION, *MLP[1:]])
        tensors |= {f"{LAYER}{MLP[0]}.{part}": data for part, data in codes.items()}
        for precision in ("fp32", f"int{settings['bits']}"):
            yield conversion(f"{precision} cpu", tensors, quantization_config=settings)
    factors = {"A": noise(2, 8), "B": noise(8, 2)}
    factors = {f"base_model.model.{LAYER}{MLP[0]}.lora_{k}.weight": v for k, v in factors.items()}
    others = {
        "generation_config.json": {"eos_token_id": 2, "top_k": 5, "temperature": 0.5},
        "model.safetensors.index.json": {"weight_map": {"lm_head.weight": "a.safetensors"}},
        "a.safetensors": safetensors(plain),
        "adapter_config.json": {"lora_alpha": 4, "use_rslora": True},
        "adapter_model.safetensors": safetensors(factors),
    }
    yield conversion("int4 cpu adapter_path=/in", plain, others)


# --- Tokenizers and templates ---


def small_tokenizer(normalizers, pretokenizers, decoders, merges):
    stage = test_tokenizer.stage
    tokens = ["<unk>", "a", "b", "▁", "Ġ", "ab", "Ġab", "<0xC3>", "<0xA9>", "é"]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), True)
    around = [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    return {
        "added_tokens": [{"id": 10, "content": "<s>"}, {"id": 11, "content": "ba"} | flags],
        "normalizer": stage("Sequence", normalizers=normalizers),
        "pre_tokenizer": stage("Sequence", pretokenizers=pretokenizers),
        "decoder": stage("Sequence", decoders=decoders),
        "post_processor": stage(
            "TemplateProcessing", single=around, special_tokens={"<s>": {"ids": [10]}}
        ),
        "model": stage(
            "BPE", vocab=vocabulary, merges=merges, unk_token="<unk>", byte_fallback=True
        ),
    }


def tokenizer():
    merges = itertools.cycle([["a b", "Ġ ab"], [["a", "b"], ["Ġ", "ab"]]])
    for family in test_tokenizer.FAMILIES.values():
        file = small_tokenizer(*family, next(merges))
        yield folder({"text": "<s>ab ab ba  e\u0301 12, it's 한\n", "tokenizer.json": file})
    cases = test_chat_templates
    chat = {"messages": cases.MESSAGES, "tools": cases.TOOLS}
    for source in [f"{{{{ {line} }}}}" for line in cases.EXPRESSIONS] + cases.STATEMENTS:
        is_needed = "messages" in source or "tools" in source
        yield folder({"chat": chat if is_needed else [], "chat_template.jinja": source})
    source = "{%- if tools -%} {# a #}{{ bos_token + strftime_now('%d %b') }}{%+ endif %}"
    templates = [{"name": name, "template": source} for name in ("default", "tool_use")]
    config = {"bos_token": {"content": "<s>"}, "chat_template": templates}
    yield folder({"chat": {"messages": [], "tools": [1]}, "tokenizer_config.json": config})


# --- Specs and settings ---

OPTIONS = [
    "min_shapes=x:1x16\nopt_shapes='x':2x16\nmax_shapes=*:4x16,x:8x16",
    'opt_shapes="x:1x16"\nprecision=fp16\nfp32_nodes=m*,r\narchitectures=sm_86,8.9',
    "max_shapes=3x16,y:scalar\ndevice=cuda:1\nthreads=2\nio_type=fp16",
]
COMMAND_LINES = [
    "--onnx=m --fp16 --inputIOFormats=fp16:chw --outputIOFormats fp32:chw,fp32:chw --device=1",
    "--layerPrecisions=m:fp32,*:fp16 --layerOutputTypes=r:fp32+fp16 --noTF32 --duration=0.5",
    "--profile=0 --minShapes=x:1x16 --optShapes=x:2x16 --profile=1 --shapes=x:4x16 --streams=2",
]
SHARDINGS = [
    "S[0]RR\n[4]\n[0,1,2,3]\nRS[0]R\n[4]\n[3, 2, 1, 0]",
    "RS[1]R\n[2,2]\n[0,1,2,3]\nRRR\n[4]\n[0,1,2,3]",
    "RRR\n[4]\n[0,1,2,3]\nRS[0]R\n[8]\n[0,1,2,3,0,1,2,3]",
]
OVERRIDES = [
    {"p": [{"scale": 0.1, "zero_point": 3, "quant_type": "uint8"}], "w": [{"rmax": 2}]},
    {"w": [{"axis": 1, "rmin": -1, "symmetric": True, "reduce_range": True}] * 2},
    {"p": [{"convert": {"quant_type": "uint16", "recv_nodes": ["r"]}}]},
]
QUANTIZATIONS = [
    "bits=4\nblock_size=16\nsymmetric=on\nexclude=r*\naccuracy_level=4",
    "form=qdq\nbits=8\nblock_size=4\nexternal_data=on",
    "method=dynamic\nweights=uint8\nper_channel=on\nleast_range=0.1",
    "method=static\ncalibration=percentile\npercentile=99.5\nchannel_axis=MatMul:1",
    "method=static\naverage=on\naveraging_constant=0.5\nstride=1\nactivations=int16",
    *(f"method=static\noverrides={json.dumps(overrides)}" for overrides in OVERRIDES),
]


def specs():
    nodes = [node("MatMul", "x w", "p", name="m"), node("Relu", "p", "y", name="r")]
    model = make_model(
        nodes, {"x": port("x", ["n", 16])}, {"y": port("y", ["n", 2])}, {"w": noise(16, 2)}
    )
    model = {"model.onnx": model.SerializeToString()}
    yield from (folder({"options": lines} | model) for lines in OPTIONS)
    yield from (folder({"trtexec": line.replace(" ", "\n")} | model) for line in COMMAND_LINES)
    yield from (folder({"quantize": lines} | model) for lines in QUANTIZATIONS)
    yield from (folder({"sharding": lines}) for lines in SHARDINGS)
    decoder = {"head_size": 4, "filename": "m.onnx", "inputs": {"input_ids": "ids"}}
    sizes = {"context_length": 8, "vocab_size": 8, "eos_token_id": [1, 2], "decoder": decoder}
    config = {"model": sizes, "search": {"top_k": 5, "do_sample": True}}
    yield folder({"search": "temperature=0.7\nmax_length=4", "genai_config.json": config})
