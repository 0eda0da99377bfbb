import pytest

from rl.config.rollouts import RolloutsConfig
from rl.controller.flat_steps import FlatStepWatch
from rl.loss.credit import credit_group
from rl.run_folder.metrics import step_metrics
from rl.run_folder.phase_clock import PhaseClock
from rl.run_folder.progress import Progress
from rl.types import StepStats, Verdict
from tests.episodes import group_of


def test_rewards_are_averaged_over_what_was_judged_and_split_into_their_parts():
    group = group_of(
        Verdict("correct", 1.0, speedup=2.0, parts={"compiles": 0.1, "speed": 0.9}),
        Verdict("correct", 0.5, speedup=8.0, parts={"compiles": 0.1, "speed": 0.4}),
        Verdict("no_code", 0.0),
        Verdict("not_judged", 0.0),
    )
    metrics = step_metrics(1, [group, group_of()], StepStats(1, {}), {})
    assert metrics["reward/mean"] == 0.5
    assert metrics["reward/part/compiles"] + metrics["reward/part/speed"] == pytest.approx(0.5)
    assert metrics["kernels/correct_rate"] == pytest.approx(2 / 3)
    assert metrics["kernels/speedup_geomean"] == pytest.approx(4)
    assert (metrics["verdicts/not_judged"], metrics["reward/flat_group_share"]) == (1, 0.5)


def test_a_step_with_nothing_judged_is_still_shown(capsys):
    groups = [group_of(Verdict("not_judged", 0.0))]
    Progress().step(step_metrics(1, groups, StepStats(1, {}), PhaseClock(print).finish_step()), 9)
    assert "reward -" in capsys.readouterr().out


@pytest.mark.parametrize(("share", "named"), [(0.25, False), (1.0, True)])
def test_a_flat_step_of_cut_off_replies_names_the_limit(capsys, share, named):
    groups = [group_of(Verdict("no_code", 0.0), Verdict("no_code", 0.0))]
    metrics = step_metrics(1, groups, StepStats(1, {}), PhaseClock(print).finish_step())
    Progress().step(metrics | {"replies/cut_off_share": share}, 9)
    assert ("generator.max_new_tokens" in capsys.readouterr().out) == named


def test_text_from_a_model_cannot_act_on_the_terminal(capsys):
    Progress().warn("\x1b[2J[red]x")
    assert capsys.readouterr().out == "warning: \\x1b[2J[red]x\n"


@pytest.mark.parametrize(
    ("group", "advice"),
    [
        (group_of(1.0, 1.0), "harder tasks"),
        (group_of(0.0, 0.0), "easier tasks"),
        (group_of(0.0, 0.0, cut_off=True), "generator.max_new_tokens"),
    ],
)
def test_only_flat_steps_in_a_row_get_a_warning_that_says_what_to_try(group, advice):
    watch = FlatStepWatch(patience=2)
    steps = ([group], [group, group_of(0.0, 1.0)], [group], [group])
    *quiet, warning = [watch.observe(groups) for groups in steps]
    assert quiet == [None] * 3 and advice in warning


def test_kernels_that_compile_but_are_never_correct_get_a_warning():
    wrong, right = (
        Verdict(status, reward, details={"compiled": True})
        for status, reward in (("incorrect", 0.1), ("correct", 0.4))
    )
    prose = Verdict("no_code", 0.0, details={"compiled": False})
    assert "no kernel was correct" in FlatStepWatch(1).observe([group_of(wrong, prose)])
    assert FlatStepWatch(1).observe([group_of(wrong, prose), group_of(right, right)]) is None
    assert FlatStepWatch(1).observe([group_of(0.1, 0.2)]) is None


def test_a_penalty_for_length_does_not_hide_flat_steps():
    group = credit_group(group_of(*[0.0] * 10), RolloutsConfig(overlong="penalise"), 10)
    assert not group.flat and FlatStepWatch(1).observe([group])


@pytest.mark.parametrize(("right", "advice"), [(3, "damaged the model"), (1, "easier tasks")])
def test_a_collapse_is_not_taken_for_tasks_that_are_too_hard(right, advice):
    good, bad = Verdict("correct", 1.0), Verdict("compile_error", 0.0)
    watch = FlatStepWatch(2)
    assert watch.observe([group_of(*[good] * right, *[bad] * (4 - right))]) is None
    assert watch.observe([group_of(bad, bad)]) is None
    assert advice in watch.observe([group_of(bad, bad)])
