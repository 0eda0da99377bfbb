"""The candidates of one piece that are worth revising, and why the others failed."""

import re
from collections import Counter
from typing import NamedTuple

from rl.scoring.twins import essence
from rl.types import Completion, Reply, Turn, Verdict
from rl.workflows.optimize.pieces import TEACHER, Found, Piece
from rl.workflows.optimize.proof import NOISE
from rl.workflows.optimize.report import seconds_in

KEPT = 4
# The rank of the parent for each request in turn. None starts afresh.
_TURNS = (0, None, 1, 0, 2, None, 0, 3)


class Candidate(NamedTuple):
    author: str
    turn: Turn

    @classmethod
    def of(cls, author: str, verdict: Verdict) -> "Candidate":
        reply = Reply(f"```python\n{verdict.code}```")
        return cls(author, Turn([], Completion("", [], [], "stop", 0), reply, verdict))

    @property
    def merit(self) -> tuple[bool, float, float]:
        verdict, seconds = self.turn.verdict, seconds_in(self.turn.verdict)
        speedup = verdict.speedup or (seconds["eager"] / seconds["candidate"] if seconds else 0)
        # Of many tries one is lucky, so a model must beat the teacher by more than the noise.
        handicap = NOISE if self.author == TEACHER else 1
        return verdict.status == "correct", speedup * handicap, verdict.reward


class Parents:
    """Programs that differ only in numbers, comments and local names share one place."""

    def __init__(self, piece: Piece) -> None:
        self.piece, self.asked = piece, 0
        self.closed: str | None = None
        """Why nothing more is asked for it."""
        self.failures: Counter[tuple[str, str]] = Counter()
        self._kept: dict[str, Candidate] = {}

    @property
    def ranked(self) -> list[Candidate]:
        return list(self._kept.values())

    def add(self, new: Candidate) -> None:
        verdict = new.turn.verdict
        if verdict.status != "correct":
            self.failures[verdict.status, verdict.feedback] += 1
        program = essence(verdict.code or "")
        old = self._kept.get(kind := re.sub(r"\d+", "", program))
        if old and old.merit[0]:
            copy = essence(old.turn.verdict.code or "") == program
            if copy and old.turn.verdict.spoiled:
                new = new._replace(author=old.author)
            elif copy or old.merit >= new.merit:
                return
        elif old and old.merit > new.merit:
            return
        others = [each for each in self._kept.items() if each[0] != kind]
        # Of equal kernels the first leads, and of equal failures the latest, so repairs move on.
        entries = [*others, (kind, new)] if new.merit[0] else [(kind, new), *others]
        self._kept = dict(sorted(entries, key=lambda each: each[1].merit, reverse=True)[:KEPT])

    def next_parent(self) -> list[Turn]:
        rank, ranked = _TURNS[self.asked % len(_TURNS)], self.ranked
        self.asked += 1
        return [ranked[rank % len(ranked)].turn] if ranked and rank is not None else []

    @property
    def found(self) -> Found:
        if self._kept and (best := self.ranked[0]).merit[0]:
            return Found(best.turn.verdict, best.author)
        if not self.failures:
            return Found(reason=self.closed or "The budget ended before a reply to it was judged.")
        [(status, count)] = Counter(x for x, _ in self.failures.elements()).most_common(1)
        feedback = next(text for (x, text), _ in self.failures.most_common() if x == status)
        share = f"{count} of {self.failures.total()}"
        return Found(reason=f"The commonest failure ({share}): {' '.join(feedback.split())}")

    @property
    def stake(self) -> float:
        """Its share of the time, less what has been won. 0 where nothing more can be shown."""
        verdict = self.found.verdict
        seconds = seconds_in(verdict)
        if self.closed or (verdict and not seconds and not verdict.spoiled):
            return 0
        left = min(seconds.values()) / seconds["eager"] if seconds else 1
        return max(self.piece.share * left, 1e-9)
