"""A problem's own code is held to a submission's caps. Each of these stops by itself soon after."""

import dataclasses

import pytest

from rl.config.scoring import RewardConfig, ScorerConfig
from rl.errors import ProblemError
from rl.sandbox import watchdog
from rl.scoring.judge import Judge
from rl.scoring.protocol import CACHE_FOLDER
from rl.types import Reply
from tests.runs import ROOT
from tests.scoring.catalogue.problems import CPU_SIZES, RELU, SIZES, UNIFORM, problem


@pytest.fixture(scope="module")
def judge():
    with Judge(ScorerConfig(workers=1, memory_gib=0.1), RewardConfig(), gpus=()) as judge:
        yield judge


def with_code(code):
    """It runs when the inputs are made."""
    more = f"\nimport time\nplain = get_inputs\ndef get_inputs():\n    {code}\n    return plain()\n"
    return dataclasses.replace(RELU, source=RELU.source + more)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("for _ in range(40): print('x' * 2**20)", "printed more than 16 MiB"),
        ("kept = [b'x' * 2**24 for _ in range(200)]", r"host memory \(scorer\.memory_gib\)"),
    ],
)
def test_a_problem_that_takes_too_much_is_named_and_harms_no_other(judge, code, cause):
    with pytest.raises(ProblemError, match=f"the problem's code .*{cause}"):
        judge.judge(with_code(f"{code}\n    time.sleep(50)"), Reply(""))
    assert judge.check(RELU) == []


def test_a_problem_is_not_blamed_for_what_earlier_ones_took(judge):
    for letter in "xy":
        once = f"vars(time).get('{letter}') or print('x' * 10 * 2**20) or time.sleep(1)"
        assert judge.check(with_code(f"{once}; time.{letter} = True")) == []


def test_under_kernelbenchs_checks_a_submission_has_room_for_the_problems_weights():
    init = (
        "def __init__(self):\n    super().__init__()\n    self.w = nn.Parameter(torch.ones(2**26))"
    )
    heavy = problem("heavy", "torch.relu(x)", UNIFORM, SIZES, CPU_SIZES, init)
    relu = (ROOT / "tests/solutions/relu.py").read_text()
    holding = relu + "\nkept = bytearray(4 * {})\n"
    config = ScorerConfig(workers=1, memory_gib=0.1, checks="kernelbench")
    with Judge(config, RewardConfig(), gpus=()) as judge:
        assert judge.judge(heavy, holding.format(2**26)).status == "correct"
        assert "memory" in judge.judge(heavy, holding.format(2**27)).feedback
        assert "memory" in judge.judge(RELU, holding.format(2**26)).feedback


@pytest.mark.parametrize(
    ("folder", "spared"), [("torchinductor_me", True), (CACHE_FOLDER, True), ("cached", False)]
)
def test_only_the_compilers_caches_are_spared_and_only_where_baselines_compile(
    tmp_path, monkeypatch, folder, spared
):
    monkeypatch.setattr(watchdog, "MAX_SCRATCH_FILES", 1)
    (tmp_path / folder / "kernel").mkdir(parents=True)
    assert watchdog.scratch_over_limit(tmp_path, compiles=False)
    assert (watchdog.scratch_over_limit(tmp_path, compiles=True) is None) == spared
