"""Problems that are made during a run, through the real loop on fake meshes."""

import asyncio
from dataclasses import replace
from unittest.mock import Mock

import pytest

from rl.errors import UsageError
from rl.evaluation.overlap import trained_on
from rl.tasks import level0
from rl.tasks.kernels import KernelTask
from rl.types import Verdict
from tests.fake_runs import at, fake_run
from tests.outcomes import outcome
from tests.toy_task import toy_settings

FIRST, MEASURED = level0.problems()[:2]


def variant(id, expression="-x", **changes):
    source = FIRST.source.replace(level0.expression_of(FIRST), expression)
    return replace(FIRST, **{"id": id, "source": source} | changes)


@pytest.fixture
def run(tiny_model, tmp_path, single_rank, monkeypatch):
    judge = Mock(
        workers=1,
        check=lambda problem: ["zeros pass"] * (problem.id == "unfit"),
        judge=lambda problem, reply: Verdict("incorrect", reply.seed % 7, repr(problem)),
    )
    monkeypatch.setattr("rl.scoring.judge.Judge", lambda *_: judge)

    def run(maker, *watchers, name="run", steps=3, **sections):
        settings = toy_settings(
            tiny_model(),
            tmp_path / name,
            run={"steps": steps, "samples_per_prompt": 2, "restart_pause": 0},
            generator={"max_new_tokens": 2},
            loss={"kl_weight": 0},
            checkpoint={"every": 1},
        )
        return fake_run(
            settings | {"tasks": {"ids": [FIRST.id]}} | sections, *watchers, maker=maker
        )

    return run


def test_new_problems_are_trained_on_and_outlast_an_interruption_and_a_lost_trainer(run):
    def maker(step, groups):
        return [variant(f"made{step}", str(step), shapes=({"size": (4, step)},))]

    async def interrupt(call):
        call.task.cancel()

    async def kill(call):
        await call.mesh.stop()

    whole = run(maker, name="whole")
    assert {each["task"] for each in whole.episodes} == {FIRST.id, "made1", "made2"}
    with pytest.raises(asyncio.CancelledError):
        run(maker, at("scorer", "unfit", 2, interrupt))
    broken = run(maker, at("trainer", "step", 3, kill))
    assert outcome(broken.folder.path) == outcome(whole.folder.path)

    later = {"same": variant("same", "1"), "other": variant("other", "9")}
    later = {
        id: KernelTask(each, whole.plan.tasks[FIRST.id].settings) for id, each in later.items()
    }
    assert list(trained_on(later, str(whole.folder.model), {})) == ["same"]


def test_a_new_problem_is_skipped_if_unfit_too_long_named_twice_or_evaluated_on(run, capsys):
    made = [
        variant("unfit"),
        variant("long", "x + " * 30 + "x"),
        variant(FIRST.id),
        replace(MEASURED, id="leak"),
    ]
    held_out = {"every": 9, "samples": 1, "ids": [MEASURED.id]}
    result = run(lambda step, _: made * (step == 1), steps=2, eval=held_out)
    assert {each["task"] for each in result.episodes} == {FIRST.id}
    said = " ".join(capsys.readouterr().out.split())
    for reason in ("unfit: zeros", "long: its prompt", f"{FIRST.id}: its id", "leak: it is like"):
        assert f"skipping the new problem {reason}" in said


@pytest.mark.parametrize(
    ("maker", "message"),
    [
        (lambda *_: 1 / 0, "failed at step 1: ZeroDivisionError"),
        (lambda *_: ["source text"], "must return `rl.Problem`s"),
        (lambda *_: [variant("a", shapes=({"size": object()},))], "plain data"),
        (lambda *_: [variant("a"), variant("a")], "two problems with one id"),
    ],
)
def test_a_faulty_maker_ends_the_run_with_the_cause(run, maker, message):
    with pytest.raises(UsageError, match=message):
        run(maker)


def test_a_run_with_a_maker_does_not_resume_without_one(run):
    first = run(lambda *_: [], steps=1)
    with pytest.raises(UsageError, match="was begun with new_problems"):
        run(None, steps=2)
    assert first.folder.model.is_dir()
