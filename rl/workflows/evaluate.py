"""`rl eval` as a job: a Scorer, with a Generator or a folder of kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl.actors.group import start_actor_group
from rl.actors.scorer import ScorerHandle
from rl.config.root import Config
from rl.controller.evaluator import Evaluator
from rl.controller.preflight import check_machine, check_tasks, choose_placement, prepare
from rl.controller.screening import fit_tasks
from rl.errors import ScorerFault, UsageError
from rl.evaluation.rates import summarise, unscored
from rl.evaluation.repairs import repair_rates
from rl.paths import user_path
from rl.run_folder.progress import Progress
from rl.runtime.mesh import together
from rl.tasks.loading import for_evaluation
from rl.tasks.protocol import level_of
from rl.types import Completion, Episode, Group, Reply, Turn
from rl.workflows.kernel_files import read_kernels

# Each problem's replies. None stands for one that was lost with a fault of the Scorer.
Replies = Mapping[str, Sequence[Reply | None]]


async def evaluate(config: Config, logs: Path, progress: Progress) -> dict[str, Any]:
    """Of the kernels in `eval.kernels`, or else of the model."""
    config = for_evaluation(config)
    if config.eval.kernels is None:
        return await evaluate_model(config, logs, progress)
    return await evaluate_kernels(config, user_path(config.eval.kernels), progress)


async def evaluate_model(config: Config, logs: Path, progress: Progress) -> dict[str, Any]:
    first, *others = _under_each_checks(config)
    plan = prepare(first, ("generator", "scorer"), section="eval")
    async with start_actor_group(first, plan.setup, plan.placement, logs) as roles:
        tasks, _ = await fit_tasks(plan.prompts, roles.scorer, progress)
        await roles.generator.serve_as_loaded()
        progress.doing(f"sampling and scoring {len(tasks)} problems")
        evaluator = Evaluator(plan, tasks, roles)
        groups = await evaluator.play()
    of_turns = {"turns": config.eval.turns, "repair_rates": repair_rates(groups)}
    summaries: dict[str, dict[str, Any]] = {}
    summaries[first.scorer.checks] = summarise(groups, plan.levels) | of_turns
    replies = {group.task: list(map(_first_reply, group.episodes)) for group in groups}
    for other in others:
        summaries[other.scorer.checks] = await _judge(other, replies, plan.levels, progress)
    return _combined(summaries, config.scorer.checks) | {"trained_on": evaluator.trained_on}


async def evaluate_kernels(config: Config, folder: Path, progress: Progress) -> dict[str, Any]:
    configs = _under_each_checks(config)
    check_machine(choose_placement(config, ["scorer"]))
    levels = {id: level_of(task) for id, task in check_tasks(config, "eval").items()}
    kernels = read_kernels(folder, levels, progress.warn)
    replies = {id: [Reply(code)] for id, code in kernels.items()}
    summaries: dict[str, dict[str, Any]] = {
        each.scorer.checks: await _judge(each, replies, levels, progress) for each in configs
    }
    return _combined(summaries, config.scorer.checks)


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
    config: Config, replies: Replies, levels: Mapping[str, int], progress: Progress
) -> dict[str, Any]:
    """By KernelBench's rules every problem counts, and one that cannot run has failed."""
    progress.doing("starting the Scorer")
    async with start_actor_group(config, None, choose_placement(config, ["scorer"]), None) as roles:
        fit, _ = await fit_tasks(replies, roles.scorer, progress)
        progress.doing(f"scoring {len(fit)} problems by the {config.scorer.checks} checks")

        async def judged(task: str) -> Group:
            own = replies[task] if task in fit else [None] * len(replies[task])
            episodes = (_episode(roles.scorer, task, *numbered) for numbered in enumerate(own))
            return Group(task, await together(episodes))

        counted = replies if config.scorer.checks == "kernelbench" else fit
        return summarise(await together(map(judged, counted)), levels)


async def _episode(scorer: ScorerHandle, task: str, sample: int, reply: Reply | None) -> Episode:
    if reply is None:
        return unscored(task, sample, "")
    try:
        verdict = await scorer.score(task, reply)
    except ScorerFault as fault:
        return unscored(task, sample, str(fault))
    return Episode(task, sample, [Turn([], Completion(task, [], [], "stop", 0), reply, verdict)])
