"""`rl score` as a Python function."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from rl.config.files import section
from rl.config.scoring import RewardConfig, ScorerConfig
from rl.paths import user_path
from rl.scoring.devices import default_gpus, gpus_for
from rl.scoring.judge import Judge
from rl.scoring.submissions import FILE_NAME, Submission, as_reply
from rl.tasks.catalog import ProblemLike, find_problem
from rl.types import Verdict


def score(
    problem: ProblemLike,
    candidate: Submission,
    device: str | None = None,
    timeout: float | None = None,
    scorer: ScorerConfig | Mapping[str, Any] | None = None,
    reward: RewardConfig | Mapping[str, Any] | None = None,
) -> Verdict:
    """Compile, verify and time one kernel. For many, or as a reward, keep a `Judge` open instead.

    `problem` is as for `find_problem`. `candidate` is a kernel's source, a model's whole reply, or
    the path of a file with either; the text of a `Reply` is never taken for a path. `device` is
    "cpu" or "cuda"; None takes a GPU if there is one.
    """
    names_a_file = isinstance(candidate, str) and FILE_NAME.fullmatch(candidate)
    if names_a_file and os.path.isfile(path := user_path(names_a_file[0])):  # noqa: PTH113
        candidate = path
    problem, reply = find_problem(problem), as_reply(candidate)
    config = dataclasses.replace(section("scorer", scorer), spares=1)
    if timeout is not None:
        config = dataclasses.replace(config, timeout=timeout)
    gpus = default_gpus(config) if device is None else gpus_for(device)
    if gpus and config.gpus:
        gpus = config.gpus
    with Judge(config, reward, gpus[:1]) as judge:
        return judge.judge(problem, reply)
