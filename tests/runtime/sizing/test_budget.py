import json
import shutil
from types import SimpleNamespace

import pytest
import tomli_w
import torch

import rl.controller.preflight
from benchmarks.sizing.models import MODELS, architecture
from rl.__main__ import main
from rl.errors import UsageError
from rl.models.setup import ModelSetup
from rl.runtime.placement import ROLES, place
from rl.runtime.sizing.budget import Budget
from rl.runtime.sizing.memory import GIB
from tests.tiny_models import config_of
from tests.toy_task import toy_settings

ALONE = {"placement": "dedicated"}


@pytest.fixture
def budget(tmp_path):
    def make(model, roles=ROLES, gib=80, **sections):
        config = config_of(**sections)
        placement = place(config, "cuda", roles)
        setup = ModelSetup(architecture(model, tmp_path), "cuda", 4096, ())
        sizes = {card: gib * GIB for role in placement.ranks for card in placement.cards(role)}
        return Budget.of(config, placement, setup, sizes)

    return make


@pytest.mark.parametrize(
    ("model", "roles", "sections", "message", "cure"),
    [
        # 16 bytes for each of 8.19 billion parameters.
        ("8B", ["trainer"], {}, r"hold 122.1 .*trainer.dp_shard", {"trainer": {"dp_shard": 2}}),
        ("8B", ["trainer"], {}, "trainer.lora_rank", {"trainer": {"lora_rank": 16}}),
        (
            "8B",
            ["trainer"],
            {"trainer": {"dp_shard": 2, "gpus": [0, 0]}},
            "hold 122.1",
            {"trainer": {"dp_shard": 2}},
        ),
        (
            "8B",
            ROLES,
            {"trainer": {"dp_shard": 2}},
            r"GPU 0 .*generator 38.5, trainer 61.0, reference 15.3.*GPUs of its own",
            {"run": ALONE},
        ),
        (
            "32B",
            ["generator", "trainer"],
            {"run": ALONE, "trainer": {"dp_shard": 16}, "generator": {"tp": 2}},
            "sync.staging = false",
            {"sync": {"staging": False}},
        ),
        (
            "8B",
            ["generator"],
            {"generator": {"kv_cache_gib": 0.5}},
            "one sequence of 4096 tokens takes 0.562",
            {"generator": {"kv_cache_gib": 0.6}},
        ),
    ],
)
def test_what_cannot_fit_is_refused_until_cured(budget, model, roles, sections, message, cure):
    with pytest.raises(UsageError, match=message):
        budget(model, roles, **sections).enforce()
    budget(model, roles, **sections | cure).enforce()


def test_activations_alone_are_a_warning_as_batches_may_be_short(budget):
    tight = budget("8B", ["trainer"], trainer={"dp_shard": 4})
    tight.enforce()
    assert "trainer.activation_checkpointing" in tight.doubts()[0]
    cured = {"dp_shard": 4, "activation_checkpointing": True}
    assert budget("8B", ["trainer"], trainer=cured).doubts() == []


@pytest.fixture
def train_8b(tiny_model, tmp_path, capsys, monkeypatch):
    """The command on a model of that shape, as if from the hub, whose weights are not fetched."""
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    (folder / "config.json").write_text(json.dumps(MODELS["8B"]))
    monkeypatch.setattr(rl.controller.preflight, "fetch_description", lambda name: folder)
    monkeypatch.setattr(rl.controller.preflight, "fetch_weights", lambda *_: pytest.fail("fetched"))
    config = tmp_path / "config.toml"
    settings = toy_settings("team/model", tmp_path / "run", run={"device": "cuda"} | ALONE)
    config.write_text(tomli_w.dumps(settings))

    def run(*flags):
        return main(["train", "--config", str(config), *flags]), *capsys.readouterr()

    return run


def test_a_dry_run_refuses_only_if_it_knows_the_card(train_8b, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    status, out, _ = train_8b("--dry-run")
    assert status == 0 and "AdamW 61.0" in out and "NOT checked" in out
    status, _, error = train_8b("--dry-run", "--cluster.gpu-memory-gib", "80")
    assert status == 2 and "GPU 1 has 80.0 GiB and cannot hold 122.1" in error
    status, out, _ = train_8b("--dry-run", "--cluster.gpu-memory-gib", "280")
    assert status == 0 and "warning" not in out


def test_a_run_believes_its_own_gpus_and_refuses_before_a_download(train_8b, monkeypatch, tmp_path):
    card = SimpleNamespace(total_memory=40 * GIB)
    monkeypatch.setattr(rl.controller.preflight, "check_machine", lambda placement: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
    status, _, error = train_8b("--cluster.gpu-memory-gib", "280")
    assert status == 2 and "has 40.0 GiB and cannot hold" in error
    assert not (tmp_path / "run").exists()
