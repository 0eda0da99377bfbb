"""Takes a run to its checkpoints and back: in the background, on leaving, and on resuming."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable
from pathlib import Path
from typing import Any, TypeVar

from rl.actors.trainer import TrainerHandle
from rl.config.run import CheckpointConfig
from rl.controller.run import Run
from rl.errors import CheckpointError, KernelsmithError, RunError, TrainerLost
from rl.run_folder.folder import RunFolder
from rl.run_folder.progress import Progress

Result = TypeVar("Result")


class _ShortLog(CheckpointError):
    """The checkpoint itself may well be sound."""


class Saver:
    def __init__(
        self,
        settings: CheckpointConfig,
        stop_timeout: float,
        run: Run,
        trainer: TrainerHandle,
        folder: RunFolder,
        progress: Progress,
    ) -> None:
        self._every, self._stop_timeout = settings.every, stop_timeout
        self._run, self._trainer = run, trainer
        self._folder, self._checkpoints, self._progress = folder, folder.checkpoints, progress
        self._saved = 0
        """The step of the newest checkpoint."""
        self._writing: asyncio.Task[None] | None = None
        self._leave_by: float | None = None

    async def resume(self) -> int:
        """Go back to the newest sound checkpoint, or to the start. Returns the policy's version."""
        self._checkpoints.abandon()
        damaged: dict[Path, CheckpointError] = {}
        for checkpoint in self._checkpoints.newest_first():
            try:
                state = await self._load(checkpoint)
            except CheckpointError as error:
                damaged[checkpoint] = error
                continue
            for other, cause in damaged.items():
                self._progress.warn(
                    f"{other} is damaged ({cause}), so the run falls back to step {state['step']}. "
                    f"It is kept as {self._checkpoints.set_aside(other).name}."
                )
            self._folder.go_on()
            self._saved = state["step"]
            self._progress.say(f"Resuming after step {self._saved}.")
            self._folder.rewind(state["log_sizes"])
            self._run.load_state_dict(state)
            return self._saved
        if short := [why for why in damaged.values() if isinstance(why, _ShortLog)]:
            raise RunError(
                f"the run cannot resume: {short[0]}. Put that file back, or start a new run from "
                "`kernelsmith export` of a checkpoint."
            )
        if damaged:
            found = "; ".join(f"{path.name} is damaged ({why})" for path, why in damaged.items())
            raise RunError(
                f"there is no checkpoint to resume from: {found}. "
                f"Remove {self._checkpoints.path} to start again from step 1."
            )
        if any(self._folder.log_sizes().values()):
            self._progress.say("No checkpoint yet: starting again. The earlier steps are in logs/.")
        self._folder.go_on()
        self._folder.rewind({})
        return 0

    async def save_if_due(self) -> None:
        """Waits for the Trainer to copy its state, and not for the disk."""
        if self._writing and self._writing.done():
            self._writing.result()
        if self._run.due(self._every):
            self._progress.doing("saving a checkpoint")
            await self._begin()

    async def see_through(self, update: Awaitable[Result]) -> Result:
        """An interruption waits for the update, as half of one cannot be saved."""
        work, caller = asyncio.ensure_future(update), asyncio.current_task()
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            if self._every:
                await asyncio.wait([work], timeout=self._time_left())
            if work.cancel() or work.cancelled() or work.exception():
                raise
            assert caller is not None
            caller.uncancel()
            caller.cancel()  # Raised where the caller next waits.
            return work.result()

    @contextlib.asynccontextmanager
    async def saving_on_exit(self) -> AsyncIterator[None]:
        """However the block ends, a Trainer that is well keeps every step that is finished."""
        try:
            yield
            await self._written()
        except TrainerLost:
            raise
        except (asyncio.CancelledError, KernelsmithError):
            await self._save_before_leaving()
            raise
        finally:
            if self._writing and not self._writing.cancel():
                self._writing.exception()  # Told already, or the lesser of two errors.

    async def _load(self, checkpoint: Path) -> dict[str, Any]:
        state = self._checkpoints.read(checkpoint)
        self._run.check_setting(state, checkpoint)
        for name, size in self._folder.log_sizes().items():
            if size < state["log_sizes"].get(name, 0):
                raise _ShortLog(f"{name} is shorter than it was at {checkpoint.name}")
        self._progress.doing(f"loading {checkpoint.name}")
        await self._trainer.load_checkpoint(checkpoint, state["step"], state.get("files"))
        return state

    async def _begin(self) -> None:
        await self._written()
        copied = asyncio.Event()
        self._writing = asyncio.create_task(self._write(self._run.state_dict(), copied))
        await copied.wait()

    async def _write(self, state: dict[str, Any], copied: asyncio.Event) -> None:
        checkpoints, trainer = self._checkpoints, self._trainer
        try:
            await trainer.begin_checkpoint(checkpoints.begin(await trainer.checkpoint_size()))
            copied.set()
            files = await trainer.finish_checkpoint()
            checkpoints.commit(state | {"files": files})
            self._saved = state["step"]
        except (CheckpointError, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            self._progress.warn(
                f"the checkpoint of step {state['step']} was not written: {cause}. "
                f"{self._where_next()}"
            )
        finally:
            copied.set()
        await asyncio.to_thread(checkpoints.tidy)

    async def _written(self) -> None:
        if self._writing:
            await asyncio.shield(self._writing)

    async def _save_before_leaving(self) -> None:
        step = self._run.finished_steps
        if not (self._every and step):
            return
        self._progress.doing("saving a checkpoint")
        try:
            async with asyncio.timeout(self._time_left()):
                await self._written()
                if self._saved < step == self._trainer.version:
                    await self._begin()
                    await self._written()
        except TimeoutError:
            limit = self._stop_timeout
            self._progress.warn(f"saving did not end within run.stop_timeout = {limit:g} seconds.")
        except (RunError, OSError) as error:
            self._progress.warn(f"step {step} was not saved: {str(error).splitlines()[0]}")
        self._progress.say(self._where_next())

    def _where_next(self) -> str:
        if self._saved:
            return f"The newest checkpoint is that of step {self._saved}."
        return "There is no checkpoint yet."

    def _time_left(self) -> float:
        self._leave_by = self._leave_by or time.monotonic() + self._stop_timeout
        return max(self._leave_by - time.monotonic(), 0)
