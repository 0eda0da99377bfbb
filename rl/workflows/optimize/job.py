"""`rl optimize` as a job: a Scorer and a writer, a time budget, and the file that comes of it."""

import asyncio
import contextlib
import tempfile
from dataclasses import replace
from pathlib import Path

from rl.actors.group import start_actor_group
from rl.config.root import Config
from rl.controller.preflight import check_machine, check_tasks, choose_placement, prepare
from rl.controller.screening import fit_tasks
from rl.errors import ScorerFault, UsageError
from rl.paths import user_path, writing_to
from rl.problem import Problem
from rl.run_folder.best_kernels import module_name
from rl.run_folder.progress import Progress
from rl.tasks.catalog import find_problem
from rl.types import Reply, Verdict
from rl.workflows.optimize.guarding import with_guard
from rl.workflows.optimize.rounds import Search
from rl.workflows.optimize.writers import LocalWriter, ServerWriter, Writer


async def optimize(config: Config, name: str, logs: Path, progress: Progress) -> bool:
    """Whether a correct kernel was found. The best is written even if the search is cut short."""
    problem, settings = find_problem(name), config.optimize
    config = replace(
        config,
        tasks=replace(config.tasks, problem=name, factory=None),
        rollouts=replace(config.rollouts, turns=2),
        eval=replace(config.eval, every=0),
    )
    output = user_path(settings.output or f"{module_name(problem.id)}_kernel.py")
    if output.exists() or not output.parent.is_dir():
        raise UsageError(
            f"{output} exists, or its folder does not. Choose another optimize.output."
        )
    with writing_to(output):
        tempfile.TemporaryFile(dir=output.parent).close()
    plan = None if settings.server else prepare(config, ("generator", "scorer"))
    placement = plan.placement if plan else choose_placement(config, ["scorer"])
    check_machine(placement)
    progress.doing("starting the actors")
    async with contextlib.AsyncExitStack() as stack:
        writer: Writer
        if plan is None:
            writer = await stack.enter_async_context(contextlib.aclosing(ServerWriter(config)))
        starting = start_actor_group(config, plan.setup if plan else None, placement, logs)
        roles = await stack.enter_async_context(starting)

        async def score(reply: Reply) -> Verdict:
            try:
                return await roles.scorer.score(problem.id, reply)
            except ScorerFault as fault:
                progress.warn(f"the Scorer failed on a reply: {fault}")
                return Verdict("not_judged", 0.0)

        await fit_tasks([problem.id], roles.scorer, progress)
        if plan:
            writer = LocalWriter(plan, roles.generator)
            await roles.generator.serve_as_loaded()
        prompt = check_tasks(config)[problem.id].prompt()
        search = Search(prompt, writer, score, settings.samples, config.run.seed)
        progress.doing(f"searching for up to {settings.seconds:g} s")
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(search.run(), settings.seconds)
        finally:
            found = conclude(search, problem, output, progress)
    if list(search.statuses) == ["not_judged"]:
        raise ScorerFault("the Scorer gave a verdict on no reply, so none is known to be wrong.")
    return found


def conclude(search: Search, problem: Problem, output: Path, progress: Progress) -> bool:
    counts = ", ".join(f"{count} {status}" for status, count in search.statuses.most_common())
    progress.say(f"Judged {search.statuses.total()} replies{f': {counts}' if counts else ''}.")
    verdict = search.best[1] if search.best else None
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
