"""Checkpoints through the real loop, on fake meshes."""

import asyncio
import shutil
import threading
from types import SimpleNamespace

import pytest
import torch.distributed.checkpoint as dcp

from rl.errors import RunError, UsageError
from tests.fake_runs import at, runner, unbroken_fixture
from tests.outcomes import outcome

SHORT = {
    "run": {"steps": 4, "samples_per_prompt": 3},
    "generator": {"max_new_tokens": 4},
    "loss": {"kl_weight": 0},
    "rollouts": {"curriculum": True},
    "eval": {"every": 3, "samples": 2},
    "checkpoint": {"every": 1},
}
unbroken = unbroken_fixture()


@pytest.fixture
def run(tiny_model, tmp_path, single_rank):
    return runner(tiny_model(), tmp_path, SHORT)


@pytest.fixture
def saved(tmp_path):
    return lambda: sorted(path.name for path in (tmp_path / "run/checkpoints").iterdir())


async def interrupt(call):
    call.task.cancel()


def test_training_goes_on_while_a_checkpoint_is_written_and_does_not_leak_into_it(
    run, unbroken, saved, tmp_path, monkeypatch
):
    trained, plain_save, seen = threading.Event(), dcp.save, []

    def slow_save(*arguments, **keywords):
        assert trained.wait(60)
        return plain_save(*arguments, **keywords)

    async def let_the_disk_go(call):
        seen.extend(saved())
        trained.set()

    monkeypatch.setattr(dcp, "save", slow_save)
    run(at("trainer", "sync.quiesce", 4, let_the_disk_go), checkpoint={"every": 2})
    assert seen == ["partial"] and saved() == ["step-00000002", "step-00000004"]
    for later in ("model", "checkpoints/step-00000004"):
        shutil.rmtree(tmp_path / "run" / later)
    assert len(run().batches) == 2 and outcome(tmp_path / "run") == unbroken


def test_an_interruption_keeps_every_update_wherever_it_comes(run, unbroken, saved, tmp_path):
    moments = [
        (at("trainer", "step", 1, interrupt), 1),
        (at("scorer", "score", 2, interrupt), 1),
        (at("generator", "sync.verify", 2, interrupt, skip=1), 2),
        (at("generator", "advance", 4, interrupt), 3),  # In the evaluation after step 3.
        (at("trainer", "begin_checkpoint", 5, interrupt), 4),
    ]
    for moment, kept in moments:
        with pytest.raises(asyncio.CancelledError):
            run(moment, checkpoint={"every": 100, "keep": 1})
        assert saved() == [f"step-{kept:08d}"]
    assert not run().batches and outcome(tmp_path / "run") == unbroken
    assert not list((tmp_path / "run/logs").glob("undone*"))


def test_a_step_starts_with_no_prompt_cached_after_an_evaluation_as_after_a_resume(run):
    cached = []

    async def look(call):
        if call.name == "advance":
            cached.append(call.mesh.actors[0].generator.engine.has_cached_prefixes())

    run(look, run={"steps": 2}, eval={"every": 1})
    assert cached == [False] * 5


@pytest.mark.parametrize("stuck_in", ["step", "finish_checkpoint"])
def test_leaving_does_not_wait_beyond_its_time(run, stuck_in, tmp_path, capsys):
    async def hang(call):
        await asyncio.Event().wait()

    blows = at("trainer", "step", 2, interrupt), at("trainer", stuck_in, 2, hang)
    with pytest.raises(asyncio.CancelledError):
        run(*blows, run={"stop_timeout": 0.5}, checkpoint={"every": 100})
    assert "There is no checkpoint yet" in capsys.readouterr().out
    assert not list(tmp_path.glob("run/checkpoints/step-*"))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "a bit of a weight": lambda folder: flip_a_bit(folder / "__0_0.distcp"),
    "no index": lambda folder: (folder / ".metadata").unlink(),
    "an empty state": lambda folder: (folder / "state.json").write_text(""),
    "another step": lambda folder: (folder / "state.json").write_text(
        (folder / "state.json").read_text().replace('"step": 4', '"step": 2')
    ),
    "a log cut short": lambda folder: (log := folder / "../../metrics.jsonl").write_bytes(
        log.read_bytes()[:-9]
    ),
}


def test_a_damaged_checkpoint_is_set_aside_for_the_one_before(run, unbroken, tmp_path, capsys):
    folder = run().folder.path
    for number, damage in enumerate(DAMAGE.values(), start=1):
        shutil.rmtree(folder / "model")
        damage(folder / "checkpoints/step-00000004")
        assert len(run().batches) == 1 and outcome(folder) == unbroken
        told = capsys.readouterr().out
        assert "step-00000004 is damaged (" in told and "falls back to step 3" in told
        assert (folder / f"checkpoints/damaged-{number}-step-00000004").is_dir()


def test_without_a_sound_checkpoint_nothing_is_touched(run, saved):
    folder = run(run={"steps": 1}).folder.path
    flip_a_bit(folder / "checkpoints/step-00000001/__0_0.distcp")
    with pytest.raises(RunError, match=r"step-00000001 is damaged \(__0_0.distcp is not what was"):
        run()
    (folder / "checkpoints/step-00000001/state.json").write_text('{"format_version": 2}')
    with pytest.raises(UsageError, match="needs a newer kernelsmith"):
        run()
    assert saved() == ["step-00000001"] and (folder / "metrics.jsonl").read_text()


def test_a_full_disk_costs_the_checkpoint_and_not_the_run(
    run, unbroken, saved, monkeypatch, capsys
):
    async def fill_while_writing(call):
        (call.arguments[0] / "__0_0.distcp").symlink_to("/dev/full")

    async def fill_beforehand(call):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))

    result = run(
        at("trainer", "begin_checkpoint", 3, fill_while_writing),
        at("trainer", "checkpoint_size", 4, fill_beforehand),
        checkpoint={"keep": 1},
    )
    assert outcome(result.folder.path) == unbroken and saved() == ["step-00000001"]
    told, last_good = capsys.readouterr().out, "The newest checkpoint is that of step 1."
    assert f"step 2 was not written: No space left on device. {last_good}" in told
    assert "step 4 was not written: the disk has 0.00 GiB free" in told
