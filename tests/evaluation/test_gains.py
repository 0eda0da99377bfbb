import json
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from rl.config.files import load_config
from rl.errors import ScorerFault, UsageError
from rl.evaluation.gains import compare_runs, describe, gains
from rl.evaluation.stored import confirm, read_groups
from rl.run_folder.episodes import episode_record
from rl.tasks import families
from rl.tasks.loading import load_tasks
from rl.types import Verdict
from tests.episodes import group_of
from tests.evaluation.test_rates import timed

LEVELS = dict.fromkeys(map(str, range(400)), 1)
INTERPRETED = Verdict("correct", 0.4, details={"device": "cpu"})


def test_a_gain_is_paired_so_that_problems_of_unlike_difficulty_do_not_hide_it():
    solved = np.random.default_rng(0).integers(0, 7, 400)
    extra = np.arange(400) % 5 == 0
    before, after = (
        [group_of(*[1.0] * n, *[0.0] * (8 - n), task=str(task)) for task, n in enumerate(counts)]
        for counts in (solved.tolist(), (solved + extra).tolist())
    )
    result = gains(before, after, LEVELS, {task: task for task in LEVELS})
    gain, low, _ = result["gain"]["pass@1"]
    assert gain == pytest.approx(0.025) and low > 0.015
    assert (
        result["before"]["levels"]["all"]["pass@1"][2]
        > result["after"]["levels"]["all"]["pass@1"][1]
    )


def test_a_gain_within_one_family_is_not_taken_for_many():
    before = [group_of(0.0, task=task) for task in LEVELS]
    after = [group_of(float(int(task) < 10), task=task) for task in LEVELS]
    result = gains(before, after, LEVELS, {task: int(task) // 10 for task in LEVELS})
    assert result["gain"]["pass@1"][1] > 0 > result["gain_by_family"]["pass@1"][1]


def test_neither_a_repair_nor_an_unjudged_reply_counts_as_a_gain():
    wrong, right, unjudged = group_of(0.0, 1.0, Verdict("not_judged", 0.0)).episodes
    revised = replace(wrong, turns=wrong.turns + right.turns)
    plain = group_of(0.0, 1.0, 0.0)
    after = replace(plain, episodes=[revised, right, unjudged])
    result = gains([plain], [after], {"relu": 1}, {"relu": "relu"})
    assert result["gain"]["pass@1"] == [0, -0.975, 0.975]
    assert [result["after"][key] for key in ("revised", "repaired", "not_judged")] == [1, 1, 1]


def test_the_gpu_has_the_last_word_on_what_the_interpreter_passed(tmp_path):
    groups = [group_of(INTERPRETED, 0.0, task=f"eval/{name}") for name in ("racy", "huge")]
    records = (episode_record(0, episode) for group in groups for episode in group.episodes)
    (tmp_path / "e.jsonl").write_text("\n".join(map(json.dumps, records)))

    def on_gpu(task, reply):
        if task == "huge":
            raise ScorerFault("no memory")
        return Verdict("runtime_error", 0.1)

    confirmed = confirm(read_groups(tmp_path / "e.jsonl"), on_gpu, workers=2)
    assert [[each.turns[0].verdict.status for each in group.episodes] for group in confirmed] == [
        ["runtime_error", "incorrect"],
        ["not_judged", "incorrect"],
    ]


def test_a_run_without_two_evaluations_is_refused(tmp_path):
    with pytest.raises(UsageError, match="not the folder of a run"):
        compare_runs([tmp_path], (), print)
    (tmp_path / "config.toml").touch()
    with pytest.raises(UsageError, match="has not been evaluated twice"):
        compare_runs([tmp_path], (), print)


def test_a_run_whose_problems_are_no_longer_in_its_sources_is_refused(tmp_path):
    (tmp_path / "config.toml").write_text('[eval]\nsources = ["generated/test:6"]')
    (tmp_path / "eval.jsonl").write_text('{"step": 0, "levels": {}}\n{"step": 1, "levels": {}}\n')
    (tmp_path / "eval").mkdir()
    record = episode_record(0, group_of(1.0).episodes[0]) | {"task": "gen1_test_L1_s0_0"}
    for step in (0, 1):
        (tmp_path / f"eval/step-{step}.jsonl").write_text(json.dumps(record))
    with pytest.raises(UsageError, match='"gen1_test_L1_s0_0", which its sources now lack'):
        compare_runs([tmp_path], (), print)


def test_a_gain_in_fast_p_from_nothing_is_reported():
    result = gains([group_of(0.0)], [group_of(timed(2.5, 1.1))], {"relu": 1}, {"relu": "relu"})
    assert result["gain"]["fast_2"][0] == result["gain"]["fast_1_vs_compiled"][0] == 1


@pytest.mark.parametrize(("verdict", "speed"), [(INTERPRETED, False), (timed(2, 1), True)])
@pytest.mark.parametrize("trained", ["core", "level0"])
def test_what_a_gain_does_not_show_is_said(tmp_path, verdict, speed, trained):
    (tmp_path / "config.toml").write_text(f'tasks.sources = ["{trained}"]\neval.sources = ["core"]')
    (tmp_path / "eval.jsonl").write_text('{"step": 0, "levels": {}}\n{"step": 1, "levels": {}}\n')
    (tmp_path / "eval").mkdir()
    for step in (0, 1):
        record = episode_record(step, group_of(verdict).episodes[0])
        record["turns"][0]["completion"] = f"The reply of step {step}."
        (tmp_path / f"eval/step-{step}.jsonl").write_text(json.dumps(record))
    comparison = compare_runs([tmp_path], (), print)
    assert comparison["runs"][str(tmp_path)]["speed_was_rewarded"] == speed
    assert ("problems that it trained on" in describe(comparison)) == (trained == "core")


def test_families_in_the_lessons_in_rl_only_and_in_neither_are_reported_apart(tmp_path):
    settings = 'tasks = {untaught = ["softmax"], unseen = ["sum"], sources = ["level0"]}'
    (tmp_path / "config.toml").write_text(f'{settings}\neval.sources = ["generated/test:60"]')
    (tmp_path / "eval.jsonl").write_text('{"step": 0, "levels": {}}\n{"step": 1, "levels": {}}\n')
    (tmp_path / "eval").mkdir()
    rates = {"taught": (1.0, 1.0), "untaught": (0.0, 1.0), "unseen": (1.0, 0.0)}
    config = load_config(tmp_path / "config.toml")
    tasks = load_tasks(config, "eval")
    groups = {id: families.group_of([task.problem], config.tasks) for id, task in tasks.items()}
    for step in (0, 1):
        played = (group_of(rates[group][step], task=id).episodes[0] for id, group in groups.items())
        records = [episode_record(step, episode) for episode in played]
        records[0]["turns"][0]["completion"] = f"The reply of step {step}."
        (tmp_path / f"eval/step-{step}.jsonl").write_text("\n".join(map(json.dumps, records)))
    comparison = compare_runs([tmp_path], (), print)
    found = comparison["runs"][str(tmp_path)]["groups"]
    assert {name: each["gain"][0] for name, each in found.items()} == {
        name: after - before for name, (before, after) in rates.items()
    }
    assert {name: each["problems"] for name, each in found.items()} == Counter(groups.values())
    assert re.search(r"in RL only +0.0% +100.0% +\+100.0 \[", describe(comparison))
