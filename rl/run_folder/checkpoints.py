"""The checkpoints of a run folder. Each appears only once it is whole."""

import contextlib
import hashlib
import json
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rl.errors import CheckpointError, UsageError
from rl.models.chat import ChatFormat
from rl.run_folder.durable import rename, unused_path, write_whole
from rl.tasks.protocol import Task, prompt_of

FORMAT_VERSION = 1
_STATE = "state.json"
_OF_A_RUN = frozenset({"step", "setting", "rollouts", "log_sizes"})
# In the "setting" of the first release, whose runs had no record of their inputs.
OLD_PROMPTS = "tasks or their prompts"
# Left free for the logs, which grow while a checkpoint is written.
SPARE_BYTES = 64 << 20


class Checkpoints:
    def __init__(self, folder: Path, keep: int, needed: frozenset[str] = _OF_A_RUN) -> None:
        self.path, self._keep, self._needed = folder, keep, needed
        self._partial = folder / "partial"

    def newest_first(self) -> list[Path]:
        return sorted(self.path.glob("step-" + "[0-9]" * 8), reverse=True)

    def read(self, checkpoint: Path) -> dict[str, Any]:
        """The controller's share: the step, the task order, the lengths of the logs."""
        try:
            state = json.loads((checkpoint / _STATE).read_bytes())
            version = state["format_version"]
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            raise CheckpointError(f"{_STATE} cannot be read") from None
        if version != FORMAT_VERSION:
            raise UsageError(f"{checkpoint} has format {version}, which needs a newer kernelsmith.")
        stated = state.pop("checksum", None)
        if stated not in (None, _checksum(state)) or not state.keys() >= self._needed:
            raise CheckpointError(f"{_STATE} is not what was written")
        return state

    def tasks(self) -> set[str] | None:
        """Those that the run trains on, if a checkpoint tells."""
        for checkpoint in self.newest_first():
            with contextlib.suppress(CheckpointError, KeyError):
                return set(self.read(checkpoint)["tasks"])
        return None

    def begin(self, size: int) -> Path:
        """An empty folder for the Trainer to write `size` bytes into."""
        self.abandon()
        self.path.mkdir(exist_ok=True)
        if (free := shutil.disk_usage(self.path).free) < size + SPARE_BYTES:
            raise CheckpointError(
                f"the disk has {free / 2**30:.2f} GiB free, and it needs "
                f"{(size + SPARE_BYTES) / 2**30:.2f}"
            )
        self._partial.mkdir()
        return self._partial

    def commit(self, state: dict[str, Any]) -> None:
        state = {"format_version": FORMAT_VERSION, **state}
        write_whole(self._partial / _STATE, json.dumps(state | {"checksum": _checksum(state)}))
        rename(self._partial, self.path / f"step-{state['step']:08d}")

    def tidy(self) -> None:
        """Delete all but the newest few, and whatever a save that failed has left."""
        for unwanted in (*self.path.glob(self._partial.name), *self.newest_first()[self._keep :]):
            # Renamed first, so that a half-deleted checkpoint is never taken for one.
            unwanted.rename(unused_path(self.path, "deleting-{}"))
        for unwanted in self.path.glob("deleting-*"):
            shutil.rmtree(unwanted, ignore_errors=True)

    def abandon(self) -> None:
        shutil.rmtree(self._partial, ignore_errors=True)

    def set_aside(self, checkpoint: Path) -> Path:
        return checkpoint.rename(unused_path(self.path, f"damaged-{{}}-{checkpoint.name}"))


def old_prompts_digest(chat: ChatFormat, tasks: Mapping[str, Task]) -> str:
    prompts = {id: chat.encode(prompt_of(task)) for id, task in tasks.items()}
    return hashlib.sha256(json.dumps(sorted(prompts.items())).encode()).hexdigest()


def _checksum(state: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(state).encode())
