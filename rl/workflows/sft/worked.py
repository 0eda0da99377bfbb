"""Lessons from the built-in problems: their worked solutions, and repairs of buggy ones."""

from collections.abc import Iterable, Mapping
from random import Random

from rl.actors.group import start_actor_group
from rl.config.root import Config
from rl.controller.preflight import check_tasks, choose_placement
from rl.errors import UsageError
from rl.forms.cards import ANY_CARD, CARDS
from rl.forms.choice import random_schedule
from rl.run_folder.progress import Progress
from rl.runtime.mesh import together
from rl.seeds import derive_seed
from rl.tasks.chats import Lesson
from rl.tasks.generated import worked_solution
from rl.tasks.kernels import KernelTask
from rl.tasks.prompts import revision_request
from rl.tasks.suites.scheduled import kind_of, solution, valid_schedules
from rl.types import Message, Reply, Verdict
from rl.workflows.sft.bug_injection import inject_bugs


def solved_tasks(config: Config) -> dict[str, KernelTask]:
    tasks = {
        id: task
        for id, task in check_tasks(config, "sft").items()
        if isinstance(task, KernelTask) and (kind_of(task.problem) or worked_solution(task.problem))
    }
    if not tasks:
        where = "at sft.levels" if config.sft.levels else "of [tasks]"
        raise UsageError(f"sft.worked_solutions is on, but no problem {where} has one.")
    return tasks


async def worked_lessons(config: Config, progress: Progress) -> list[Lesson]:
    tasks = solved_tasks(config)
    generated = _solutions(tasks.values(), stepwise=False)
    solutions = dict(generated)
    for task in list(tasks.values()):
        drawn = scheduled_solutions(task, config.sft.schedules, config.run.seed)
        solutions |= drawn
        tasks |= dict.fromkeys(drawn, task)
    progress.doing(f"verifying {len(solutions)} worked solutions")
    async with start_actor_group(config, None, choose_placement(config, ["scorer"]), None) as roles:

        async def judged(replies: Mapping[str, str]) -> dict[str, Verdict]:
            work = (roles.scorer.score(tasks[id].problem, Reply(replies[id])) for id in replies)
            return dict(zip(replies, await together(work), strict=True))

        if not (right := _accepted(solutions, await judged(solutions), progress)):
            raise UsageError("the Scorer accepted none of the worked solutions.")
        spoilable = {id: reply for id, reply in right.items() if id in generated}
        wrong = inject_bugs(spoilable, config.sft.repairs, config.run.seed)
        progress.doing(f"getting feedback on {len(wrong)} buggy solutions")
        verdicts = await judged(wrong)
        failed = [id for id in wrong if verdicts[id].status not in ("correct", "not_judged")]
        # Taught the same text for both turns, a small model only repeats its first reply.
        revisions = _solutions((tasks[id] for id in failed), stepwise=True)
        revisions = _accepted(revisions, await judged(revisions), progress)
    return [Lesson(tasks[id].prompt(), reply, id) for id, reply in right.items()] + [
        Lesson(tasks[id].prompt() + _exchange(wrong[id], verdicts[id]), reply, id)
        for id, reply in revisions.items()
    ]


def scheduled_solutions(task: KernelTask, count: int, seed: int) -> dict[str, str]:
    """They show what may be chosen, and not what is fast: that is left to the reward."""
    card = CARDS[task.settings.card] if task.settings.card else ANY_CARD
    valid, draw = valid_schedules(task.problem, card), Random(derive_seed(seed, "form", task.id))
    replies = {}
    for _ in range(min(count, len(valid))):
        valid.remove(schedule := random_schedule(valid, draw))
        replies[f"{task.id} ({schedule})"] = _fenced(solution(task.problem, schedule))
    return replies


def _solutions(tasks: Iterable[KernelTask], stepwise: bool) -> dict[str, str]:
    return {
        task.id: _fenced(source)
        for task in tasks
        if (source := worked_solution(task.problem, stepwise))
    }


def _fenced(source: str) -> str:
    return f"```python\n{source.strip()}\n```"


def _exchange(reply: str, verdict: Verdict) -> list[Message]:
    return [
        {"role": "assistant", "content": reply},
        {"role": "user", "content": revision_request(verdict)},
    ]


def _accepted(
    solutions: Mapping[str, str], verdicts: Mapping[str, Verdict], progress: Progress
) -> dict[str, str]:
    accepted = {}
    for id, verdict in verdicts.items():
        if verdict.status == "correct":
            accepted[id] = solutions[id]
        else:
            progress.warn(f"leaving out the solution of {id}, judged {verdict.status}")
    return accepted
