"""Each fault is put into a real engine, and must be named for what it is."""

import asyncio
import copy
import json
from dataclasses import replace

import pytest
import torch

from rl.actors.generator import GeneratorActor
from rl.config.schema import from_tables
from rl.parity.probe import Bounds, ParityProbe
from rl.preflight import prepare
from tests.actors.fake_mesh import fake_team
from tests.runs import Job
from tests.toy_task import toy_settings


def no_weight_arrives(engine):
    engine.weights = copy.deepcopy(engine).weights


def one_layer_keeps_its_weights(engine):
    layer = engine.model.model.layers[1]
    layer.mlp.forward = copy.deepcopy(layer.mlp).forward


def temperature_is_ignored(engine):
    submit = engine.submit
    engine.submit = lambda request: submit(replace(request, temperature=1.0))


def rope_has_another_base(engine):
    engine.model.model.rotary_emb.inv_freq **= 1.3


def output_layer_is_a_weight_of_its_own(engine):
    engine.model.lm_head.weight = copy.deepcopy(engine.model.lm_head.weight)


def output_layer_runs_on_a_copy(engine):
    engine.model.lm_head.forward = copy.deepcopy(engine.model.lm_head).forward


def rounding(module):
    module.register_forward_hook(lambda _, __, output: output.to(torch.bfloat16).float())


def one_layer_rounds_to_bf16(engine):
    rounding(engine.model.model.layers[1].mlp)


def logits_round_to_bf16(engine):
    rounding(engine.model.lm_head)


def probe(model, tmp_path, fault=None, reference_fault=None, **sections):
    class FaultyGenerator(GeneratorActor):
        def build_engine(self, *arguments):
            engine = super().build_engine(*arguments)
            if fault:
                fault(engine)
            return engine

    async def run():
        plan = prepare(from_tables(toy_settings(model, tmp_path / "run", **sections)))
        async with fake_team(plan, tmp_path, generator=FaultyGenerator) as team:
            if reference_fault:
                reference_fault(team.reference.mesh.actors[0].reference.model.module)
            return await ParityProbe(plan, team).run()

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("fault", "cause", "layer"),
    [
        (no_weight_arrives, "stale weights", "embedding"),
        (one_layer_keeps_its_weights, "stale weights", "layer 1"),
        (temperature_is_ignored, "temperature", "output"),
        (rope_has_another_base, "RoPE", "layer 0"),
        (output_layer_runs_on_a_copy, "tied embeddings", "output"),
        (output_layer_is_a_weight_of_its_own, "tied embeddings", None),
        (one_layer_rounds_to_bf16, "precision", "layer 1"),
        (logits_round_to_bf16, "precision", "output"),
    ],
)
def test_a_fault_is_named_with_its_layer(tiny_model, tmp_path, single_rank, fault, cause, layer):
    report = probe(tiny_model(), tmp_path, fault)
    assert (report.mismatch.cause, report.mismatch.layer) == (cause, layer), report.describe()
    assert f"Likely cause: {cause}" in report.describe()
    if layer:
        assert report.mismatch.task == "one" and 0 <= report.mismatch.token_index < 12
    if cause == "temperature":
        assert "temperature of 1.00" in report.mismatch.reason


def test_an_untied_output_layer_that_is_stale_is_not_blamed_on_ties(
    tiny_model, tmp_path, single_rank
):
    report = probe(tiny_model("qwen3"), tmp_path, output_layer_runs_on_a_copy)
    assert (report.mismatch.cause, report.mismatch.layer) == ("stale weights", "output")


def test_a_fault_of_the_reference_model_is_found_too(tiny_model, tmp_path, single_rank):
    def stretch_rope(module):
        module.rope_cache = module.rope_cache.repeat_interleave(2, dim=0)

    report = probe(tiny_model(), tmp_path, reference_fault=stretch_rope)
    assert [each.mismatch is None for each in report.comparisons] == [True, False]
    assert report.mismatch.cause == "RoPE"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(None, None), (temperature_is_ignored, "temperature"), (rope_has_another_base, "RoPE")],
)
def test_faults_smaller_than_a_gpus_bound_are_found_under_its_noise(
    tiny_model, tmp_path, single_rank, monkeypatch, fault, cause
):
    def noisy(engine):
        for module in engine.model.modules():
            if isinstance(module, torch.nn.Linear):
                rounding(module)
        if fault:
            fault(engine)

    bounds = Bounds(mean=0.25, token=float("inf"), layer=0.05)
    monkeypatch.setattr("rl.parity.probe.bounds_of", lambda plan: bounds)
    report = probe(tiny_model(), tmp_path, noisy)
    assert 0 < report.comparisons[0].mean < bounds.mean
    assert (report.mismatch and report.mismatch.cause) == cause, report.describe()


def test_a_policy_whose_replies_are_all_the_same_can_still_be_checked(
    tiny_model, tmp_path, single_rank
):
    report = probe(tiny_model(), tmp_path, generator={"temperature": 0.01})
    assert report.mismatch is None and len(report.comparisons) == 3


def test_the_command_passes_a_sound_job_with_two_replicas(tiny_model, tmp_path):
    settings = toy_settings(tiny_model("qwen2"), tmp_path / "run", generator={"replicas": 2})
    job = Job(settings, "--json", module="rl parity").wait()
    report = json.loads(job.output.splitlines()[-1])
    assert report["ok"] and report["update_moved"] > 0.01
    assert [each["max"] < 1e-4 for each in report["comparisons"]] == [True] * 3
    assert not job.folder.exists() and not job.survivors()
