import random

import pytest

from rl.report import changes
from rl.report.digest import Meeting
from rl.report.run import ReportedRun
from rl.types import Verdict
from tests.report.folders import episode, page_of, text_of, write_lines, write_run


def test_the_interval_between_steps_holds_the_true_change():
    rng, held = random.Random(0), 0
    for _ in range(100):
        run = ReportedRun("a")
        for step, low in ((1, 0.0), (2, 0.3)):
            for task in range(16):
                chance = rng.uniform(low, low + 0.7)
                solved = sum(rng.random() < chance for _ in range(4))
                run.episodes.meetings.append(Meeting(step, f"{step}{task}", 4, {"correct": solved}))
        change = changes.between_steps(run, "correct", [1], [2])
        held += change.low <= 0.3 <= change.high
        assert change.high - change.low < 0.7
    assert held >= 95


def test_the_interval_of_a_reward_follows_its_scale():
    small, large = changes.paired([0.5, 0.25, 0], 1), changes.paired([50, 25, 0], 100)
    assert (large.value, large.low, large.high) == pytest.approx(
        (25, 100 * small.low, 100 * small.high)
    )


def test_many_problems_are_drawn_in_bundles_with_the_same_result():
    change = changes.paired([random.Random(n).choice([-1, 1]) for n in range(10_000)])
    assert change.high - change.low == pytest.approx(2 * 1.96 / 100, rel=0.15)


def evaluated(folder, config="", prefix="new", rates=(0.25, 0.75), **marks):
    run = write_run(folder / "a", [episode("old0", Verdict("correct", 1.0))], config=config)
    lines = [
        {
            "step": step,
            "levels": {"all": {"problems": 40, "pass@1": [rate, 0, 1]}},
            "problems": {f"{prefix}{n}": {"pass@1": rate} for n in range(40)},
            **marks,
        }
        for step, rate in enumerate(rates)
    ]
    write_lines(run / "eval.jsonl", lines)
    return text_of(page_of(run).find("body"))


def test_an_evaluations_change_has_an_interval_and_is_no_learning_without_a_gradient(tmp_path):
    # Of 40 problems, 1 - 0.025 ** (1 / 40) = 8.8% might be unlike all that were seen.
    assert "change +50.0 points (+36.8 to +54.4). No step had a gradient" in evaluated(tmp_path)


SOURCES = '[eval]\nsources = ["other"]'


@pytest.mark.parametrize(
    ("settings", "label"),
    [
        ({"trained_on": 0}, "held-out problems"),
        ({"trained_on": 3, "config": SOURCES}, "problems of which it trained on 3"),
        ({"trained_on": 40, "config": SOURCES}, "problems that it trained on"),
        ({}, "problems that it trained on"),
        ({"config": SOURCES, "prefix": "old"}, "problems with the ids of some that it trained on"),
        ({"config": SOURCES}, "problems that it may have trained on"),
    ],
)
def test_only_what_the_run_has_checked_is_called_held_out(tmp_path, settings, label):
    text = evaluated(tmp_path, **settings)
    assert f"Evaluation on {label}, pass@1" in text and f"a was evaluated on {label}." in text
    assert ("held" in text) == (label == "held-out problems")
