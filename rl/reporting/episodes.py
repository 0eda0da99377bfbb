"""The lines of episodes.jsonl."""

import dataclasses
from typing import Any

from rl.types import Episode


def episode_record(step: int, episode: Episode) -> dict[str, Any]:
    turns = [
        {
            "completion": turn.reply.text,
            "tokens": len(turn.completion.tokens),
            "finish_reason": turn.completion.finish_reason,
            "policy_version": turn.completion.policy_version,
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
