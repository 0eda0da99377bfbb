import re

import pytest

from rl.config.schema import from_tables
from rl.workflows.dry_run import dry_run
from tests.toy_task import toy_settings


@pytest.fixture
def said(tiny_model, tmp_path, capsys):
    def said(context, **sections):
        settings = toy_settings(tiny_model(), tmp_path, **sections)
        settings["model"]["context_length"] = context
        dry_run(from_tables(settings))
        return capsys.readouterr().out

    return said


def test_a_dry_run_says_when_the_context_has_no_room_for_the_turns(said):
    assert "warning" not in said(100)
    output = said(100, rollouts={"turns": 2})
    assert 'warning: 2 turns on "three"' in output and "An episode ends early" in output
    needed = int(re.search(r"may need (\d+) tokens", output)[1])
    assert "warning" not in said(needed, rollouts={"turns": 2})
    assert "An episode ends early" in said(needed - 1, rollouts={"turns": 2})
    assert "only the last 1 of those before" in said(needed, rollouts={"turns": 3})


def test_a_reward_for_speed_without_a_clock_is_named(said):
    assert "no speed can be learnt" in said(100, reward={"preset": "log_speedup"})
    assert "warning" not in said(100, reward={"preset": "smooth"})


def test_the_turns_of_evaluation_count_too(said):
    assert 'warning: 4 turns on "eval/three"' in said(100, eval={"every": 1, "turns": 4})
