import math
import random
from dataclasses import replace

import pytest

from rl.evaluation.gains import gains
from rl.evaluation.rates import summarise
from rl.evaluation.speed import first_speed, ratio_interval, speed_gain, speed_lines
from rl.evaluation.table import gain_lines, headline
from rl.types import Group
from tests.episodes import group_of
from tests.timed import timed_verdict


@pytest.mark.parametrize(("count", "quantile"), [(6, 2.571), (10, 2.262), (32, 2.040)])
def test_the_interval_is_students(count, quantile):
    mean, low, high = ratio_interval([2 * math.e, 2 / math.e] * (count // 2))
    reach = quantile / math.sqrt(count - 1)
    assert [mean, math.log(2 / low), math.log(high / 2)] == pytest.approx([2, reach, reach], 2e-3)


def test_noise_alone_leaves_out_1_about_once_in_twenty():
    draw = random.Random(0)
    trials = ([draw.lognormvariate(0, 0.4) for _ in range(8)] for _ in range(1000))
    misses = sum(not low <= 1 <= high for _, low, high in map(ratio_interval, trials))
    assert 30 <= misses <= 70


def test_speed_is_of_all_correct_first_replies_on_problems_timed_at_both_ends():
    def groups(*verdicts):
        return [group_of(*verdicts, task=task) for task in "abcde"]

    before = [*groups(timed_verdict(4e-4), timed_verdict(16e-4), 0.1), group_of(0.1, task="f")]
    after = [*groups(timed_verdict(2e-4), 1.0), group_of(timed_verdict(1e-6), task="f")]
    first, later = after[0].episodes[0], group_of(timed_verdict(1e-6)).episodes[0]
    after[0] = Group("a", [replace(first, turns=first.turns + later.turns)])
    gain = speed_gain(before, after)
    assert (gain["problems"], gain["replies"]) == (5, [10, 5])
    assert gain["speedups"] + gain["ratio"] == pytest.approx([1 / 8, 1 / 2, 4, 4, 4])
    assert "4.000x as fast [4.000, 4.000]" in next(speed_lines(gain))
    assert speed_gain(before[1:], after) is None and not list(speed_lines(None))


def test_an_evaluations_line_gives_its_speed_once_five_problems_have_one():
    groups = [group_of(timed_verdict(1e-4), timed_verdict(4e-4), task=task) for task in "abcde"]
    summary = summarise(groups, dict.fromkeys("abcde", 5)) | first_speed(groups)
    assert "speed 0.50x [0.50, 0.50] on 5 problems" in headline(summary)
    assert first_speed(groups[1:]) == {}


def test_a_runs_gain_gives_its_speed_under_the_pass_rates():
    before, after = (
        [group_of(timed_verdict(seconds), task=task) for task in "abcde"]
        for seconds in (3e-4, 2e-4)
    )
    run = gains(before, after, dict.fromkeys("abcde", 5), {task: task for task in "abcde"})
    run |= dict.fromkeys(("standstill", "trained_on", "own_problems"), 0)
    run |= {"steps": [0, 9], "speed_was_rewarded": True, "problems_recorded": True}
    [line] = [each for each in gain_lines("run", run) if "speed over eager" in each]
    assert line.split()[3:] == ["0.33x", "0.50x", "1.500x", "as", "fast", "[1.500,", "1.500]"]
