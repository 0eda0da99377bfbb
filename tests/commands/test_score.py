import json
import subprocess
import sys

import pytest

from rl.__main__ import main
from rl.errors import ScorerFault
from rl.types import Verdict
from tests.runs import ROOT
from tests.scoring.catalogue.kernels import elementwise
from tests.scoring.catalogue.problems import RELU


@pytest.fixture
def candidate(tmp_path):
    path = tmp_path / "reply.md"
    path.write_text(f"Here:\n```python\n{elementwise()}```\n", encoding="utf-16", newline="\r\n")
    return str(path)


def test_a_correct_kernel_prints_one_json_object_without_loading_torch(candidate):
    script = "import sys; from rl.__main__ import main; sys.exit(main() or 'torch' in sys.modules)"
    command = [sys.executable, "-c", script, "score", "relu", candidate, "--json", "--device=cpu"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (finished.returncode, finished.stderr) == (0, "")
    verdict = json.loads(finished.stdout)
    assert (verdict["status"], verdict["speedup"], verdict["reward"]) == ("correct", None, 0.4)


@pytest.mark.parametrize(("mistake", "status"), [("", 0), ("256", 1)])
def test_the_example_problem_passes_its_kernel_but_not_a_narrow_block(tmp_path, mistake, status):
    block = "triton.next_power_of_2(columns)"
    code = (ROOT / "examples/kernels/peak_normalize.py").read_text()
    (kernel := tmp_path / "kernel.py").write_text(code.replace(block, mistake or block))
    problem = ROOT / "examples/problems/peak_normalize.py"
    assert main(["score", str(problem), str(kernel), "--device", "cpu"]) == status


def test_a_wrong_kernel_exits_with_one(candidate, tmp_path, capsys):
    problem = tmp_path / "abs.py"
    problem.write_text(RELU.source.replace("torch.relu", "torch.abs"))
    assert main(["score", str(problem), candidate, "--device", "cpu"]) == 1
    printed = capsys.readouterr().out
    assert printed.startswith("Incorrect. On inputs of both signs")
    assert printed.endswith("Reward: 0.1\n")


def test_a_broken_problem_exits_with_two_and_names_its_line(candidate, tmp_path, capsys):
    problem = tmp_path / "broken.py"
    problem.write_text(f"import missing_module\n{RELU.source}")
    assert main(["score", str(problem), candidate, "--device", "cpu"]) == 2
    assert "broken.py, line 1: ModuleNotFoundError" in capsys.readouterr().err


@pytest.mark.parametrize("result", [ScorerFault("lost"), KeyError("lost"), "not_judged"])
def test_no_verdict_is_never_told_as_incorrect(candidate, capsys, monkeypatch, result):
    def score(problem, *_):
        assert (problem.id, problem.mode, problem.dtype) == ("relu", "eval", "float16")
        if isinstance(result, Exception):
            raise result
        return Verdict(result, 0.0, "lost")

    monkeypatch.setattr("rl.commands.score.score", score)
    assert main(["score", "relu", candidate, "--mode", "eval", "--dtype", "float16"]) == 3
    printed = "".join(capsys.readouterr())
    assert "lost" in printed and "AssertionError" not in printed


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["relu", "absent.py"], "absent.py cannot be read: No such file"),
        (["rellu", "{candidate}"], '"relu"'),
        (["relu", "{candidate}", "--timeout", "0"], "scorer.timeout"),
        (["relu", "{candidate}", "--timeout", "nan"], "scorer.timeout"),
        (["relu", "{candidate}", "--device", "cuda"], "No CUDA GPU"),
    ],
)
def test_bad_usage_exits_with_two(candidate, capsys, monkeypatch, arguments, complaint):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert main(["score", *(each.format(candidate=candidate) for each in arguments)]) == 2
    assert complaint in capsys.readouterr().err
