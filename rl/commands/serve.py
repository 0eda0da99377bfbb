"""`kernelsmith serve`: the Scorer as an OpenEnv server."""

import argparse
import asyncio
import os
import signal
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from rl.commands.judge_flags import add_judge_flags, chosen_gpus, scorer_settings
from rl.commands.problem_flags import add_problem_flags, with_settings
from rl.config.files import load_config
from rl.config.root import Config
from rl.config.tasks import TasksConfig
from rl.errors import UsageError
from rl.scoring.remote.access import TOKEN_VARIABLE, require_safe_binding
from rl.scoring.remote.terms import digest, terms
from rl.serving.judging_queue import JudgingQueue
from rl.serving.server import Server
from rl.serving.session import Environment
from rl.tasks.catalog import load_problems
from rl.tasks.kernels import KernelTask
from rl.tasks.loading import load_tasks

if TYPE_CHECKING:
    from rl.scoring.judge import Judge


def main(arguments: Sequence[str]) -> int:
    options = _parse(arguments)
    token = os.environ.pop(TOKEN_VARIABLE, None)  # No child process should inherit it.
    require_safe_binding(options.host, token)
    config = load_config(options.config) if options.config else Config(tasks=TasksConfig(("core",)))
    # A run that is scored here applies its own reward function to the verdicts.
    if config.tasks.factory or (config.reward.function and not config.hosts.scorer_server):
        raise UsageError("serve judges kernels alone: unset tasks.factory and reward.function.")
    tasks = TasksConfig(tuple(options.sources)) if options.sources else config.tasks
    chosen = load_problems(tasks.sources, options.levels or tasks.levels, options.ids or tasks.ids)
    problems = [with_settings(problem, options) for problem in chosen]

    from rl.scoring.judge import Judge

    settings = scorer_settings(options, config.scorer)
    if options.device is None and config.scorer.device == "cpu":
        options.device = "cpu"
    gpus = chosen_gpus(options, config.scorer.gpus)
    of_run = load_tasks(config).values() if options.config and not options.sources else ()
    known = [*problems, *(task.problem for task in of_run if isinstance(task, KernelTask))]
    by_id = {problem.id: problem for problem in problems}
    environment = Environment(
        by_id,
        _hardware(gpus),
        options.max_turns,
        config.tasks,
        terms(settings, config.reward, timed=bool(gpus)),
        {digest(problem): problem for problem in known},
        options.prefill,
    )
    with closing(Judge(settings, replace(config.reward, function=None), gpus)) as judge:
        asyncio.run(_serve(environment, judge, token, options))
    return 0


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="kernelsmith serve",
        description="Judge kernels for OpenEnv's kernrl client. On any address but loopback, "
        f"clients need the token in {TOKEN_VARIABLE}.",
    )
    add_problem_flags(parser, default="those of --config, else core")
    add_judge_flags(parser)
    parser.add_argument("--config", help="a run's TOML file, for [tasks], [scorer] and [reward]")
    parser.add_argument(
        "--prefill",
        metavar="TEXT",
        help="what the clients' chat template opens a reply with, such as `<think>`",
    )
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    for flag, default, meaning in [
        ("--port", 8000, "0 takes any free port"),
        ("--max-turns", 10, "steps in an episode"),
        ("--max-queue", 256, "requests that may wait for a worker"),
        ("--max-sessions", 512, "clients connected at once"),
    ]:
        meaning += " (default: %(default)s)"
        parser.add_argument(flag, type=int, default=default, metavar="N", help=meaning)
    options = parser.parse_intermixed_args(arguments)
    if not 0 <= options.port <= 65535:
        parser.error("--port must be from 0 to 65535")
    if min(options.max_turns, options.max_sessions) < 1 or options.max_queue < 0:
        parser.error("--max-turns and --max-sessions must be 1 or more, --max-queue 0 or more")
    return options


def _hardware(gpus: Sequence[int]) -> str:
    if not gpus:
        return "no GPU: kernels run in Triton's interpreter and are not timed"
    import torch

    return ", ".join(sorted({torch.cuda.get_device_name(gpu) for gpu in gpus}))


async def _serve(
    environment: Environment, judge: "Judge", token: str | None, options: argparse.Namespace
) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    with closing(JudgingQueue(judge, options.max_queue)) as queue:
        server = Server(environment, queue, token, options.max_sessions)
        async with server.listening(options.host, options.port) as port:
            host = f"[{options.host}]" if ":" in options.host else options.host
            summary = f"problems: {len(environment.problems)}; {environment.hardware}"
            print(f"serving http://{host}:{port} ({summary})", flush=True)
            await stop.wait()
