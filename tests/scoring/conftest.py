from concurrent.futures import ThreadPoolExecutor

import pytest

from rl.config.scoring import RewardConfig, ScorerConfig
from rl.scoring.judge import Judge
from rl.types import Reply


@pytest.fixture(scope="session")
def cpu_judge():
    with Judge(ScorerConfig(memory_gib=1), RewardConfig(), gpus=()) as judge:
        yield judge


@pytest.fixture(scope="session")
def gpu_judge():
    with Judge(ScorerConfig(memory_gib=6, time_compiled=False), RewardConfig(), [0]) as judge:
        yield judge


@pytest.fixture(scope="session")
def judge_together():
    """Judges entries side by side. A judge keeps its outcomes, so asking again costs nothing."""

    def judge_all(judge, entries):
        with ThreadPoolExecutor(judge.workers) as pool:
            return list(pool.map(lambda each: judge.judge(each.problem, Reply(each.code)), entries))

    return judge_all
