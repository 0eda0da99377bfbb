"""Lessons from the generated problems: their worked solutions, and repairs of spoilt ones."""

import random
from collections.abc import Mapping
from dataclasses import replace

from rl.actors.mesh import together
from rl.actors.scorer import ScorerHandle
from rl.actors.team import start_team
from rl.config.root import Config
from rl.errors import UsageError
from rl.preflight import check_tasks, choose_placement
from rl.reporting.progress import Progress
from rl.seeds import derive_seed
from rl.supervised.sources import Lesson
from rl.tasks.generated import worked_solution
from rl.tasks.kernels import KernelTask
from rl.tasks.prompts import revision_request
from rl.types import Message, Reply, Verdict


async def worked_lessons(config: Config, progress: Progress) -> list[Lesson]:
    tasks = replace(config.tasks, levels=config.sft.levels or config.tasks.levels)
    config = replace(config, tasks=tasks, eval=replace(config.eval, every=0))
    lessons = {
        id: Lesson(task.prompt(), f"```python\n{solution.strip()}\n```", id)
        for id, task in check_tasks(config).items()
        if isinstance(task, KernelTask) and (solution := worked_solution(task.problem))
    }
    if not lessons:
        raise UsageError("sft.worked_solutions is on, but no problem of [tasks] has one.")
    progress.doing(f"verifying {len(lessons)} worked solutions")
    async with start_team(config, None, choose_placement(config, ["scorer"]), None) as team:
        right = {id: lesson.reply for id, lesson in lessons.items()}
        for id, verdict in (await _judged(team.scorer, right)).items():
            if verdict.status != "correct":
                progress.warn(f"leaving out the solution of {id}, judged {verdict.status}")
                del right[id]
        if not right:
            raise UsageError("the Scorer accepted none of the worked solutions.")
        wrong = spoil(right, config.sft.repairs, config.run.seed)
        progress.doing(f"getting feedback on {len(wrong)} spoilt solutions")
        verdicts = await _judged(team.scorer, wrong)
    return [lessons[id] for id in right] + [
        _repair(lessons[id], wrong[id], verdict)
        for id, verdict in verdicts.items()
        if verdict.status not in ("correct", "not_judged")
    ]


def spoil(solutions: Mapping[str, str], share: float, seed: int) -> dict[str, str]:
    """A share of the solutions, each with one line of its kernel lost, or taken from another."""
    draw = random.Random(derive_seed(seed, "spoil"))
    spoilt = {}
    for id in draw.sample(list(solutions), round(share * len(solutions))):
        lines, other = solutions[id].split("\n"), draw.choice(list(solutions.values())).split("\n")
        place = draw.choice(_working_lines(lines))
        stray = other[draw.choice(_working_lines(other))]
        lines[place : place + 1] = draw.choice([[], [stray]])
        spoilt[id] = "\n".join(lines)
    return spoilt


def _working_lines(lines: list[str]) -> range:
    """From after the kernel's first load to its store."""
    load, store = (
        next(index for index, line in enumerate(lines) if word in line)
        for word in ("tl.load", "tl.store")
    )
    return range(load + 1, store + 1)


def _repair(lesson: Lesson, wrong: str, verdict: Verdict) -> Lesson:
    exchange: list[Message] = [
        {"role": "assistant", "content": wrong},
        {"role": "user", "content": revision_request(verdict)},
    ]
    return replace(lesson, prompt=lesson.prompt + exchange)


async def _judged(scorer: ScorerHandle, replies: Mapping[str, str]) -> dict[str, Verdict]:
    verdicts = await together(scorer.score(id, Reply(text)) for id, text in replies.items())
    return dict(zip(replies, verdicts, strict=True))
