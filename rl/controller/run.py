"""A run's bookkeeping: its length, where it stands, and what is kept and shown of each step."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rl.actors.generator_handle import GeneratorHandle
from rl.config.run import RunConfig
from rl.config.training import TrainerConfig
from rl.controller.evaluator import Evaluator
from rl.controller.flat_steps import FlatStepWatch
from rl.controller.intake import Intake
from rl.controller.preflight import Plan
from rl.controller.rollouts import Rollouts
from rl.controller.screening import InputWatch
from rl.errors import RunError, UsageError
from rl.evaluation.table import headline
from rl.run_folder.checkpoints import OLD_PROMPTS, old_prompts_digest
from rl.run_folder.episodes import episode_record
from rl.run_folder.folder import RunFolder
from rl.run_folder.metrics import evaluation_metrics, step_metrics
from rl.run_folder.phase_clock import PhaseClock
from rl.run_folder.progress import Progress
from rl.run_folder.skipped_batches import keep_batch
from rl.scoring.guard.writing import with_guard
from rl.tasks.kernels import KernelTask
from rl.tasks.protocol import Task
from rl.training.schedule import learning_rate
from rl.types import Batch, Group, StepStats, Verdict


class Run:
    def __init__(
        self,
        settings: RunConfig,
        trainer: TrainerConfig,
        plan: Plan,
        rollouts: Rollouts,
        intake: Intake,
        watch: InputWatch,
        folder: RunFolder,
        progress: Progress,
        log: Callable[[dict[str, Any]], None],
        *,
        evaluate_every: int,
        flat_steps: int,
    ) -> None:
        self._rollouts, self._intake, self._log = rollouts, intake, log
        self._plan, self._watch = plan, watch
        self._settings, self._trainer, self._evaluate_every = settings, trainer, evaluate_every
        self._folder, self._progress = folder, progress
        self._first_tasks = dict(rollouts.tasks)
        groups = len(rollouts.tasks) * (settings.epochs or 1)
        self.total_steps = settings.steps or math.ceil(groups / settings.prompts_per_step)
        self._step = self.finished_steps = self._skipped_in_a_row = 0
        self._evaluated: int | None = None
        self._settled: dict[str, Any] = {}
        self._flat_steps = FlatStepWatch(min(flat_steps, self.total_steps))
        self.clock = PhaseClock(lambda phase: progress.doing(f"step {self._step}: {phase}"))

    def steps(self) -> Iterator[int]:
        while self._step < self.total_steps:
            self._step += 1
            yield self._step

    def learning_rate(self, step: int) -> float:
        return learning_rate(self._trainer, step, self.total_steps)

    def record(self, step: int, groups: Sequence[Group], stats: StepStats, batch: Batch) -> None:
        metrics = step_metrics(step, groups, stats, self.clock.finish_step())
        metrics |= self._rollouts.metrics()
        episodes = [episode_record(step, episode) for group in groups for episode in group.episodes]
        self._folder.append(metrics, episodes)
        for group in groups:
            task = self._rollouts.tasks[group.task]
            self._folder.kernels.consider(step, group, partial(_as_file, task))
        # Taken now, as a run that is stopped later has drawn the next step's tasks.
        self._settled = {"rollouts": self._rollouts.state_dict(), "made": self._intake.stored}
        self.finished_steps = step
        self._log(metrics)
        self._progress.step(metrics, self.total_steps)
        if faults := [fault for group in groups for fault in group.faults]:
            self._progress.warn(
                f"the Scorer failed on {len(faults)} replies, left out: {faults[0]}"
            )
        if warning := self._flat_steps.observe(groups):
            self._progress.warn(warning)
        self._skipped_in_a_row = self._skipped_in_a_row + 1 if metrics["skipped_updates"] else 0
        if self._skipped_in_a_row:
            kept = keep_batch(self._folder.path / "skipped", step, batch)
            self._progress.warn(
                f"the loss or gradient of step {step} is not finite, so the update was skipped. "
                f"Its batch is in {kept}."
            )

    def check_skipped_updates(self) -> None:
        if (limit := self._settings.max_skipped_steps) <= self._skipped_in_a_row:
            raise RunError(
                f"the loss or gradient was not finite in run.max_skipped_steps = {limit} steps in "
                "a row. Look at the batches in skipped/. To go on at a lower rate, start a new run "
                "from `kernelsmith export` of a checkpoint."
            )

    async def evaluate_if_due(self, evaluator: Evaluator, generator: GeneratorHandle) -> None:
        if not self._evaluation_is_due():
            return
        self._progress.doing("evaluating")
        summary = await evaluator.evaluate(self._step, self._folder.path)
        self._watch.check()
        self._folder.append_evaluation({"step": self._step, **summary})
        self._evaluated = self._step
        metrics, words = evaluation_metrics(self._step, summary), headline(summary)
        if seen := summary["trained_on"]:
            # Under the usual name, a chart would pass for one of held-out problems.
            metrics = {key.replace("eval/", "eval_trained_on/", 1): metrics[key] for key in metrics}
        self._log(metrics)
        kind = f"NOT held out: it trains on {seen} of them" if seen else "held out"
        self._progress.say(f"eval after step {self._step}: {words} ({kind})")
        # A run that resumes from here starts with no prompt cached.
        await generator.forget_prompts()

    def due(self, every: int) -> bool:
        return every > 0 and (self._step % every == 0 or self._step == self.total_steps)

    def state_dict(self) -> dict[str, Any]:
        """As of the last step that was recorded."""
        return {
            "step": self.finished_steps,
            "setting": {"device": self._plan.setup.device},
            "tasks": list(self._first_tasks),
            "new_problems": self._intake.has_maker,
            **self._settled,
            "evaluation_pending": self._step == self.finished_steps and self._evaluation_is_due(),
            "log_sizes": self._folder.log_sizes(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._step = self.finished_steps = state["step"]
        self._evaluated = None if state.get("evaluation_pending") else self._step
        self._intake.enter(state.get("made", []))
        self._rollouts.load_state_dict(state["rollouts"])

    def check_setting(self, state: dict[str, Any], checkpoint: Path) -> None:
        if state.get("new_problems") and not self._intake.has_maker:
            raise UsageError(
                "the run was begun with new_problems, which a checkpoint does not hold. Resume it "
                "with `rl.train(config, new_problems=...)`, or choose another run.output_dir."
            )
        now: dict[str, str] = {"device": self._plan.setup.device}
        if OLD_PROMPTS in state["setting"]:
            now[OLD_PROMPTS] = old_prompts_digest(self._plan.chat, self._first_tasks)
        for name, value in now.items():
            if state["setting"][name] != value:
                raise UsageError(
                    f"the run cannot resume, because of a change in its {name} since "
                    f"{checkpoint}. Choose another run.output_dir."
                )

    def _evaluation_is_due(self) -> bool:
        return self.due(self._evaluate_every) and self._evaluated != self._step


def _as_file(task: Task, verdict: Verdict) -> str:
    return with_guard(task.problem, verdict) if isinstance(task, KernelTask) else verdict.code or ""
