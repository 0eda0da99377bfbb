import itertools
import json
from collections import Counter
from statistics import geometric_mean

import pytest

from benchmarks.problems.schedules.figures import best_of_random, figures
from benchmarks.problems.schedules.sets import named_sets
from benchmarks.problems.schedules.sweep import LOG, Sweep, read_rows
from rl.evaluation.stored import episodes_file, write_groups
from rl.run_folder.durable import append_lines
from rl.run_folder.episodes import episode_record
from rl.scoring.protocol import Device
from rl.tasks.catalog import find_problem, load_problems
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
    return {"version": 1, "stage": stage, "id": id, **values}


def test_a_sweep_goes_on_after_a_cut_line_but_not_on_other_terms(tmp_path, capsys):
    Sweep(tmp_path, Device(), most=None)
    append_lines(tmp_path / LOG, [done := row("compiled", "gemm_nn_64x64x64")])
    with (tmp_path / LOG).open("a") as log:
        log.write('{"version": 1, "st')
    Sweep(tmp_path, Device(), most=None).compile_and_time([find_problem(done["id"])], timed=False)
    assert json.loads((tmp_path / LOG).read_text().splitlines()[-1]) == done
    with pytest.raises(SystemExit):
        Sweep(tmp_path, Device(name="NVIDIA H200"), most=None)
    assert "another `card`" in capsys.readouterr().err


def test_the_controls_stand_beside_a_runs_first_replies(tmp_path):
    tables = {"a": {"x": 1, "y": 4, "z": 0.5}, "b": {"x": 4, "y": 2}}
    rows = [row("begun", "", card="H100", most=None)]
    for id, seconds in tables.items():
        rows += [
            row("timed", id, eager=2, seconds=seconds, wrong=[], likely="y"),
            row("judged", id, speedup=2 / min(seconds.values()), seconds=1, eager=2),
            row("do_bench", id, seconds={"a": 1.02, "b": 1.1}[id], eager=2.2),
            row("max_autotune", id, seconds=4, tuning=10),
        ]
    append_lines(tmp_path / LOG, rows)
    append_lines(tmp_path / "eval.jsonl", [{"step": step, "levels": {}} for step in (0, 5)])
    for step, seconds in ((0, 4e-4), (5, 2e-4)):
        groups = [group_of(timed_verdict(seconds), task=f"eval/{id}") for id in tables]
        write_groups(episodes_file(tmp_path, step), step, groups)
    trained = group_of(0.1, *(timed_verdict(1e-4, code) for code in "ppq")).episodes
    append_lines(tmp_path / "episodes.jsonl", [episode_record(1, each) for each in trained])

    found = figures(read_rows(tmp_path), {"held_out": ["a", "b"]}, [tmp_path])
    own, controls = found["sets"]["held_out"], found["controls"]
    assert own["speedup"] == controls["best_for_each_shape"] == pytest.approx(2)
    assert own["do_bench_over_scorer"]["time"]["within_3_percent"] == 1
    assert controls["best_single"] == ("x", pytest.approx(1))
    assert controls["max_autotune"] == pytest.approx({"speedup": 0.5, "tuning_seconds": 20})
    one_draw = geometric_mean([4 ** (1 / 3), 0.5**0.5])
    expected = {"warm_start": 0.25, "after_rl": 0.5, "share_of_best": 0.25, "timings": 2}
    assert controls[str(tmp_path)] == pytest.approx(expected | {"random_search": one_draw})
