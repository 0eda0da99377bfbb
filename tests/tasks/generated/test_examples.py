import hashlib
from dataclasses import replace

from rl.config.scoring import RewardConfig, ScorerConfig
from rl.config.tasks import TasksConfig
from rl.scoring.judge import Judge
from rl.tasks.generated import load_source
from rl.tasks.generated.examples import EXAMPLES, RECIPES, example_for
from rl.tasks.generated.recipe import split_of
from rl.tasks.prompts import kernel_prompt
from rl.types import Reply

ONE_OF_EACH_LEVEL = load_source("generated/test:6")


def test_the_examples_are_those_that_stored_runs_were_prompted_with():
    assert hashlib.sha256(repr(EXAMPLES).encode()).hexdigest()[:16] == "728b15736b0fd749"


def test_no_example_has_the_structure_of_a_test_problem():
    assert {split_of(recipe.steps) for recipe in RECIPES.values()} == {"train"}


def test_an_example_solves_its_own_problem_and_not_the_one_that_is_asked():
    with Judge(ScorerConfig(), RewardConfig(), gpus=()) as judge:
        for asked in ONE_OF_EACH_LEVEL[:2] + ONE_OF_EACH_LEVEL[-1:]:
            example = example_for(asked)
            sizes = {key: size for key, size in asked.cpu_shapes[0].items() if key != "batch"}
            own = replace(asked, source=example.problem, cpu_shapes=(sizes,))
            assert judge.judge(own, Reply(example.solution)).status == "correct"
            assert judge.judge(asked, Reply(example.solution)).status != "correct"


def test_the_request_opens_with_the_example_of_its_layout():
    layouts = ["elementwise", *["by row"] * 4, "by tile"]
    for problem, layout in zip(ONE_OF_EACH_LEVEL, layouts, strict=True):
        plain, shown = (
            kernel_prompt(problem, TasksConfig(example=on))[-1]["content"] for on in (False, True)
        )
        assert shown.endswith(plain) and EXAMPLES[layout].solution in shown.removesuffix(plain)
