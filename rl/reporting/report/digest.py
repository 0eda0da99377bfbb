"""What is kept of episodes.jsonl after one pass. It grows with problems and steps only."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from rl.reporting.episodes import EpisodeRecord, TurnRecord

SAMPLES_PER_VERDICT = 4


@dataclass(frozen=True)
class Attempt:
    """One turn, in its episode."""

    episode: EpisodeRecord
    index: int

    @property
    def turn(self) -> TurnRecord:
        return self.episode.turns[self.index]

    @property
    def correct(self) -> bool:
        return self.turn.verdict.status == "correct"

    @property
    def rank(self) -> tuple[bool, float, float]:
        verdict = self.turn.verdict
        return self.correct, verdict.speedup or 0.0, verdict.reward or 0.0


@dataclass
class Meeting:
    """One problem's judged episodes in one step, by their last judged turn, as in the metrics."""

    step: int
    rewards: list[float] = field(default_factory=list)
    correct: list[bool] = field(default_factory=list)


@dataclass
class ProblemDigest:
    best: Attempt
    """The earliest of equals, as in the run's kernels/ folder."""
    episodes: int = 0
    solved: int = 0
    meetings: list[Meeting] = field(default_factory=list)
    """The first, and the latest if there is another."""

    def meet(self, episode: EpisodeRecord) -> None:
        judged = [turn.verdict for turn in episode.turns if turn.verdict.status != "not_judged"]
        if not judged or judged[-1].reward is None:
            return
        if not self.meetings or self.meetings[-1].step != episode.step:
            self.meetings[1:] = [Meeting(episode.step)]
        self.meetings[-1].rewards.append(judged[-1].reward)
        self.meetings[-1].correct.append(judged[-1].status == "correct")


class EpisodeDigest:
    def __init__(self) -> None:
        self.problems: dict[str, ProblemDigest] = {}
        self.endings: dict[int, Counter[str]] = defaultdict(Counter)
        """For each step, the episodes by the status of their last turn."""
        self.first_correct: dict[int, Counter[int]] = defaultdict(Counter)
        """For each step, the episodes by the index of their first correct turn."""
        self.replies: Counter[str] = Counter()
        self.samples: dict[str, list[Attempt]] = defaultdict(list)
        self.most_turns = 0
        self._random = random.Random(0)

    def add(self, episode: EpisodeRecord) -> None:
        attempts = [Attempt(episode, index) for index in range(len(episode.turns))]
        problem = self.problems.setdefault(episode.task, ProblemDigest(attempts[0]))
        problem.best = max(problem.best, *attempts, key=lambda attempt: attempt.rank)
        problem.episodes += 1
        problem.meet(episode)
        if correct := [attempt.index for attempt in attempts if attempt.correct]:
            problem.solved += 1
            self.first_correct[episode.step][correct[0]] += 1
        self.endings[episode.step][episode.turns[-1].verdict.status] += 1
        self.most_turns = max(self.most_turns, len(attempts))
        for attempt in attempts:
            self._sample(attempt)

    def _sample(self, attempt: Attempt) -> None:
        """Reservoir sampling: each reply of a status is as likely to be shown as any other."""
        status = attempt.turn.verdict.status
        self.replies[status] += 1
        kept = self.samples[status]
        if len(kept) < SAMPLES_PER_VERDICT:
            kept.append(attempt)
        elif (place := self._random.randrange(self.replies[status])) < SAMPLES_PER_VERDICT:
            kept[place] = attempt
