"""What a training run and a server must agree on, for its verdicts to be the run's own."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from rl.config.scoring import RewardConfig, ScorerConfig
from rl.problem import Problem

TERMS_VERSION = 1
# These say where and how fast kernels are judged, or are applied by the run itself.
_FREE = {
    "scorer.device",
    "scorer.gpus",
    "scorer.workers",
    "scorer.spares",
    "scorer.allow_unconfined",
    "reward.function",
}


def terms(scorer: ScorerConfig, reward: RewardConfig, *, timed: bool) -> dict[str, Any]:
    from rl.scoring.judge import SCORER_VERSION

    settings = {
        f"{section}.{key}": value
        for section, table in (("scorer", asdict(scorer)), ("reward", asdict(reward)))
        for key, value in table.items()
        if f"{section}.{key}" not in _FREE
    }
    versions = {"version": TERMS_VERSION, "scorer_version": SCORER_VERSION}
    return json.loads(json.dumps(versions | {"timed": timed} | settings))


def disagreements(own: Mapping[str, Any], theirs: Mapping[str, Any]) -> list[str]:
    found = [
        f"{key} is {json.dumps(theirs.get(key))} there and {json.dumps(value)} here"
        for key, value in own.items()
        if key != "timed" and theirs.get(key) != value
    ]
    if own["timed"] and not theirs.get("timed"):
        found.append('it has no GPU to time kernels on, which scorer.device = "cpu" would accept')
    elif theirs.get("timed") and not own["timed"]:
        found.append('it times kernels on a GPU, and this run has scorer.device = "cpu"')
    return found


def digest(problem: Problem) -> str:
    """Of all that a verdict depends on, which the place of the problem's file is not."""
    content = json.dumps(asdict(problem) | {"origin": None}, sort_keys=True, default=repr)
    return hashlib.sha256(content.encode()).hexdigest()
