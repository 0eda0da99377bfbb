"""Notices a run that looks alive and learns nothing."""

from collections import Counter
from collections.abc import Sequence

from rl.types import Group


class FlatStepWatch:
    def __init__(self, patience: int) -> None:
        self._patience = patience
        self._steps = self._flat = self._cut_off = 0
        self._statuses: Counter[str] = Counter()
        self._most_correct = 0.0

    def observe(self, groups: Sequence[Group]) -> str | None:
        """A warning each time that `patience` more steps in a row have taught nothing."""
        turns = [episode.turns[-1] for group in groups for episode in group.episodes]
        correct = sum(turn.verdict.status == "correct" for turn in turns)
        self._most_correct = max(self._most_correct, correct / max(len(turns), 1))
        flat = all(map(_equally_rewarded, groups))
        if not flat and not _no_kernel_is_correct(groups):
            self._steps = self._flat = self._cut_off = 0
            self._statuses.clear()
            return None
        self._steps += 1
        self._flat += flat
        self._cut_off += sum(turn.reply.cut_off for turn in turns)
        self._statuses.update(turn.verdict.status for turn in turns)
        if self._steps % self._patience:
            return None
        finding = "all replies to a prompt earned the same reward, so nothing was learnt"
        if self._flat < self._steps:
            finding = "no kernel was correct, or all replies to a prompt earned the same reward"
        when = f"each of the last {self._steps} steps" if self._steps > 1 else "the last step"
        return f"in {when}, {finding}. {self._advice()}"

    def _advice(self) -> str:
        [(status, _)] = self._statuses.most_common(1) or [("not_judged", 0)]
        if status == "correct":
            return "They are solved: try harder tasks (tasks.sources, tasks.levels)."
        if status == "not_judged":
            return "The replies could not be judged: see their feedback in episodes.jsonl."
        if self._most_correct > 0.5 and not self._statuses["correct"]:
            return (
                f"An earlier step was {self._most_correct:.0%} correct. Unless the tasks have "
                "become harder, training has damaged the model: begin again with a lower "
                "trainer.learning_rate, more trainer.warmup_steps or a loss.kl_weight."
            )
        if 2 * self._cut_off > self._statuses.total():
            return "Most replies were cut off: try a higher generator.max_new_tokens."
        return (
            f'Most verdicts were "{status}": try easier tasks (tasks.sources = ["level0"]), a '
            "higher run.samples_per_prompt or generator.temperature, or a stronger model."
        )


def _equally_rewarded(group: Group) -> bool:
    """A penalty for length makes credits differ, and teaches nothing of the task."""
    if group.compared:  # The user's own advantages are what is learnt from.
        return group.flat
    return group.flat or all(
        len({turn.verdict.reward for turn, _ in each}) < 2 for each in group.rivals()
    )


def _no_kernel_is_correct(groups: Sequence[Group]) -> bool:
    """Credit for compiling keeps such rewards unequal. Other tasks may call no reply correct."""
    verdicts = [turn.verdict for group in groups for each in group.episodes for turn in each.turns]
    return all("compiled" in each.details and each.status != "correct" for each in verdicts)
