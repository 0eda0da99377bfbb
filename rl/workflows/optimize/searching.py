"""Finds the best verified kernel of each piece."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl.actors.group import start_actor_group
from rl.config.root import Config
from rl.controller.episodes import EpisodePlayer
from rl.controller.preflight import check_machine, choose_placement, prepare
from rl.controller.sampling import Sampling
from rl.errors import ProblemError, ScorerFault
from rl.run_folder.progress import Progress
from rl.runtime.mesh import together
from rl.scoring.judge import Judge
from rl.tasks.kernels import KernelTask
from rl.workflows.optimize.pieces import TEACHER, Found, Piece
from rl.workflows.optimize.rounds import Search
from rl.workflows.optimize.writers import ServerWriter


async def search(
    pieces: Sequence[Piece],
    found: dict[str, Found],
    config: Config,
    saved: Path,
    logs: Path,
    progress: Progress,
) -> dict[str, Any]:
    """Fills `found` as it goes, so that a search that is cancelled leaves its best there.

    `saved` is a folder of its own. Returns figures for the report.
    """
    await _judge_firsts([each for each in pieces if each.first], found, config, progress)
    if config.optimize.samples:
        await _ask_the_model(pieces, found, config, logs, progress)
    return {}


async def _judge_firsts(
    pieces: Sequence[Piece], found: dict[str, Found], config: Config, progress: Progress
) -> None:
    def judge_first(piece: Piece) -> None:
        try:
            verdict = judge.judge(piece.problem, piece.first or "")
        except (ProblemError, ScorerFault) as error:
            found[piece.problem.id] = Found(reason=str(error))
            return
        right = verdict.status == "correct"
        found[piece.problem.id] = (
            Found(verdict, TEACHER) if right else Found(reason=verdict.feedback)
        )

    if pieces:
        progress.doing(f"verifying the teacher's {len(pieces)} kernels")
        with Judge(config.scorer, replace(config.reward, function=None)) as judge:
            await together(asyncio.to_thread(judge_first, each) for each in pieces)


async def _ask_the_model(
    pieces: Sequence[Piece], found: dict[str, Found], config: Config, logs: Path, progress: Progress
) -> None:
    settings = config.optimize
    tasks = {each.problem.id: KernelTask(each.problem, config.tasks) for each in pieces}
    sampling, plan = replace(Sampling.of_training(config), samples=1, turns=1), None
    if not settings.server:
        revising = replace(sampling, turns=2)
        plan = prepare(config, ("generator", "scorer"), tasks=tasks, sampling=revising)
    placement = plan.placement if plan else choose_placement(config, ["scorer"])
    check_machine(placement)
    progress.doing("starting the actors")
    async with contextlib.AsyncExitStack() as stack:
        if plan is None:
            writer = ServerWriter(settings, config.model.name)
            stack.push_async_callback(writer.aclose)
        starting = start_actor_group(config, plan.setup if plan else None, placement, logs)
        roles = await stack.enter_async_context(starting)
        unfit = await roles.scorer.unfit({id: task.problem for id, task in tasks.items()})
        found |= {id: Found(reason="; ".join(reasons)) for id, reasons in unfit.items()}
        if plan:
            await roles.generator.serve_as_loaded()
            player = EpisodePlayer.of(plan, roles, sampling)
        else:
            player = EpisodePlayer(writer, roles.scorer, sampling)
        searches = {
            id: Search(task, player, settings.samples, progress.warn)
            for id, task in tasks.items()
            if id not in unfit
        }
        progress.doing(f"searching for up to {settings.seconds:g} s")
        try:
            with contextlib.suppress(TimeoutError):
                running = together(each.run() for each in searches.values())
                await asyncio.wait_for(running, settings.seconds)
        finally:
            for id, each in searches.items():
                old, new = found.get(id, Found()).verdict, each.best and each.best.verdict
                if (
                    new
                    and new.status == "correct"
                    and (not old or (new.speedup or 0) > (old.speedup or 0))
                ):
                    found[id] = Found(new, config.model.name)
