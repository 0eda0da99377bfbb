"""`rl optimize` against a chat server of the test's own, and the real Scorer."""

import json
import os
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from rl.errors import UsageError
from rl.run_folder.progress import Progress
from rl.scoring.guard.writing import MARK
from rl.tasks.catalog import find_problem
from rl.types import Verdict
from rl.workflows.optimize.job import conclude
from tests.runs import ROOT, Job

RELU = find_problem("relu")
RIGHT = (ROOT / "tests/solutions/relu.py").read_text()

# At the verified size no warning may say that PyTorch stood in. With gradients, it must.
USE = f"""
import warnings, torch
from best import ModelNew
sizes = {RELU.cpu_shapes[0]!r}
with warnings.catch_warnings():
    warnings.filterwarnings("error", "PyTorch stands in")
    x = torch.randn(sizes["rows"], sizes["columns"])
    assert torch.equal(ModelNew().eval()(x), x.relu())
x = torch.tensor([1.0, -1.0], requires_grad=True)
ModelNew()(x).sum().backward()
print(x.grad.tolist())
"""


@pytest.fixture
def server():
    """Busy at first, and then right only once it has seen feedback."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen.append((self.path, self.headers["Authorization"], body))
            text = RIGHT if "Try again" in body["messages"][-1]["content"] else "No idea."
            self.send_response(429 if len(seen) == 1 else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": text}}]}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{listening.server_port}/v1", seen
        listening.shutdown()


def test_feedback_leads_to_a_verified_kernel_in_a_file(server, tmp_path, monkeypatch):
    url, seen = server
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    settings = {
        "run": {"output_dir": str(tmp_path / "run"), "device": "cpu"},
        "model": {"name": "theirs"},
        "optimize": {"server": url, "samples": 2, "output": str(tmp_path / "best.py")},
    }
    settings["optimize"]["api_key_variable"] = "OPENAI_API_KEY"
    output = Job(settings, module="rl optimize relu").wait().output
    assert "1 correct" in output and "was not timed" in output
    assert RIGHT.strip() in (tmp_path / "best.py").read_text()
    used = subprocess.run(
        [sys.executable, "-c", USE],
        cwd=tmp_path,
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert used.stdout == "[1.0, 0.0]\n", used.stderr
    assert {(path, key, body["model"]) for path, key, body in seen} == {
        ("/v1/chat/completions", "Bearer made-up", "theirs")
    }


@pytest.mark.parametrize(
    ("verdict", "words"),
    [
        (Verdict("correct", 0.3, "a\rimport os", 0.8, code="x = 1"), "Nothing beat PyTorch"),
        (Verdict("correct", 0.9, speedup=2.0, code="x = 1"), "2.00 times as fast"),
        (Verdict("incorrect", 0.1, code="x = 1"), "No correct kernel was found"),
    ],
)
def test_the_outcome_is_said_plainly(tmp_path, capsys, verdict, words):
    search = SimpleNamespace(
        best=SimpleNamespace(verdict=verdict), statuses=Counter([verdict.status])
    )
    found = conclude(search, RELU, tmp_path / "best.py", Progress())
    assert words in capsys.readouterr().out
    assert found == (tmp_path / "best.py").exists() == (verdict.status == "correct")
    if found:
        *header, code = (tmp_path / "best.py").read_text().partition(MARK)[0].splitlines()
        assert code == "x = 1" and all(line.startswith("#") for line in header)


def test_a_kernel_whose_file_was_taken_meanwhile_is_shown_and_the_file_is_kept(tmp_path, capsys):
    verdict = Verdict("correct", 0.9, speedup=2.0, code="x = 1")
    (tmp_path / "best.py").write_text("another's")
    search = SimpleNamespace(best=SimpleNamespace(verdict=verdict), statuses=Counter(["correct"]))
    with pytest.raises(UsageError, match=r"best\.py cannot be written: File exists"):
        conclude(search, RELU, tmp_path / "best.py", Progress())
    assert "\nx = 1" in capsys.readouterr().out
    assert (tmp_path / "best.py").read_text() == "another's"
