import pytest

from rl.config.scoring import RewardConfig, ScorerConfig
from rl.scoring.judge import Judge
from rl.supervised.restyling import restyle
from rl.tasks.generated import load_source, worked_solution
from rl.tasks.generated.examples import example_for
from rl.types import Reply

PROBLEMS = [each for each in load_source("generated/train:18") if each.level <= 4]


def test_a_restyled_solution_is_still_correct():
    with Judge(ScorerConfig(), RewardConfig()) as judge:
        for seed, problem in enumerate(PROBLEMS):
            code = restyle(worked_solution(problem), seed)
            assert code != worked_solution(problem)
            assert judge.judge(problem, Reply(code)).status == "correct", code


@pytest.mark.parametrize("seed", range(len(PROBLEMS)))
def test_every_word_that_a_style_adds_can_be_read_in_the_example(seed):
    def words(code):
        return set("".join(each if each.isalnum() else " " for each in code).split())

    plain, example = worked_solution(PROBLEMS[seed]), example_for(PROBLEMS[seed]).solution
    added = words(restyle(plain, seed)) - words(plain)
    assert added and added <= words(restyle(example, seed))
