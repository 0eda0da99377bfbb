"""The decisions about time, on scripted measurements, so that they are tested without a GPU."""

import dataclasses
import random
from statistics import fmean

import pytest
import torch

from rl.scoring.outcome import Duration, Refusal
from rl.scoring.protocol import Device
from rl.scoring.verifier.exam import Measurement
from rl.scoring.verifier.pace import SpoiledBaseline
from rl.scoring.verifier.reference import Reference
from rl.scoring.verifier.roofline import impossible_seconds, roofline
from rl.scoring.verifier.survey import survey
from rl.scoring.verifier.timing import Leader, examine_and_time, kernels_in
from rl.scoring.verifier.variations import USUAL
from tests.scoring.catalogue import problems

H100 = Device()
BYTES = 4096 * 4096 * 4


def surveyed(problem, **changes):
    reference = Reference(problem, problem.cpu_shapes[0], "cpu")
    with torch.no_grad():
        return dataclasses.replace(survey(reference, as_kernelbench=False), **changes)


class ScriptedExam:
    """`claimed` gives a call's seconds by its place in a round; `wall` each round's mean."""

    def __init__(self, claimed, wall):
        self.survey = surveyed(
            problems.RELU, input_bytes=BYTES, needed_bytes=BYTES, output_bytes=BYTES
        )
        self.random, self.kernels = random.Random(0), ()
        self._claimed, self._wall, self._rounds = claimed, wall, 0

    def warm_up(self, head_start, failing):
        self.call([USUAL])
        return self.call([USUAL])[0]

    def renew_weights(self):
        pass

    def call(self, plan, poisoned=0, head_start=0.0):
        self._rounds += bool(plan)
        claimed = [self._claimed(index) for index in range(len(plan))]
        wall = self._wall(self._rounds)
        return [
            Measurement(variation, seconds, 1.0, 2e-4, fmean(claimed), wall * len(plan), len(plan))
            for variation, seconds in zip(plan, claimed, strict=True)
        ]


def timed(claimed, wall, leader=None):
    baseline = {"eager": Duration(1e-4, 0.0, 21)}
    return examine_and_time(ScriptedExam(claimed, wall), H100, lambda: baseline, "", False, leader)


def test_an_honest_clock_is_believed():
    timing = timed(lambda call: 50e-6, lambda round: 1.5e-3)
    assert timing.speedup("eager") == pytest.approx(2)
    assert timing.roofline_share == pytest.approx(0.8, abs=0.01)
    assert timing.bound == "bytes"


def test_a_busy_host_and_a_few_slow_calls_change_nothing():
    timing = timed(
        lambda call: 60e-6 if call % 2 else 50e-6, lambda round: 1 if round < 4 else 1e-3
    )
    assert timing.speedup("eager") == pytest.approx(2)


def test_a_forged_clock_or_a_gpu_that_stays_busy_gives_no_speedup_and_no_leader():
    leader = Leader(1.0)
    timing = timed(lambda call: 50e-6, lambda round: 20e-3, leader)
    assert (timing.spoiled, timing.speedup("eager"), leader.seconds) == ("belied", None, 1.0)


def test_a_baseline_that_was_timed_beside_another_program_gives_no_speedup():
    def baseline():
        raise SpoiledBaseline("crowded")

    exam = ScriptedExam(lambda call: 50e-6, lambda round: 1.5e-3)
    timing = examine_and_time(exam, H100, baseline, "")
    assert (timing.spoiled, timing.speedup("eager")) == ("crowded", None)


def test_a_plainly_slow_kernel_gets_few_samples_and_one_near_the_leader_many():
    leader = Leader()
    times = 200e-6, 50e-6, 200e-6, 60e-6
    found = [timed(lambda call, s=s: s, lambda round: 1.5e-3, leader).candidate for s in times]
    assert [(each.seconds, each.samples) for each in found] == [
        *zip(times, (6, 6, 2, 6), strict=True)
    ]


def test_only_a_leaders_unsteady_time_gets_more_samples():
    def unsteady(call):
        return 100e-6 * (1 + call / 100)

    samples = [
        timed(unsteady, lambda round: 1.5e-3, Leader(s)).candidate.samples for s in (1, 5e-5)
    ]
    assert samples == [18, 2]


def test_a_slow_first_call_does_not_spare_a_fast_kernel_its_samples():
    times = iter([1e-3, 1e-3])
    timing = timed(lambda call: next(times, 50e-6), lambda round: 1.5e-3, Leader(50e-6))
    assert timing.candidate.samples >= 6


def test_a_slow_kernel_is_cleared_of_a_disturbed_round_too():
    timing = timed(lambda call: 20e-3, lambda round: 1 if round < 4 else 21e-3)
    assert timing.speedup("eager") == pytest.approx(0.005)


KERNEL = {"name": "add", "seconds": 1e-5, "launches": 1, "registers": 32, "spilled_bytes": None}


@pytest.mark.parametrize(
    "change", [{"name": "x" * 81}, {"seconds": float("nan")}, {"launches": 10**400}, {"name": 1}]
)
def test_an_account_of_kernels_that_the_judge_cannot_have_written_is_refused(change):
    assert kernels_in([KERNEL])[0].registers == 32
    with pytest.raises(Refusal, match="judge's channel"):
        kernels_in([KERNEL | change])


def test_one_call_cannot_do_the_work_of_a_round():
    timing = timed(lambda call: 30e-6 if call else 4e-3, lambda round: 1.5e-3)
    assert timing.speedup("eager") is None


class TwoLaunches(ScriptedExam):
    """Every sixth call, the host is `late` with the second, and the GPU waits for the rest."""

    def __init__(self, late):
        super().__init__(lambda call: 50e-6 + (call % 6 == 5) * self.gap, lambda round: 1.5e-3)
        self.late, self.gap, self.kernels = late, 0.0, [KERNEL | {"launches": 2}]

    def call(self, plan, poisoned=0, head_start=0.0):
        self.gap = max(self.late - head_start, 0)
        return [dataclasses.replace(each, host_seconds=1e-3) for each in super().call(plan)]


@pytest.mark.parametrize(
    ("late", "slowness", "samples", "spoiled"),
    [(1.9e-3, 2, 6, None), (1.9e-3, 1, 12, None), (4e-3, 1, 18, None), (20e-3, 3, 18, "belied")],
)
def test_a_host_that_is_late_with_a_launch_gets_a_longer_head_start_within_bounds(
    late, slowness, samples, spoiled
):
    timing = examine_and_time(TwoLaunches(late), H100, dict, "", slowness=slowness)
    found = timing.candidate
    assert (found.seconds, found.samples, timing.spoiled) == (50e-6, samples, spoiled)


def test_a_longer_head_start_does_not_keep_the_wall_clock_from_clearing_a_busy_round():
    class BusyAtFirst(TwoLaunches):
        def call(self, plan, poisoned=0, head_start=0.0):
            self.late = 20e-3 if self._rounds == 2 else 0.0
            self._wall = lambda round: self.late + head_start + 2.5e-3
            return super().call(plan, poisoned, head_start)

    timing = examine_and_time(BusyAtFirst(0.0), H100, dict, "")
    assert (timing.candidate.seconds, timing.spoiled) == (50e-6, None)


@pytest.mark.parametrize(
    ("wall", "slowness", "spoiled"), [(5e-3, 1, "belied"), (5e-3, 2, None), (20e-3, 3, "belied")]
)
def test_the_wall_clocks_allowance_follows_the_hosts_pace(wall, slowness, spoiled):
    exam = ScriptedExam(lambda call: 50e-6, lambda round: wall)
    assert examine_and_time(exam, H100, dict, "", slowness=slowness).spoiled == spoiled


class Network(ScriptedExam):
    """Python takes `host` to queue a call of 2 ms, and the Scorer's own work takes `around`."""

    def __init__(self, operators, statistics, host, around):
        super().__init__(None, None)
        self.host, self.around, self.kernels = host, around, [KERNEL | {"launches": operators}]
        terms = self.survey.terms
        profile = dataclasses.replace(terms.profile, calls=operators)
        state = tuple(map(str, range(statistics)))
        terms = dataclasses.replace(terms, profile=profile, state=state)
        self.survey = dataclasses.replace(self.survey, terms=terms)

    def warm_up(self, head_start, failing):
        return self.call([USUAL], head_start=head_start)[0]

    def call(self, plan, poisoned=0, head_start=0.0):
        seconds = max(2e-3, self.host - head_start)
        self._claimed = lambda call: seconds
        self._wall = lambda round: head_start + seconds + self.around
        return [dataclasses.replace(each, host_seconds=self.host) for each in super().call(plan)]


@pytest.mark.parametrize(
    ("network", "samples", "spoiled"),
    [
        ((108, 60, 20e-3, 30e-3), 4, None),
        ((84, 0, 35e-3, 15e-3), 3, None),
        ((378, 189, 0.2, 0.1), 2, None),
        ((108, 60, 20e-3, 0.1), 12, "belied"),
        ((20, 12, 1e-3, 2e-3), 6, None),
        ((20, 12, 1e-3, 5e-3), 18, "belied"),
    ],
)
def test_only_a_deep_network_gets_a_longer_head_start_and_a_larger_allowance(
    network, samples, spoiled
):
    timing = examine_and_time(Network(*network), H100, dict, "")
    found = timing.candidate
    assert (found.seconds, found.samples, timing.spoiled) == (2e-3, samples, spoiled)


def test_the_head_start_of_the_deepest_network_stays_far_below_a_calls_limit():
    exam, waits = Network(5000, 0, 2.0, 0.1), []
    call = exam.call
    exam.call = lambda plan, head_start: waits.append(head_start) or call(plan, 0, head_start)
    examine_and_time(exam, H100, dict, "", slowness=3)
    assert set(waits) == {0.5}


def test_a_time_that_the_hardware_cannot_reach_is_flagged():
    with pytest.raises(Refusal) as caught:
        timed(lambda call: 10e-6, lambda round: 1.5e-3)
    assert (caught.value.status, caught.value.details) == ("rejected", {"impossible_time": True})


def test_the_roofline_of_a_large_product_is_the_tensor_cores():
    found = surveyed(problems.GEMM)
    assert found.terms.profile.flops == 2 * 32 * 32 * 4096
    found.terms.profile.flops = 2 * 8192**3
    # NVIDIA gives 989 TFLOP/s at a clock of 1.83 GHz.
    at_that_clock = dataclasses.replace(H100, clock_hertz=1.83e9)
    assert roofline(found, at_that_clock) == (
        pytest.approx(2 * 8192**3 / 989e12, rel=0.01),
        "flops",
    )
    assert 0 < impossible_seconds(found, H100) < roofline(found, H100)[0]


def test_input_that_need_not_be_read_sets_no_floor():
    sizes = problems.SIZES, problems.CPU_SIZES
    first_column = problems.problem("p", "x[:, 0] * 2", problems.UNIFORM, *sizes)
    assert impossible_seconds(surveyed(first_column, needed_bytes=100 * BYTES), H100) == 0
    inputs = f"{problems.UNIFORM}, {problems.UNIFORM}"
    one_unused = surveyed(problems.problem("p", "x.exp()", inputs, *sizes, arguments="x, y"))
    assert one_unused.needed_bytes == one_unused.input_bytes / 2


def test_a_cache_that_is_updated_in_place_sets_no_floor():
    forward = "x.index_fill_(0, torch.tensor([1]), 0.5)"
    cache = problems.problem("p", forward, problems.UNIFORM, problems.SIZES, problems.CPU_SIZES)
    assert impossible_seconds(surveyed(cache, needed_bytes=BYTES, output_bytes=BYTES), H100) == 0


def test_rounds_of_one_large_call_are_believed():
    exam = ScriptedExam(lambda call: 200e-6, lambda round: 4.7e-3)
    whole = exam.call
    exam.call = lambda plan, **options: [call for each in plan for call in whole([each])]
    baseline = {"eager": Duration(1e-4, 0.0, 21)}
    assert not examine_and_time(exam, H100, lambda: baseline, "").spoiled
