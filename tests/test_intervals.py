import statistics

import numpy as np
import pytest

from rl.intervals import interval

# Beta distributions of a problem's chance: mostly hard, all or nothing, nearly all solved, alike.
CHANCES = [(0.5, 1.5), (0.1, 0.1), (1, 0.05), (3, 3)]


def coverage(problems, a, b):
    """Of a rate's interval, and of that for a gain where nothing has changed."""
    randomness, rate, gain = np.random.default_rng(0), [], []
    for _ in range(300):
        old, new = (
            randomness.binomial(8, randomness.beta(a, b, (problems, 1)), (2, problems, 1)) / 8
        )
        _, low, high = interval(old.tolist())
        rate.append(low <= a / (a + b) <= high)
        _, low, high = interval((new - old).tolist(), least=-1)
        gain.append(low <= 0 <= high)
    return statistics.fmean(rate), statistics.fmean(gain)


@pytest.mark.parametrize("problems", [3, 10, 30])
@pytest.mark.parametrize(("a", "b"), CHANCES)
def test_a_few_problems_do_not_make_the_interval_too_sure(problems, a, b):
    assert min(coverage(problems, a, b)) > 0.91


def test_on_many_problems_it_covers_the_true_rate_about_95_times_in_100():
    assert 0.91 < coverage(100, 0.5, 1.5)[0] < 0.98


def test_no_successes_give_the_limit_of_clopper_and_pearson():
    assert interval([[0.0]] * 20) == pytest.approx([0, 0, 0.1684], abs=1e-4)


def test_many_unlike_problems_give_the_interval_of_the_normal_distribution():
    gains = np.random.default_rng(0).uniform(-0.4, 0.6, 400)
    mean, reach = gains.mean(), 1.96 * gains.std(ddof=1) / 20
    assert interval(gains[:, None].tolist(), least=-1) == pytest.approx(
        [mean, mean - reach, mean + reach], abs=2e-3
    )
