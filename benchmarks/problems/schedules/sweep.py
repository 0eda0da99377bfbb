"""The sweep's stages. Each adds a line for a problem to sweep.jsonl, and skips what is there."""

import functools
import multiprocessing
import os
import random
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import psutil

import rl.forms
from benchmarks.needs import refuse
from benchmarks.problems.schedules import timing
from benchmarks.problems.schedules.autotuning import time_compiled, tuners
from benchmarks.problems.schedules.compiling import Resources, compile_solutions, compilers
from benchmarks.problems.schedules.runs import Reply
from rl.digests import text_digest
from rl.forms.cards import Card
from rl.forms.choice import by_likely_speed, random_schedule
from rl.forms.schedule import Schedule
from rl.problem import Problem
from rl.run_folder.durable import append_lines, write_whole
from rl.scoring.gpu.turns import turn
from rl.scoring.judge import Judge
from rl.scoring.protocol import Device
from rl.scoring.stored_timings import timings_in
from rl.tasks.suites.scheduled import kind_of, shapes_of, solution, valid_schedules
from rl.text_files import read_json_lines
from rl.types import Verdict

FORMAT_VERSION = 3
LOG = "sweep.jsonl"
# By stage and then by problem.
Rows = dict[str, dict[str, dict[str, Any]]]
_SHORTLIST = 10
# The cores are quiet once our processes use less than this many for that long.
_QUIET_CORES, _QUIET_SECONDS, _MOST_WAITS = 0.5, 0.25, 40
_Pool = TypeVar("_Pool", ProcessPoolExecutor, ThreadPoolExecutor)


def read_rows(folder: Path) -> Rows:
    rows: Rows = defaultdict(dict)
    if (file := folder / LOG).exists():
        for _, row in read_json_lines(file, lambda unfinished: None):
            if row["version"] != FORMAT_VERSION:
                refuse(f"{file} has format {row['version']}. Choose another folder.")
            rows[row["stage"]][row["id"]] = row
    return rows


def fresh_process() -> ProcessPoolExecutor:
    """It makes its imports and its CUDA context now, and runs nothing."""
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    process.submit(timing.get_ready)
    return process


class Sweep:
    """The methods that end in `ahead` only start work. The tuners take turns with `time`, and
    the Scorer and do_bench wait until they have all ended. Close it."""

    def __init__(self, folder: Path, device: Device, most: int | None, gpu: bool = False) -> None:
        self._folder, self._device, self._most, self._gpu = folder, device, most, gpu
        self._card = Card(device.multiprocessors, device.shared_memory, device.capability >= (9, 0))
        self._began = time.monotonic()
        (folder / "best").mkdir(parents=True, exist_ok=True)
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
        self._open = ExitStack()
        self._scratch = Path(self._open.enter_context(tempfile.TemporaryDirectory()))
        # Two cores are left to queue the GPU's work.
        self._cores = max(1, len(os.sched_getaffinity(0)) - 2)
        self._builds: dict[object, Future[Resources]] = {}
        self._plans: dict[str, dict[Schedule, Future[Resources]]] = {}
        self._tunings: dict[str, Future[dict[str, float]]] = {}
        self._lock = self._scratch / "gpu"
        self._lock.touch()

    def close(self) -> None:
        self._open.close()

    def compile_ahead(self, problems: Sequence[Problem]) -> None:
        for problem in self.lacking("compiled", problems):
            self._plans[problem.id] = self._compile(problem, self._schedules(problem))

    def start_ahead(self, problems: Sequence[Problem]) -> None:
        """The processes of later stages, whose imports take seconds."""
        if self.lacking("judged", problems):
            _ = self._judge
        if self.lacking("do_bench", problems):
            _ = self._bencher

    def autotune_ahead(self, problems: Sequence[Problem], baselines: Sequence[str]) -> None:
        for each in self.lacking("autotuned", problems):
            if each.id not in self._tunings:
                self._tunings[each.id] = self._tune(each, baselines)

    def precompile(self, problems: Sequence[Problem]) -> None:
        """Max-autotune's choices, for a later sweep. The GPU may be crowded, so no time is kept."""
        due = self.lacking("precompiled", self.lacking("autotuned", problems))
        for id, row in _results({each.id: self._tune(each, ["max_autotune"]) for each in due}):
            self._add("precompiled", id, {"tuning": row["tuning"]})

    def compiled(self, problem: Problem) -> list[Schedule]:
        """Waits for `compile_ahead`."""
        if problem.id not in self.rows["compiled"]:
            self._note_compiled(problem, self._plans[problem.id])
        failed = self.rows["compiled"][problem.id]["failed"]
        return [each for each in self._schedules(problem) if str(each) not in failed]

    def time(self, problems: Sequence[Problem], timer: ProcessPoolExecutor, whole: bool) -> None:
        """Each begins as soon as its kernels are there. The rule of thumb knows only the products
        in fp16, so `packed` weights get the `whole` table in any case."""
        for problem in self.lacking("timed", problems):
            ranked = by_likely_speed(self.compiled(problem), shapes_of(problem)[0], self._card)
            packed = all(each.form == "packed" for each in ranked)
            cut = len(ranked) if whole or packed else _SHORTLIST
            lists = ranked[:cut], ranked[cut:]
            row = self._in_turn(timer, timing.time_schedules, self._scratch, problem, *lists)
            self._add("timed", problem.id, row | {"likely": str(ranked[0])})
            self._note_tunings([id for id, job in self._tunings.items() if job.done()])
        if "" not in self.rows["idle"]:
            self._add("idle", "", {"seconds": self._in_turn(timer, timing.time_nothing)})

    def judge(self, problems: Sequence[Problem]) -> None:
        """Only the fastest of each, so that no figure is the luckiest of several verdicts."""
        self._note_tunings(list(self._tunings))
        for _ in range(2):  # A time that the machine has spoiled is taken once more.
            jobs = {}
            for problem in self.lacking("judged", problems):
                if schedule := self._fastest(problem):
                    file = self._folder / "best" / f"{problem.id}.py"
                    write_whole(file, solution(problem, schedule))
                    jobs[problem.id] = self._threads.submit(self._judge.judge, problem, file)
            for id, verdict in _results(jobs):
                if verdict.status == "correct" and verdict.speedup is None:
                    print(f"{id} is left for later: {verdict.feedback}", flush=True)
                else:
                    self._add("judged", id, _judged(verdict))

    def bench_again(self, problems: Sequence[Problem]) -> None:
        best = {}
        for problem in self.lacking("do_bench", problems):
            judged = self.rows["judged"].get(problem.id, {})
            if "seconds" in judged and (fastest := self._fastest(problem)):
                best[problem.id] = Reply(problem, fastest, judged["seconds"], judged["eager"])
        self._bench(best)

    def bench_replies(self, replies: Mapping[str, Reply]) -> None:
        self._bench({id: each for id, each in replies.items() if id not in self.rows["do_bench"]})

    def lacking(self, stage: str, problems: Sequence[Problem]) -> list[Problem]:
        return [problem for problem in problems if problem.id not in self.rows[stage]]

    @functools.cached_property
    def _compilers(self) -> ProcessPoolExecutor:
        return self._kept(compilers(self._device, self._cores, launchers=self._gpu))

    @functools.cached_property
    def _tuners(self) -> ProcessPoolExecutor:
        return self._kept(tuners(str(self._scratch), self._cores))

    @functools.cached_property
    def _bencher(self) -> ProcessPoolExecutor:
        return self._kept(fresh_process())

    @functools.cached_property
    def _judge(self) -> Judge:
        return self._open.enter_context(Judge({"time_compiled": False}))

    @functools.cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return self._kept(ThreadPoolExecutor(self._judge.workers))

    def _kept(self, pool: _Pool) -> _Pool:
        self._open.callback(pool.shutdown, cancel_futures=True)
        return pool

    def _schedules(self, problem: Problem) -> list[Schedule]:
        valid = valid_schedules(problem, self._card)
        if self._most is None or self._most >= len(valid):
            return valid
        chosen, draw = (
            by_likely_speed(valid, shapes_of(problem)[0], self._card)[:1],
            random.Random(0),
        )
        while len(chosen) < self._most:
            chosen.append(random_schedule([each for each in valid if each not in chosen], draw))
        return chosen

    def _compile(
        self, problem: Problem, schedules: Sequence[Schedule]
    ) -> dict[Schedule, Future[Resources]]:
        """Each kernel once: its grid alone holds the number of parts."""
        # Triton compiles anew for a size of 1, and for one that 16 does not divide.
        variant = kind_of(problem), *((n == 1, n % 16 == 0) for n in shapes_of(problem)[0])
        alike = defaultdict(list)
        for each in schedules:
            alike[variant, replace(each, split=min(each.split, 2))].append(each)
        for key, some in alike.items():
            if key not in self._builds:
                job = self._compilers.submit(compile_solutions, self._scratch, problem, some)
                self._builds[key] = job
        return {each: self._builds[key] for key, some in alike.items() for each in some}

    def _note_compiled(self, problem: Problem, jobs: dict[Schedule, Future[Resources]]) -> None:
        failed = {
            str(each): repr(error) for each, job in jobs.items() if (error := job.exception())
        }
        built = {each: job.result() for each, job in jobs.items() if str(each) not in failed}
        if not built:
            raise RuntimeError(f"no schedule of {problem.id} compiles: {failed}")
        counts = {
            "schedules": len(built),
            "wgmma": sum(each.wgmma for each in built.values()),
            "tma": sum(each.tma for each in built.values()),
            "most_registers": max(each.registers for each in built.values()),
            "spills": {
                str(s): each.spilled_bytes for s, each in built.items() if each.spilled_bytes
            },
        }
        self._add("compiled", problem.id, counts | {"failed": failed})

    def _tune(self, problem: Problem, baselines: Sequence[str]) -> Future[dict[str, float]]:
        """Work whose time was not noted is done again, or max-autotune would seem quicker."""
        folder = (self._folder / "max-autotune" / problem.id).absolute()
        if problem.id not in self.rows["precompiled"]:
            shutil.rmtree(folder, ignore_errors=True)
        return self._tuners.submit(time_compiled, self._lock, folder, problem, baselines)

    def _note_tunings(self, ids: Sequence[str]) -> None:
        for id, row in _results({id: self._tunings.pop(id) for id in ids}):
            self._add("autotuned", id, row)

    def _in_turn(self, process: ProcessPoolExecutor, work: Callable[..., Any], *given: Any) -> Any:
        with turn(self._lock):
            return process.submit(work, *given).result()

    def _fastest(self, problem: Problem) -> Schedule | None:
        seconds = self.rows["timed"][problem.id]["seconds"]
        timed = [each for each in valid_schedules(problem, self._card) if str(each) in seconds]
        return min(timed, key=lambda each: seconds[str(each)], default=None)

    def _bench(self, replies: Mapping[str, Reply]) -> None:
        if not replies:
            return
        self._note_tunings(list(self._tunings))
        self._bencher.submit(timing.get_ready).result()
        busy = _wait_for_quiet_cores()
        if "" not in self.rows["do_bench"]:
            for _, nothing in _results({"the floor": self._bencher.submit(timing.bench_nothing)}):
                self._add("do_bench", "", {"seconds": nothing})
        for id, (problem, schedule, seconds, eager) in replies.items():
            given = self._scratch, problem, schedule, seconds
            for _, row in _results({id: self._bencher.submit(timing.time_by_do_bench, *given)}):
                self._add("do_bench", id, row | {"scorer": [seconds, eager], "busy_cores": busy})

    def _add(self, stage: str, id: str, values: dict[str, Any]) -> None:
        row = {"version": FORMAT_VERSION, "stage": stage, "id": id, **values}
        append_lines(self._folder / LOG, [row])
        self.rows[stage][id] = row
        print(f"{time.monotonic() - self._began:6.1f} s  {stage} {id}", flush=True)


def _wait_for_quiet_cores() -> float:
    """After its last verdict the Scorer still starts spares. Gives the cores that stay in use."""

    def used() -> dict[int, float]:
        seconds = {}
        for each in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                seconds[each.pid] = sum(each.cpu_times()[:2])
        return seconds

    for _ in range(_MOST_WAITS):
        before = used()
        time.sleep(_QUIET_SECONDS)
        busy = sum(now - before.get(pid, 0) for pid, now in used().items()) / _QUIET_SECONDS
        if busy < _QUIET_CORES:
            break
    return busy


def _results(jobs: Mapping[str, Future[Any]]) -> Iterator[tuple[str, Any]]:
    """As they come, so that a sweep that is cut off keeps them."""
    ids = {job: id for id, job in jobs.items()}
    for job in as_completed(ids):
        if error := job.exception():
            print(f"{ids[job]} is left for later: {error!r}", flush=True)
        else:
            yield ids[job], job.result()


def _judged(verdict: Verdict) -> dict[str, Any]:
    row: dict[str, Any] = {"status": verdict.status, "feedback": verdict.feedback}
    for own in timings_in(verdict.details):
        row |= {"speedup": verdict.speedup, "seconds": own.candidate.seconds}
        row |= {"eager": own.baselines["eager"].seconds}
    return row
