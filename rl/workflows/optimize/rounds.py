"""Sample, score and revise, round after round."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import count

from rl.controller.episodes import Assignment, EpisodePlayer
from rl.runtime.mesh import together
from rl.tasks.protocol import Task
from rl.types import Turn, Verdict
from rl.workflows.optimize.writers import BadRequest


class Search:
    """In each round, half of the replies start afresh, and the others revise the best so far.
    The `player` plays one sample of one turn."""

    def __init__(
        self, task: Task, player: EpisodePlayer, samples: int, warn: Callable[[str], None]
    ) -> None:
        self._task, self._player, self._samples, self._warn = task, player, samples, warn
        self.best: Turn | None = None
        self.statuses: Counter[str] = Counter()

    async def run(self) -> None:
        """Until it is cancelled, or has a correct kernel that cannot be timed."""
        for round in count():
            best = [self.best] if self.best else []
            await together(
                self._try(f"{round}/{slot}", best if (round + slot) % 2 else [])
                for slot in range(self._samples)
            )
            verdict = self.best.verdict if self.best else None
            if verdict and verdict.status == "correct" and verdict.speedup is None:
                return

    async def _try(self, name: str, earlier: Sequence[Turn]) -> None:
        try:
            [group] = await self._player.play(
                [Assignment(name, self._task.id, self._task, earlier)]
            )
        except BadRequest:
            if not earlier:
                raise
            return await self._try(name, [])  # The history may not fit the server's context.
        for fault in group.faults:
            self._warn(f"the Scorer failed on a reply: {fault}")
            self.statuses["not_judged"] += 1
        for turn in (episode.turns[0] for episode in group.episodes):
            self.statuses[turn.verdict.status] += 1
            if self.best is None or _merit(turn.verdict) >= _merit(self.best.verdict):
                self.best = turn


def _merit(verdict: Verdict) -> tuple[bool, float, float]:
    return verdict.status == "correct", verdict.speedup or 0.0, verdict.reward
