"""Several subjects on one machine."""

import fcntl
import os
import signal
import threading

import pytest
import torch

from rl.errors import RunError, UsageError
from rl.run_folder.progress import Progress
from rl.workflows.optimize.machine import Machine, side_by_side
from rl.workflows.optimize.proof import in_rounds
from rl.workflows.optimize.subjects import Subject
from rl.workflows.optimize.turns import holding_gpu, in_turns


def test_the_gpu_is_held_for_work_and_for_the_compilers_timings_but_not_to_compile(
    tmp_path, monkeypatch
):
    from torch._inductor.runtime.benchmarking import benchmarker

    (lock := tmp_path / "lock").touch()
    seen = []

    def look(doing):
        with lock.open() as other:
            try:
                fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                seen.append(doing)

    def backend(graph, _):
        look("compiling")
        benchmarker.benchmark_gpu("tuning")
        look("compiling")
        return lambda x: look("running") or graph(x)

    def work():
        look("starting")
        with holding_gpu():
            for _ in range(2):
                torch.compile(lambda x: x + 1, backend=backend)(torch.ones(2))
                torch._dynamo.reset()
        look("ending")

    monkeypatch.setattr(benchmarker, "benchmark_gpu", look)
    in_turns(lock, 1, work)
    assert seen == ["tuning", "running"] * 2


def test_what_fails_beside_others_is_tried_alone_and_a_bad_problem_once(monkeypatch, capsys):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4))
    monkeypatch.setattr("rl.workflows.optimize.machine._BYTES_PER_SUBJECT", 1)
    subjects = [Subject(name, "") for name in ("large", "small", "bad", "crashing")]
    together, tried = threading.Barrier(4, timeout=60), []

    def work(subject, machine):
        tried.append(subject.name)
        if machine.at_once > 1:
            together.wait()
        if subject.name == "bad":
            raise UsageError("it is bad.")
        if subject.name == "crashing" or (subject.name == "large" and machine.at_once > 1):
            raise RunError("it failed.")
        return machine.at_once

    assert side_by_side(work, subjects, Progress()) == {subjects[0]: 1, subjects[1]: 4}
    assert tried[4:] == ["large", "crashing"] and capsys.readouterr().out.count("skipping") == 2


def test_closing_the_machine_ends_its_processes():
    machine = Machine(2)
    threading.Timer(0.1, machine.close).start()
    with pytest.raises(KeyboardInterrupt):
        machine.run(signal.pause)


def test_a_gpu_that_slows_down_favours_no_way():
    calls = []

    def timer(seconds):
        return lambda: calls.append(seconds) or seconds * (1.1 if len(calls) > 1 else 1)

    times = in_rounds({"first": timer(1.05), "fastest": timer(1), "slow": timer(9)})
    assert min(times, key=times.get) == "fastest" and calls.count(9) == 2
