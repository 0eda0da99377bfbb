"""Supervised epochs on the Trainer, until the validation loss stops falling."""

import asyncio
import math
import os
import random
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from rl.actors.trainer import TrainerHandle
from rl.config.root import Config
from rl.errors import CheckpointError, RunError
from rl.run_folder.durable import append_lines
from rl.run_folder.folder import METRICS
from rl.run_folder.inputs import hand_down
from rl.run_folder.progress import Progress
from rl.run_folder.warm_start import VALIDATION, WarmStartFolder
from rl.seeds import derive_seed
from rl.training.schedule import learning_rate
from rl.workflows.sft.examples import Pair, batches


@dataclass
class _State:
    """After a step, and before the validation that may follow it."""

    step: int = 0
    loss: float = math.nan
    best: float = math.inf
    kept: int = 0


class Imitation:
    def __init__(
        self,
        config: Config,
        trainer: TrainerHandle,
        folder: WarmStartFolder,
        progress: Progress,
        log: Callable[[dict[str, Any]], None],
    ) -> None:
        self._config, self._trainer, self._progress, self._log = config, trainer, progress, log
        self._path, self._checkpoints = folder.path, folder.checkpoints
        self._state, self._saved_at, self._stopping = _State(), time.monotonic(), False

    async def run(self, learnt: list[Pair], held: Sequence[Pair]) -> None:
        """From the checkpoint, if there is one. An interruption waits for a step, and saves it."""
        self._progress.say(f"{len(learnt)} replies to learn from, {len(held)} to validate on")
        await self._resume()
        work = asyncio.ensure_future(self._epochs(learnt, held))
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:
            self._stopping = True
            await asyncio.wait([work], timeout=self._config.run.stop_timeout)
            if not work.cancel() and (error := work.exception()):
                self._progress.warn(f"the warm start was not saved: {error}")
            raise

    async def _epochs(self, learnt: list[Pair], held: Sequence[Pair]) -> None:
        config, settings, state = self._config, self._config.sft, self._state
        shape = settings.schedule or config.trainer.schedule
        schedule = replace(config.trainer, learning_rate=settings.learning_rate, schedule=shape)
        steps = math.ceil(len(learnt) / settings.batch_size)
        total = settings.epochs * steps
        for epoch in range(1, settings.epochs + 1):
            random.Random(derive_seed(config.run.seed, "sft", epoch)).shuffle(learnt)
            if (done := state.step - (epoch - 1) * steps) > steps:
                continue
            for batch in batches(learnt[done * settings.batch_size :], settings.batch_size):
                rate = learning_rate(schedule, state.step + 1, total)
                metrics = await self._trainer.imitate(batch, rate)
                state.step, state.loss = state.step + 1, metrics["loss/total"]
                line = {"step": state.step, "epoch": epoch, "learning_rate": rate, **metrics}
                append_lines(self._path / METRICS, [line])
                self._log(line)
                self._progress.doing(f"step {state.step}/{total}, loss {state.loss:.4f}")
                due = time.monotonic() - self._saved_at >= 60 * settings.checkpoint_minutes
                if due or self._stopping:
                    await self._save()
                if self._stopping:
                    return
            if not await self._end_epoch(epoch, held):
                return

    async def _end_epoch(self, epoch: int, held: Sequence[Pair]) -> bool:
        """Keeps the model if it is the best so far. Returns whether to go on."""
        settings, state, say = self._config.sft, self._state, self._progress.say
        summary = f"epoch {epoch}  last loss {state.loss:.4f}"
        if not held:
            say(summary)
        else:
            loss = await _loss(self._trainer, held, settings.batch_size)
            line = {"step": state.step, "epoch": epoch, "loss": loss}
            append_lines(self._path / VALIDATION, [line])
            self._log({"step": state.step, "eval/loss": loss})
            say(f"{summary}  validation {loss:.4f}")
            if loss >= state.best:
                if epoch - state.kept < settings.patience and epoch < settings.epochs:
                    return True
                say(f"The validation loss has stopped falling; epoch {state.kept} is kept.")
                return False
            state.best, state.kept = loss, epoch
        shutil.rmtree(new := self._path / "model.next", ignore_errors=True)
        await self._trainer.save_model(new, settings.unrounded)
        hand_down(self._path, new)
        shutil.rmtree(self._path / "model", ignore_errors=True)
        new.rename(self._path / "model")
        return True

    async def _save(self) -> None:
        checkpoints, trainer, step = self._checkpoints, self._trainer, self._state.step
        self._progress.doing("saving a checkpoint")
        logs = [self._path / name for name in (METRICS, VALIDATION)]
        sizes = {log.name: log.stat().st_size for log in logs if log.exists()}
        try:
            await trainer.begin_checkpoint(checkpoints.begin(await trainer.checkpoint_size()))
            state = {"step": step, "loop": asdict(self._state), "log_sizes": sizes}
            checkpoints.commit(state | {"files": await trainer.finish_checkpoint()})
        except (CheckpointError, OSError) as error:
            self._progress.warn(f"the checkpoint of step {step} was not written: {error}.")
        await asyncio.to_thread(checkpoints.tidy)
        self._saved_at = time.monotonic()

    async def _resume(self) -> None:
        if not (found := self._checkpoints.newest_first()):
            return
        try:
            state = self._checkpoints.read(found[0])
            await self._trainer.load_checkpoint(found[0], 0, state["files"])
        except CheckpointError as error:
            raise RunError(
                f"{found[0]} is damaged ({error}). Remove it to start again from step 1."
            ) from None
        self._state = _State(**state["loop"])
        for log in (self._path / name for name in (METRICS, VALIDATION)):
            if log.exists():
                os.truncate(log, min(state["log_sizes"].get(log.name, 0), log.stat().st_size))
        self._progress.say(f"Resuming the warm start after step {self._state.step}.")


async def _loss(trainer: TrainerHandle, pairs: Sequence[Pair], size: int) -> float:
    sums = [(await trainer.logprobs(batch, 1.0)).sum().item() for batch in batches(pairs, size)]
    return -sum(sums) / sum(len(reply) for _, reply in pairs)
