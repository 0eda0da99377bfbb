"""`rl optimize` as a job: a Scorer and a writer, a time budget, and the file that comes of it."""

import asyncio
import contextlib
import tempfile
from dataclasses import replace
from pathlib import Path

from rl.actors.group import start_actor_group
from rl.config.root import Config
from rl.controller.episodes import EpisodePlayer
from rl.controller.preflight import check_machine, choose_placement, prepare
from rl.controller.sampling import Sampling
from rl.controller.screening import fit_tasks
from rl.errors import ScorerFault, UsageError
from rl.paths import user_path, writing_to
from rl.problem import Problem
from rl.run_folder.best_kernels import module_name
from rl.run_folder.progress import Progress
from rl.scoring.guard.writing import with_guard
from rl.tasks.catalog import ProblemLike, find_problem
from rl.tasks.kernels import KernelTask
from rl.tasks.loading import load_reward_function
from rl.types import Verdict
from rl.workflows.optimize.rounds import Search
from rl.workflows.optimize.writers import ServerWriter


async def optimize(
    config: Config, wanted: ProblemLike, logs: Path, progress: Progress
) -> Path | None:
    """The file of the best correct kernel, which is written even if the search is cut short."""
    problem, settings = find_problem(wanted), config.optimize
    # The Scorer is to judge kernels, whatever the config trains on.
    config = replace(config, tasks=replace(config.tasks, factory=None))
    tasks = {problem.id: KernelTask(problem, config.tasks)}
    output = user_path(settings.output or f"{module_name(problem.id)}_kernel.py")
    if output.exists() or not output.parent.is_dir():
        raise UsageError(
            f"{output} exists, or its folder does not. Choose another optimize.output."
        )
    with writing_to(output):
        tempfile.TemporaryFile(dir=output.parent).close()
    load_reward_function(config)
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
        await fit_tasks(tasks, roles.scorer, progress)
        if plan:
            await roles.generator.serve_as_loaded()
            player = EpisodePlayer.of(plan, roles, sampling)
        else:
            player = EpisodePlayer(writer, roles.scorer, sampling)
        search = Search(tasks[problem.id], player, settings.samples, progress.warn)
        progress.doing(f"searching for up to {settings.seconds:g} s")
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(search.run(), settings.seconds)
        finally:
            found = conclude(search, problem, output, progress)
    if list(search.statuses) == ["not_judged"]:
        raise ScorerFault("the Scorer gave a verdict on no reply, so none is known to be wrong.")
    return output if found else None


def conclude(search: Search, problem: Problem, output: Path, progress: Progress) -> bool:
    counts = ", ".join(f"{count} {status}" for status, count in search.statuses.most_common())
    progress.say(f"Judged {search.statuses.total()} replies{f': {counts}' if counts else ''}.")
    verdict = search.best.verdict if search.best else None
    if verdict is None or verdict.status != "correct" or verdict.code is None:
        progress.say("No correct kernel was found, so nothing was written.")
        return False
    if verdict.speedup is None:
        outcome = "It was not timed, so whether it beats PyTorch is not known."
    elif verdict.speedup > 1:
        outcome = f"It is {verdict.speedup:.2f} times as fast as PyTorch."
    else:
        outcome = f"Nothing beat PyTorch: this one has {verdict.speedup:.2f} times its speed."
    figures = [*verdict.feedback.splitlines(), outcome, _where_it_runs(verdict)]
    text = "".join(f"# {line}\n" for line in figures) + with_guard(problem, verdict)
    try:
        with (
            writing_to(output),
            output.open("x", encoding="utf-8", errors="backslashreplace") as file,
        ):
            file.write(text)
    except UsageError:
        progress.say(f"The best correct kernel:\n{text}")
        raise
    progress.say("\n".join([f"The best correct kernel is in {output}.", *figures]))
    return True


def _where_it_runs(verdict: Verdict) -> str:
    if verdict.details.get("device", "cpu") == "cpu":
        return "It was verified on no GPU, so on one PyTorch stands in for it. Search there too."
    return "It runs under torch.no_grad(), on this GPU and these inputs. Else PyTorch stands in."
