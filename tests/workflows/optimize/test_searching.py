"""`rl optimize` against a chat server of the test's own, and the real Scorer."""

import json
import os
import subprocess
import sys
import time

import rl
from rl.types import Verdict
from rl.workflows.optimize import job
from rl.workflows.optimize.pieces import Found
from tests.chat_server import BUSY, chat_server, says
from tests.runs import ROOT, Job

# The teacher has no kernel for it.
PROBLEM = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return torch.deg2rad(x)

def get_inputs():
    return [torch.randn(8, 16)]
"""
WRONG = (ROOT / "tests/solutions/relu.py").read_text()
RIGHT = WRONG.replace("tl.maximum(x, 0.0)", "x * 0.017453292519943295")

# At the verified size no warning may say that PyTorch stood in. With gradients, it must.
USE = """
import warnings, torch
from best import ModelNew
with warnings.catch_warnings():
    warnings.filterwarnings("error", "PyTorch stands in")
    x = torch.randn(8, 16)
    torch.testing.assert_close(ModelNew().eval()(x), x.deg2rad())
x = torch.tensor([1.0, -1.0], requires_grad=True)
ModelNew()(x).sum().backward()
print(x.grad.rad2deg().round().tolist())
"""


def answer(request):
    """Silent once, then busy, and then right only once it has seen feedback."""
    if request.number < 4:
        return BUSY if request.number else None
    return says(RIGHT if "Try again" in request.chat[-1] else WRONG)


def test_a_killed_search_loses_no_verified_kernel_and_resumes_to_a_package(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    (problem := tmp_path / "radians.py").write_text(PROBLEM)
    journal = tmp_path / "best/search/journal.jsonl"
    with chat_server(answer) as (url, seen):
        settings = {
            "run": {"output_dir": str(tmp_path / "run"), "device": "cpu"},
            "model": {"name": "theirs"},
            "optimize": {"server": url, "samples": 2, "output": str(tmp_path / "best.py")},
        }
        settings["optimize"]["api_key_variable"] = "OPENAI_API_KEY"
        first = Job(settings, module=f"rl optimize {problem}")
        try:
            while not journal.exists() or '"status": "correct"' not in journal.read_text():
                assert first.process.poll() is None, first.output
                time.sleep(0.02)
        finally:
            first.process.kill()
        assert not first.survivors(60)
        asked = len(seen)
        output = Job(settings, module=f"rl optimize {problem}").wait().output
    assert len(seen) == asked and "Resuming the search" in output
    assert "a kernel by theirs" in output and "was not timed" in output
    spent = json.loads((tmp_path / "best/report.json").read_text())["search"]
    assert spent["tokens_read"] == 100 * spent["replies"] >= 200
    used = subprocess.run(
        [sys.executable, "-c", USE],
        cwd=tmp_path,
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert used.stdout == "[1.0, 1.0]\n", used.stderr
    assert {(x.path, x.headers["Authorization"], x.body["model"]) for x in seen} == {
        ("/v1/chat/completions", "Bearer made-up", "theirs")
    }


def test_a_problem_that_cannot_be_traced_is_asked_for_whole(tmp_path, monkeypatch):
    source = PROBLEM.replace("torch.deg2rad(x)", "torch.deg2rad(x) if x.isfinite().all() else x")
    (problem := tmp_path / "radians.py").write_text(source)

    async def search(pieces, found, *_):
        [piece] = pieces
        assert piece.problem.source == source
        found[piece.problem.id] = Found(Verdict("correct", 0.4, code=RIGHT), "theirs")

    monkeypatch.setattr(job, "search", search)
    folder = rl.optimize(problem, output=tmp_path / "best", model="theirs", run={"device": "cpu"})
    written = (folder / "__init__.py").read_text()
    assert written.startswith(RIGHT) and "ModelNew = KernelGuard(" in written
