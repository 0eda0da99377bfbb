import json

import pytest

from rl.config.tasks import TasksConfig
from rl.errors import UsageError
from rl.problem import Problem
from rl.run_folder.episodes import episode_record
from rl.tasks import level0
from rl.tasks.catalog import find_problem
from rl.tasks.prompts import kernel_prompt
from tests.episodes import group_of
from tests.timed import timed_verdict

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


def request_for(id, **settings):
    return kernel_prompt(find_problem(id), TasksConfig(**settings))[-1]["content"]


def test_the_prompt_gives_the_shape_and_the_card():
    request = request_for("gemm_nn_64x128x256", card="A100")
    assert "M=64, N=128, K=256" in request and "A100" in request and "163 KiB" in request
    assert "- Sum: short. Result: tiny.\n" in request
    assert "- Sum: moderate. Result: large.\n" in request_for("gemm_tn_2048x1024x512", card="H100")
    assert "Sum:" not in request_for("gemm_nn", card="H100") + request_for("gemm_nn_64x128x256")
    assert "no TMA" in request and "no TMA" not in request_for("gemm_nn", card="H100")
    assert "TMA" not in request_for("gemm_nn")


def write_run(folder, **verdicts):
    groups = [group_of(*own, task=task) for task, own in verdicts.items()]
    lines = [json.dumps(episode_record(1, each)) for group in groups for each in group.episodes]
    (folder / "episodes.jsonl").write_text("\n".join(lines))
    return {"timed_kernels": (str(folder),)}


def test_earlier_kernels_are_shown_with_their_times_the_fastest_last(tmp_path):
    times = {"quick": 1e-5, "slow = '```'": 3e-5, "middling": 2e-5}
    run = write_run(tmp_path, relu=[0.1, *(timed_verdict(times[code], code) for code in times)])
    shown = "For the problem below, this earlier kernel took {} µs:\n\n{}\n\n".format
    quick = shown("10.0", "```python\nquick\n```")
    slow = shown("30.0", "````python\nslow = '```'\n````")
    assert request_for("relu", **run) == slow + quick + request_for("relu")
    assert request_for("relu", **run, timed_kernels_shown=1) == quick + request_for("relu")
    assert request_for("relu", **run, timed_kernels_shown=9).count("earlier kernel") == 3
    assert request_for("gelu", **run) == request_for("gelu")


def test_a_new_shape_is_shown_the_kernels_of_the_nearest_of_its_kind(tmp_path):
    ids = "gemm_nn_64x64x64", "gemm_nn_512x512x2048", "gemm_tn_512x512x512"
    run = write_run(tmp_path, **{id: [timed_verdict(1e-5)] for id in ids})
    assert request_for("gemm_nn_512x512x512", **run).startswith(f"For {ids[1]}, this earlier")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "neither a run nor a file"),
        ('{"messages": []}\n', "line 1: not an episode"),
        (json.dumps(episode_record(1, group_of(1.0).episodes[0])), "no kernel that a GPU has"),
    ],
)
def test_a_source_without_timed_kernels_is_refused(tmp_path, text, message):
    if text:
        (tmp_path / "episodes.jsonl").write_text(text)
    with pytest.raises(UsageError, match=message):
        request_for("relu", timed_kernels=(str(tmp_path),))
