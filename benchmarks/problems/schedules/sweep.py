"""The sweep's stages. Each adds a line for a problem to sweep.jsonl, and skips what is there."""

import multiprocessing
import os
import random
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rl.forms
from benchmarks.needs import refuse
from benchmarks.problems.schedules import timing
from benchmarks.problems.schedules.compiling import (
    Resources,
    compile_solution,
    compilers,
    write_solution,
)
from rl.digests import text_digest
from rl.errors import KernelsmithError, ScorerFault
from rl.forms.cards import Card
from rl.forms.choice import likely_schedule, random_schedule
from rl.forms.schedule import Schedule
from rl.problem import Problem
from rl.run_folder.durable import append_lines, write_whole
from rl.scoring.judge import Judge
from rl.scoring.protocol import Device
from rl.scoring.stored_timings import timings_in
from rl.tasks.suites.scheduled import shapes_of, solution, valid_schedules
from rl.text_files import read_json_lines
from rl.types import Verdict

FORMAT_VERSION = 1
LOG = "sweep.jsonl"
# By stage and then by problem.
Rows = dict[str, dict[str, dict[str, Any]]]


def read_rows(folder: Path) -> Rows:
    rows: Rows = defaultdict(dict)
    if (file := folder / LOG).exists():
        for _, row in read_json_lines(file, lambda unfinished: None):
            if row["version"] != FORMAT_VERSION:
                refuse(f"{file} has format {row['version']}. Choose another folder.")
            rows[row["stage"]][row["id"]] = row
    return rows


@contextmanager
def fresh_process() -> Iterator[ProcessPoolExecutor]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield process


class Sweep:
    def __init__(self, folder: Path, device: Device, most: int | None) -> None:
        self._folder, self._device, self._most = folder, device, most
        self._card = Card(device.multiprocessors, device.shared_memory, device.capability >= (9, 0))
        for name in ("kernels", "best"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        if (log := folder / LOG).exists():  # Without a line that was cut short.
            write_whole(log, "".join(log.read_text().rpartition("\n")[:2]))
        self.rows = read_rows(folder)
        forms = sorted(Path(rl.forms.__file__).parent.glob("*.py"))
        digest = text_digest("".join(file.read_text(encoding="utf-8") for file in forms))
        terms = {"card": device.name, "most": most, "forms": digest}
        earlier = self.rows["begun"].get("", terms)
        if changed := [key for key in terms if terms[key] != earlier[key]]:
            refuse(f"{folder} holds a sweep with another `{changed[0]}`. Choose another folder.")
        if not self.rows["begun"]:
            self._add("begun", "", terms)

    def compile_and_time(self, problems: Sequence[Problem], timed: bool) -> None:
        """The GPU begins as soon as the first problem's kernels are there."""
        waiting = self._lacking("timed" if timed else "compiled", problems)
        # One core is left to queue the GPU's work.
        cores = compilers(self._device, max(1, len(os.sched_getaffinity(0)) - 1))
        jobs: dict[tuple[Path, object], Future[Resources]] = {}
        plans = []
        try:
            for problem in waiting:
                # Triton compiles anew for a size of 1, and for one that 16 does not divide.
                variant = tuple((size == 1, size % 16 == 0) for size in shapes_of(problem)[0])
                files = {
                    str(schedule): write_solution(self._folder / "kernels", problem, schedule)
                    for schedule in self._schedules(problem)
                }
                for file in files.values():
                    if (file, variant) not in jobs:
                        jobs[file, variant] = cores.submit(compile_solution, file, problem)
                plans.append((problem, files, variant))
            with fresh_process() as gpu:
                for problem, files, variant in plans:
                    built = {name: jobs[file, variant] for name, file in files.items()}
                    files = {name: files[name] for name in self._note_compiled(problem, built)}
                    if timed:
                        job = gpu.submit(timing.time_schedules, problem, files, variant)
                        self._add("timed", problem.id, job.result() | self._likely(problem))
        finally:
            cores.shutdown(cancel_futures=True)

    def judge(self, problems: Sequence[Problem], baseline: str) -> None:
        """Only the fastest of each, so that no figure is the luckiest of several verdicts."""
        waiting = [each for each in self._lacking("judged", problems) if self._keep_best(each)]
        if not waiting:
            return
        with (
            Judge({"time_compiled": False}, {"baseline": baseline}) as judge,
            ThreadPoolExecutor(judge.workers) as threads,
        ):
            jobs = [threads.submit(judge.judge, each, self._best(each)) for each in waiting]
            for problem, job in zip(waiting, jobs, strict=True):
                try:
                    self._note_verdict(problem, job.result())
                except KernelsmithError as error:
                    print(f"{problem.id} is left for the next call: {error}", flush=True)

    def bench_again(self, problems: Sequence[Problem]) -> None:
        with fresh_process() as gpu:
            for problem in self._lacking("do_bench", problems):
                if "seconds" in self.rows["judged"].get(problem.id, {}):
                    job = gpu.submit(timing.time_by_do_bench, problem, self._best(problem))
                    self._add("do_bench", problem.id, job.result())

    def autotune(self, problems: Sequence[Problem]) -> None:
        # With its earlier results at hand, it would seem to take no time.
        with tempfile.TemporaryDirectory() as cache, fresh_process() as gpu:
            gpu.submit(_use_caches_in, cache).result()
            for problem in self._lacking("max_autotune", problems):
                job = gpu.submit(timing.time_max_autotune, problem)
                self._add("max_autotune", problem.id, job.result())

    def _schedules(self, problem: Problem) -> list[Schedule]:
        valid = valid_schedules(problem, self._card)
        if self._most is None or self._most >= len(valid):
            return valid
        chosen, draw = [likely_schedule(valid, shapes_of(problem)[0], self._card)], random.Random(0)
        while len(chosen) < self._most:
            chosen.append(random_schedule([each for each in valid if each not in chosen], draw))
        return chosen

    def _likely(self, problem: Problem) -> dict[str, str]:
        valid = valid_schedules(problem, self._card)
        return {"likely": str(likely_schedule(valid, shapes_of(problem)[0], self._card))}

    def _note_compiled(self, problem: Problem, jobs: dict[str, Future[Resources]]) -> list[str]:
        failed = {name: repr(error) for name, job in jobs.items() if (error := job.exception())}
        built = {name: job.result() for name, job in jobs.items() if name not in failed}
        if not built:
            raise RuntimeError(f"no schedule of {problem.id} compiles: {failed}")
        counts = {
            "schedules": len(built),
            "wgmma": sum(each.wgmma for each in built.values()),
            "tma": sum(each.tma for each in built.values()),
            "most_registers": max(each.registers for each in built.values()),
            "spills": {
                name: each.spilled_bytes for name, each in built.items() if each.spilled_bytes
            },
        }
        self._add("compiled", problem.id, counts | {"failed": failed})
        return list(built)

    def _note_verdict(self, problem: Problem, verdict: Verdict) -> None:
        row: dict[str, Any] = {"status": verdict.status, "feedback": verdict.feedback}
        if verdict.status == "correct":
            if verdict.speedup is None:
                raise ScorerFault(verdict.feedback)
            [own] = timings_in(verdict.details)
            row |= {"speedup": verdict.speedup, "seconds": own.candidate.seconds}
            row |= {"eager": own.baselines["eager"].seconds}
        self._add("judged", problem.id, row)

    def _keep_best(self, problem: Problem) -> bool:
        if seconds := self.rows["timed"][problem.id]["seconds"]:
            schedules = {str(each): each for each in valid_schedules(problem, self._card)}
            fastest = schedules[min(seconds, key=seconds.get)]
            write_whole(self._best(problem), solution(problem, fastest))
        return bool(seconds)

    def _best(self, problem: Problem) -> Path:
        return self._folder / "best" / f"{problem.id}.py"

    def _lacking(self, stage: str, problems: Sequence[Problem]) -> list[Problem]:
        return [problem for problem in problems if problem.id not in self.rows[stage]]

    def _add(self, stage: str, id: str, values: dict[str, Any]) -> None:
        row = {"version": FORMAT_VERSION, "stage": stage, "id": id, **values}
        append_lines(self._folder / LOG, [row])
        self.rows[stage][id] = row
        print(stage, id, flush=True)


def _use_caches_in(folder: str) -> None:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = folder
