"""Keeps baselines on disk: `torch.compile` takes seconds to minutes for each problem and shape."""

import contextlib
import dataclasses
import hashlib
import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import triton
from pydantic import TypeAdapter

from rl.problem import Problem, Sizes
from rl.scoring.outcome import Duration
from rl.scoring.protocol import Device
from rl.scoring.verifier.baseline import METHOD
from rl.scoring.verifier.pace import same_pace

FORMAT = 1


@dataclasses.dataclass(frozen=True)
class _Entry:
    format: int
    pace: float
    duration: Duration


_ENTRY = TypeAdapter(_Entry)


class BaselineCache:
    def __init__(self, device: Device, checks: str) -> None:
        root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        self._folder = Path(root, "kernelsmith", "baselines")
        cudnn = torch.backends.cudnn.version() if torch.cuda.is_initialized() else None
        versions = str(torch.__version__), triton.__version__, torch.version.cuda, cudnn
        self._setting = FORMAT, METHOD, device, checks, versions

    def file(self, problem: Problem, sizes: Sizes, name: str) -> Path:
        content = problem.source, problem.allow_tf32, problem.mode, problem.dtype
        key = ascii((self._setting, content, sorted(sizes.items()), name))
        return self._folder / f"{hashlib.sha256(key.encode()).hexdigest()}.json"

    def get(
        self,
        problem: Problem,
        sizes: Sizes,
        name: str,
        pace: float,
        time: Callable[[], Duration | None],
    ) -> Duration | None:
        """A time counts only at the pace at which it was taken. A failure is not kept."""
        path = self.file(problem, sizes, name)
        with contextlib.suppress(OSError, ValueError):
            kept = _ENTRY.validate_json(path.read_bytes())
            if kept.format == FORMAT and kept.duration.seconds > 0 and same_pace(kept.pace, pace):
                return kept.duration
        if duration := time():
            self._keep(path, _Entry(FORMAT, pace, duration))
        return duration

    def _keep(self, path: Path, entry: _Entry) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                file.write(_ENTRY.dump_json(entry))
            Path(file.name).replace(path)
        except OSError as error:
            logging.getLogger(__name__).warning("A baseline cannot be kept: %s", error)
