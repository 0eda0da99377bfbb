"""Lost actors, through the real loop on fake meshes. test_job.py kills real processes."""

import asyncio
import contextlib

import pytest
import torch
from safetensors.torch import load_file

from rl.actors.generator_handle import GeneratorHandle
from rl.errors import RunError, UsageError
from rl.generation.generator import Generator
from rl.sync.calls import SyncError
from tests.fake_runs import at, runner, unbroken_fixture
from tests.outcomes import outcome, read_lines

# Replies that take several calls to write, a second turn, and an evaluation between steps.
LONG = {
    "run": {"steps": 3, "samples_per_prompt": 3, "restart_pause": 0},
    "generator": {"max_new_tokens": 6, "replicas": 2},
    "rollouts": {"turns": 2, "curriculum": True},
    "eval": {"every": 2, "samples": 2},
    "checkpoint": {"every": 2},
    "sync": {"deadline": 5},
}
unbroken = unbroken_fixture()


@pytest.fixture
def run(tiny_model, tmp_path, single_rank, monkeypatch):
    monkeypatch.setattr("rl.generation.generator.STEPS_PER_ADVANCE", 2)

    return runner(tiny_model(), tmp_path, LONG)


async def kill(call):
    await call.mesh.stop()


def starts(result, role):
    return len({id(call.mesh) for call in result.calls if call.role == role})


def test_a_lost_generator_scorer_or_reference_changes_no_result(run, unbroken, capsys):
    result = run(
        at("generator", "advance", 1, kill, skip=9),  # In the opening evaluation.
        at("scorer", "score", 1, kill, skip=8),
        at("generator", "sync.transfer", 1, kill, skip=2),
        at("generator", "advance", 2, kill, skip=8),  # In the second turn.
        at("generator", "advance", 2, kill, skip=10),  # While it catches up.
        at("reference", "logprobs", 2, kill),
        at("reference", "start", 2, kill),
        at("generator", "sync.commit", 3, kill, skip=1),
    )
    assert outcome(result.folder.path) == unbroken
    roles = ("generator", "scorer", "reference", "trainer")
    assert [starts(result, role) for role in roles] == [6, 2, 3, 1]
    assert len(result.batches) == 3
    assert sum(call.name == "unfit" for call in result.calls) == 1
    told = "warning: the reference died in start. Starting the reference again (2 of 5)."
    assert told in capsys.readouterr().out


def test_a_lost_trainer_costs_the_steps_since_the_checkpoint_and_changes_no_result(run, unbroken):
    result = run(
        at("trainer", "sync.quiesce", 2, kill),
        at("trainer", "finish_checkpoint", 3, kill),
        at("trainer", "save_model", 4, kill),
    )
    assert outcome(result.folder.path) == unbroken
    assert starts(result, "trainer") == 4 and starts(result, "scorer") == 1
    assert [call.arguments[1] for call in result.calls if call.name == "load_checkpoint"] == [3]


def test_an_engine_that_does_not_repeat_is_given_only_the_unfinished_requests(run):
    async def kill_and_wait(call):
        await call.mesh_of["generator"].stop()
        await asyncio.sleep(0.1)

    result = run(
        at("generator", "advance", 2, kill, skip=1),
        at("trainer", "step", 3, kill_and_wait),  # The new weights are then those to restore.
        run={"steps": 5},
        rollouts={"max_staleness": 2, "turns": 1},
        eval={"every": 0},
        trainer={"learning_rate": 1e-4},
    )
    assert starts(result, "generator") == 3
    assert [line["step"] for line in result.metrics] == [1, 2, 3, 4, 5]
    assert len(result.episodes) == sum(call.name == "score" for call in result.calls) == 5 * 6
    assert all(
        0 <= each["step"] - 1 - each["turns"][0]["policy_version"] <= 2 for each in result.episodes
    )


@pytest.fixture
def run_in_flight(run, monkeypatch):
    """With in-flight updates. A step's replies cannot end until the sync before it is waiting."""
    paused, syncing = GeneratorHandle.paused, []

    @contextlib.asynccontextmanager
    async def noted(self):
        syncing.append(self)
        async with paused(self):
            syncing.clear()
            yield

    monkeypatch.setattr(GeneratorHandle, "paused", noted)

    async def hold(call):
        if call.name == "advance":
            generator = call.mesh.actors[0].generator
            steps = {int(id.partition("/")[0]) for id in generator._in_flight}
            while steps and min(steps) > call.step and not syncing:
                await asyncio.sleep(0.01)

    def run_in_flight(*watchers):
        return run(
            hold,
            *watchers,
            run={"steps": 4},
            generator={"max_new_tokens": 12, "replicas": 1, "max_sequences": 6},
            rollouts={"max_staleness": 1, "in_flight_updates": True, "turns": 1},
            eval={"every": 0},
            trainer={"learning_rate": 1e-4},
        )

    return run_in_flight


def test_in_flight_updates_keep_the_staleness_bound_through_losses_and_a_resume(run_in_flight):
    result = run_in_flight(
        at("generator", "sync.transfer", 2, kill),
        at("trainer", "sync.quiesce", 3, kill),
    )
    assert [line["step"] for line in result.metrics] == [1, 2, 3, 4]
    assert len(result.episodes) == 4 * 6 and starts(result, "generator") == 3
    ages = {}
    for episode in result.episodes:
        [turn] = episode["turns"]
        versions = [turn["policy_version"], *(v for _, v in turn.get("version_changes", []))]
        ages.setdefault(episode["step"], set()).add(
            tuple(episode["step"] - 1 - v for v in versions)
        )
    assert set.union(*ages.values()) <= {(0,), (1,), (1, 0)}
    assert (1, 0) in ages[2]


def test_the_logprob_gap_covers_the_tokens_after_an_in_flight_update(run_in_flight, monkeypatch):
    complete = Generator._complete

    def wrong_after_an_update(self, done):
        completion = complete(self, done)
        for start, _ in completion.version_changes:
            completion.logprobs[start:] = [each - 1 for each in completion.logprobs[start:]]
        return completion

    monkeypatch.setattr(Generator, "_complete", wrong_after_an_update)
    with pytest.raises(RunError, match=r"above run\.max_logprob_gap"):
        run_in_flight()


def test_in_flight_updates_are_refused_where_nothing_would_be_in_flight(run):
    with pytest.raises(UsageError, match=r"needs rollouts\.max_staleness of 1 or more"):
        run(rollouts={"in_flight_updates": True})


@pytest.mark.parametrize(("role", "name"), [("generator", "advance"), ("trainer", "step")])
def test_restarts_are_bounded_and_the_last_error_is_the_cause(run, role, name, capsys):
    with pytest.raises(RunError, match=rf"^the {role} died in {name}.\n.*run.max_restarts = 2"):
        run(
            at(role, name, 2, kill, times=99),
            run={"max_restarts": 2, "restart_pause": 0.2},
            eval={"every": 0},
            checkpoint={"every": 1},
        )
    told = capsys.readouterr().out
    assert told.count("Starting the") == 2 and "again in 0.2 s (2 of 2)" in told


def test_a_restart_that_fails_is_told_with_the_loss_before_it_and_the_run_is_saved(run, tmp_path):
    async def refuse(call):
        raise RunError("no room.")

    with pytest.raises(RunError, match=r"(?s)^no room.*lost because the scorer died in score"):
        run(at("scorer", "score", 2, kill), at("scorer", "start", 2, refuse, times=99))
    assert [path.name for path in (tmp_path / "run/checkpoints").iterdir()] == ["step-00000001"]


def test_a_finished_step_gives_the_restarts_back(run):
    blows = (at("scorer", "score", step, kill) for step in (1, 2, 3))
    assert starts(run(*blows, run={"max_restarts": 1}), "scorer") == 4


def test_a_reply_that_always_kills_the_scorer_costs_only_its_episode(run, capsys):
    poison = []

    async def kill_for_the_first_reply(call):
        if call.name == "score":
            poison.append(call.arguments[1].seed)
            if poison[-1] == poison[0]:
                await call.mesh.stop()

    result = run(kill_for_the_first_reply, run={"steps": 1}, eval={"every": 0})
    assert (len(result.episodes), result.metrics[0]["verdicts/scorer_faults"]) == (5, 1)
    assert "brings it down each time: the scorer died" in capsys.readouterr().out


def test_a_whole_group_of_such_replies_does_not_use_up_the_restarts(run):
    tasks = []

    async def kill_for_the_first_task(call):
        if call.name == "score":
            tasks.append(call.arguments[0])
            if tasks[-1] == tasks[0]:
                await call.mesh.stop()

    result = run(kill_for_the_first_task, run={"steps": 1, "max_restarts": 3}, eval={"every": 0})
    assert (len(result.episodes), result.metrics[0]["verdicts/scorer_faults"]) == (3, 3)


def test_a_peers_error_is_traced_to_the_rank_that_died(run, unbroken):
    async def fail_in_a_collective(call):
        await call.mesh.stop()
        raise RunError("Connection closed by peer")

    assert outcome(run(at("generator", "advance", 2, fail_in_a_collective)).folder.path) == unbroken


def test_a_sync_is_tried_again_and_a_rank_stuck_in_it_is_replaced(run, unbroken, capsys):
    async def fail(call):
        raise SyncError("the link is down")

    stuck = set()

    async def hang(call):
        if call.name == "sync.verify" and call.step == 3 and not stuck:
            stuck.add(call.mesh)
        if call.mesh in stuck:
            await asyncio.Event().wait()

    result = run(at("generator", "sync.verify", 2, fail), hang, sync={"deadline": 0.5})
    assert outcome(result.folder.path) == unbroken
    told = capsys.readouterr().out
    assert "the link is down" in told and "did not answer sync within sync.deadline" in told
    with pytest.raises(SyncError, match="the link is down"):
        run(at("generator", "sync.verify", 1, fail, times=99), name="never")


def test_an_update_that_is_not_finite_is_skipped_and_its_batch_kept(run, tmp_path):
    async def spoil(call):
        call.arguments[0].advantages[0] = torch.inf

    result = run(at("trainer", "step", 2, spoil))
    assert [line["skipped_updates"] for line in result.metrics] == [0, 1, 0]
    assert result.metrics[1]["grad_norm"] is None and result.metrics[2]["grad_norm"] > 0
    [kept] = (tmp_path / "run/skipped").iterdir()
    assert load_file(kept)["advantages"][0] == torch.inf
    assert torch.equal(load_file(kept)["tokens"], result.batches[1].tokens)

    with pytest.raises(RunError, match=r"not finite in run.max_skipped_steps = 2 steps"):
        run(at("trainer", "step", 1, spoil, times=9), name="all", run={"max_skipped_steps": 2})
    assert len(read_lines(tmp_path / "all/metrics.jsonl")) == 2


TORCH = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
VLLM = ValueError(
    "Free memory on device cuda:0 (1.56/15.54 GiB) on startup is less than desired GPU memory "
    "utilization (0.85, 13.21 GiB)."
)


@pytest.mark.parametrize(
    ("where", "error", "setting"),
    [
        ("rl.training.trainer.Trainer.__init__", TORCH, "trainer.dp_shard"),
        ("rl.training.trainer.Trainer.step", TORCH, "trainer.microbatch_tokens"),
        ("rl.training.reference_model.ReferenceModel.logprobs", TORCH, "reference.microbatch_"),
        ("rl.actors.generator.GeneratorActor.build_engine", VLLM, "generator.kv_cache_gib"),
        ("rl.generation.generator.Generator.advance", TORCH, "generator.max_sequences"),
        ("rl.sync.staging.Stage.__init__", TORCH, "sync.staging"),
        (
            "rl.scoring.scorer.Scorer.score",
            RuntimeError("CUDA error: out of memory"),
            "scorer.spar",
        ),
    ],
)
def test_running_out_of_gpu_memory_names_the_setting(run, monkeypatch, where, error, setting):
    def fail(*arguments):
        raise RuntimeError("something failed") from error

    monkeypatch.setattr(where, fail)
    with pytest.raises(RunError, match=rf"ran out of GPU memory.*{setting}.*\n.*memory"):
        run(eval={"every": 0}, generator={"replicas": 1})
