"""Supervised epochs on the Trainer, until the validation loss stops falling."""

import math
import random
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl.actors.trainer import TrainerHandle
from rl.config.root import Config
from rl.run_folder.durable import append_lines
from rl.run_folder.folder import METRICS
from rl.run_folder.inputs import hand_down
from rl.run_folder.progress import Progress
from rl.run_folder.warm_start import VALIDATION
from rl.seeds import derive_seed
from rl.training.schedule import learning_rate
from rl.workflows.sft.examples import Pair, batches


async def imitate(
    config: Config,
    learnt: list[Pair],
    held: Sequence[Pair],
    trainer: TrainerHandle,
    folder: Path,
    progress: Progress,
    log: Callable[[dict[str, Any]], None],
) -> None:
    settings = config.sft
    progress.say(f"{len(learnt)} replies to learn from, {len(held)} to validate on")
    shape = settings.schedule or config.trainer.schedule
    schedule = replace(config.trainer, learning_rate=settings.learning_rate, schedule=shape)
    total = settings.epochs * math.ceil(len(learnt) / settings.batch_size)
    step, best, kept = 0, math.inf, 0
    for epoch in range(1, settings.epochs + 1):
        random.Random(derive_seed(config.run.seed, "sft", epoch)).shuffle(learnt)
        for batch in batches(learnt, settings.batch_size):
            step += 1
            rate = learning_rate(schedule, step, total)
            metrics = await trainer.imitate(batch, rate)
            line = {"step": step, "epoch": epoch, "learning_rate": rate, **metrics}
            append_lines(folder / METRICS, [line])
            log(line)
            progress.doing(f"step {step}/{total}, loss {metrics['loss/total']:.4f}")
        summary = f"epoch {epoch}  last loss {metrics['loss/total']:.4f}"
        if not held:
            progress.say(summary)
        else:
            loss = await _loss(trainer, held, settings.batch_size)
            append_lines(folder / VALIDATION, [{"step": step, "epoch": epoch, "loss": loss}])
            log({"step": step, "eval/loss": loss})
            progress.say(f"{summary}  validation {loss:.4f}")
            if loss >= best:
                if epoch - kept < settings.patience and epoch < settings.epochs:
                    continue
                progress.say(f"The validation loss has stopped falling; epoch {kept} is kept.")
                return
            best, kept = loss, epoch
        await trainer.save_model(folder / "model.next")
        hand_down(folder, folder / "model.next")
        shutil.rmtree(folder / "model", ignore_errors=True)
        (folder / "model.next").rename(folder / "model")


async def _loss(trainer: TrainerHandle, pairs: Sequence[Pair], size: int) -> float:
    sums = [(await trainer.logprobs(batch, 1.0)).sum().item() for batch in batches(pairs, size)]
    return -sum(sums) / sum(len(reply) for _, reply in pairs)
