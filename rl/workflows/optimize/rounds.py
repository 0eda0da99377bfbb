"""Sample, score and revise, round after round."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from itertools import count

from rl.runtime.mesh import together
from rl.seeds import derive_seed
from rl.tasks.prompts import revision_request
from rl.types import Message, Reply, Verdict
from rl.workflows.optimize.writers import Writer


class Search:
    """In each round, half of the replies start afresh, and the others revise the best so far."""

    def __init__(
        self,
        prompt: Sequence[Message],
        writer: Writer,
        score: Callable[[Reply], Awaitable[Verdict]],
        samples: int,
        seed: int,
    ) -> None:
        self._prompt, self._writer, self._score = prompt, writer, score
        self._samples, self._seed = samples, seed
        self.best: tuple[Reply, Verdict] | None = None
        self.statuses: Counter[str] = Counter()

    async def run(self) -> None:
        """Until it is cancelled, or has a correct kernel that cannot be timed."""
        for round in count():
            attempt = (self.best[0].text, revision_request(self.best[1])) if self.best else None
            await together(
                self._try(
                    None if (round + slot) % 2 == 0 else attempt,
                    derive_seed(self._seed, round, slot),
                )
                for slot in range(self._samples)
            )
            if self.best and self.best[1].status == "correct" and self.best[1].speedup is None:
                return

    async def _try(self, attempt: tuple[str, str] | None, seed: int) -> None:
        reply = await self._writer.write(self._prompt, attempt, seed)
        verdict = await self._score(reply)
        self.statuses[verdict.status] += 1
        if self.best is None or _merit(verdict) >= _merit(self.best[1]):
            self.best = reply, verdict


def _merit(verdict: Verdict) -> tuple[bool, float, float]:
    return verdict.status == "correct", verdict.speedup or 0.0, verdict.reward
