"""The checkpoints of a run folder. Each appears only once it is whole."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl.errors import UsageError
from rl.reporting.durable import write_whole

FORMAT_VERSION = 1
_STATE = "state.json"


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    state: dict[str, Any]
    """The controller's share: the step, the task order, the lengths of the logs."""


class Checkpoints:
    def __init__(self, folder: Path, keep: int) -> None:
        self._folder, self._keep = folder, keep

    def newest(self) -> Checkpoint | None:
        if not (saved := self._saved()):
            return None
        try:
            state = json.loads((saved[-1] / _STATE).read_text())
            version = state["format_version"]
        except (OSError, ValueError, KeyError, TypeError):
            raise UsageError(
                f"{saved[-1]} is damaged. Remove it to resume from the checkpoint before."
            ) from None
        if version != FORMAT_VERSION:
            raise UsageError(f"{saved[-1]} has format {version}, which needs a newer kernelsmith.")
        return Checkpoint(saved[-1], state)

    def begin(self) -> Path:
        """An empty folder for the Trainer to write into."""
        partial = self._folder / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        return partial

    def commit(self, partial: Path, step: int, state: dict[str, Any]) -> None:
        write_whole(partial / _STATE, json.dumps({"format_version": FORMAT_VERSION, **state}))
        partial.rename(self._folder / f"step-{step:08d}")
        for old in self._saved()[: -self._keep]:
            # Renamed first, so that a half-deleted checkpoint is never taken for one.
            shutil.rmtree(old.rename(partial))

    def _saved(self) -> list[Path]:
        return sorted(self._folder.glob("step-" + "[0-9]" * 8))
