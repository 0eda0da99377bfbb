"""The recipe's training: a warm start, then an RL run for each seed."""

import asyncio
import contextlib
import os
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from rl.config.files import dump_config
from rl.config.root import Config
from rl.controller.preflight import choose_placement, describe_model, prepare
from rl.errors import RunError, UsageError
from rl.evaluation.overlap import require_unseen
from rl.models.hub import HubUnavailable
from rl.paths import make_folder, user_path
from rl.run_folder.durable import write_whole
from rl.run_folder.folder import RunFolder
from rl.run_folder.lessons import read_lessons
from rl.run_folder.progress import Progress
from rl.run_folder.warm_start import WarmStartFolder
from rl.runtime.mesh import together
from rl.sandbox.linux import die_with_parent
from rl.tasks.loading import load_tasks, training_tasks
from rl.workflows.dry_run import dry_run
from rl.workflows.sft.examples import tokenise
from rl.workflows.sft.job import check_data, warm_start
from rl.workflows.table.job import check_table


async def learn(config: Config, progress: Progress) -> list[Path]:
    """Returns the runs' folders. What an earlier call has finished is kept."""
    progress.doing("checking the config and fetching the model")
    plan = prepare(_check_recipe(config), copies=_runs_at_once(config))
    if (card := config.tasks.card) and plan.placement.gpus["scorer"]:
        for name in sorted({name for name in plan.gpu_names if card not in name}):
            progress.warn(f'tasks.card = "{card}", but this machine has an {name}.')
    runs = seed_configs(config)
    await _warm_start_once(config, progress)
    make_folder(user_path(config.run.output_dir))
    progress.doing("training")
    if config.learn.together:
        await together(_train(run, progress) for run in runs)
    else:
        for run in runs:
            await _train(run, progress)
    return [Path(run.run.output_dir) for run in runs]


def table_rows(config: Config) -> dict[str, str]:
    """The recipe's models, by their names in the table."""
    trained = {f"RL, seed {x.run.seed}": str(RunFolder(x).model) for x in seed_configs(config)}
    return {"base": config.model.name, "warm start": str(WarmStartFolder(config).model), **trained}


def dry_run_recipe(config: Config) -> None:
    run = _check_recipe(config, hypothetical=True)
    if not WarmStartFolder(config).up_to_date:
        lessons = check_data(config)
        with contextlib.suppress(HubUnavailable):  # `dry_run` warns of it.
            placement = choose_placement(config, ["trainer"], hypothetical=True)
            setup, chat = describe_model(config, placement)
            tokenise(lessons, chat, setup.context_length)
    dry_run(run, copies=_runs_at_once(config))


def _check_recipe(config: Config, *, hypothetical: bool = False) -> Config:
    """Writes nothing. Returns an RL run's config, with a model that can be checked already."""
    runs, folder = seed_configs(config), WarmStartFolder(config)
    placement = choose_placement(config, hypothetical=hypothetical)
    if _runs_at_once(config) > 1 and placement.gpus["scorer"]:
        raise UsageError(
            'learn.together would disturb the timing of kernels. It needs scorer.device = "cpu".'
        )
    if config.table.sources:
        check_table(config)
    require_held_out(config)
    changes = " and in ".join(folder.changes())
    kept = folder.finished and not changes
    for run in runs:
        if folder.path.resolve().is_relative_to(Path(run.run.output_dir).resolve()):
            raise UsageError(
                f"sft.output_dir is within the run {run.run.output_dir}. Choose another."
            )
        if not kept and any(RunFolder(run).log_sizes().values()):
            raise UsageError(
                f"{run.run.output_dir} began from another warm start than this command would give"
                f"{f', after a change in {changes}' if changes else ''}. "
                "Choose another run.output_dir and sft.output_dir."
            )
        RunFolder(run).check()
    if kept:
        return runs[0]
    folder.require_usable()
    # A warm start changes the weights alone.
    return replace(runs[0], model=config.model)


def _runs_at_once(config: Config) -> int:
    return len(seed_configs(config)) if config.learn.together else 1


def seed_configs(config: Config) -> list[Config]:
    if not config.eval.holds_out:
        raise UsageError(
            "a gain is measured on held-out problems. Set eval.share, eval.ids or eval.sources."
        )
    parent = user_path(config.run.output_dir).absolute()
    warm = replace(
        config,
        model=replace(config.model, name=str(WarmStartFolder(config).model)),
        # Whatever the interval, a run is evaluated at its start and at its end.
        eval=replace(config.eval, every=config.eval.every or config.run.steps or sys.maxsize),
    )
    return [
        replace(warm, run=replace(config.run, seed=seed, output_dir=str(parent / f"seed-{seed}")))
        for seed in config.learn.seeds or [config.run.seed]
    ]


def require_held_out(config: Config) -> None:
    """No problem that is measured may be asked in training, or be of a family that is."""
    tasks = training_tasks(config)
    if config.sft.worked_solutions and (config.sft.sources or config.sft.levels):
        tasks |= load_tasks(config, "sft")
    lessons = [lesson for source in config.sft.data for lesson in read_lessons(source)]
    require_unseen(config, tasks, lessons)


async def _warm_start_once(config: Config, progress: Progress) -> None:
    folder = WarmStartFolder(config)
    if folder.up_to_date:
        progress.say(f"The warm start in {config.sft.output_dir} is kept.")
        return
    await warm_start(config, progress)


async def _train(config: Config, progress: Progress) -> None:
    with tempfile.TemporaryDirectory(prefix="kernelsmith-") as scratch:
        write_whole(settings := Path(scratch, "run.toml"), dump_config(config))
        await _run_apart(settings, Path(config.run.output_dir), progress)


async def _run_apart(settings: Path, folder: Path, progress: Progress) -> None:
    """In a process of its own, as a run takes over its process's signals and Monarch's settings."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-u", "-m", "rl.main", "--config", str(settings)),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        preexec_fn=partial(die_with_parent, os.getpid()),
        limit=1 << 24,
    )

    async def relay() -> None:
        assert process.stdout
        async for line in process.stdout:
            progress.say(f"{folder.name}  {line.decode(errors='replace').rstrip()}")
        await process.wait()

    try:
        await relay()
    except asyncio.CancelledError:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        await relay()  # It saves and leaves, within a time limit of its own.
        raise
    if process.returncode:
        raise RunError(f"the run in {folder} failed. The same command resumes it.")
