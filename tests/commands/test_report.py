import subprocess
import sys
from pathlib import Path

import pytest

from rl.__main__ import main
from tests.report.folders import episode, timed, write_run


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        write_run(tmp_path / name, [episode(f"task_of_{name}", timed(wide=2))])


def test_one_run_keeps_its_page_and_several_share_one_here(capsys):
    assert main(["report", "a"]) == main(["report", "a", "b"]) == 0
    assert capsys.readouterr() == ("wrote a/report.html\nwrote report.html\n", "")
    assert "task_of_b" in Path("report.html").read_text()
    assert "task_of_b" not in Path("a/report.html").read_text()


def test_run_that_has_only_just_started_gets_a_page_and_warnings(capsys):
    for name in ("metrics.jsonl", "episodes.jsonl"):
        Path("a", name).write_text("")
    assert main(["report", "a", "--output", "new/page.html"]) == 0
    assert "warning: a: metrics.jsonl is empty." in capsys.readouterr().err
    assert "The run has done 0 of its 1 steps." in Path("new/page.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("c", "c does not exist"),
        (".", "is not a run's folder"),
        ("a/metrics.jsonl", "is a file"),
        ("a b a", "/a is given twice"),
        ("a " * 9, "1 to 8 runs"),
        ("a --output a/metrics.jsonl", "ends in .html"),
        ("a --output a/run.json/page.html", "cannot be written"),
        ("a --known none.jsonl", "none.jsonl cannot be read: No such file"),
    ],
)
def test_bad_usage_is_named(capsys, arguments, message):
    assert main(["report", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "rl", "report", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--known" in result.stdout
    assert not {"torch", "numpy", "pydantic", "jinja2"} & set(result.stderr.split())
