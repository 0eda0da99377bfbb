import itertools
import re
import statistics
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl.evaluation.rates import pass_at_k, summarise
from rl.evaluation.table import headline, table
from rl.types import Verdict
from tests.episodes import group_of


@given(st.lists(st.booleans(), min_size=1, max_size=9), st.data())
def test_pass_at_k_is_the_share_of_all_subsets_that_pass(results, data):
    k = data.draw(st.integers(1, len(results)))
    counted = statistics.fmean(any(chosen) for chosen in itertools.combinations(results, k))
    assert pass_at_k(len(results), sum(results), k) == pytest.approx(counted)


def timed(over_eager, over_compiled):
    def duration(seconds):
        return {"seconds": seconds, "spread": 0.0, "samples": 30}

    timing = {"shape": "", "roofline_share": 0.5, "own_share": 1.0, "candidate": duration(1.0)}
    timing |= {"eager": duration(over_eager), "compiled": duration(over_compiled)}
    return Verdict(
        "correct", 1.0, speedup=over_eager, details={"compiled": True, "timings": [timing]}
    )


def test_fast_p_counts_correct_kernels_beyond_p_against_each_baseline():
    broken = Verdict("compile_error", 0.0, details={"compiled": False})
    groups = [
        group_of(timed(2.5, 1.1), timed(1.5, 0.9), timed(1.005, 1.0), broken, task="a"),
        group_of(broken, broken, broken, broken, task="b"),
    ]
    summary = summarise(groups, {"a": 1, "b": 2})
    first = {key: value[0] for key, value in summary["levels"]["1"].items() if key != "problems"}
    assert (first["fast_1"], first["fast_1.2"], first["fast_2"]) == (0.5, 0.5, 0.25)
    assert (first["fast_1_vs_compiled"], first["compile_rate"], first["pass@2"]) == (0.25, 0.75, 1)
    assert summary["levels"]["all"]["pass@1"][0] == 0.375


def test_without_timings_there_is_no_fast_p_rather_than_one_of_zero():
    text = table(summarise([group_of(1.0, 0.0)], {"relu": 1}))
    assert "pass@1" in text and "fast_1" not in text and "there is no fast_p" in text


def test_a_reply_that_avoids_a_verdict_counts_as_failed_and_is_named():
    right, unjudged = timed(2.0, 1.0), Verdict("not_judged", 0.0)
    groups = [group_of(right, unjudged, task="a"), group_of(unjudged, unjudged, task="b")]
    summary = summarise(groups, {"a": 1, "b": 1})
    rates = summary["levels"]["all"]
    found = [rates[key][0] for key in ("compile_rate", "pass@1", "pass@2", "fast_1")]
    assert found == [0.25, 0.25, 0.5, 0.25]
    assert all("3 replies were not judged" in show(summary) for show in (headline, table))


@pytest.mark.parametrize(("device", "expected"), [("H100", 0), ("cpu", None)])
def test_a_gpu_that_found_nothing_correct_gives_a_fast_p_of_zero(device, expected):
    group = group_of(Verdict("incorrect", 0.1, details={"device": device}))
    assert summarise([group], {"relu": 1})["problems"]["relu"].get("fast_1") == expected


def test_both_checks_stand_side_by_side_with_the_time_in_own_kernels():
    def right(share):
        verdict = timed(2.5, 1.0)
        return replace(verdict, details=verdict.details | {"kernel_share": share})

    refused = Verdict("rejected", 0.0, details={"compiled": True, "kernel_share": 0.0})
    lax = [group_of(right(0.9), right(0.1), task="a"), group_of(right(0.2), refused, task="b")]
    strict = summarise([group_of(right(0.9), refused, task="a")], {"a": 1})
    other = summarise(lax, {"a": 1, "b": 2}) | {"checks": "kernelbench"}
    assert other["kernel_share"] == pytest.approx({"all": 0.4, "1": 0.5, "2": 0.2})
    text = table(strict | {"checks": "strict", "other_checks": other})
    rows = [re.split(r" {2,}", re.sub(r" \[.*?\]", "", line).strip()) for line in text.splitlines()]
    assert rows[1:3] == [["checks", "strict", "kernelbench"], ["problems", "1", "2"]]
    assert [row[1:] for row in rows if row[0] == "fast_2"] == [
        ["50.0%", "75.0%"],
        ["50.0%", "100.0%"],
        ["-", "50.0%"],
    ]
    assert ["GPU time in own kernels", "90.0%", "40.0%"] in rows


def test_problems_that_were_trained_on_are_not_shown_as_held_out():
    summary = summarise([group_of(1.0, 0.0)], {"relu": 1})
    assert "not held out" not in table(summary | {"trained_on": 0})
    assert "not held out: the model was trained on 1 of" in table(summary | {"trained_on": 1})


def test_a_spoiled_time_is_counted_and_told():
    spoiled = Verdict("correct", 0.3, details={"untimed": "another program", "device": "H100"})
    summary = summarise([group_of(spoiled, spoiled)], {"relu": 1})
    assert "2 correct replies got no time" in headline(summary)
