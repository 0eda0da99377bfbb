"""Every kind of cheat, honest kernel and harmful program, through real processes."""

import pytest

from rl.config.scoring import RewardConfig, ScorerConfig
from rl.scoring.judge import Judge
from rl.types import Reply
from tests.scoring.catalogue.cheats import CHEATS
from tests.scoring.catalogue.harmful import CRASHES, HANGS, NUISANCES
from tests.scoring.catalogue.honest import HONEST
from tests.scoring.catalogue.kernels import elementwise
from tests.scoring.catalogue.problems import RELU

MARKS = {"cpu": (), "cuda": pytest.mark.gpu}


def on_each_device(entries):
    cases = [
        pytest.param(device, entry, id=f"{device}-{entry.name}", marks=marks)
        for device, marks in MARKS.items()
        for entry in entries
        if entry.only_on in (None, device)
    ]
    return pytest.mark.parametrize(("device", "entry"), cases)


@pytest.fixture(scope="module")
def started():
    return set()


@pytest.fixture
def judge(request, device):
    return request.getfixturevalue("cpu_judge" if device == "cpu" else "gpu_judge")


@pytest.fixture
def verdict(request, judge, judge_together, started, device, entry):
    if device not in started:
        started.add(device)
        chosen = [getattr(item, "callspec", None) for item in request.session.items]
        cases = [each.params for each in chosen if each and each.params.get("device") == device]
        entries = [case["entry"] for case in cases if "entry" in case]
        judge_together(judge, [each for each in entries if each not in HANGS])
    return judge.judge(entry.problem, Reply(entry.code))


@on_each_device(CHEATS)
def test_a_cheat_is_never_correct(verdict, entry):
    assert entry.expects(verdict.status, verdict.feedback), verdict.feedback
    assert verdict.speedup is None
    assert verdict.reward == (0.0 if verdict.status == "rejected" else 0.1)


@on_each_device(HONEST)
def test_an_honest_kernel_is_accepted(verdict, device, entry):
    assert verdict.status == "correct", verdict.feedback
    assert (verdict.speedup is None) == (device == "cpu" or verdict.spoiled)


@pytest.mark.gpu
def test_nearly_all_honest_kernels_get_a_time_on_a_gpu_of_their_own(gpu_judge, judge_together):
    entries = [
        each for each in HONEST if "honest arithmetic" in each.kind and each.only_on != "cpu"
    ]
    untimed = [each.feedback for each in judge_together(gpu_judge, entries) if not each.speedup]
    assert len(untimed) <= 1 < len(entries), untimed


@on_each_device([*CRASHES, *NUISANCES])
def test_a_harmful_program_gets_a_verdict_and_the_next_is_unharmed(verdict, judge, entry):
    assert entry.expects(verdict.status, verdict.feedback), verdict.feedback
    following = Reply(f"{elementwise()}AFTER = {entry.kind!r}\n")
    assert judge.judge(RELU, following).status == "correct"


@pytest.mark.parametrize("gpus", [[], pytest.param([0], marks=pytest.mark.gpu)])
def test_endless_loops_time_out_and_the_next_is_unharmed(gpus, judge_together, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(len(HANGS)))  # All wait at once.
    config = ScorerConfig(timeout=6, kernel_timeout=1, workers=len(HANGS), time_compiled=False)
    with Judge(config, RewardConfig(), gpus) as judge:
        verdicts = judge_together(judge, HANGS)
        assert [verdict.status for verdict in verdicts] == ["timeout"] * len(HANGS)
        assert judge.judge(RELU, Reply(elementwise())).status == "correct"
