import json
from dataclasses import asdict
from pathlib import Path

import pytest

from rl.__main__ import main
from rl.types import Verdict

SOLUTIONS = Path(__file__).parents[1] / "solutions"
ECHO_TASK = """\
from rl.errors import ProblemError, ScorerFault

class Echo:
    id = "echo"

    def prompt(self):
        return []

    def score(self, reply):
        if reply.text == "fault":
            raise ScorerFault("out of workers")
        if reply.text == "unfit":
            raise ProblemError("zeros would pass")
        return float(reply.text) + 10 * reply.seed + 100 * reply.cut_off

def tasks(config):
    return [Echo()]
"""


def turn(text, seed=0, finish_reason="stop", speedup=None):
    verdict = asdict(Verdict("correct", 0.4, speedup=speedup, scorer_version="old"))
    return {"completion": text, "finish_reason": finish_reason, "seed": seed, "verdict": verdict}


def store(run, *episodes, task="echo", tail=""):
    lines = [{"step": 1, "task": task, "reward": 0.4, "turns": turns} for turns in episodes]
    (run / "episodes.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines) + tail)


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def run(tmp_path):
    """A run of a task whose reward shows which reply it was given."""
    (tmp_path / "echo.py").write_text(ECHO_TASK)
    (tmp_path / "config.toml").write_text(f'[tasks]\nfactory = "{tmp_path}/echo.py:tasks"\n')
    return tmp_path


def test_kernel_that_was_wrongly_paid_loses_its_reward(tmp_path, capsys):
    config = '[tasks]\nsources = ["core"]\nids = ["relu"]\n[reward]\ncorrect = 0.5\n'
    (tmp_path / "config.toml").write_text(config)
    replies = [(SOLUTIONS / name).read_text() for name in ("relu.py", "leaky_relu.py")]
    store(tmp_path, *[[turn(reply)] for reply in replies], task="relu")
    assert main(["rescore", str(tmp_path), "--device", "cpu"]) == 0
    right, wrong = read(tmp_path / "rescored-1.jsonl")
    assert (right["reward"], wrong["reward"]) == pytest.approx((0.6, 0.1))
    assert wrong["turns"][0]["previous_verdict"]["status"] == "correct"
    assert wrong["turns"][0]["verdict"]["scorer_version"] not in ("", "old")
    assert "1  correct -> incorrect" in capsys.readouterr().out


def test_every_turn_is_scored_as_it_was_stored_and_the_last_sets_the_reward(run):
    store(run, [turn("1", seed=2, finish_reason="length"), turn("3", seed=4)])
    assert main(["rescore", str(run)]) == 0
    (episode,) = read(run / "rescored-1.jsonl")
    assert [each["verdict"]["reward"] for each in episode["turns"]] == [121, 43]
    assert (episode["step"], episode["reward"], episode["previous_reward"]) == (1, 43, 0.4)


def test_long_run_keeps_its_order(run):
    store(run, *[[turn(str(number))] for number in range(300)])
    assert main(["rescore", str(run), "--workers", "2"]) == 0
    assert [episode["reward"] for episode in read(run / "rescored-1.jsonl")] == [*range(300)]


def test_nothing_is_overwritten(run):
    store(run, [turn("1")])
    assert main(["rescore", str(run)]) == 0
    before = {path: path.read_bytes() for path in run.glob("*.jsonl")}
    assert main(["rescore", str(run)]) == 0
    assert main(["rescore", str(run), "--output", str(run / "episodes.jsonl")]) == 2
    assert {path: path.read_bytes() for path in before} == before
    assert read(run / "rescored-2.jsonl") == read(run / "rescored-1.jsonl")


@pytest.mark.parametrize(
    ("text", "reason"), [("fault", "out of workers"), ("unfit", "zeros would pass")]
)
def test_fault_that_is_not_the_replys_is_reported_and_is_no_verdict(run, text, reason):
    store(run, [turn(text)], [turn("2")])
    assert main(["rescore", str(run)]) == 1
    faulty, sound = read(run / "rescored-1.jsonl")
    assert (faulty["reward"], faulty["turns"][0]["fault"]) == (None, reason)
    assert sound["reward"] == 2


def test_failure_midway_leaves_no_half_written_file(run):
    store(run, [turn("1")], [turn("nan")])
    assert main(["rescore", str(run)]) == 1
    assert not list(run.glob("rescored*"))


def test_unfinished_last_line_is_left_out_with_a_warning(run, capsys):
    store(run, [turn("1")], tail='{"step": 2, "ta')
    assert main(["rescore", str(run)]) == 0
    assert len(read(run / "rescored-1.jsonl")) == 1
    assert "Line 2" in capsys.readouterr().err


def test_timed_run_is_not_quietly_rescored_without_a_gpu(run, monkeypatch, capsys):
    monkeypatch.setattr("rl.commands.rescore.chosen_gpus", lambda *_: ())
    store(run, [turn("1", speedup=2.0)])
    assert main(["rescore", str(run)]) == 2
    assert "--device cpu" in capsys.readouterr().err
    assert main(["rescore", str(run), "--device", "cpu"]) == 0


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (None, "the folder of a run"),
        ("", "holds no episodes"),
        ("{\n{}\n", "line 1: not JSON"),
        ('{"task": "echo", "turns": []}\n', 'line 1: "step" is missing'),
        (json.dumps({"step": 1, "task": "gone", "turns": [turn("1")]}), 'the task "gone"'),
    ],
    ids=["missing", "empty", "not json", "no turns", "unknown task"],
)
def test_bad_episodes_are_refused_before_any_work(run, stored, message, capsys):
    if stored is not None:
        (run / "episodes.jsonl").write_text(stored)
    assert main(["rescore", str(run)]) == 2
    assert message in capsys.readouterr().err
    assert not list(run.glob("rescored*"))
