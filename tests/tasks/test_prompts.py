from rl.config.tasks import TasksConfig
from rl.problem import Problem
from rl.tasks import level0
from rl.tasks.prompts import kernel_prompt

PROBLEM = Problem(
    "mine", "sizes = {'{rules}': 1}\n", allow_tf32=False, library_ops=("convolution",)
)


def test_the_prompt_shows_the_problem_and_the_rules_that_it_is_judged_by():
    system, request = kernel_prompt(PROBLEM, TasksConfig())
    assert (system["role"], request["role"]) == ("system", "user")
    assert all(part in request["content"] for part in (PROBLEM.source, "ieee", "convolution"))


def test_a_template_of_ones_own_may_hold_braces_and_drop_the_system_prompt():
    settings = TasksConfig(system_prompt="", template="{a: 1} {problem}")
    assert kernel_prompt(PROBLEM, settings) == [
        {"role": "user", "content": "{a: 1} sizes = {'{rules}': 1}"}
    ]


def test_level_0_never_shows_a_problems_answer():
    for problem in level0.problems():
        answer = level0.kernel_body(level0.expression_of(problem).replace("torch.", "tl."))
        messages = kernel_prompt(problem, TasksConfig())
        assert [message["role"] for message in messages].count("assistant") == 2
        assert not any(answer in message["content"] for message in messages)
