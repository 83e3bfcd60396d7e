"""The JSON files and templates that people edit, as the editors of Windows save them."""

import json
import shutil

import onnx
import pytest

from brazen import genai, vapoursynth
from checkpoints import convert, random_weights, save_checkpoint, save_tensors, spell_by_letters
from command_line import succeed
from support import exact, make_model, node, noise

MARK = "\ufeff"
TEMPLATE = "{% for m in messages %}\n🙂 {{ m.content }}\n{% endfor %}\n{{ bos_token }}\n"
CHAT = [{"role": "user", "content": "café"}]
RENDERED = "🙂 café\n<𝔰>"


@pytest.fixture(params=["utf-8", "utf-16-le", "utf-16-be"])
def resave(request):
    """Gives each JSON file and template in a folder a byte order mark, and CRLF."""

    def rewrite(folder):
        for path in [*folder.rglob("*.json"), *folder.rglob("*.jinja")]:
            text = path.read_text("utf-8")
            if path.suffix == ".json":
                text = json.dumps(json.loads(text), indent="\t", ensure_ascii=False) + "\n"
            path.write_text(MARK + text, request.param, newline="\r\n")
        return folder

    return rewrite


def save_json(path, content):
    path.write_text(json.dumps(content))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = save_checkpoint(tmp_path_factory.mktemp("edited") / "in", random_weights())
    spell_by_letters(folder)
    (folder / "model.safetensors").rename(folder / "shard")
    save_json(folder / "model.safetensors.index.json", {"weight_map": {"lm_head.weight": "shard"}})
    save_json(folder / "generation_config.json", {"top_k": 7})
    save_json(folder / "special_tokens_map.json", {"bos_token": "<𝔰>"})
    save_json(folder / "tokenizer_config.json", {"eos_token": "é"})
    save_json(folder / "adapter_config.json", {"lora_alpha": 3})
    factor = "model.layers.0.mlp.up_proj.lora_{}.weight"
    factors = {factor.format("A"): exact(2, 64), factor.format("B"): exact(80, 2)}
    save_tensors(folder / "adapter_model.safetensors", factors)
    (folder / "chat_template.jinja").write_text(TEMPLATE, "utf-8")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("{{ eos_token }}\n")
    return folder


@pytest.fixture(scope="module")
def clean(checkpoint):
    return convert(checkpoint, adapter_path=checkpoint).parent


def assert_same_tokenizer(folder, clean):
    edited, original = genai.Tokenizer(folder), genai.Tokenizer(clean)
    assert edited.encode("café au").tolist() == original.encode("café au").tolist()
    assert edited.apply_chat_template(CHAT) == RENDERED
    assert edited.apply_chat_template(CHAT, tools=[{}]) == "é"
    assert edited.bos_token_id == 1


def test_a_checkpoint(checkpoint, clean, resave, tmp_path):
    edited = resave(shutil.copytree(checkpoint, tmp_path / "in"))
    made = convert(edited, adapter_path=edited).parent
    for name in ("model.onnx", "model.onnx.data", "genai_config.json"):
        assert (made / name).read_bytes() == (clean / name).read_bytes()
    assert_same_tokenizer(made, clean)


def test_a_converted_folder(clean, resave, tmp_path):
    edited = resave(shutil.copytree(clean, tmp_path / "out"))
    assert_same_tokenizer(edited, clean)
    assert genai.GeneratorParams(genai.Model(edited)).get_search_options()["top_k"] == 7
    answers = {succeed("generate", it, "café", "--max-tokens=4") for it in (edited, clean)}
    assert len(answers) == 1


def test_the_quantizer_s_overrides(resave, tmp_path):
    feeds = {"x": noise(2, 4)}
    model = make_model([node("MatMul", "x w", "é")], feeds, {"é": feeds["x"]}, {"w": noise(4, 4)})
    onnx.save(model, tmp_path / "float.onnx")
    onnx.save_tensor(onnx.numpy_helper.from_array(feeds["x"]), tmp_path / "x.pb")
    save_json(tmp_path / "overrides.json", {"é": [{"scale": 0.375, "zero_point": 0}]})
    words = "float.onnx -o made.onnx --static --calibration x.pb --overrides overrides.json"
    succeed("quantize", *words.split(), cwd=resave(tmp_path))
    weights = onnx.load(tmp_path / "made.onnx").graph.initializer
    assert 0.375 in [onnx.numpy_helper.to_array(weight).tolist() for weight in weights]


def test_the_record_of_vapoursynth_s_links(resave, tmp_path):
    links = {tmp_path / "é": tmp_path / "plugin"}
    vapoursynth.write_record(tmp_path, links)
    assert vapoursynth.read_record(resave(tmp_path)) == links


def test_text_that_a_program_has_read_from_such_a_file(clean):
    template = MARK + TEMPLATE.replace("\n", "\r\n")
    chat = MARK + json.dumps(CHAT)
    assert genai.Tokenizer(clean).apply_chat_template(chat, template_str=template) == RENDERED
    config = genai.Config(clean)
    config.overlay(MARK + '{"search":\r\n{"top_k": 9}}\r\n')
    assert genai.GeneratorParams(genai.Model(config)).get_search_options()["top_k"] == 9
