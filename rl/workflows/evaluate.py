"""`rl eval` as a job: a Scorer, with a Generator or a folder of kernels."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl.actors.group import start_actor_group
from rl.config.root import Config
from rl.controller.episodes import EpisodePlayer
from rl.controller.evaluator import Evaluator
from rl.controller.preflight import check_machine, check_tasks, choose_placement
from rl.controller.sampling import Sampling
from rl.controller.screening import fit_tasks
from rl.errors import ScorerFault, UsageError
from rl.evaluation.overlap import trained_on
from rl.evaluation.rates import summarise, unscored
from rl.paths import user_path
from rl.run_folder.progress import Progress
from rl.runtime.mesh import together
from rl.scoring.remote.access import without_login
from rl.tasks.kernels import subject_of
from rl.tasks.protocol import Task, level_of
from rl.types import Completion, Episode, Group, Reply, Turn
from rl.workflows.kernel_files import read_kernels
from rl.workflows.optimize.journal import Spent
from rl.workflows.optimize.meter import Meter
from rl.workflows.optimize.writers import writer_and_scorer
from rl.workflows.table.job import make_table
from rl.workflows.table.sampling import server_writer

# Each problem's replies. None stands for one that was lost with a fault of the Scorer.
Replies = Mapping[str, Sequence[Reply | None]]


async def evaluate(config: Config, logs: Path, progress: Progress) -> dict[str, Any]:
    """Of the kernels in `eval.kernels`, or else of the model. With `table.sources`, the table."""
    if config.table.sources:
        if config.eval.kernels is not None:
            raise UsageError("eval.kernels has no row in the table. Unset it, or table.sources.")
        models = config.table.models or [config.model.name]
        return await make_table(config, {name: name for name in models}, logs, progress)
    first, *others = configs = _under_each_checks(config)
    tasks, summaries = check_tasks(config, "eval"), dict[str, dict[str, Any]]()
    replies: Replies
    if config.eval.kernels is None:
        summary, groups = await _play(first, tasks, logs, progress)
        summaries[first.scorer.checks], unjudged = summary, others
        of_model = {x: summary.pop(x) for x in ("trained_on", "server", "spent") if x in summary}
        replies = {group.task: list(map(_first_reply, group.episodes)) for group in groups}
    else:
        check_machine(choose_placement(config, ["scorer"]))
        kernels = read_kernels(user_path(config.eval.kernels), tasks, progress.warn)
        replies, unjudged, of_model = (
            {id: [Reply(code)] for id, code in kernels.items()},
            configs,
            {},
        )
    for each in unjudged:
        summaries[each.scorer.checks] = await _judge(each, replies, tasks, progress)
    return _combined(summaries, config.scorer.checks) | of_model


async def _play(
    config: Config, tasks: Mapping[str, Task], logs: Path, progress: Progress
) -> tuple[dict[str, Any], list[Group]]:
    sampling, url, spent = Sampling.of_evaluation(config), config.eval.server, Spent()
    async with contextlib.AsyncExitStack() as stack:
        server = None
        if url:
            server = server_writer(config)
            stack.push_async_callback(server.aclose)
        starting = writer_and_scorer(config, server, tasks, sampling, logs, "eval")
        writer, scorer = await stack.enter_async_context(starting)
        fit, _ = await fit_tasks(tasks, scorer, progress)
        progress.doing(f"sampling and scoring {len(fit)} problems")
        player = EpisodePlayer(Meter(writer, spent) if url else writer, scorer, sampling)
        seen = () if url else trained_on(tasks, config.model.name, {})
        evaluator = Evaluator(player, tasks, fit, config.scorer, seen)
        groups = await evaluator.play()
    if not url:
        return evaluator.summary(groups), groups
    # What a server's model was trained on is not known.
    served = {
        "server": without_login(url),
        "trained_on": None,
        "spent": spent.model_dump(exclude={"seconds"}),
    }
    return evaluator.summary(groups) | served, groups


def _under_each_checks(config: Config) -> list[Config]:
    """KernelBench's go first, as they also count the problems that the strict ones leave out."""
    if not config.eval.both_checks:
        return [config]
    for refused, cause in [
        (config.tasks.factory, "is for kernels. Unset it, or tasks.factory"),
        (config.hosts.scorer_server, "needs a Scorer of its own. Unset hosts.scorer_server"),
        (
            config.eval.turns > 1 and config.eval.kernels is None,
            "needs eval.turns = 1, as the two would give different feedback",
        ),
    ]:
        if refused:
            raise UsageError(f"eval.both_checks {cause}.")
    return [
        replace(config, scorer=replace(config.scorer, checks="kernelbench")),
        replace(config, scorer=replace(config.scorer, checks="strict")),
    ]


def _combined(summaries: Mapping[str, dict[str, Any]], own: str) -> dict[str, Any]:
    named = {checks: summary | {"checks": checks} for checks, summary in summaries.items()}
    summary = named.pop(own)
    return summary | {"other_checks": named.popitem()[1]} if named else summary


def _first_reply(episode: Episode) -> Reply | None:
    turn = episode.turns[0]
    return None if turn.verdict.status == "not_judged" and not turn.reply.text else turn.reply


async def _judge(
    config: Config, replies: Replies, tasks: Mapping[str, Task], progress: Progress
) -> dict[str, Any]:
    """By KernelBench's rules every problem counts, and one that cannot run has failed."""
    progress.doing("starting the Scorer")
    placement = choose_placement(config, ["scorer"])
    async with start_actor_group(config, None, placement, None, section="eval") as roles:
        fit, _ = await fit_tasks({id: tasks[id] for id in replies}, roles.scorer, progress)
        progress.doing(f"scoring {len(fit)} problems by the {config.scorer.checks} checks")

        async def episode(id: str, sample: int, reply: Reply | None) -> Episode:
            if reply is None or id not in fit:
                return unscored(id, sample, "")
            try:
                verdict = await roles.scorer.score(subject_of(id, tasks[id]), reply)
            except ScorerFault as fault:
                return unscored(id, sample, str(fault))
            return Episode(
                id, sample, [Turn([], Completion(id, [], [], "stop", 0), reply, verdict)]
            )

        async def judged(id: str) -> Group:
            return Group(id, await together(episode(id, *each) for each in enumerate(replies[id])))

        counted = replies if config.scorer.checks == "kernelbench" else fit
        levels = {id: level_of(task) for id, task in tasks.items()}
        return summarise(await together(map(judged, counted)), levels)
