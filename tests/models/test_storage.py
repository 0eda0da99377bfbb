import pytest
import torch
from transformers import AutoModelForCausalLM

from rl.models.architecture import read_architecture
from rl.models.hub import weight_files
from rl.models.storage import check_weights, save_model
from tests.tiny_models import VARIANTS, load_plain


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
    assert not (tmp_path / "model").exists()
