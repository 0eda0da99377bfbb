"""Finds the best verified kernel of each piece."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rl.config.root import Config
from rl.controller.sampling import Sampling
from rl.errors import ProblemError, ScorerFault
from rl.run_folder.progress import Progress
from rl.runtime.mesh import together
from rl.scoring.judge import Judge
from rl.tasks.kernels import KernelTask
from rl.tasks.loading import reward_function
from rl.workflows.optimize.journal import Journal
from rl.workflows.optimize.parents import Candidate, Parents
from rl.workflows.optimize.pieces import TEACHER, Found, Piece
from rl.workflows.optimize.rounds import Search
from rl.workflows.optimize.writers import ServerWriter, writer_and_scorer

_TIMINGS = 3


async def search(
    pieces: Sequence[Piece],
    found: dict[str, Found],
    config: Config,
    saved: Path,
    logs: Path,
    progress: Progress,
) -> None:
    """A search that is cancelled leaves its best in `found` too.

    `saved` is a folder of its own, from which it resumes.
    """
    reward_function(config.reward)
    settings, journal, pools = config.optimize, Journal(saved), list(map(Parents, pieces))
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(lambda: found.update({x.piece.problem.id: x.found for x in pools}))
        server = None
        if settings.server:
            most = 4 * settings.samples
            server = ServerWriter(config, "optimize", settings.seconds, retries=3, at_once=most)
            stack.push_async_callback(server.aclose)
        await _judge_known(pools, journal, config, progress)
        if not (worth := [each for each in pools if each.stake]):
            progress.say("No model was asked, as no reply could be shown to be better.")
        elif journal.spent.seconds >= settings.seconds:
            progress.say("No model was asked, as the earlier start spent optimize.seconds.")
        else:
            await _ask_the_model(worth, server, journal, config, logs, progress)


def verify(pool: Parents, known: Sequence[tuple[str, str]], judge: Judge) -> Found:
    """`known` are authors and their kernels. A spoiled time is taken again."""
    for author, code in known:
        try:
            for _ in range(_TIMINGS):
                if not (verdict := judge.judge(pool.piece.problem, code)).spoiled:
                    break
            pool.add(Candidate.of(author, verdict))
        except ProblemError as error:
            pool.closed = str(error)
        except ScorerFault as fault:
            pool.failures["not_judged", str(fault)] += 1
    return pool.found


async def _judge_known(
    pools: Sequence[Parents], journal: Journal, config: Config, progress: Progress
) -> None:
    """The teacher's kernels, and the best that were saved. No saved verdict is taken on trust, as
    the device, the Scorer or its settings may have changed."""
    known: dict[Parents, list[tuple[str, str]]] = {}
    for pool in pools:
        before, earlier = Parents(pool.piece), journal.earlier.get(pool.piece.problem.id, [])
        for author, verdict in earlier:
            before.add(Candidate.of(author, verdict))
        pool.failures, pool.asked = before.failures, len(earlier)
        own = [(x.author, x.turn.verdict.code) for x in before.ranked if x.merit[0]]
        known[pool] = [(x, code) for x, code in [(TEACHER, pool.piece.first), *own] if code]

    if journal.spent.requests:
        progress.say(f"Resuming the search after {journal.spent.replies} replies.")
    if count := sum(map(len, known.values())):
        progress.doing(f"verifying {count} kernels")
        with Judge(config.scorer, replace(config.reward, function=None)) as judge:
            await together(asyncio.to_thread(verify, x, known[x], judge) for x in pools)


async def _ask_the_model(
    pools: Sequence[Parents],
    server: ServerWriter | None,
    journal: Journal,
    config: Config,
    logs: Path,
    progress: Progress,
) -> None:
    problems = {each.piece.problem.id: each.piece.problem for each in pools}
    tasks = {id: KernelTask(problem, config.tasks) for id, problem in problems.items()}
    revising = replace(Sampling.of_training(config), samples=1, turns=2)
    progress.doing("starting the actors")
    async with writer_and_scorer(config, server, tasks, revising, logs) as (writer, scorer):
        unfit = await scorer.unfit(problems)
        for each in pools:
            each.closed = "; ".join(unfit.get(each.piece.problem.id, ())) or None
        spent = journal.spent
        progress.doing(f"searching for up to {config.optimize.seconds - spent.seconds:.0f} s")
        searching = Search(pools, writer, scorer, config, journal, progress.warn)
        try:
            await searching.run()
        finally:
            counts = ", ".join(f"{n} {status}" for status, n in searching.statuses.most_common())
            progress.say(f"Judged {searching.statuses.total()} replies{counts and ': '}{counts}.")
            progress.say(spent.in_words())
