import dataclasses
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl.config.scoring import REWARD_PRESETS, RewardConfig, ScorerConfig, baselines_to_time
from rl.errors import ProblemError, UsageError
from rl.problem import Problem
from rl.scoring.feedback import write_feedback
from rl.scoring.outcome import Duration, KernelTime, Outcome, ShapeTiming
from rl.scoring.reward import preset_for, reward_parts
from rl.scoring.stored_timings import timing_details, timings_in

SPEEDUPS = st.floats(1e-3, 1e3)


def timing(speedup, over_compiled=None, spread=0.0, shape="n=1"):
    ratios = {"eager": speedup, "compiled": over_compiled}
    baselines = {name: Duration(each * 1e-4, spread, 6) for name, each in ratios.items() if each}
    return ShapeTiming(shape, Duration(1e-4, spread, 6), baselines, 0.5, 1.0)


def correct(*timings):
    return Outcome("correct", launched=True, timings=timings)


def reward(outcome, preset="default", **weights):
    return sum(reward_parts(outcome, RewardConfig(**weights), preset).values())


@pytest.mark.parametrize(
    ("speedup", "documented"),
    [
        (0.5, [0.3, 0.5, 0.8, 1.9]),
        (1, [0.3, 0.7, 1.3, 2.2]),
        (2, [1.0, 1.0, 2.3, 2.5]),
        (4, [1.3, 1.3, 4.3, 2.8]),
    ],
)
def test_each_preset_pays_as_documented(speedup, documented):
    paid = [reward(correct(timing(speedup)), preset) for preset in REWARD_PRESETS]
    assert paid == pytest.approx(documented)


def test_doublings_are_capped():
    assert reward(correct(timing(100))) == pytest.approx(1.3)


@pytest.mark.parametrize(
    ("status", "launched", "paid"),
    [
        ("correct", True, 0.4),
        ("incorrect", True, 0.1),
        ("runtime_error", True, 0.1),
        ("runtime_error", False, 0.0),
        ("timeout", False, 0.0),
        ("rejected", True, 0.0),
        ("compile_error", True, 0.0),
        ("no_code", False, 0.0),
    ],
)
def test_compiling_is_paid_only_for_a_launch_within_the_rules(status, launched, paid):
    assert reward(Outcome(status, launched=launched)) == pytest.approx(paid)


@given(SPEEDUPS, SPEEDUPS, st.sampled_from(REWARD_PRESETS))
def test_faster_never_pays_less_and_right_pays_more_than_wrong(one, other, preset):
    slow, fast = (reward(correct(timing(each)), preset) for each in sorted([one, other]))
    assert reward(Outcome("incorrect", launched=True), preset) < slow <= fast


@given(st.floats(1e-3, 0.9))
def test_the_smooth_preset_rises_below_the_baseline(speedup):
    slow, fast = (reward(correct(timing(each)), "smooth") for each in (speedup, speedup + 0.05))
    assert slow < fast


@pytest.mark.parametrize("speedup", [1 / 64, 0.1, 0.7, 3, 500])
def test_the_logarithm_pays_alike_for_every_doubling(speedup):
    slow, fast = (reward(correct(timing(each)), "log_speedup") for each in (speedup, 2 * speedup))
    assert fast - slow == pytest.approx(0.3)


def test_the_logarithm_starts_at_the_least_speedup():
    paid = [reward(correct(timing(s)), "log_speedup", least_speedup=0.25) for s in (0.01, 0.25, 1)]
    assert paid == pytest.approx([0.4, 0.4, 1.0])
    with pytest.raises(UsageError, match=r"least_speedup = 0\.0 must be above 0"):
        RewardConfig(least_speedup=0.0)


def test_the_best_baseline_is_the_fastest_that_works_at_each_shape():
    outcome = correct(timing(4, over_compiled=2), timing(0.5, over_compiled=3), timing(8))
    assert outcome.speedup("best") == pytest.approx(2)
    assert "2.00x over the fastest baseline" in write_feedback(outcome, "best")
    timed = baselines_to_time(ScorerConfig(time_compiled=False), RewardConfig(baseline="best"))
    assert timed == ("eager", "compiled", "max_autotune")


@pytest.mark.parametrize("preset", REWARD_PRESETS)
@pytest.mark.parametrize("cause", ["belied", "crowded", "drifting"])
def test_a_spoiled_time_is_neither_paid_nor_shown(preset, cause):
    outcome = correct(timing(4), dataclasses.replace(timing(4), spoiled=cause))
    wrong = Outcome("incorrect", launched=True)
    assert reward(wrong, preset) < reward(outcome, preset) <= reward(correct(timing(1e-6)), preset)
    assert outcome.speedup("eager") is outcome.speedup("best") is None
    assert timing_details(outcome, "eager") == {"untimed": cause}
    feedback = write_feedback(outcome, "eager")
    assert "another program" in feedback.lower()
    assert not any(map(str.isdigit, feedback))


def test_feedback_gives_each_kernels_time_registers_and_spills():
    kernels = KernelTime("product", 8e-5, 1, 255, 96), KernelTime("add", 1.5e-5, 3, 32, 0)
    kernels += (KernelTime("in_cuda\x1b", 1e-6, 1, 16, None),) * 4
    kernels += (KernelTime("sm90_xmma", 2e-6, 1, 168, None, own=False),) * 2
    outcome = correct(dataclasses.replace(timing(2), kernels=kernels, bound="flops"))
    lines = write_feedback(outcome, "eager").splitlines()
    assert lines[2:4] == [
        "`product`: 80.0 µs, 255 registers, 96 bytes spilled.",
        "`add`: 15.0 µs in 3 launches, 32 registers, no spills.",
    ]
    assert lines[4].endswith("`: 1.0 µs, 16 registers.")
    assert "\x1b" not in lines[4]
    assert lines[6:] == [
        "2 more: 2.0 µs.",
        "PyTorch's kernels: 4.0 µs.",
        "Bound by FLOPs: the products take 50.0 µs at the peak rate.",
    ]


@pytest.mark.parametrize(("launches", "bound"), [(2, "bytes"), (40, "launches")])
def test_launches_are_the_bound_once_they_outlast_the_roofline(launches, bound):
    kernels = (KernelTime("add", 9e-5, launches, 32, 0),)
    outcome = correct(dataclasses.replace(timing(2), kernels=kernels, bound="bytes"))
    assert f"Bound by {bound}" in write_feedback(outcome, "eager")


def test_a_limit_far_below_the_time_is_not_named_as_its_bound():
    outcome = correct(dataclasses.replace(timing(2), roofline_share=0.05, bound="bytes"))
    assert "Neither bytes, FLOPs nor launches" in write_feedback(outcome, "eager")


def test_every_weight_is_configurable():
    weights = {"compiles": 1, "correct": 2, "faster": 4, "per_doubling": 8, "doubling_cap": 12}
    assert reward(correct(timing(2)), **weights) == pytest.approx(15)
    assert reward(correct(timing(8)), **weights) == pytest.approx(19)
    assert reward(correct(timing(0.5)), slower=-1) == pytest.approx(-0.6)


def test_a_speedup_within_the_noise_is_one():
    assert timing(1.008).speedup("eager") == 1
    assert timing(1.05, spread=0.04).speedup("eager") == 1
    assert timing(1.05).speedup("eager") == pytest.approx(1.05)


def test_the_baseline_can_be_torch_compile():
    outcome = correct(timing(4, over_compiled=0.5))
    assert reward(outcome, baseline="compiled") == pytest.approx(0.3)
    feedback = write_feedback(outcome, "compiled")
    assert "4.00x the speed of eager" in feedback
    assert "0.50x torch.compile" in feedback
    assert "50% of the roofline" in feedback


def test_a_baseline_that_fails_is_not_replaced_by_another():
    outcome = correct(timing(4, over_compiled=4), timing(4))
    assert outcome.speedup("compiled") is None
    assert reward(outcome, baseline="compiled") == pytest.approx(0.4)
    assert "torch.compile fails on this problem" in write_feedback(outcome, "compiled")


def test_kernelbenchs_speedup_is_the_plain_ratio():
    assert dataclasses.replace(timing(1.008), plain=True).speedup("eager") == pytest.approx(1.008)


def test_timings_are_read_back_as_they_were():
    timings = [timing(2), timing(3, over_compiled=0.5)]
    timings[0] = dataclasses.replace(timings[0], kernels=(KernelTime("add", 1e-5, 1, 32, None),))
    stored = json.loads(json.dumps([each.as_json() for each in timings]))
    assert (stored[0]["compiled"], stored[1]["compiled"]["seconds"]) == (None, 0.5e-4)
    assert timings_in({"timings": stored}) == timings


def test_several_shapes_give_the_geometric_mean_and_name_the_worst():
    outcome = correct(timing(8, shape="n=1"), timing(0.5, shape="n=2"))
    assert outcome.speedup("eager") == pytest.approx(2)
    assert "Worst shape (n=2)" in write_feedback(outcome, "eager")


def test_the_config_overrides_the_problems_preset():
    problem = Problem("p", "", reward_preset="smooth")
    assert preset_for(problem, RewardConfig()) == "smooth"
    assert preset_for(problem, RewardConfig(preset="default")) == "default"


def test_an_unknown_preset_is_named_with_the_nearest():
    with pytest.raises(UsageError, match='Did you mean "smooth"'):
        RewardConfig(preset="smoth")
    with pytest.raises(ProblemError, match='Did you mean "smooth"'):
        preset_for(Problem("p", "", reward_preset="smoth"), RewardConfig())


@pytest.mark.parametrize("per_doubling", [0.0, -0.3])
def test_a_reward_for_speed_must_pay_more_for_a_faster_kernel(per_doubling):
    with pytest.raises(UsageError, match="per_doubling"):
        RewardConfig(preset="log_speedup", per_doubling=per_doubling)
    config = RewardConfig(per_doubling=per_doubling)
    assert preset_for(Problem("p", ""), config) == "default"
    with pytest.raises(UsageError, match="per_doubling"):
        preset_for(Problem("p", "", reward_preset="log_speedup"), config)
