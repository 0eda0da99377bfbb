"""Each fault is put into a real engine, and must be named for what it is."""

import asyncio
import json

import pytest
import torch

from rl.config.schema import from_tables
from rl.controller.preflight import prepare
from rl.models.setup import ModelSetup
from rl.workflows.parity.actors import PROBED_ACTORS, ProbedGenerator
from rl.workflows.parity.bounds import bounds_of
from rl.workflows.parity.diagnosis import REMEDIES
from rl.workflows.parity.probe import ParityProbe
from tests.actors.fake_mesh import fake_actor_group
from tests.runs import Job
from tests.tiny_models import config_of, write_tiny_model
from tests.toy_task import toy_settings
from tests.workflows.parity import faults


@pytest.fixture
def bf16(monkeypatch):
    """The precision of a GPU."""
    monkeypatch.setattr(ModelSetup, "dtype", torch.bfloat16)


@pytest.fixture(params=["fp32", "bf16"])
def each_precision(request):
    if request.param == "bf16":
        request.getfixturevalue("bf16")


@pytest.fixture
def probe(tiny_model, tmp_path, single_rank):
    def run(fault=None, model=None, replica=0, reference_fault=None, **sections):
        class FaultyGenerator(ProbedGenerator):
            def build_engine(self, context, *arguments):
                engine = super().build_engine(context, *arguments)
                if fault and context.index == replica:
                    fault(engine)
                return engine

        async def job():
            actors = PROBED_ACTORS | {"generator": FaultyGenerator}
            async with fake_actor_group(config, plan, tmp_path, **actors) as roles:
                if reference_fault:
                    reference_fault(roles.reference.mesh.actors[0].reference.model.module)
                return await ParityProbe(config, plan, roles).run()

        if not reference_fault:
            sections.setdefault("loss", {"kl_weight": 0.0})
        settings = toy_settings(model or tiny_model(), tmp_path / "run", **sections)
        plan = prepare(config := from_tables(settings))
        return asyncio.run(job())

    return run


def assert_names(report, cause, layer):
    found = report.mismatch
    assert found and (found.cause, found.layer) == (cause, layer), report.describe()
    assert (f"Likely cause: {cause}" if cause else "Cause unknown") in report.describe()
    assert report.describe().endswith(f"What to try: {REMEDIES[cause]}.")


@pytest.mark.parametrize(
    ("fault", "cause", "layer"),
    [
        (faults.no_weight_arrives, "stale weights", "embedding"),
        (faults.one_layer_keeps_its_weights, "stale weights", "layer 1"),
        (faults.temperature_is_ignored, "temperature", "output"),
        (faults.rope_has_another_base, "RoPE", "layer 0"),
        (faults.output_layer_runs_on_a_copy, "tied embeddings", "output"),
        (faults.one_layer_rounds_coarsely, "precision", "layer 1"),
        (faults.logits_round_coarsely, "precision", "output"),
        (faults.decoding_keeps_its_weights, "decoding", None),
        (faults.another_activation, None, "layer 1"),
        (faults.logprobs_are_misreported, None, None),
    ],
)
def test_a_fault_is_named_with_its_layer(probe, each_precision, fault, cause, layer):
    report = probe(fault)
    assert_names(report, cause, layer)
    assert report.mismatch.task in ("one", "two", "three")
    assert 0 <= report.mismatch.token_index < 12
    if cause == "temperature":
        assert float(report.mismatch.reason.split()[-1]) == pytest.approx(1, abs=0.015)


@pytest.mark.parametrize(
    ("fault", "cause", "layer"),
    [
        (faults.output_layer_is_a_weight_of_its_own, "tied embeddings", None),
        (faults.final_norm_keeps_its_weights, "stale weights", "output"),
        (faults.queries_round_coarsely, "precision", "layer 1"),
        (faults.decoding_is_one_position_ahead, "decoding", None),
    ],
)
def test_a_fault_is_told_from_one_that_looks_like_it(probe, fault, cause, layer):
    report = probe(fault)
    assert_names(report, cause, layer)
    if cause == "decoding":
        assert report.mismatch.token_index == 1
        assert "generator.cuda_graphs = false" in report.describe()


def test_an_untied_output_layer_that_is_stale_is_not_blamed_on_ties(probe, tiny_model):
    report = probe(faults.output_layer_runs_on_a_copy, tiny_model("qwen3"))
    assert_names(report, "stale weights", "output")


def test_a_fault_of_the_reference_model_is_found_too(probe, each_precision):
    def stretch_rope(module):
        module.rope_cache = module.rope_cache.repeat_interleave(2, dim=0)

    report = probe(reference_fault=stretch_rope)
    assert [each.mismatch is None for each in report.comparisons] == [True, False]
    assert (report.mismatch.cause, report.mismatch.where) == ("RoPE", "ReferenceModel")


def test_every_replica_is_checked_and_the_faulty_one_is_named(probe):
    report = probe(faults.no_weight_arrives, replica=4, generator={"replicas": 5})
    assert [each.mismatch is None for each in report.comparisons] == [True] * 9 + [False]
    assert_names(report, "stale weights", "embedding")
    assert "Generator replica 4: first token" in report.describe()


@pytest.fixture(scope="module")
def noisy_model(tmp_path_factory):
    sizes = {"num_hidden_layers": 8, "hidden_size": 64, "intermediate_size": 128}
    return write_tiny_model(tmp_path_factory.mktemp("noisy"), "llama", spread=0.2, **sizes)


def test_rounding_that_piles_up_in_a_deep_model_is_not_taken_for_a_fault(probe, bf16, noisy_model):
    report = probe(model=noisy_model, generator={"temperature": 0.6})
    assert report.comparisons[0].mean > 0.05 and report.mismatch is None, report.describe()


@pytest.mark.parametrize(
    ("fault", "cause", "layer"),
    [
        (faults.one_layer_keeps_its_weights, "stale weights", "layer 1"),
        (faults.output_layer_runs_on_a_copy, "tied embeddings", "output"),
    ],
)
def test_a_stale_part_that_rounding_hides_shows_after_a_larger_update(
    probe, bf16, noisy_model, fault, cause, layer
):
    report = probe(fault, noisy_model)
    assert_names(report, cause, layer)
    assert [each.mismatch is None for each in report.comparisons] == [True, True, False]


def test_a_policy_whose_replies_are_all_the_same_can_still_be_checked(probe, each_precision):
    report = probe(generator={"temperature": 0.01}, loss={})
    assert report.mismatch is None and len(report.comparisons) >= 3, report.describe()


def test_the_bounds_follow_the_mode_and_not_the_runs_own_bound(tiny_model, tmp_path, bf16):
    plan = prepare(from_tables(toy_settings(tiny_model(), tmp_path / "run")))

    def bounds(**sections):
        return bounds_of(config_of(**sections), plan.setup)

    assert bounds(run={"max_logprob_gap": 5.0}) == bounds()
    assert bounds(run={"bitwise": True}, generator={"tp": 2}).mean == 0 < bounds().mean


def test_the_command_passes_a_sound_job_with_two_replicas(tiny_model, tmp_path):
    settings = toy_settings(tiny_model("qwen2"), tmp_path / "run", generator={"replicas": 2})
    job = Job(settings, "--json", module="rl parity").wait()
    report = json.loads(job.output.splitlines()[-1])
    assert report["ok"] and report["update_moved"] > 0.01
    assert [each["max"] < 1e-4 for each in report["comparisons"]] == [True] * 5
    assert not job.folder.exists() and not job.survivors()
