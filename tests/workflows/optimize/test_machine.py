"""Several subjects on one machine."""

import contextlib
import fcntl
import os
import signal
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from rl.errors import RunError, UsageError
from rl.run_folder.progress import Progress
from rl.scoring.gpu.turns import holding_gpu, in_turns, turn
from rl.workflows.optimize.machine import Machine, side_by_side
from rl.workflows.optimize.proof import in_rounds
from rl.workflows.optimize.subjects import Subject


def nothing():
    pass


def test_the_gpu_is_held_for_work_and_for_the_compilers_timings_but_not_to_compile(
    tmp_path, monkeypatch
):
    import triton
    from torch._inductor.runtime.benchmarking import benchmarker
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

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
            for _ in range(2):  # The second time it is in the cache.
                triton.compile(
                    ASTSource(triton.JITFunction(nothing), {}), GPUTarget("cuda", 90, 32)
                )
            with ThreadPoolExecutor() as pool:
                pool.submit(holding_gpu(False)(look), "beside a pool").result()
        look("ending")

    monkeypatch.setattr(benchmarker, "benchmark_gpu", look)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    make_ir, misses = ASTSource.make_ir, []
    monkeypatch.setattr(ASTSource, "make_ir", lambda *x: misses.append(look("miss")) or make_ir(*x))
    in_turns(lock, 1, work)
    assert seen == [*["tuning", "running"] * 2, "beside a pool"] and len(misses) == 1


def test_a_first_turn_waits_for_the_scorers(tmp_path):
    (lock := tmp_path / "lock").touch()
    taken, order = threading.Event(), []

    def scorer():
        with turn(lock):
            taken.set()
            time.sleep(0.2)
            order.append("scorer")

    threading.Thread(target=scorer).start()
    taken.wait()
    in_turns(lock, 1, holding_gpu()(order.append), "ours")
    assert order == ["scorer", "ours"]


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


def test_a_models_process_has_the_callers_settings_and_can_start_cuda(tmp_path, monkeypatch):
    monkeypatch.setenv("MINE", "set")
    monkeypatch.setenv("module", "the name of an argument too")
    monkeypatch.chdir(tmp_path)
    with contextlib.closing(Machine()) as machine:
        assert machine.run(os.getenv, "MINE") == "set" and machine.run(Path.cwd) == tmp_path
        assert machine.run(tempfile.gettempdir) == tempfile.gettempdir()
        assert not machine.run(eval, "__import__('torch').cuda._is_in_bad_fork()")
        with pytest.raises(RunError, match="ended with status 3"):
            machine.run(os._exit, 3)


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
