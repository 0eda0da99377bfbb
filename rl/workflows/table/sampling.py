"""Has a model reply to all that a table asks. Nothing is judged here."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from rl.actors.group import start_actor_group
from rl.config.root import Config
from rl.controller.preflight import choose_placement, describe_model, prepare
from rl.controller.sampling import Sampling
from rl.controller.writers import GeneratorWriter, Writer
from rl.models.hub import fetch_description
from rl.problem import Problem
from rl.run_folder.inputs import model_digests
from rl.run_folder.kept import key_of
from rl.run_folder.progress import Progress
from rl.run_folder.table import Row, TableFolder
from rl.runtime.mesh import together
from rl.scoring.remote.access import without_login
from rl.seeds import derive_seed
from rl.tasks.kernels import KernelTask
from rl.tasks.protocol import Task
from rl.types import Reply, Request
from rl.workflows.optimize.writers import ServerWriter

_AT_ONCE, _REPLY_SECONDS = 16, 1200


def server_writer(config: Config) -> ServerWriter:
    return ServerWriter(config, "eval", _REPLY_SECONDS, retries=8, at_once=_AT_ONCE)


def row_key(config: Config) -> str:
    """Of all that decides a model's replies to a problem."""
    name, server, tasks = config.model.name, config.eval.server, config.tasks
    model = (
        (without_login(server), name) if server else model_digests(name, fetch_description(name))
    )
    prompts = tasks.system_prompt, tasks.template, tasks.example, tasks.card, tasks.timed_kernels
    return key_of(
        model, config.model.thinking, config.model.context_length, _sampling(config), prompts
    )


async def sample(
    config: Config,
    row: Row,
    asked: Sequence[tuple[Problem, int]],
    folder: TableFolder,
    logs: Path,
    progress: Progress,
) -> None:
    """`asked` has the number of replies to each. One whose prompt is too long gets none."""
    missing = {key_of(*each): each for each in asked if not folder.has_replies(row, *each)}
    tasks = {key: KernelTask(problem, config.tasks) for key, (problem, _) in missing.items()}
    sampling, done = _sampling(config), 0
    if tasks and not config.eval.server:
        setup, chat = describe_model(config, choose_placement(config, ["generator"]))
        room = setup.context_length - sampling.max_new_tokens
        for key in [key for key, task in tasks.items() if len(chat.encode(task.prompt())) > room]:
            folder.add_replies(row, *missing[key], [])
            del tasks[key]
    if not tasks:
        return
    progress.doing(f"starting {row.name}")
    async with _writer(config, tasks, sampling, logs) as writer:

        async def ask(key: str) -> None:
            nonlocal done
            (problem, count), prompt = missing[key], writer.opening(tasks[key], sampling)
            requests = [
                Request(
                    f"{key}/{number}",
                    list(prompt),
                    derive_seed(sampling.seed, "table", problem.id, number),
                    *(sampling.max_new_tokens, sampling.temperature, sampling.truncation),
                )
                for number in range(count)
            ]
            written = await together(writer.submit(requests, [prompt] * count))
            replies = [Reply(writer.read(prompt, x), x.finish_reason == "length") for x in written]
            folder.add_replies(row, problem, count, replies)
            done += 1
            progress.doing(f"sampling {row.name}: {done} of {len(tasks)}")

        await together(map(ask, tasks))


def _sampling(config: Config) -> Sampling:
    given = Sampling.of_evaluation(config)
    return Sampling(
        1, given.temperature, given.max_new_tokens, seed=given.seed, truncation=given.truncation
    )


@contextlib.asynccontextmanager
async def _writer(
    config: Config, tasks: Mapping[str, Task], sampling: Sampling, logs: Path
) -> AsyncIterator[Writer]:
    if config.eval.server:
        async with contextlib.aclosing(server_writer(config)) as server:
            yield server
        return
    plan = prepare(config, ["generator"], tasks=tasks, sampling=sampling)
    async with start_actor_group(config, plan.setup, plan.placement, logs) as roles:
        await roles.generator.serve_as_loaded()
        yield GeneratorWriter(roles.generator, plan.chat, plan.setup.context_length)
