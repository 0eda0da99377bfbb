"""Sample, score and revise, where the time is."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from rl.actors.scorer import ScorerHandle
from rl.config.root import Config
from rl.controller.episodes import Assignment, EpisodePlayer
from rl.controller.sampling import Sampling
from rl.controller.writers import Writer
from rl.errors import KernelsmithError, ScorerFault
from rl.tasks.kernels import KernelTask
from rl.types import Turn, Verdict
from rl.workflows.optimize.journal import Journal
from rl.workflows.optimize.meter import Meter, OutOfTokens
from rl.workflows.optimize.parents import Candidate, Parents
from rl.workflows.optimize.writers import BadRequest, Busy, Unanswered

PAUSE_SECONDS = 1.0
_FAILURES_AT_FIRST = 8
_WARNINGS = 5


class Search:
    """Each request goes to the piece that has had the fewest for its stake."""

    def __init__(
        self,
        pieces: Sequence[Parents],
        writer: Writer,
        scorer: ScorerHandle,
        config: Config,
        journal: Journal,
        warn: Callable[[str], None],
    ) -> None:
        self._pieces, self._scorer, self._config, self._journal = pieces, scorer, config, journal
        self._warn, self._warnings = warn, 0
        self._meter = Meter(writer, journal.spent, config.optimize.tokens, self._save)
        sampling = replace(Sampling.of_training(config), samples=1, turns=1)
        self._player = EpisodePlayer(self._meter, scorer, sampling)
        self._clock = asyncio.get_running_loop().time
        self._began = self._clock() - journal.spent.seconds
        self._asked, self._failures, self._faults = journal.spent.requests, 0, 0
        self._replies = journal.spent.replies
        self._failure: KernelsmithError | None = None
        self.statuses: Counter[str] = Counter()

    async def run(self) -> None:
        """Until the time or the tokens are spent, or nothing is at stake."""
        running: set[asyncio.Task[None]] = set()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(self._began + self._config.optimize.seconds):
                    await self._keep_busy(running)
            # Replies that have come are paid for. The Scorer has a time limit of its own.
            self._meter.stop()
            while running:
                await self._reap(running, None)
        finally:
            for each in running:
                each.cancel()
            await asyncio.gather(*running, return_exceptions=True)
            self._save()
        if self._failure and self._faults == self.statuses.total():
            raise self._failure

    async def _keep_busy(self, running: set[asyncio.Task[None]]) -> None:
        settings = self._config.optimize
        # A slow reply is still awaited after this, but no longer keeps another from being asked.
        patience = settings.seconds / 4
        while (worth := [each for each in self._pieces if each.stake]) or self._awaited(running):
            slow = sum(self._clock() - x > patience for x in self._meter.unanswered.values())
            for _ in range(settings.samples + slow - len(running) if worth else 0):
                piece = max(worth, key=lambda each: each.stake / (each.asked + 1))
                running.add(asyncio.create_task(self._try(piece, piece.next_parent())))
            await self._reap(running, patience / 8)

    async def _reap(self, running: set[asyncio.Task[None]], seconds: float | None) -> None:
        done, _ = await asyncio.wait(running, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        for each in done:
            running.remove(each)
            if not each.cancelled():
                each.result()

    def _awaited(self, running: set[asyncio.Task[None]]) -> bool:
        """Requests under way may still win something for a piece that can be asked no more."""
        return bool(running) and any(each.closed for each in self._pieces)

    async def _try(self, parents: Parents, earlier: Sequence[Turn]) -> None:
        task, author = (
            KernelTask(parents.piece.problem, self._config.tasks),
            self._config.model.name,
        )
        self._asked += 1
        try:
            [group] = await self._player.play(
                [Assignment(str(self._asked), task.id, task, earlier)]
            )
        except (BadRequest, OutOfTokens) as error:
            if earlier:  # It may fit without its parent.
                return await self._try(parents, [])
            if isinstance(error, BadRequest):
                self._failed(error)
            parents.closed = str(error) or "No request for it fits in optimize.tokens."
            return
        except Unanswered as error:
            self._failed(error)
            self._failures += not isinstance(error, Busy)
            if (
                self._failures >= _FAILURES_AT_FIRST
                and self._journal.spent.replies == self._replies
            ):
                raise
            return await asyncio.sleep(PAUSE_SECONDS)
        for fault in group.faults:
            self._failed(ScorerFault(f"the Scorer failed on a reply: {fault}"))
            self._faults += 1
            self.statuses["not_judged"] += 1
            parents.failures["not_judged", fault] += 1
        for turn in (episode.turns[0] for episode in group.episodes):
            self.statuses[turn.verdict.status] += 1
            self._keep(parents, author, turn, turn.verdict)
            if turn.verdict.spoiled:
                with contextlib.suppress(ScorerFault):
                    again = await self._scorer.score(task.problem, turn.reply)
                    self._keep(parents, author, turn, again)

    def _keep(self, parents: Parents, author: str, turn: Turn, verdict: Verdict) -> None:
        parents.add(Candidate(author, replace(turn, verdict=verdict)))
        self._journal.spent.seconds = self._clock() - self._began
        self._journal.add(parents.piece.problem.id, author, verdict)

    def _failed(self, error: KernelsmithError) -> None:
        self._failure = error
        if self._warnings < _WARNINGS:
            self._warnings += 1
            self._warn(str(error))

    def _save(self) -> None:
        self._journal.spent.seconds = self._clock() - self._began
        self._journal.save()
