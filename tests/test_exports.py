"""Trained models from Hugging Face, through the libraries that people run them with.

Each test does the same on ONNX Runtime and on brazen. `make test-exports` installs the libraries,
and names in BRAZEN_EXPORTS the folder that keeps the exported models.
"""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import brazen
import environment
from support import relative_error

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(
        not os.environ.get("BRAZEN_EXPORTS"), reason="it downloads 1 GB; run `make test-exports`"
    ),
]

MINILM = "Xenova/all-MiniLM-L6-v2"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
EXPORTS = {
    "gpt2": ("distilbert/distilgpt2", "text-generation-with-past"),
    "whisper": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
    "detr": ("facebook/detr-resnet-50", "object-detection"),
}
SENTENCES = ["A cat sleeps on the sofa.", "Shares fell sharply after the bank's report.", "Hi"]
SPOKEN = "The quick brown fox jumps over the lazy dog."


def exported(name):
    """The folder of a model as Optimum exports it."""
    from optimum.exporters.onnx import main_export

    folder = Path(os.environ["BRAZEN_EXPORTS"]) / name
    if not folder.exists():
        repository, task = EXPORTS[name]
        main_export(repository, folder.with_suffix(".partial"), task=task, do_validation=False)
        folder.with_suffix(".partial").rename(folder)
    return folder


def downloaded(repository, *files):
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(repository, allow_patterns=files or None))


def optimized(path, name, **architecture):
    """A model after ONNX Runtime's optimizer for transformers, and the operators that it has."""
    from onnxruntime.transformers.optimizer import optimize_model

    result = Path(os.environ["BRAZEN_EXPORTS"]) / f"{name}.onnx"
    if not result.exists():
        result.parent.mkdir(parents=True, exist_ok=True)
        optimize_model(str(path), **architecture).save_model_to_file(str(result))
    return result, {node.op_type for node in onnx.load(result).graph.node}


def port_libraries(monkeypatch):
    """Has the libraries see brazen wherever they import ONNX Runtime or a name from it."""
    names = [name for name in brazen.__all__ if hasattr(onnxruntime, name)]
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("optimum.onnxruntime."):
            for name in set(names) & set(vars(module)):
                monkeypatch.setattr(module, name, getattr(brazen, name))
    for name in names:
        monkeypatch.setattr(onnxruntime, name, getattr(brazen, name))


@pytest.fixture
def on_both(device, monkeypatch):
    """Calls `work(provider)` on brazen and on ONNX Runtime, and returns both results."""
    opened, open_session = [], brazen.InferenceSession.set_providers

    def open_strictly(session, providers, provider_options=None):
        name = providers[0] if isinstance(providers[0], str) else providers[0][0]
        open_session(session, [(name, {"precision": "fp32"})])
        opened.append(session.get_providers()[0])

    def call(work):
        provider = f"{device.upper()}ExecutionProvider"
        expected = work("CPUExecutionProvider")
        with monkeypatch.context() as patch:
            patch.setattr(brazen.InferenceSession, "set_providers", open_strictly)
            port_libraries(patch)
            actual = work(provider)
        assert set(opened) == {provider}
        return actual, expected

    return call


def arrays(*tensors):
    return [tensor.cpu().numpy() for tensor in tensors]


def assert_close(actual, expected, bound=1e-4):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert actual_array.shape == expected_array.shape
        assert relative_error(actual_array, expected_array) < bound


def test_minilm_in_fastembed(on_both):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    if MINILM not in {model["model"] for model in TextEmbedding.list_supported_models()}:
        TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), 384)
    folder = downloaded(MINILM, "*.json", "onnx/model.onnx")

    def embed(provider):
        model = TextEmbedding(MINILM, providers=[provider], specific_model_path=str(folder))
        return [*model.embed(SENTENCES), *model.embed(["The kitten is napping."])]

    actual, expected = on_both(embed)
    assert_close(actual, expected)
    assert np.argmax(np.array(actual[:3]) @ actual[3]) == 0


def encode_sentences(path, provider):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(downloaded(MINILM, "*.json"))
    session = onnxruntime.InferenceSession(path, providers=[provider])
    return session.run(None, dict(tokenizer(SENTENCES, padding=True, return_tensors="np")))


def test_minilm_in_int8(on_both):
    path = downloaded(MINILM, "onnx/model_quantized.onnx") / "onnx/model_quantized.onnx"
    (actual,), (expected,) = on_both(lambda provider: encode_sentences(path, provider))
    means = [hidden.mean(1) for hidden in (actual, expected)]
    units = [mean / np.linalg.norm(mean, axis=1, keepdims=True) for mean in means]
    assert np.sum(units[0] * units[1], 1).min() > 0.999


def test_minilm_after_onnx_runtimes_optimizer(on_both):
    source = downloaded(MINILM, "onnx/model.onnx") / "onnx/model.onnx"
    path, operators = optimized(source, "minilm-optimized", num_heads=12, hidden_size=384)
    assert operators >= {"Attention", "SkipLayerNormalization", "BiasGelu"}
    assert_close(*on_both(lambda provider: encode_sentences(path, provider)))


def test_minilm_quantized(on_both):
    """Rounding to 8 bits magnifies any difference, so both are held against the float model."""
    folder = downloaded(MINILM, "onnx/model.onnx", "onnx/model_quantized.onnx") / "onnx"
    (truth,) = encode_sentences(folder / "model.onnx", "CPUExecutionProvider")
    results = on_both(lambda provider: encode_sentences(folder / "model_quantized.onnx", provider))
    error, expected_error = (relative_error(outputs[0], truth) for outputs in results)
    assert error < 1.1 * expected_error


def continue_text(path, provider, **options):
    """Eight more tokens for each of two prompts, and the logits that chose them."""
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoConfig, AutoTokenizer, GenerationConfig

    tokenizer = AutoTokenizer.from_pretrained(exported("gpt2"), padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    prompts = ["The President of the United", "One, two, three, four, five,"]
    model = ORTModelForCausalLM(
        config=AutoConfig.from_pretrained(exported("gpt2")),
        generation_config=GenerationConfig.from_pretrained(exported("gpt2")),
        session=onnxruntime.InferenceSession(str(path), providers=[provider]),
        **options,
    )
    result = model.generate(
        **tokenizer(prompts, padding=True, return_tensors="pt").to(model.device),
        max_new_tokens=8,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return tokenizer.batch_decode(result.sequences), arrays(*result.logits)


def assert_same_text(actual, expected):
    assert actual[0] == expected[0]
    assert_close(actual[1], expected[1])


@pytest.mark.parametrize("use_io_binding", [False, True])
def test_gpt2_with_its_past_in_optimum(on_both, use_io_binding):
    path = exported("gpt2") / "model.onnx"
    actual, expected = on_both(
        lambda provider: continue_text(path, provider, use_io_binding=use_io_binding)
    )
    assert_same_text(actual, expected)
    assert "United States" in actual[0][0]


def test_gpt2_after_onnx_runtimes_optimizer(on_both):
    source = exported("gpt2") / "model.onnx"
    path, operators = optimized(
        source, "gpt2-optimized", model_type="gpt2", num_heads=12, hidden_size=768
    )
    assert operators >= {"FastGelu", "SkipLayerNormalization"}
    assert_same_text(*on_both(lambda provider: continue_text(path, provider)))


def speak(provider):
    from piper import PiperVoice, SynthesisConfig

    path = downloaded("rhasspy/piper-voices", VOICE, f"{VOICE}.json") / VOICE
    voice = PiperVoice.load(path, use_cuda=provider == "CUDAExecutionProvider")
    settings = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return [chunk.audio_float_array for chunk in voice.synthesize(f"{SPOKEN} Yes.", settings)]


def test_a_piper_voice(on_both):
    actual, expected = on_both(speak)
    assert len(actual) == 2
    assert_close(actual, expected, 1e-3)


@pytest.mark.parametrize(
    "use_merged", [True, False], ids=["one decoder with an If", "two decoders"]
)
def test_whisper_in_optimum(on_both, use_merged):
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    folder, speech = exported("whisper"), speak("CPUExecutionProvider")[0]
    speech = np.interp(np.arange(0, len(speech), 22050 / 16000), np.arange(len(speech)), speech)
    processor = AutoProcessor.from_pretrained(folder)
    features = processor(speech, sampling_rate=16000, return_tensors="pt").input_features

    def transcribe(provider):
        model = ORTModelForSpeechSeq2Seq.from_pretrained(
            folder, provider=provider, use_merged=use_merged
        )
        result = model.generate(
            features.to(model.device),
            language="en",
            output_logits=True,
            return_dict_in_generate=True,
        )
        text = processor.batch_decode(result.sequences, skip_special_tokens=True)
        return text, arrays(*result.logits)

    actual, expected = on_both(transcribe)
    assert_same_text(actual, expected)
    assert actual[0][0].strip().lower() == SPOKEN.lower()


def test_detr(on_both):
    from transformers import AutoImageProcessor

    folder = exported("detr")
    processor = AutoImageProcessor.from_pretrained(folder)
    picture = Image.open(environment.ROOT / "examples" / "demo.png").convert("RGB")

    def detect(provider):
        session = onnxruntime.InferenceSession(folder / "model.onnx", providers=[provider])
        outputs = []
        for height, width in [(320, 416), (203, 167)]:
            feeds = processor(picture, size={"height": height, "width": width}, return_tensors="np")
            outputs += session.run(None, {p.name: feeds[p.name] for p in session.get_inputs()})
        return outputs

    assert_close(*on_both(detect))
