import json
import subprocess
import sys

import pytest

from rl.__main__ import main

PROBLEM = """\
import torch

size = 300


class Model(torch.nn.Module):
    def forward(self, x):
        return {result}


def get_inputs():
    return [torch.randn(size)]
"""


def records(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_list_shows_the_chosen_problems(capsys):
    assert main(["tasks", "list", "core", "--level", "4", "--id", "*softmax"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert rows == [["core", "4", name] for name in ("log_softmax", "masked_softmax", "softmax")]


def test_list_covers_every_built_in_suite_by_default(capsys):
    assert main(["tasks", "list", "--json"]) == 0
    assert {record["suite"] for record in records(capsys)} == {"level0", "core", "gemm", "gptq"}


def test_file_name_cannot_drive_the_terminal(tmp_path, capsys):
    (tmp_path / "a\x1b[2J.py").write_text(PROBLEM.format(result="x"))
    assert main(["tasks", "list", str(tmp_path)]) == 0
    assert r"a\x1b[2J" in capsys.readouterr().out


def test_list_into_a_closed_pipe_ends_quietly():
    command = f'"{sys.executable}" -m rl tasks list --json | head -1'
    result = subprocess.run(command, shell=True, capture_output=True, text=True, check=True)
    assert (len(result.stdout.splitlines()), result.stderr) == (1, "")


@pytest.mark.parametrize("command", ["tasks", "serve", "rescore"])
def test_help_loads_no_torch(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "rl", command, "--help"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "argparse" in imported and "torch" not in imported


def test_file_that_does_not_parse_is_status_2_with_its_line(tmp_path, capsys):
    (tmp_path / "a.py").write_text(PROBLEM.format(result="x +"))
    assert main(["tasks", "check", str(tmp_path)]) == 2
    assert "a.py, line 8" in capsys.readouterr().err


def test_check_tells_fit_problems_from_unfit_ones(tmp_path, capsys):
    results = {
        "square": "x * x",
        "zeros": "x - x",
        "constant": "torch.softmax(x[:, None], dim=1)",
        "copy": "x * 1",
        "crash": "x.no_such_method()",
        "exit": "__import__('os')._exit(3)",
    }
    for name, result in results.items():
        (tmp_path / f"{name}.py").write_text(PROBLEM.format(result=result))
    assert main(["tasks", "check", str(tmp_path), "--json", "--device", "cpu"]) == 1
    reasons = {record["id"]: " ".join(record["reasons"]) for record in records(capsys)}
    assert reasons["square"] == ""
    assert all(name in reasons[name] for name in ("zeros", "constant", "copy"))
    assert "line 8" in reasons["crash"]
    assert reasons["exit"] != ""
