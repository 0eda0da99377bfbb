"""Has models and problems cut in processes of their own, and keeps the results on disk."""

import contextlib
import functools
import importlib.metadata
import json
import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rl.config.scoring import ScorerConfig
from rl.digests import file_digest, text_digest
from rl.errors import ProblemError, RunError
from rl.sandbox.children import Fault, ForkServer

FORMAT = 1
# Starting a process costs about as much as cutting this many problems.
_PROBLEMS_FOR_A_PROCESS = 8
_SECONDS_FOR_A_JOB = 900
_known: dict[Path, list[Any]] = {}


def results_of(jobs: Sequence[Mapping[str, Any]], names: Sequence[str]) -> list[list[Any]]:
    """`names` are for errors. What a job holds is `worker.py`'s business."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kernelsmith")
    paths = [root / "fragments" / f"{text_digest(ascii((_code(), job)))}.json" for job in jobs]
    missing = {
        path: (name, job)
        for path, name, job in zip(paths, names, jobs, strict=True)
        if path not in _known and not _read(path)
    }
    if waiting := list(missing.items()):
        each = 1 if "model" in jobs[0] else _PROBLEMS_FOR_A_PROCESS
        count = min(len(os.sched_getaffinity(0)), -(-len(waiting) // each))
        server = ForkServer(f"{__package__}.worker", str(int(ScorerConfig.memory_gib * 2**30)))
        with ThreadPoolExecutor(count) as pool, contextlib.closing(server):
            try:
                list(pool.map(lambda at: _work(server, dict(waiting[at::count])), range(count)))
            except Fault as fault:
                raise RunError(f"no fragments can be cut, as {fault}") from fault
    return [_known[path] for path in paths]


@functools.cache
def _code() -> tuple[object, ...]:
    """All that decides a result, beyond its job."""
    package = Path(__file__).parents[2]
    patterns = ("graphs/*.py", "teacher/*.py", "tasks/fragments/*.py", "tasks/flat.py")
    files = sorted(file for each in patterns for file in package.glob(each))
    return FORMAT, importlib.metadata.version("torch"), *map(file_digest, files)


def _read(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        match json.loads(path.read_text()):
            case {"format": version, "result": list(result)} if version == FORMAT:
                _known[path] = result
    return path in _known


def _work(server: ForkServer, jobs: Mapping[Path, tuple[str, Mapping[str, Any]]]) -> None:
    """Under the caps that the Scorer gives a problem's code."""
    child = server.start("cutter", watched=True)
    for path, (name, job) in jobs.items():
        try:
            child.channel.send((dict(os.environ), job))
            answer = child.channel.receive(_SECONDS_FOR_A_JOB)
        except TimeoutError:
            answer = f"it takes over {_SECONDS_FOR_A_JOB} s."
        except (EOFError, OSError):
            child.end()
            fate = child.killed_for or f"ended with status {child.exit_code}"
            answer = f"its process {fate}. {child.start_log()[-300:]}"
        if isinstance(answer, str):
            raise ProblemError(f"{name} cannot be cut: {answer}".strip())
        _known[path] = answer
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
                json.dump({"format": FORMAT, "result": answer}, file)
            Path(file.name).replace(path)
        except OSError as error:
            logging.getLogger(__name__).warning("Fragments cannot be kept: %s", error)
