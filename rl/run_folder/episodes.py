"""The lines of episodes.jsonl, and of the files in eval/: their one writer and their one reader."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BaseModel, ConfigDict, Field

from rl.run_folder.stored_lines import Number, Step, read_records
from rl.types import Completion, Episode, FinishReason, Reply, Status, Turn, Verdict


class _Stored(BaseModel):
    """Keys that are not known here are kept, for `model_dump(exclude_unset=True)`."""

    model_config = ConfigDict(extra="allow")


class VerdictRecord(_Stored):
    status: str
    reward: Number | None = None
    feedback: str = ""
    speedup: Annotated[Number, Field(ge=0)] | None = None
    parts: dict[str, Number | None] = {}
    scorer_version: str = ""
    code: str | None = None
    details: dict[str, Any] = {}

    def restored(self) -> Verdict:
        """Earlier releases let a task make up a status, and counted it as not correct."""
        known = {status: status for status in get_args(Status)}
        return Verdict(
            known.get(self.status, known["incorrect"]),
            self.reward or 0.0,
            self.feedback,
            self.speedup,
            {name: value or 0.0 for name, value in self.parts.items()},
            self.scorer_version,
            self.code,
            self.details,
        )


class TurnRecord(_Stored):
    completion: str
    finish_reason: FinishReason = "stop"
    policy_version: int = 0
    version_changes: list[tuple[int, int]] = []
    seed: int = 0
    verdict: VerdictRecord

    @property
    def reply(self) -> Reply:
        return Reply(self.completion, self.finish_reason == "length", self.seed)


class EpisodeRecord(_Stored):
    step: Step
    task: str
    sample: int = 0
    turns: list[TurnRecord] = Field(min_length=1)

    def restored(self) -> Episode:
        """Without tokens, which are not kept."""
        turns = [
            Turn(
                [],
                Completion(
                    self.task,
                    [],
                    [],
                    turn.finish_reason,
                    turn.policy_version,
                    tuple(turn.version_changes),
                ),
                turn.reply,
                turn.verdict.restored(),
            )
            for turn in self.turns
        ]
        return Episode(self.task, self.sample, turns)


def read_episodes(
    path: Path, note: Callable[[str], None] | None = None
) -> Iterator[tuple[int, EpisodeRecord]]:
    """With their line numbers. An unfinished last line is told to `note`, or else is an error."""
    return read_records(path, EpisodeRecord, note)


def episode_record(step: int, episode: Episode) -> dict[str, Any]:
    turns = [
        {
            "completion": turn.reply.text,
            "tokens": len(turn.completion.tokens),
            "finish_reason": turn.completion.finish_reason,
            "policy_version": turn.completion.policy_version,
            **(
                {"version_changes": changes} if (changes := turn.completion.version_changes) else {}
            ),
            "seed": turn.reply.seed,
            "verdict": dataclasses.asdict(turn.verdict),
        }
        for turn in episode.turns
    ]
    return {
        "step": step,
        "task": episode.task,
        "sample": episode.sample,
        "reward": episode.reward,
        "turns": turns,
    }
