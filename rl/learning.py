"""The recipe's training: a warm start, then an RL run for each seed."""

import asyncio
import contextlib
import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from rl.actors.mesh import together
from rl.config.files import dump_config
from rl.config.root import Config
from rl.errors import RunError, UsageError
from rl.paths import user_path
from rl.preflight import check_machine, check_tasks, choose_placement
from rl.reporting.durable import unused_path, write_whole
from rl.reporting.progress import Progress
from rl.reporting.run_folder import RunFolder
from rl.scoring.isolation.linux import die_with_parent
from rl.supervised.folder import WarmStartFolder
from rl.supervised.job import warm_start
from rl.supervised.sources import Lesson, read_lessons
from rl.tasks.loading import for_evaluation, load_tasks
from rl.tasks.protocol import family_of


async def learn(config: Config, progress: Progress) -> list[Path]:
    """Returns the runs' folders. What an earlier call has finished is kept."""
    runs = seed_configs(config)
    placement = choose_placement(config)
    if config.learn.together and len(runs) > 1 and placement.gpus["scorer"]:
        raise UsageError(
            'learn.together would disturb the timing of kernels. It needs scorer.device = "cpu".'
        )
    check_machine(placement)
    check_tasks(runs[0])
    require_held_out(config)
    await _warm_start_once(config, runs, progress)
    progress.doing("training")
    if config.learn.together:
        await together(_train(run, progress) for run in runs)
    else:
        for run in runs:
            await _train(run, progress)
    return [Path(run.run.output_dir) for run in runs]


def seed_configs(config: Config) -> list[Config]:
    if not config.eval.sources:
        raise UsageError("a gain is measured on held-out problems. Name them in eval.sources.")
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
    plain = replace(config, eval=replace(config.eval, every=0))
    tasks = list(load_tasks(plain).values())
    if config.sft.worked_solutions and config.sft.levels:
        tasks += load_tasks(
            replace(plain, tasks=replace(plain.tasks, levels=config.sft.levels))
        ).values()
    lessons = [Lesson(task.prompt(), "", task.id) for task in tasks]
    lessons += [lesson for source in config.sft.data for lesson in read_lessons(source)]
    asked, families = {lesson.opening for lesson in lessons}, set(map(family_of, tasks))
    for task in load_tasks(for_evaluation(config)).values():
        if Lesson(task.prompt(), "", task.id).opening in asked or family_of(task) in families:
            raise UsageError(
                f'eval.sources is not held out: training has "{task.id}", or its like.'
            )


async def _warm_start_once(config: Config, runs: list[Config], progress: Progress) -> None:
    folder = WarmStartFolder(config)
    if folder.up_to_date:
        progress.say(f"The warm start in {config.sft.output_dir} is kept.")
        return
    for run in runs:
        if any(RunFolder(run).log_sizes().values()):
            raise UsageError(
                f"{run.run.output_dir} began from another warm start than these settings would "
                "give. Choose another run.output_dir and sft.output_dir."
            )
        RunFolder(run).check()
    if folder.unfinished:
        aside = folder.path.rename(unused_path(folder.path.parent, "unfinished-warm-start-{}"))
        progress.say(f"Starting the warm start again. The unfinished one is in {aside}.")
    await warm_start(config, progress)


async def _train(config: Config, progress: Progress) -> None:
    """In a process of its own, as a run takes over its process's signals and Monarch's settings."""
    folder = Path(config.run.output_dir)
    folder.parent.mkdir(parents=True, exist_ok=True)
    write_whole(settings := folder.with_suffix(".toml"), dump_config(config))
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
