"""Reads a run's stored episodes and scores their replies again."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from typing import Any

from rl.errors import ProblemError, ScorerFault
from rl.run_folder.episodes import TurnRecord
from rl.scoring.threads import in_order
from rl.types import Reply, Verdict

FORMAT_VERSION = 1

# One line of episodes.jsonl. Keys that are not known here pass through.
Record = dict[str, Any]
Score = Callable[[str, Reply], Verdict]


def rescore_all(episodes: Iterable[Record], score: Score, workers: int) -> Iterator[Record]:
    return in_order(lambda episode: _rescore(episode, score), episodes, workers)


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
    reply = TurnRecord.model_validate(turn).reply
    kept = turn | {"previous_verdict": turn["verdict"]}
    try:
        return kept | {"verdict": asdict(score(task, reply))}
    except (ScorerFault, ProblemError) as fault:  # A newer Scorer may find the problem unfit.
        return kept | {"verdict": None, "fault": str(fault)}
