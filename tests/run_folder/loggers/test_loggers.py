import json
import sys
import time

import psutil
import pytest

from rl.errors import UsageError
from rl.run_folder.loggers import loggers
from rl.run_folder.loggers.loggers import Loggers, check_loggers
from rl.run_folder.metrics import evaluation_metrics

STEPS = [
    {"step": 1, "reward/mean": 0.25, "reward/all_equal": True, "loss/kl": None},
    {"step": 2, "reward/mean": 0.5, "grad_norm": float("nan")},
]


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for kind in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path / "home"))


@pytest.fixture
def wandb_that(monkeypatch, tmp_path):
    def install(source):
        (tmp_path / "broken").mkdir()
        (tmp_path / "broken/wandb.py").write_text(source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "broken"))

    return install


def log(folder, steps, tensorboard=False, project=None):
    warnings, before = [], set(psutil.Process().children())
    sinks = Loggers(tensorboard, project, folder, {"run": {"seed": 7}}, warnings.append)
    for metrics in steps:
        sinks.log(metrics)
    sinks.close()
    sinks.close()
    assert set(psutil.Process().children()) <= before
    return warnings


def tensorboard_events(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(folder / "tensorboard")).Reload()


def rewards(events):
    return [(event.step, event.value) for event in events.Scalars("reward/mean")]


def test_tensorboard_reads_the_steps_and_forgets_those_that_a_resume_took_back(tmp_path):
    assert log(tmp_path, [*STEPS, {"step": 3, "reward/mean": 9.0}], tensorboard=True) == []
    assert log(tmp_path, [{"step": 2, "reward/mean": 0.75}], tensorboard=True) == []
    events = tensorboard_events(tmp_path)
    assert rewards(events) == [(1, 0.25), (2, 0.75)]
    assert set(events.Tags()["scalars"]) == {"reward/mean", "reward/all_equal"}
    assert b'"seed": 7' in events.Tensors("config")[0].tensor_proto.string_val[0]


def test_a_resume_that_begins_with_an_evaluation_keeps_that_step(tmp_path):
    assert log(tmp_path, STEPS, tensorboard=True) == []
    rates = {"problems": 9, "pass@1": [0.5, 0.1, 0.9]}
    evaluation = evaluation_metrics(1, {"levels": {"all": rates, "2": rates}})
    assert log(tmp_path, [evaluation], tensorboard=True) == []
    events = tensorboard_events(tmp_path)
    assert rewards(events) == [(1, 0.25)]
    for tag in ("eval/pass@1", "eval/level_2/pass@1"):
        assert [(event.step, event.value) for event in events.Scalars(tag)] == [(1, 0.5)]


def wandb_records(path):
    """A LevelDB log after a header of 7 bytes. These few records all fit its first block."""
    from wandb.proto.wandb_internal_pb2 import Record

    data = path.read_bytes()[7:]
    while data:
        end = 7 + int.from_bytes(data[4:6], "little")
        yield Record.FromString(data[7:end])
        data = data[end:]


def test_wandb_stores_the_steps_under_the_id_that_a_resume_will_use(tmp_path):
    pytest.importorskip("wandb")
    assert log(tmp_path, STEPS, project="kernels") == []
    [path] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    records = list(wandb_records(path))
    run = next(record.run for record in records if record.HasField("run"))
    assert (run.project, run.run_id) == ("kernels", (tmp_path / "wandb/run-id").read_text())
    assert {item.key: json.loads(item.value_json) for item in run.config.update}["run"] == {
        "seed": 7
    }
    rows = [
        {
            item.key or item.nested_key[0]: json.loads(item.value_json)
            for item in record.history.item
        }
        for record in records
        if record.HasField("history")
    ]
    assert [(row["step"], row["reward/mean"]) for row in rows] == [(1, 0.25), (2, 0.5)]


def test_logger_that_fails_warns_once_and_the_other_goes_on(tmp_path, wandb_that):
    wandb_that("raise PermissionError('no API key')")
    [warning] = log(tmp_path, STEPS, tensorboard=True, project="kernels")
    assert warning.startswith("Weights & Biases failed: PermissionError: no API key. See ")
    assert rewards(tensorboard_events(tmp_path)) == [(1, 0.25), (2, 0.5)]


def test_logger_that_is_killed_is_reported_during_the_run(tmp_path, wandb_that):
    wandb_that("import os; os.kill(os.getpid(), 9)")
    warnings, deadline = [], time.monotonic() + 30
    sinks = Loggers(False, "kernels", tmp_path, {}, warnings.append)
    while not warnings and time.monotonic() < deadline:
        sinks.log(STEPS[0])
        time.sleep(0.02)
    assert "ended with status -9" in warnings[0]
    sinks.log(STEPS[1])
    sinks.close()
    assert len(warnings) == 1


@pytest.mark.parametrize(
    ("steps", "reason"), [(2, "did not finish within 0.2 s"), (300, "has stopped taking metrics")]
)
def test_logger_that_hangs_holds_nothing_up(tmp_path, wandb_that, monkeypatch, steps, reason):
    wandb_that("import time; time.sleep(100)")
    monkeypatch.setattr(loggers, "CLOSING_SECONDS", 0.2)
    started = time.monotonic()
    [warning] = log(tmp_path, [{"step": 1, "k" * 10_000: 1}] * steps, project="kernels")
    assert reason in warning
    assert time.monotonic() - started < 10


def test_folder_that_cannot_be_written_is_a_warning(tmp_path):
    (tmp_path / "file").touch()
    [warning] = log(tmp_path / "file", STEPS, tensorboard=True)
    assert warning.startswith("TensorBoard could not start")


def test_missing_package_is_named_only_when_its_logger_is_on(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    check_loggers(True, None)
    with pytest.raises(UsageError, match=r"logging\.wandb_project .* pip install wandb"):
        check_loggers(False, "kernels")
