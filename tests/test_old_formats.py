"""Run folders that earlier releases wrote."""

import shutil
import tomllib
from pathlib import Path

import pytest

from rl.__main__ import main
from rl.errors import UsageError
from rl.run_folder.inputs import Inputs
from rl.run_folder.lessons import read_lessons
from tests.fake_runs import fake_run
from tests.outcomes import read_lines
from tests.report.folders import page_of, text_of


@pytest.fixture
def format_1(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "fixtures/format_1", tmp_path / "1"))
    return Path("run")


def test_format_1_resumes_and_goes_on_as_it_did_then(format_1, single_rank):
    then = read_lines(format_1 / "metrics.jsonl")
    result = fake_run(tomllib.loads((format_1 / "config.toml").read_text()))
    assert len(result.batches) == 3 and result.metrics[:2] == then[:2]
    assert [line["step"] for line in result.metrics] == [1, 2, 3, 4, 5]
    assert [line["step"] for line in result.eval] == [0, 2, 4, 5]
    # Step 3 shows the weights and the task order, and step 4 the optimiser too.
    for now, before in zip(result.metrics[2:4], then[2:], strict=True):
        for key in ("reward/mean", "loss/kl", "grad_norm", "learning_rate"):
            assert now[key] == pytest.approx(before[key], rel=1e-3)
    assert Inputs.read(format_1).from_start is False


def test_format_1_is_exported_and_its_gains_are_not_called_held_out(format_1, capsys):
    assert main(["export", "run/checkpoints/step-00000002", "out"]) == 0
    assert Path("out/model.safetensors").is_file()
    assert main(["gains", "run", "--device", "cpu"]) == 0
    assert "the problems that it trained on" in capsys.readouterr().out


def test_format_1_still_notices_other_prompts(format_1, single_rank):
    code = Path("tasks.py")
    code.write_text(code.read_text().replace('"content": self.id', '"content": "?"'))
    with pytest.raises(UsageError, match="change in its tasks or their prompts"):
        read_lessons("run")
    with pytest.raises(UsageError, match="change in its tasks or their prompts"):
        fake_run(tomllib.loads((format_1 / "config.toml").read_text()))
    assert Inputs.read(format_1) is None


def test_format_1_is_reported_on(format_1):
    page = page_of(format_1)
    assert "The run has done 4 of its 5 steps." in text_of(page)
    assert "could not be read" not in text_of(page) and page.findall(".//svg")
