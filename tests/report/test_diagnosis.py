"""Made-up runs, each with one known fault or with none."""

import json
import random

import pytest

from rl.errors import RunError, UsageError
from rl.report.diagnosis import NO_FAULT, diagnose
from rl.report.ending import OwnReport
from rl.report.run import read_run
from rl.run_folder.episodes import episode_record
from rl.run_folder.metrics import step_metrics
from rl.run_folder.progress import Progress
from rl.types import Completion, Episode, Group, Reply, StepStats, Turn, Verdict
from tests.report.folders import MARKUP, page_of, parse, text_of, write_lines

OWN_REWARD = 'reward.function = "mine.py:reward"'


def turn(correct, reward=None, text="It is 7.", cut_off=False, logprob=-0.5, **verdict):
    reward = sum(verdict.get("parts", {"": correct}).values()) if reward is None else reward
    status = verdict.pop("status", "correct" if correct else "incorrect")
    completion = Completion("id", [1, 2], [logprob] * 2, "length" if cut_off else "stop", 0)
    return Turn([], completion, Reply(text, cut_off), Verdict(status, float(reward), **verdict))


def simulate(folder, play, config="", steps=18, prompts=4, seed=0, **metrics):
    """`play` gets the share of the run that is done, and a draw that is true with a given chance.
    Problems differ in how hard they are, as real ones do."""
    rng, lines, episodes = random.Random(seed), [], []
    powers = {f"p{number}": rng.choice([0.5, 1, 2]) for number in range(12)}

    def group(task, done):
        def draw(chance):
            return rng.random() < chance ** powers[task]

        return Group(task, [Episode(task, n, [play(done, draw)]) for n in range(6)])

    for step in range(1, steps + 1):
        groups = [group(task, (step - 1) / steps) for task in rng.sample(sorted(powers), prompts)]
        stats = {"learning_rate": 2e-5, "grad_norm": 1.0, "loss/kl": 0.002 * (step - 1)} | metrics
        lines.append(step_metrics(step, groups, StepStats(step, stats), {"step": 1}))
        episodes += [episode_record(step, each) for own in groups for each in own.episodes]
    folder.mkdir(exist_ok=True)
    (folder / "run.json").write_text('{"format_version": 1}')
    (folder / "config.toml").write_text(f"generator.max_new_tokens = 2\n{config}")
    write_lines(folder / "metrics.jsonl", lines)
    write_lines(folder / "episodes.jsonl", episodes)
    return folder


def titles(folder):
    return [finding.title for finding in diagnose(read_run(folder, "a")).findings]


def steady(done, draw):
    return turn(draw(0.4))


def kernel(compiled, correct):
    parts = {"compiles": 0.1 * compiled, "correct": 0.3 * correct}
    return turn(correct, parts=parts, details={"compiled": compiled})


def silent(done, draw):
    text = "" if draw(min(1, 8 * done)) else "I do not know."
    return turn(False, text=text, parts={"task": 0.0, "length": -len(text) / 1000})


FAULTS = {
    "Replies are cut off": (lambda *_: turn(False, cut_off=True), {}),
    "No reply is correct": (lambda _, draw: kernel(draw(0.5), False), {}),
    "every reply earns the same": (lambda _, draw: turn(draw(0.4), 0), {"config": OWN_REWARD}),
    "too easy": (lambda *_: turn(True), {}),
    "speed does not tell": (lambda *_: turn(True, speedup=0.5), {}),
    "its replies are the same": (lambda *_: turn(False, logprob=0.0), {}),
    "learning rate is too low": (steady, {"learning_rate": 1e-8, "loss/kl": 1e-9}),
    "too low to move": (steady, {"learning_rate": 1e-6, "loss/kl": 0.0}),
    '"length" is rising while correctness stays at 0': (silent, {"config": OWN_REWARD}),
    '"compiles" is rising': (lambda done, draw: kernel(draw(min(1, 2 * done)), False), {}),
    "made the model worse": (lambda done, draw: turn(draw(0.9 if 0.2 < done < 0.6 else 0.05)), {}),
    "probably too high": (steady, {"loss/kl": 7.0}),
    "Nearly all rewards": (lambda done, draw: turn(done < 0.4 and draw(0.1)), {"steps": 30}),
    "not finite": (steady, {"skipped_updates": 1}),
    "got no verdict": (
        lambda done, draw: turn(False, status="not_judged") if draw(0.5) else steady(done, draw),
        {},
    ),
}
HEALTHY = {
    "learning": (lambda done, draw: turn(draw(0.2 + 0.6 * done)), {}),
    "too short to tell": (steady, {"steps": 4, "prompts": 3}),
    "no change yet": (steady, {}),
    "solved early": (lambda done, draw: turn(draw(min(1, 0.3 + 5 * done))), {"steps": 30}),
    "late start": (lambda done, draw: kernel(True, draw(max(0, done - 0.4))), {}),
    "partial credit alone": (lambda done, draw: turn(False, done / 2 + draw(0.5) / 9), {}),
    "cut off but gaining": (
        lambda done, draw: turn(False, done / 2 + draw(0.5) / 4, cut_off=True),
        {"steps": 10, "prompts": 2},
    ),
    "cut off but right": (lambda _, draw: turn(draw(0.9), cut_off=True), {}),
    "a low rate that moves": (steady, {"learning_rate": 1e-6, "loss/kl": 0.01}),
    "a long run's start": (
        steady,
        {"learning_rate": 1e-6, "loss/kl": 1e-5, "config": "run.steps = 900"},
    ),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_is_named_and_nothing_that_only_follows_from_it(tmp_path, cause):
    play, settings = FAULTS[cause]
    [title] = titles(simulate(tmp_path, play, **settings))
    assert cause in title


@pytest.mark.parametrize("kind", HEALTHY)
def test_a_healthy_run_gets_no_alarm(tmp_path, kind):
    play, settings = HEALTHY[kind]
    for seed in range(6):
        assert titles(simulate(tmp_path, play, seed=seed, **settings)) == []


def test_a_harder_level_that_opens_is_not_taken_for_a_model_that_got_worse(tmp_path):
    run = simulate(tmp_path, lambda done, draw: turn(draw(0.95 if done < 0.5 else 0.15)))
    assert "worse" in titles(run)[0]
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    levels = [each | {"curriculum/level": int(each["step"] >= 9)} for each in lines]
    write_lines(run / "metrics.jsonl", levels)
    assert titles(run) == []


def test_the_page_opens_with_the_cause_and_what_to_try_and_charts_its_signs(tmp_path):
    page = page_of(simulate(tmp_path / "a", silent, OWN_REWARD))
    opening = text_of(page.find(".//section"))
    assert opening.startswith('The reward\'s part "length" is rising')
    assert "learns to stop answering" in opening
    assert "What to try Pay that part only for a correct reply" in opening
    tips = {each.text for each in page.iter("title")}
    assert {"length, step 1: -0.014", "task, step 1: 0", "a, step 1: 2e-05"} <= tips
    assert "Replies cut off at the token limit" in map(text_of, page.iter("figcaption"))


def own_page(folder):
    return parse((folder / "report.html").read_text(encoding="utf-8"))


def test_a_failed_run_leaves_a_page_with_its_error_until_it_has_finished(tmp_path):
    report = OwnReport(tmp_path, Progress())
    report.keep_prompt("p0", f"<|user|>{MARKUP}")
    with pytest.raises(RunError), report.written_at_the_end():
        simulate(tmp_path, steady, steps=3)
        raise RunError(MARKUP)
    page = own_page(tmp_path)
    assert text_of(page.find(".//section")).startswith(f"The run failed after step 3 {MARKUP}")
    assert text_of(page.find(".//section[@id='prompt']//pre")) == f"<|user|>{MARKUP}"
    assert titles(simulate(tmp_path, steady, steps=4)) == []
    report.write_if_missing()
    assert NO_FAULT in text_of(own_page(tmp_path)) and not (tmp_path / "failure.json").exists()


def test_a_users_own_failure_file_is_neither_replaced_nor_deleted(tmp_path):
    report = OwnReport(simulate(tmp_path, steady, steps=1), Progress())
    (tmp_path / "failure.json").write_text(mine := '{"message": "mine"}')
    with pytest.raises(RunError), report.written_at_the_end():
        raise RunError("lost")
    with report.written_at_the_end():
        pass
    assert (tmp_path / "failure.json").read_text() == mine


def test_a_resume_that_is_refused_changes_nothing(tmp_path):
    report = OwnReport(simulate(tmp_path, steady, steps=1), Progress())
    before = set(tmp_path.iterdir())
    with pytest.raises(UsageError), report.written_at_the_end():
        report.keep_prompt("p0", "edited")
        raise UsageError("the prompts have changed.")
    assert set(tmp_path.iterdir()) == before


def test_a_page_that_cannot_be_made_does_not_hide_the_runs_own_error(tmp_path, capsys):
    (tmp_path / "metrics.jsonl").write_text("damaged\n")
    with pytest.raises(ZeroDivisionError), OwnReport(tmp_path, Progress()).written_at_the_end():
        raise ZeroDivisionError
    assert "there is no report" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("rate", "slope", "opening"),
    [(1e-4, -0.2, NO_FAULT), (1e-8, 0, "The learning rate is too low"), (1, 1, "The loss rose")],
)
def test_a_warm_start_gets_its_losses_a_chat_and_a_diagnosis(tmp_path, rate, slope, opening):
    (tmp_path / "sft.json").write_text('{"format_version": 1, "finished": true}')
    (tmp_path / "config.toml").write_text(f"run.steps = 99\nsft.learning_rate = {rate}")
    steps = [{"step": n, "learning_rate": rate, "loss/total": 2 + slope * n} for n in range(1, 7)]
    write_lines(tmp_path / "metrics.jsonl", steps)
    losses = [{"step": 2 * n, "epoch": n, "loss": loss} for n, loss in enumerate([2, 1, 3], 1)]
    write_lines(tmp_path / "validation.jsonl", losses)
    chat = [{"role": "user", "content": "3+4?"}, {"role": "assistant", "content": "7"}]
    write_lines(tmp_path / "data.jsonl", [{"messages": chat}])
    page = page_of(tmp_path)
    text = text_of(page.find("body"))
    assert text_of(page.find(".//section")).startswith(opening)
    assert "2.000 (epoch 1) → 1.000 (epoch 2, the best) → 3.000 (epoch 3)" in text
    assert "validation, step 4: 1" in text and "[user] 3+4? [assistant] 7" in text
    assert page.find(".//p[@class='note']") is None
