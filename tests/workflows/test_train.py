"""The whole loop, on real Monarch processes."""

import json
import os
import signal
import statistics
import time

import pytest
import torch

from rl.config.files import load_config
from rl.config.schema import from_tables
from rl.run_folder.inputs import Inputs
from tests.outcomes import outcome
from tests.runs import Job
from tests.sabotage import Blow, write_blows
from tests.tiny_models import load_plain
from tests.toy_task import toy_settings

STEPS = 24
FIXED_KEYS = {"step", "policy_version", "reward/mean", "reward/std", "kernels/correct_rate"}
FIXED_KEYS |= {"loss/total", "loss/kl", "grad_norm", "logprob/abs_diff_mean"}
FIXED_KEYS |= {"logprob/abs_diff_max", "time/step", "time/generate", "time/score", "time/train"}
FIXED_KEYS |= {"time/sync"}
NO_REFERENCE = {"kl_weight": 0.0}


def learning_settings(tiny_model, folder):
    return toy_settings(tiny_model(), folder, run={"steps": STEPS}, checkpoint={"every": 5})


@pytest.fixture(scope="module")
def learnt(tiny_model, tmp_path_factory):
    return Job(learning_settings(tiny_model, tmp_path_factory.mktemp("job") / "run")).wait()


def test_reward_rises(learnt):
    rewards = [line["reward/mean"] for line in learnt.lines("metrics.jsonl")]
    assert statistics.fmean(rewards[:3]) < 0.35
    assert statistics.fmean(rewards[-3:]) > 0.7


def test_generator_and_trainer_agree_at_every_step_while_the_policy_moves(learnt):
    metrics = learnt.lines("metrics.jsonl")
    assert max(line["logprob/abs_diff_max"] for line in metrics) < 1e-4
    assert metrics[0]["loss/kl"] < 1e-8 and metrics[-1]["loss/kl"] > 0.1


def test_the_run_folder_holds_every_step_and_episode(learnt, tiny_model):
    metrics, episodes = learnt.lines("metrics.jsonl"), learnt.lines("episodes.jsonl")
    assert [line["step"] for line in metrics] == list(range(1, STEPS + 1))
    assert all(line[key] is not None for line in metrics for key in FIXED_KEYS)
    assert len(episodes) == STEPS * 16
    assert all(each["turns"][0]["policy_version"] == each["step"] - 1 for each in episodes)
    first = statistics.fmean(each["reward"] for each in episodes if each["step"] == 1)
    assert metrics[0]["reward/mean"] == metrics[0]["reward/part/letters"] == pytest.approx(first)
    assert json.loads((learnt.folder / "run.json").read_text())["format_version"] == 1
    settings = learning_settings(tiny_model, learnt.folder)
    assert load_config(learnt.folder / "config.toml") == from_tables(settings)
    assert "one" in Inputs.read(learnt.folder / "model").trained
    page = (learnt.folder / "report.html").read_text()
    assert "<svg" in page and "No known fault found" in page and 'id="prompt"' in page
    assert f"The report is in {learnt.folder / 'report.html'}." in learnt.output
    assert len(list((learnt.folder / "checkpoints").iterdir())) == 2
    assert not learnt.survivors()


def test_the_saved_model_has_learnt_the_task(learnt, tiny_model):
    def chance_of_a_letter(folder):
        chances = load_plain(folder)(torch.tensor([[256, 64]])).logits[0, -1].softmax(-1)
        return chances[32:58].sum() + chances[64:90].sum()

    assert chance_of_a_letter(learnt.folder / "model") > 2 * chance_of_a_letter(tiny_model())


def test_a_finished_run_is_left_as_it_is(learnt, tiny_model):
    def contents():
        return {path: path.read_bytes() for path in learnt.folder.rglob("*") if path.is_file()}

    before, settings = contents(), learning_settings(tiny_model, learnt.folder)
    assert "finished already" in Job(settings).wait().output
    assert "run.seed was 0, not 1" in Job(settings, "--run.seed", "1").wait(2).output
    assert contents() == before


def test_a_run_that_meets_every_kind_of_death_ends_with_the_same_bits(learnt, tiny_model, tmp_path):
    """Three tasks at two a step: an epoch ends within or between any two steps that are redone."""
    settings = learning_settings(tiny_model, tmp_path / "run")

    def start(*blows):
        return Job(settings, module=write_blows(tmp_path / "blows.json", blows))

    job = start(
        Blow("generator", "advance", 2, delay=0.002),
        Blow("scorer", "score", 3),
        Blow("reference", "logprobs", 4),
        Blow("trainer", "step", 8, delay=0.002),
        Blow("trainer", "finish_checkpoint", 11, victim="controller"),
    ).wait(-signal.SIGKILL)
    for role in ("generator", "scorer", "reference", "trainer"):
        assert f"Starting the {role} again (1 of 5)" in job.output
    assert "Resuming after step 5" in job.output and not job.survivors()

    job = start(Blow("generator", "sync.verify", 13, victim="controller")).wait(-signal.SIGKILL)
    assert "Resuming after step 5" in job.output and not job.survivors()

    # As a scheduler does it: to every process at once.
    job = start(Blow("trainer", "step", 17, victim="all", signal="SIGTERM")).wait(130)
    assert "Traceback" not in job.output and not job.survivors()

    job = Job(settings).wait()
    assert "Resuming after step 17" in job.output
    assert outcome(job.folder) == outcome(learnt.folder)


def test_ctrl_c_while_the_actors_start_leaves_quietly(tiny_model, tmp_path):
    job = Job(learning_settings(tiny_model, tmp_path / "run"))
    while len(list(job.folder.glob("logs/*-0.log"))) < 3:
        assert job.process.poll() is None, job.output
        time.sleep(0.05)
    os.killpg(job.process.pid, signal.SIGINT)
    assert job.wait(130).output.endswith("stopping ...\ninterrupted\n")
    assert not job.survivors()


def test_a_sync_that_does_nothing_stops_the_run(tiny_model, tmp_path):
    settings = toy_settings(
        tiny_model(), tmp_path / "run", trainer={"learning_rate": 1e-5}, loss=NO_REFERENCE
    )
    job = Job(settings, module="tests.workflows.broken_sync_job").wait(1)
    assert "Generator and Trainer logprobs differ" in job.output
    assert len(job.lines("metrics.jsonl")) == 1
    assert "The run failed after step 1" in (job.folder / "report.html").read_text()
    assert not (job.folder / "model").exists()
    assert not job.survivors()


def test_equal_rewards_are_logged_and_warned_of_and_the_run_ends(tiny_model, tmp_path):
    job = Job(
        toy_settings(
            tiny_model(),
            tmp_path / "run",
            reward={"function": "tests.toy_task:constant_reward"},
            loss=NO_REFERENCE,
            logging={"warn_after_flat_steps": 2},
        )
    ).wait()
    assert [line["reward/all_equal"] for line in job.lines("metrics.jsonl")] == [True] * 3
    assert job.output.count("nothing was learnt") == 1
    assert not list((job.folder / "logs").glob("reference*"))


def test_an_actors_exception_ends_the_run_with_its_cause(tiny_model, tmp_path):
    reward = {"function": "tests.toy_task:raising_reward"}
    job = Job(toy_settings(tiny_model(), tmp_path / "run", reward=reward, loss=NO_REFERENCE)).wait(
        1
    )
    assert "error: the scorer failed in score: ZeroDivisionError: the reward divided" in job.output
    assert not job.survivors()
