import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from rl.errors import UsageError
from rl.models.architecture import EMBEDDING, OUTPUT, read_architecture
from rl.models.chat import ChatFormat
from rl.models.hub import weight_files
from rl.models.storage import check_weights, save_model
from tests.chat_templates import FULL, PLAIN, tokenizer_with
from tests.tiny_models import STOP, VARIANTS, load_plain


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_weights_are_those_that_transformers_has(tiny_model, variant):
    theirs = {
        name: tuple(each.shape) for name, each in load_plain(tiny_model(variant)).named_parameters()
    }
    assert read_architecture(tiny_model(variant)).weight_shapes() == theirs


def test_a_model_saved_in_several_files_loads_in_its_new_precision(tiny_model, tmp_path):
    source, target = tiny_model("qwen3"), tmp_path / "model"
    assert len(weight_files(source)) > 1
    weights = load_plain(source).bfloat16().state_dict()
    save_model(source, target, weights.items(), torch.bfloat16, file_bytes=20_000)
    assert len(weight_files(target)) > 1
    check_weights(read_architecture(target))
    loaded = AutoModelForCausalLM.from_pretrained(target).state_dict()
    torch.testing.assert_close(loaded, weights, rtol=0, atol=0)


def test_a_save_that_fails_leaves_no_model(tiny_model, tmp_path):
    def weights():
        yield "first", torch.zeros(3)
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        save_model(tiny_model(), tmp_path / "model", weights(), torch.float32)
    assert not list(tmp_path.iterdir())


def saved_again(source, **options):
    target = source.with_name("saved")
    save_model(
        source, target, load_file(source / "model.safetensors").items(), torch.float32, **options
    )
    return target


@pytest.fixture
def source(tiny_model, tmp_path):
    return shutil.copytree(tiny_model(), tmp_path / "source")


def test_a_save_leaves_the_users_own_partial_folder_alone(source):
    own = shutil.copytree(source, source.with_name("saved.partial"))
    saved_again(source)
    assert (own / "config.json").is_file()


@pytest.mark.parametrize("given", [None, {"eos_token_id": 3, "repetition_penalty": 9.0}])
def test_transformers_writes_with_a_saved_model_what_was_written_here(source, given):
    (source / "generation_config.json").unlink()
    if given:
        (source / "generation_config.json").write_text(json.dumps(given))
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps(config | {"eos_token_id": 3}))
    model, tokens = load_plain(saved_again(source)), torch.tensor([[5, 6, 7]])
    assert model.generation_config.eos_token_id == [3, STOP]
    written = model.generate(tokens, do_sample=False, max_new_tokens=12)
    assert written[0, 3:].tolist() == model(written).logits[0, 2:-1].argmax(-1).tolist()


@pytest.mark.parametrize("thinking", [None, False])
def test_a_saved_model_is_prompted_in_transformers_as_it_was_here(source, thinking):
    tokenizer_with(source, {"default": f"\n{FULL}", "tool_use": PLAIN})
    tokenizer = AutoTokenizer.from_pretrained(saved_again(source, thinking=thinking))
    chat = [{"role": "user", "content": "Block size?"}]
    for options in ({}, {"enable_thinking": True}, {"tools": [{"name": "probe"}]}):
        theirs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, **options)
        assert theirs["input_ids"] == ChatFormat(source, thinking).encode(chat, options)


def test_a_tied_models_stored_head_is_refused_only_if_it_differs(source, monkeypatch):
    monkeypatch.setattr("rl.models.storage._ROWS_AT_ONCE", 100)
    weights = load_file(source / "model.safetensors")
    weights = {name: each.clone() for name, each in weights.items()}
    weights[OUTPUT] = weights[EMBEDDING].clone()
    save_file(weights, source / "model.safetensors")
    check_weights(read_architecture(source))
    weights[OUTPUT][-1, -1] += 1
    save_file(weights, source / "model.safetensors")
    with pytest.raises(UsageError, match='"tie_word_embeddings": false'):
        check_weights(read_architecture(source))
