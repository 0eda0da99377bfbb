import math
import re

import pytest

from rl.errors import RunError
from rl.training.logprob_gap import enforce_gap
from tests.tiny_models import config_of


def enforce(mean, **sections):
    gap = {"logprob/abs_diff_mean": mean, "logprob/abs_diff_max": mean}
    enforce_gap(gap, config_of(**sections), "cuda")


def test_the_bound_that_the_stop_offers_lets_the_step_pass():
    with pytest.raises(RunError, match=r"rl parity.*Only if it finds none") as stop:
        enforce(0.137)
    [offered] = re.findall(r"set run.max_logprob_gap = (\S+)\.$", str(stop.value))
    enforce(0.137, run={"max_logprob_gap": float(offered)})


def test_stale_replies_are_named_only_where_a_run_allows_them():
    with pytest.raises(RunError, match=r"max_staleness = 2.*lower that"):
        enforce(0.5, rollouts={"max_staleness": 2})
    with pytest.raises(RunError) as stop:
        enforce(0.5)
    assert "stale" not in str(stop.value)


def test_no_bound_is_offered_for_a_gap_that_is_not_finite():
    with pytest.raises(RunError, match=r"not finite.*lower trainer.learning_rate") as stop:
        enforce(math.nan)
    assert "set run.max_logprob_gap" not in str(stop.value)
