"""Has models and problems cut in processes of their own, and keeps the results on disk."""

import contextlib
import functools
import importlib.metadata
import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rl.digests import file_digest, text_digest
from rl.errors import ProblemError

FORMAT = 1
# Starting a process costs about as much as cutting this many problems.
_PROBLEMS_FOR_A_PROCESS = 8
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
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(_work, (dict(waiting[at::count]) for at in range(count))))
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


def _work(jobs: Mapping[Path, tuple[str, Mapping[str, Any]]]) -> None:
    settings = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    ended = subprocess.run(
        [sys.executable, "-P", "-W", "ignore", "-m", f"{__package__}.worker"],
        input=json.dumps([job for _, job in jobs.values()]),
        env=os.environ | settings | {"HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    answers = map(json.loads, ended.stdout.splitlines())
    for path, (name, _) in jobs.items():
        last = f"its process ended with status {ended.returncode}. {ended.stderr.strip()[-300:]}"
        if isinstance(answer := next(answers, last), str):
            raise ProblemError(f"{name} cannot be cut: {answer}".strip())
        _known[path] = answer
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
                json.dump({"format": FORMAT, "result": answer}, file)
            Path(file.name).replace(path)
        except OSError as error:
            logging.getLogger(__name__).warning("Fragments cannot be kept: %s", error)
