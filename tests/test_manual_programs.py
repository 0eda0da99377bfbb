"""The manual's Python runs, in a folder that has the reader's `my_kernel.py`, and does as told."""

import inspect
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

import rl
from rl import jobs
from rl.__main__ import main
from tests.episodes import group_of
from tests.runs import ROOT

BLOCKS = {
    f"{page.stem}-{number}": block
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    for number, block in enumerate(
        re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL), 1
    )
}
TESTED = set()


def runs(*names):
    TESTED.update(names)
    return pytest.mark.parametrize("block", [BLOCKS[name] for name in names], ids=names)


@pytest.fixture(autouse=True)
def readers_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "tests/solutions/softmax.py", "my_kernel.py")


def run(block, instead=None):
    """Returns its variables. `instead` replaces what a test cannot have, such as a large model."""
    for written, used in (instead or {}).items():
        assert written in block
        block = block.replace(written, used)
    variables = {"__name__": __name__}
    exec(block, variables)
    return variables


@pytest.fixture
def dry_run(tiny_model, monkeypatch):
    """Saves a block as the file that its first line names, and checks a run with these flags."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def check(block, *flags):
        Path(re.match(r"# (\w+\.py)", block)[1]).write_text(block)
        job = ["train", "--config", "quickstart", "--model.name", str(tiny_model()), "--dry-run"]
        assert main([*job, "--tasks.ids", "L0_sin", *flags]) == 0

    return check


def test_every_block_has_a_test():
    assert set(BLOCKS) == TESTED


@runs("scoring-1", "scoring-2")
def test_a_right_kernel_is_judged_correct(block):
    assert run(block)["verdict"].status == "correct"


@runs("problems-1")
def test_the_problem_loads_and_computes(block):
    assert rl.find_problem(block).source == block
    problem = run(block)
    rows = problem["Model"]()(*problem["get_inputs"]()).sum(dim=1)
    assert rows.tolist() == pytest.approx([1] * problem["rows"], abs=1e-4)


@runs("generated-problems-1")
def test_each_problem_has_a_worked_solution(block, capsys):
    run(block)
    assert capsys.readouterr().out.count("class ModelNew") == 40


@runs("python-1")
def test_the_jobs_take_their_arguments(block, monkeypatch):
    """The jobs, which need a GPU at this size, end once they have read their settings."""
    configs = []

    def cut_short(job):
        def read(*arguments, **options):
            given = inspect.signature(job).bind(*arguments, **options).arguments
            configs.append(rl.load_config(given["config"], **given.get("sections", {})))
            return Path(job.__name__)

        monkeypatch.setattr(jobs, job.__name__, read)

    for job in (jobs.sft, jobs.train, jobs.evaluate, jobs.optimize):
        cut_short(job)
    run(block)
    assert [config.model.name for config in configs[1:]] == ["sft", "train", "train"]
    assert configs[1].run.steps == 24


@runs("own-code-1")
def test_the_reward_pays_for_brevity_only_where_the_sum_is_right(block, dry_run):
    flags = ["--tasks.factory", "sums.py:tasks", "--reward.function", "sums.py:brief"]
    dry_run(block, *flags, "--tasks.ids", "20+40")
    sums = run(block)
    task = sums["tasks"](None)[0]

    def reward(text):
        score = task.score(reply := rl.Reply(text))
        verdict = rl.Verdict("correct" if score else "incorrect", score)
        return sum(sums["brief"](task, reply, verdict).values())

    assert reward("60") > reward("I think that it is 60") > 1
    assert reward("") == reward("61") == reward("59, 60 or 61") == 0


@runs("own-code-2")
def test_the_loss_passes_the_trial_before_a_run(block, dry_run):
    dry_run(block, "--loss.name", "my_loss.py:Reinforce")


@runs("own-code-3")
def test_the_advantage_is_the_outcome_less_the_mean(block, dry_run):
    dry_run(block, "--loss.advantages", "my_advantages.py:by_outcome")
    assert run(block)["by_outcome"](group_of(1.0, 0.0).episodes) == [[0.5], [-0.5]]


@runs("serving-1")
def test_openenvs_client_is_paid_for_a_right_kernel(block, monkeypatch):
    monkeypatch.delenv("KERNELSMITH_TOKEN", raising=False)
    command = [sys.executable, "-m", "rl", "serve", "--port=0", "--device=cpu", "--workers=1"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.match(r"serving http://(\S+) ", server.stdout.readline())[1]
            result = run(block, {"127.0.0.1:8000": address})["result"]
        finally:
            server.terminate()
            server.communicate(timeout=60)
    assert result.reward == pytest.approx(0.4)


@runs("serving-2")
def test_trl_takes_a_step(block, tiny_model, capsys):
    small = "max_completion_length=4, max_steps=1, num_generations=2, per_device_train_batch_size=2"
    quiet = "use_cpu=True, bf16=False, report_to='none', save_strategy='no', logging_steps=1"
    instead = {
        "Qwen/Qwen2.5-Coder-1.5B-Instruct": str(tiny_model()),
        "levels=[1, 2]": "ids=['relu'], gpus=()",
        "max_completion_length=2048": f"{small}, {quiet}",
    }
    with patch.dict(os.environ):  # The trainer sets variables of its own.
        run(block, instead)
    assert "rewards/kernel_reward/mean" in capsys.readouterr().out
