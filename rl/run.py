"""A run's bookkeeping: its length, where it stands, and what is kept and shown of each step."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rl.actors.trainer import TrainerHandle
from rl.errors import UsageError
from rl.evaluation.evaluator import Evaluator
from rl.evaluation.table import headline
from rl.preflight import Plan
from rl.reporting.episodes import episode_record
from rl.reporting.flat_steps import FlatStepWatch
from rl.reporting.metrics import step_metrics
from rl.reporting.progress import Progress
from rl.reporting.run_folder import RunFolder
from rl.reporting.stopwatch import Stopwatch
from rl.rollouts import Rollouts
from rl.training.schedule import learning_rate
from rl.types import Group, StepStats


class Run:
    def __init__(
        self,
        plan: Plan,
        tasks: Sequence[str],
        folder: RunFolder,
        progress: Progress,
        log: Callable[[dict[str, Any]], None],
    ) -> None:
        config, self._log = plan.config, log
        # What a config does not pin down, and a resume must find unchanged.
        prompts = json.dumps([(id, plan.prompts[id]) for id in sorted(tasks)])
        self._setting = {
            "device": plan.setup.device,
            "tasks or their prompts": hashlib.sha256(prompts.encode()).hexdigest(),
        }
        self._config, self._folder, self._progress = config, folder, progress
        groups = len(tasks) * (config.run.epochs or 1)
        self.total_steps = config.run.steps or math.ceil(groups / config.run.prompts_per_step)
        self._step = 0
        self._flat_steps = FlatStepWatch(config.logging.warn_after_flat_steps)
        self.clock = Stopwatch(lambda phase: progress.doing(f"step {self._step}: {phase}"))

    def steps(self) -> Iterator[int]:
        while self._step < self.total_steps:
            self._step += 1
            yield self._step

    def learning_rate(self, step: int) -> float:
        return learning_rate(self._config.trainer, step, self.total_steps)

    def record(
        self, step: int, groups: Sequence[Group], stats: StepStats, extra: Mapping[str, float]
    ) -> None:
        metrics = step_metrics(step, groups, stats, self.clock.finish_step()) | dict(extra)
        episodes = [episode_record(step, episode) for group in groups for episode in group.episodes]
        self._folder.append(metrics, episodes)
        self._log(metrics)
        self._progress.step(metrics, self.total_steps)
        if faults := [fault for group in groups for fault in group.faults]:
            self._progress.warn(
                f"the Scorer failed on {len(faults)} replies, left out: {faults[0]}"
            )
        if warning := self._flat_steps.observe(groups):
            self._progress.warn(warning)

    async def evaluate_if_due(self, evaluator: Evaluator) -> None:
        if not self._due(self._config.eval.every):
            return
        self._progress.doing("evaluating")
        summary = await evaluator.evaluate(self._step, self._folder.path)
        self._folder.append_evaluation({"step": self._step, **summary})
        self._progress.say(f"eval after step {self._step}: {headline(summary)}")

    async def checkpoint_if_due(self, trainer: TrainerHandle, rollouts: Rollouts) -> None:
        if not self._due(self._config.checkpoint.every):
            return
        self._progress.doing("saving a checkpoint")
        partial = self._folder.checkpoints.begin()
        await trainer.save_checkpoint(partial)
        state = {
            "step": self._step,
            "setting": self._setting,
            "rollouts": rollouts.state_dict(),
            "log_sizes": self._folder.log_sizes(),
        }
        self._folder.checkpoints.commit(partial, self._step, state)

    async def resume(self, trainer: TrainerHandle, rollouts: Rollouts) -> int:
        """Go back to the newest checkpoint, or to the start. Returns the policy's version."""
        checkpoint = self._folder.checkpoints.newest()
        if checkpoint is None:
            if any(self._folder.log_sizes().values()):
                self._progress.say(
                    "No checkpoint yet: starting again. The earlier steps are in logs/."
                )
            self._folder.rewind({})
            return 0
        for name, value in self._setting.items():
            if checkpoint.state["setting"][name] != value:
                raise UsageError(
                    f"the run cannot resume, because of a change in its {name} since "
                    f"{checkpoint.folder}. Choose another run.output_dir."
                )
        self._step = checkpoint.state["step"]
        self._progress.say(f"Resuming after step {self._step}.")
        await trainer.load_checkpoint(checkpoint.folder, policy_version=self._step)
        rollouts.load_state_dict(checkpoint.state["rollouts"])
        self._folder.rewind(checkpoint.state["log_sizes"])
        return self._step

    def _due(self, every: int) -> bool:
        return every > 0 and (self._step % every == 0 or self._step == self.total_steps)
