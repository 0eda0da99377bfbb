"""Judges each distinct reply once, in this job or in an earlier one."""

import asyncio
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from rl.config.root import Config
from rl.config.scoring import RewardConfig
from rl.config.tasks import TasksConfig
from rl.controller.preflight import check_machine, choose_placement
from rl.errors import ProblemError, ScorerFault
from rl.problem import Problem
from rl.run_folder.kept import UNFIT, Kept, key_of, lasts
from rl.runtime.mesh import together
from rl.runtime.placement import HERE
from rl.scoring.judge import SCORER_VERSION
from rl.scoring.scorer import Scorer
from rl.types import Reply, Verdict

Submission = tuple[Problem, str]


def judging_gpus(config: Config) -> tuple[int, ...]:
    """Those of this machine that a Scorer would get, even where training's uses the CPU."""
    placement = choose_placement(
        replace(config, scorer=replace(config.scorer, device="auto")), ["scorer"]
    )
    if HERE not in placement.hosts("scorer"):
        return ()
    check_machine(placement)
    return placement.gpus["scorer"]


class KeptVerdicts:
    """Its Scorer starts only when a verdict is missing. Close it."""

    def __init__(
        self, config: Config, gpus: Sequence[int], kept: Kept, *, time_compiled: bool = False
    ) -> None:
        scorer, server = config.scorer, config.hosts.scorer_server
        if not server:  # Which judges by its own settings.
            scorer = replace(scorer, time_compiled=time_compiled, time_max_autotune=False)
            config = replace(config, scorer=scorer, reward=RewardConfig())
        self._config = replace(config, tasks=TasksConfig())
        self._gpus, self._kept = gpus, kept
        device = "server" if server else ("cuda", time_compiled) if gpus else "cpu"
        limits = scorer.timeout, scorer.kernel_timeout, scorer.reference_timeout
        self._terms = SCORER_VERSION, scorer.checks, device, limits
        self._started: tuple[Scorer, ThreadPoolExecutor] | None = None
        self._compiles = time_compiled

    async def of(
        self, work: Sequence[Submission], doing: Callable[[str], None], *, retrying: bool = True
    ) -> list[Verdict]:
        """They have no `code`. When `retrying`, only a kept verdict that `lasts` counts."""
        keys = [key_of(self._terms, *each) for each in work]
        distinct = dict(zip(keys, work, strict=True))
        kept = {key: self._kept.verdict(key, even_passing=not retrying) for key in distinct}
        found = {key: verdict for key, verdict in kept.items() if verdict}

        async def judge(key: str) -> None:
            new = replace(await self._judged(*distinct[key]), code=None)
            old = self._kept.verdict(key, even_passing=True)
            # A retry for the sake of a time must not lose what is known.
            learnt_less = not lasts(new) and new.status != "correct"
            found[key] = old if old and old.status == "correct" and learnt_less else new
            self._kept.add_verdict(key, found[key])
            doing(f"{len(found)} of {len(distinct)}")

        missing = [key for key in distinct if key not in found]
        if self._compiles and missing:
            problems = {key_of(distinct[key][0]): distinct[key][0] for key in missing}
            doing(f"compiling {len(problems)} baselines")
            scorer, threads = self._running()
            await asyncio.wrap_future(threads.submit(scorer.compile_ahead, [*problems.values()]))
        await together(map(judge, missing))
        return [found[key] for key in keys]

    def close(self) -> None:
        if self._started:
            scorer, threads = self._started
            threads.shutdown(wait=False, cancel_futures=True)
            scorer.close()

    def _running(self) -> tuple[Scorer, ThreadPoolExecutor]:
        if not self._started:
            scorer = Scorer(self._config, self._gpus)
            self._started = scorer, ThreadPoolExecutor(scorer.workers)
        return self._started

    async def _judged(self, problem: Problem, text: str) -> Verdict:
        scorer, threads = self._running()
        try:
            return await asyncio.wrap_future(threads.submit(scorer.score, problem, Reply(text)))
        except ProblemError as error:
            # Another program may have held the memory, or the cores.
            passing = re.search(r"\bmemory\b|scorer\.reference_timeout", str(error))
            lasting = {} if passing else {UNFIT: True}
            return Verdict("not_judged", 0.0, str(error), details=lasting)
        except ScorerFault as fault:
            return Verdict("not_judged", 0.0, str(fault))
