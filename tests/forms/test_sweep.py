import fcntl
import itertools
import json
from collections import Counter
from contextlib import closing
from statistics import geometric_mean
from types import SimpleNamespace

import pytest
import torch

from benchmarks.problems.schedules import autotuning
from benchmarks.problems.schedules.figures import best_of_random, figures
from benchmarks.problems.schedules.runs import Reply, fastest_replies
from benchmarks.problems.schedules.sets import named_sets
from benchmarks.problems.schedules.sweep import LOG, Sweep, read_rows
from benchmarks.problems.schedules.timing import climb, confirm
from rl.evaluation.stored import episodes_file, write_groups
from rl.forms.schedule import Schedule
from rl.run_folder.durable import append_lines
from rl.run_folder.episodes import episode_record
from rl.scoring.protocol import Device
from rl.tasks.catalog import find_problem, load_problems
from rl.tasks.suites.scheduled import solution
from tests.episodes import group_of
from tests.timed import timed_verdict


def test_the_hundred_shapes_are_drawn_evenly_from_the_suite():
    problems = load_problems("gemm", ids=named_sets()["hgemm"])
    assert len(problems) == 100
    for size in "MNK":
        assert list(Counter(each.shapes[0][size] for each in problems).values()) == [10] * 10


@pytest.mark.parametrize("draws", [1, 2, 4, 9])
def test_random_search_is_the_mean_over_every_draw(draws):
    speedups = [0.9, 0.2, 1.4, 0.5, 0.5]
    every = itertools.combinations(speedups, min(draws, len(speedups)))
    assert best_of_random(speedups, draws) == pytest.approx(geometric_mean(map(max, every)))


def row(stage, id, **values):
    return {"version": 3, "stage": stage, "id": id, **values}


def test_a_sweep_goes_on_after_a_cut_line_but_not_on_other_terms(tmp_path, capsys):
    Sweep(tmp_path, Device(), most=None).close()
    append_lines(tmp_path / LOG, [done := row("compiled", "gemm_nn_64x64x64")])
    with (tmp_path / LOG).open("a") as log:
        log.write('{"version": 3, "st')
    with closing(Sweep(tmp_path, Device(), most=None)) as sweep:
        assert not sweep.lacking("compiled", [find_problem(done["id"])])
    assert json.loads((tmp_path / LOG).read_text().splitlines()[-1]) == done
    with pytest.raises(SystemExit):
        Sweep(tmp_path, Device(name="NVIDIA H200"), most=None)
    assert "another `card`" in capsys.readouterr().err


def test_the_search_climbs_from_its_shortlist_and_times_nothing_twice():
    every = [Schedule(m, n, k) for m, n, k in itertools.product((32, 64, 128), repeat=3)]
    timed = []

    def time(some):
        timed.extend(some)
        return {each: 1 / (each.m + each.n + each.k) for each in some}

    seconds = climb(every[:1], every[1:], time)
    assert min(seconds, key=seconds.get) == Schedule(128, 128, 128)
    assert len(set(timed)) == len(timed) < len(every)


def test_a_lucky_first_time_never_stays_the_fastest():
    seconds = {Schedule(m): 1 + m / 1000 for m in range(1, 9)} | {Schedule(99): 3.0}
    confirm(seconds, lambda some: {each: [2 + each.m / 1000] * 6 for each in some})
    assert (min(seconds.values()), max(seconds.values())) == (2.001, 3.0)


def test_a_tuner_chooses_by_the_scorers_clock_and_has_the_gpu_only_to_time(tmp_path, monkeypatch):
    from torch._inductor.runtime.benchmarking import benchmarker

    def taken():
        with (tmp_path / "gpu").open("a") as other:
            try:
                return bool(fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB))
            except BlockingIOError:
                return True

    def compile_by_timing(model, **options):
        seen.extend([taken(), benchmarker.benchmark(lambda: 2 * taken(), device="cuda"), taken()])
        return model

    seen = [taken()]
    monkeypatch.setattr(torch, "compile", compile_by_timing)
    for name, without_a_gpu in {
        "stopwatch": lambda: None,
        "on_gpu": lambda source: (taken, []),
        "time_briefly": lambda call: call(),
        "time_on_gpu": lambda call, watch: SimpleNamespace(seconds=3 * call()),
    }.items():
        monkeypatch.setattr(autotuning, name, without_a_gpu)
    problem = find_problem("gemm_nn_64x64x64")
    found = autotuning.time_compiled(tmp_path / "gpu", tmp_path, problem, ["max_autotune"])
    assert (seen, found["max_autotune"], taken()) == ([False, False, 2000, False], 3, False)


def test_only_a_reply_that_is_a_form_leaves_the_sandbox(tmp_path):
    problem, schedule = find_problem("gemm_tn_64x64x512"), Schedule(32, 64, 128, 2, 5, split=4)
    code = solution(problem, schedule)
    replies = {1e-6: f"{code}print()\n", 2e-6: f"# Mine\n{code}", 3e-6: code}
    group = group_of(0.1, *map(timed_verdict, replies, replies.values()), task=f"eval/{problem.id}")
    append_lines(tmp_path / "eval.jsonl", [{"step": 5, "levels": {}}])
    write_groups(episodes_file(tmp_path, 5), 5, [group])
    expected = Reply(problem, schedule, pytest.approx(2e-6), pytest.approx(1e-4))
    assert fastest_replies(tmp_path) == {f"{tmp_path}/{problem.id}": expected}


def test_the_controls_stand_beside_a_runs_first_replies(tmp_path):
    tables = {"a": {"x": 1, "y": 4, "z": 0.5}, "b": {"x": 4, "y": 2}}
    queued = {"a": 1.06, "b": 1.1}
    rounding = {"eager_with_fp16_sums": 1.6}
    benched = {"as_it_is": [5, 4], "host": [7, 3], "busy_cores": 0.1}
    rows = [row("begun", "", card="H100", most=None)]
    rows += [row("idle", "", seconds=0.1), row("do_bench", "", seconds=0.18)]
    for id, seconds in tables.items():
        rows += [
            row("timed", id, eager=2, seconds=seconds, wrong=[], likely="y", **rounding),
            row("judged", id, speedup=1.0, seconds=1, eager=2),
            row("do_bench", id, queued=[queued[id], 2.2], scorer=[1, 2], **benched),
            row("autotuned", id, max_autotune=4, compiled=1.5, tuning=10),
        ]
    append_lines(tmp_path / LOG, [*rows, row("precompiled", "a", tuning=16)])
    append_lines(tmp_path / "eval.jsonl", [{"step": step, "levels": {}} for step in (0, 5)])
    for step, seconds in ((0, 4e-4), (5, 2e-4)):
        groups = [group_of(timed_verdict(seconds), task=f"eval/{id}") for id in tables]
        write_groups(episodes_file(tmp_path, step), step, groups)
    trained = group_of(0.1, *(timed_verdict(1e-4, code) for code in "ppq")).episodes
    append_lines(tmp_path / "episodes.jsonl", [episode_record(1, each) for each in trained])

    found = figures(read_rows(tmp_path), {"held_out": ["a", "b"], "tails": ["a"]}, [tmp_path])
    cut_off = figures(read_rows(tmp_path), {"tails": ["a", "c"], "hgemm": ["a", "c"]}, [])
    assert [each["speedup"] for each in cut_off["sets"].values()] == [[], []]
    own, controls = found["sets"]["held_out"], found["controls"]
    assert own["speedup"] == controls["best_for_each_shape"] == pytest.approx([2])
    assert found["sets"]["tails"]["speedup"] == pytest.approx([1.5])
    assert own["eager_gain_from_fp16_sums"] == pytest.approx([1.25])
    agreeing = [
        own["do_bench_over_scorer"][way]["all"][key]["within_3_percent"]
        for way in ("as_it_is", "queued")
        for key in ("time", "time_less_floor", "speedup", "speedup_less_floor")
    ]
    assert agreeing == [0, 0, 0, 0, 0, 2, 1, 0]
    assert own["do_bench_over_scorer"]["host_seconds"] == {"kernel": 7, "eager": 3}
    assert (controls["single_schedule"], controls["best_single"]) == ("x", pytest.approx([1]))
    assert controls["max_autotune"] == pytest.approx([0.5])
    assert controls["max_autotune_core_seconds"] == 26
    run, one_draw = controls[str(tmp_path)], geometric_mean([4 ** (1 / 3), 0.5**0.5])
    means = [*run["warm_start"], *run["after_rl"], *run["random_search"], run["timings"]]
    assert means == pytest.approx([0.25, 0.5, one_draw, 2])
    assert run["after_rl_over"]["best_for_each_shape"] == pytest.approx([0.25])
