"""The table as a job. Each stage goes on from what its folder holds."""

import asyncio
import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl.config.files import dump_config
from rl.config.root import Config
from rl.controller.preflight import choose_placement
from rl.errors import RunError, UsageError
from rl.evaluation.benchmark import TEACHER, fastest, half_of, in_words, tabulate
from rl.evaluation.overlap import benchmark_seen
from rl.forms.cards import ANY_CARD, CARDS
from rl.paths import user_path
from rl.problem import Problem
from rl.run_folder.durable import sole_use, write_whole
from rl.run_folder.folder import CONFIG
from rl.run_folder.kept import key_of
from rl.run_folder.progress import Progress
from rl.run_folder.strict_json import strict_json
from rl.run_folder.table import PLAN, Plan, Posed, Row, TableFolder, require_table_folder
from rl.runtime.mesh import together
from rl.tasks.catalog import load_problems
from rl.workflows.kept_verdicts import judging_gpus
from rl.workflows.optimize.machine import Machine
from rl.workflows.table.judging import judge
from rl.workflows.table.posing import Posing, pose_all
from rl.workflows.table.sampling import row_key, sample

_IN_ONE_PROCESS = 8


def check_table(config: Config) -> list[Problem]:
    """Writes nothing. Returns the problems that are measured, in the order of judging."""
    settings = config.table
    require_table_folder(settings.output_dir)
    if TEACHER in settings.models:
        raise UsageError(
            f'"{TEACHER}" is a row of every table. In table.models, write ./{TEACHER}.'
        )
    problems = load_problems(settings.sources, settings.levels, settings.ids)
    if not (problems := [x for x in problems if settings.odd or half_of(x) != "odd"]):
        raise UsageError(
            "all chosen problems are odd-numbered. For a finished recipe, set table.odd."
        )
    levels = [*settings.levels, *sorted({x.level for x in problems})]
    return sorted(problems, key=lambda x: (levels.index(x.level), half_of(x) != "odd"))


async def make_table(
    config: Config, models: Mapping[str, str], logs: Path, progress: Progress
) -> dict[str, Any]:
    """`models` are by the names of their rows. Empty where the judging is left for later."""
    config = replace(config, hosts=replace(config.hosts, scorer_server=None))
    problems, path = check_table(config), user_path(config.table.output_dir).absolute()
    gpus = judging_gpus(config) if config.table.judge else ()
    each_model = {x: replace(config, model=replace(config.model, name=models[x])) for x in models}
    rows = [
        Row(name=name, key=row_key(own), trained_on=_trained_on(own, problems))
        for name, own in each_model.items()
    ]
    with sole_use(path):
        folder = TableFolder(path)
        plan = await pose_table(config, problems, folder, progress)
        asked = folder.asked(plan)
        # The last model is the one that counts. A job that is cut off leaves its whole rows.
        for row in reversed(rows):
            await sample(each_model[row.name], row, asked, folder, logs, progress)
            whole = [x for x in rows if all(folder.has_replies(x, *each) for each in asked)]
            folder.write_plan(plan.model_copy(update={"rows": whole}))
    if not config.table.judge or (plan.full_size and not gpus):
        progress.say(f"The replies are stored. Judge them with: kernelsmith rescore {path}")
        return {}
    return await judge_table(path, config, gpus, progress)


async def pose_table(
    config: Config, problems: Sequence[Problem], folder: TableFolder, progress: Progress
) -> Plan:
    """Returns a plan without rows. The folder keeps any that it has."""
    full_size = choose_placement(config, ["scorer"]).device == "cuda"
    card = CARDS[config.tasks.card] if config.tasks.card else ANY_CARD
    posing = Posing(full_size, config.table.fragment_size, config.table.channels_last, card)
    keys = {key_of(each, posing): each for each in problems}
    plan = Plan(full_size=full_size, samples=config.table.samples, problems=list(keys))
    if not (folder.path / PLAN).exists():
        folder.write_plan(plan)
    write_whole(folder.path / CONFIG, dump_config(Config(scorer=config.scorer, table=config.table)))
    await _pose(keys, posing, folder, progress)
    return plan


async def judge_table(
    path: Path, config: Config, gpus: Sequence[int], progress: Progress
) -> dict[str, Any]:
    """Of `config`, only the Scorer's settings count."""
    with sole_use(path):
        folder = TableFolder(path)
        if (plan := folder.plan).full_size and not gpus:
            raise UsageError(f"the problems of {path} were cut at full size, so they need a GPU.")
        posed = list(map(folder.posed, plan.problems))
        judging = judge(folder, posed, Config(scorer=config.scorer), gpus, progress)
        async with contextlib.aclosing(judging):
            async for results, left in judging:
                table = tabulate(results, plan, posed, left)
                write_whole(path / "results.json", strict_json(table))
                write_whole(path / "results.txt", in_words(table) + "\n")
                write_whole(path / "fastest.md", fastest(results))
    return table


def _trained_on(config: Config, problems: Sequence[Problem]) -> int | None:
    return None if config.eval.server else len(benchmark_seen(config, problems, {}))


async def _pose(
    problems: Mapping[str, Problem], posing: Posing, folder: TableFolder, progress: Progress
) -> None:
    cores = asyncio.Semaphore(len(os.sched_getaffinity(0)))

    async def pose(keys: list[str]) -> None:
        chosen = [problems[key] for key in keys]
        try:
            async with cores:
                found = await asyncio.to_thread(machine.run, pose_all, chosen, posing)
        except RunError as crash:
            if len(keys) > 1:
                await together(pose([key]) for key in keys)
                return
            found = [Posed(problem=chosen[0], fault=str(crash)[-300:])]
        for key, posed in zip(keys, found, strict=True):
            folder.problems.add(key, posed.model_dump(mode="json"))
        progress.doing(f"cutting: {len(problems.keys() & folder.problems)} of {len(problems)}")

    missing = [key for key in problems if key not in folder.problems]
    progress.doing(f"cutting {len(missing)} problems")
    processes = -(-len(missing) // _IN_ONE_PROCESS)
    with contextlib.closing(Machine()) as machine:
        await together(pose(missing[first::processes]) for first in range(processes))
