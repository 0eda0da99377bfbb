from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import Mock

import pytest

from rl.errors import RunError, UsageError
from rl.scoring.scorer import Scorer
from rl.tasks import level0
from rl.types import Reply
from tests.scoring.catalogue.situations import small
from tests.tiny_models import config_of

PLUGIN = """
from dataclasses import dataclass

@dataclass
class Echo:
    id: str
    def prompt(self): return [{"role": "user", "content": "Say a number."}]
    def score(self, reply): return float(reply.text)

def tasks(config): return [Echo("echo")]
def twins(config): return [Echo("echo")] * 2
def strings(config): return ["a prompt"]
def shorter(task, reply, verdict): return {"task": verdict.reward, "length": -len(reply.text) / 10}
"""


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    return tmp_path / "mine.py"


def test_a_bare_number_from_a_task_in_a_file_becomes_a_verdict(plugin):
    scorer = Scorer(config_of(tasks={"factory": f"{plugin}:tasks"}))
    verdicts = [scorer.score("echo", Reply(text)) for text in ("1", "0.5")]
    assert [(each.status, each.reward) for each in verdicts] == [("correct", 1), ("incorrect", 0.5)]
    with pytest.raises(RunError, match='the task "echo" gave the reward nan'):
        scorer.score("echo", Reply("nan"))


def test_no_baseline_is_compiled_for_an_unfit_problem(monkeypatch):
    monkeypatch.setattr("rl.scoring.judge.Judge.compile_ahead", compiled := Mock())
    with closing(Scorer(config_of(scorer={"workers": 1}))) as scorer:
        scorer.compile_ahead([small("x * 0"), fit := small("x.relu()"), small("1 / 0")])
    compiled.assert_called_once_with([fit])


def test_for_an_evaluation_the_scorer_makes_the_tasks_of_eval_alone():
    config = config_of(tasks={"factory": "tests.toy_task:tasks"}, eval={"sources": ["unseen "]})
    assert Scorer(config, section="eval").score("unseen one", Reply("ab")).status == "correct"


def test_a_reward_function_replaces_the_reward_and_keeps_the_status(plugin):
    config = config_of(
        tasks={"factory": f"{plugin}:tasks"}, reward={"function": f"{plugin}:shorter"}
    )
    verdict = Scorer(config).score("echo", Reply("1.000"))
    assert (verdict.status, verdict.reward, verdict.parts) == (
        "correct",
        0.5,
        {"task": 1, "length": -0.5},
    )


@pytest.mark.parametrize(
    ("name", "message"), [("twins", "2 tasks with the id"), ("strings", "returned a str")]
)
def test_a_factory_must_return_distinct_tasks(plugin, name, message):
    with pytest.raises(UsageError, match=message):
        Scorer(config_of(tasks={"factory": f"{plugin}:{name}"}))


def test_every_level_0_problem_is_fit_and_pays_for_its_three_lines_alone():
    def score(problem, expression):
        return scorer.score(problem, Reply(level0.kernel_body(expression.replace("torch.", "tl."))))

    scorer, problems = Scorer(config_of()), level0.problems()
    try:
        assert scorer.unfit({problem.id: problem for problem in problems}) == {}
        with ThreadPoolExecutor(scorer.workers) as pool:
            right = list(pool.map(score, problems, map(level0.expression_of, problems)))
        wrong = score(problems[0], "x")
    finally:
        scorer.close()
    assert [(each.status, each.reward) for each in right] == [
        ("correct", pytest.approx(0.4))
    ] * len(problems)
    assert (wrong.status, wrong.reward) == ("incorrect", pytest.approx(0.1))
