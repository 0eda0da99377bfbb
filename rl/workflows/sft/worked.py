"""Lessons from the generated problems: their worked solutions, and repairs of buggy ones."""

from collections.abc import Iterable, Mapping

from rl.actors.group import start_actor_group
from rl.config.root import Config
from rl.controller.preflight import check_tasks, choose_placement
from rl.errors import UsageError
from rl.run_folder.progress import Progress
from rl.runtime.mesh import together
from rl.tasks.chats import Lesson
from rl.tasks.generated import worked_solution
from rl.tasks.kernels import KernelTask
from rl.tasks.prompts import revision_request
from rl.types import Message, Reply, Verdict
from rl.workflows.sft.bug_injection import inject_bugs


def solved_tasks(config: Config) -> dict[str, KernelTask]:
    tasks = {
        id: task
        for id, task in check_tasks(config, "sft").items()
        if isinstance(task, KernelTask) and worked_solution(task.problem)
    }
    if not tasks:
        where = "at sft.levels" if config.sft.levels else "of [tasks]"
        raise UsageError(f"sft.worked_solutions is on, but no problem {where} has one.")
    return tasks


async def worked_lessons(config: Config, progress: Progress) -> list[Lesson]:
    tasks = solved_tasks(config)
    solutions = _solutions(tasks.values(), stepwise=False)
    progress.doing(f"verifying {len(solutions)} worked solutions")
    async with start_actor_group(config, None, choose_placement(config, ["scorer"]), None) as roles:

        async def judged(replies: Mapping[str, str]) -> dict[str, Verdict]:
            work = (roles.scorer.score(tasks[id].problem, Reply(replies[id])) for id in replies)
            return dict(zip(replies, await together(work), strict=True))

        if not (right := _accepted(solutions, await judged(solutions), progress)):
            raise UsageError("the Scorer accepted none of the worked solutions.")
        wrong = inject_bugs(right, config.sft.repairs, config.run.seed)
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


def _solutions(tasks: Iterable[KernelTask], stepwise: bool) -> dict[str, str]:
    return {
        task.id: f"```python\n{solution.strip()}\n```"
        for task in tasks
        if (solution := worked_solution(task.problem, stepwise))
    }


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
