"""What is kept of episodes.jsonl after one pass. It grows with problems and groups only."""

import math
import random
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from rl.run_folder.episodes import EpisodeRecord, TurnRecord
from rl.scoring.outcome import ShapeTiming
from rl.scoring.stored_timings import timings_in

SAMPLES_PER_VERDICT = 4
PART = "reward/part/"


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


@dataclass(slots=True)
class Meeting:
    """One problem's judged episodes in one step, by their last judged turn, as in the metrics."""

    step: int
    task: str
    episodes: int = 0
    sums: dict[str, float] = field(default_factory=dict)
    timed: int = 0
    log_speedups: float = 0.0
    """Their sum, over the episodes that have a speedup."""
    best_speedup: float = 0.0

    @property
    def speedup(self) -> float:
        return math.exp(self.log_speedups / self.timed)

    def mean(self, key: str) -> float:
        return self.sums.get(key, 0.0) / self.episodes


@dataclass
class ProblemDigest:
    best: Attempt
    """The earliest of equals, as in the run's kernels/ folder."""
    episodes: int = 0
    solved: int = 0
    meetings: list[Meeting] = field(default_factory=list)
    latest_timings: list[ShapeTiming] = field(default_factory=list)
    """Of the last meeting that had any."""


class EpisodeDigest:
    def __init__(self) -> None:
        self.problems: dict[str, ProblemDigest] = {}
        self.endings: dict[int, Counter[str]] = defaultdict(Counter)
        """For each step, the episodes by the status of their last turn."""
        self.first_correct: dict[int, Counter[int]] = defaultdict(Counter)
        """For each step, the episodes by the index of their first correct turn."""
        self.replies: Counter[str] = Counter()
        self.spoiled = 0
        """Correct replies whose time could not be trusted."""
        self.samples: dict[str, list[Attempt]] = defaultdict(list)
        self.most_turns = 0
        self.meetings: list[Meeting] = []
        self.lowest_reward, self.highest_reward = math.inf, -math.inf
        self.latest: dict[str, Attempt] = {}
        """The last reply of each status, the last "cut_off" and "spoiled", and of "any"."""
        self._random = random.Random(0)

    def add(self, episode: EpisodeRecord) -> None:
        attempts = [Attempt(episode, index) for index in range(len(episode.turns))]
        problem = self.problems.setdefault(episode.task, ProblemDigest(attempts[0]))
        problem.best = max(problem.best, *attempts, key=lambda attempt: attempt.rank)
        problem.episodes += 1
        self._meet(problem, attempts)
        if correct := [attempt.index for attempt in attempts if attempt.correct]:
            problem.solved += 1
            self.first_correct[episode.step][correct[0]] += 1
        self.endings[episode.step][episode.turns[-1].verdict.status] += 1
        self.most_turns = max(self.most_turns, len(attempts))
        for attempt in attempts:
            self._sample(attempt)
            if attempt.correct and "untimed" in attempt.turn.verdict.details:
                self.spoiled += 1
                self.latest["spoiled"] = attempt
            self.latest[attempt.turn.verdict.status] = self.latest["any"] = attempt
            if attempt.turn.reply.cut_off:
                self.latest["cut_off"] = attempt

    def _meet(self, problem: ProblemDigest, attempts: list[Attempt]) -> None:
        judged = [each for each in attempts if each.turn.verdict.status != "not_judged"]
        if not judged or (reward := judged[-1].turn.verdict.reward) is None:
            return
        last, episode = judged[-1], judged[-1].episode
        if not problem.meetings or problem.meetings[-1].step != episode.step:
            problem.meetings.append(Meeting(episode.step, episode.task))
            self.meetings.append(problem.meetings[-1])
        meeting = problem.meetings[-1]
        meeting.episodes += 1
        if speedup := last.turn.verdict.speedup:
            if not meeting.timed:
                problem.latest_timings.clear()
            problem.latest_timings += timings_in(last.turn.verdict.details)
            meeting.timed += 1
            meeting.log_speedups += math.log(speedup)
            meeting.best_speedup = max(meeting.best_speedup, speedup)
        values = {
            "reward": reward,
            "correct": last.correct,
            "cut_off_and_failed": last.turn.reply.cut_off and not last.correct,
            "characters": len(last.turn.completion),
            **{sys.intern(PART + name): each for name, each in last.turn.verdict.parts.items()},
        }
        for key, value in values.items():
            if value:
                meeting.sums[key] = meeting.sums.get(key, 0.0) + value
        self.lowest_reward = min(self.lowest_reward, reward)
        self.highest_reward = max(self.highest_reward, reward)

    def _sample(self, attempt: Attempt) -> None:
        """Reservoir sampling: each reply of a status is as likely to be shown as any other."""
        status = attempt.turn.verdict.status
        self.replies[status] += 1
        kept = self.samples[status]
        if len(kept) < SAMPLES_PER_VERDICT:
            kept.append(attempt)
        elif (place := self._random.randrange(self.replies[status])) < SAMPLES_PER_VERDICT:
            kept[place] = attempt
