import pytest

from tests.workflows.parity import faults
from tests.workflows.parity.test_probe import assert_names, bf16, probe  # noqa: F401

# ruff: noqa: F811


@pytest.mark.parametrize("variant", ["gemma2", "granite", "phi", "qwen3_moe"])
def test_a_sound_model_passes_in_the_precision_of_a_gpu(probe, bf16, tiny_model, variant):
    report = probe(model=tiny_model(variant), loss={"kl_weight": 0.1})
    assert report.mismatch is None, report.describe()


def test_a_stale_layer_is_named_in_spite_of_scaled_embeddings_and_capped_logits(probe, tiny_model):
    report = probe(faults.one_layer_keeps_its_weights, tiny_model("gemma2"))
    assert_names(report, "stale weights", "layer 1")
