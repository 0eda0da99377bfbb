"""`rl eval` by fragments."""

import asyncio

import pytest

from rl.__main__ import main
from rl.config.files import load_config
from rl.evaluation.rates import speedup_over, summarise
from rl.evaluation.table import headline, table
from rl.problem import Problem
from rl.run_folder.progress import Progress
from rl.tasks.kernels import KernelTask
from rl.types import Verdict
from rl.workflows.by_fragments import by_fragments, verdict_on
from rl.workflows.optimize.proof import Trial
from tests.episodes import group_of
from tests.runs import ROOT

RELU = (ROOT / "tests/solutions/relu.py").read_text()
PROBLEM = """
import torch

class Model(torch.nn.Module):
    def forward(self, x, y):
        return torch.relu(torch.relu(x) @ y)

def get_inputs():
    return [torch.randn(8, 16), torch.randn(16, 4)]
"""


def test_a_sample_counts_only_if_all_its_fragments_are_right_and_is_labelled():
    config = load_config(run={"device": "cpu"}, eval={"fragment_size": 3, "samples": 4})
    right, lost = Verdict("correct", 1, code=RELU), Verdict("not_judged", 0)

    async def play(fragments):
        one, other = fragments
        groups = [
            group_of(right, 0, right, lost, task=one),
            group_of(right, right, 0, right, task=other),
        ]
        return summarise(groups, dict.fromkeys(fragments, 1)), groups

    tasks = {"two": KernelTask(Problem("two", PROBLEM), config.tasks)}
    summary = asyncio.run(by_fragments(config, tasks, play, Progress()))
    assert (summary["problems"]["two"]["pass@1"], summary["not_judged"]) == (0.25, 1)
    headings = [line for line in table(summary).splitlines() if "intervals" in line]
    assert len(headings) == 2 and all(", by fragments" in x for x in [*headings, headline(summary)])
    assert "Correct on the 2 fragments alone: 62.5%" in table(summary)


def trials(complaint=None):
    return [
        Trial("eval0", "", False, "fused", None, None if complaint else 2.0, complaint),
        Trial("eval0", "", False, "fused", "default", 0.5),
        Trial("eval0", "", False, None, None, 4.0),
        Trial("eval0", "", False, None, "default", 1.0),
    ]


def test_what_torch_compile_wins_around_the_kernels_is_not_the_models():
    verdict = verdict_on(trials())
    assert [speedup_over(verdict, name) for name in ("eager", "compiled")] == [2, 0.5]


@pytest.mark.parametrize("tried", [trials("it differs"), trials()[2:], []])
def test_a_whole_that_was_not_verified_with_its_kernels_has_failed(tried):
    assert verdict_on(tried).status == "incorrect"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--eval.fragment_size=3", "--eval.both_checks"], "under the strict checks"),
        (["--eval.fragment_size=3", "--eval.kernels=."], "asks no model"),
        (["--eval.server=localhost:8000"], "must start with http://"),
    ],
)
def test_settings_that_cannot_apply_are_refused(flags, words, capsys):
    assert main(["eval", "--config", "quickstart", *flags]) == 2
    assert words in capsys.readouterr().err
