"""`rl optimize` against a chat server of the test's own, and the real Scorer."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rl.tasks.catalog import find_problem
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


def test_a_problem_becomes_a_package_that_is_imported_as_its_file_was(
    server, tmp_path, monkeypatch
):
    url, seen = server
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    settings = {
        "run": {"output_dir": str(tmp_path / "run"), "device": "cpu"},
        "model": {"name": "theirs"},
        "optimize": {"server": url, "samples": 2, "output": str(tmp_path / "best.py")},
    }
    settings["optimize"]["api_key_variable"] = "OPENAI_API_KEY"
    output = Job(settings, module="rl optimize relu").wait().output
    assert "a kernel by the teacher" in output and "was not timed" in output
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
