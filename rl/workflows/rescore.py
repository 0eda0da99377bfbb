"""Reads a run's stored episodes and scores their replies again."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from rl.errors import ProblemError, ScorerFault
from rl.types import Reply, Verdict

FORMAT_VERSION = 1

# One line of episodes.jsonl. Keys that are not known here pass through.
Record = dict[str, Any]
Score = Callable[[str, Reply], Verdict]


def rescore_all(episodes: Iterable[Record], score: Score, workers: int) -> Iterator[Record]:
    """In order, and with only a few episodes in memory, however long the run was."""
    threads = ThreadPoolExecutor(workers)
    pending: deque[Future[Record]] = deque()
    try:
        for episode in episodes:
            pending.append(threads.submit(_rescore, episode, score))
            # Deep enough that one kernel that hangs does not leave the other workers idle.
            if len(pending) > 64 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _rescore(episode: Record, score: Score) -> Record:
    turns = [_rescore_turn(episode["task"], turn, score) for turn in episode["turns"]]
    judged = all(turn["verdict"] and turn["verdict"]["status"] != "not_judged" for turn in turns)
    return episode | {
        "rescore_version": FORMAT_VERSION,
        "reward": turns[-1]["verdict"]["reward"] if judged else None,
        "previous_reward": episode.get("reward"),
        "turns": turns,
    }


def _rescore_turn(task: str, turn: Record, score: Score) -> Record:
    reply = Reply(turn["completion"], turn.get("finish_reason") == "length", turn.get("seed", 0))
    kept = turn | {"previous_verdict": turn["verdict"]}
    try:
        return kept | {"verdict": asdict(score(task, reply))}
    except (ScorerFault, ProblemError) as fault:  # A newer Scorer may find the problem unfit.
        return kept | {"verdict": None, "fault": str(fault)}
