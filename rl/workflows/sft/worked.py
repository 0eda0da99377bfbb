"""Lessons from the built-in problems: their worked solutions, and repairs of buggy ones."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from random import Random

from rl.config.root import Config
from rl.controller.preflight import check_tasks
from rl.errors import RunError, UsageError
from rl.forms.cards import ANY_CARD, CARDS
from rl.forms.choice import random_schedule
from rl.problem import Problem
from rl.run_folder.kept import Kept
from rl.run_folder.progress import Progress
from rl.seeds import derive_seed
from rl.tasks.chats import Lesson
from rl.tasks.flat import shrunk
from rl.tasks.generated import worked_solution
from rl.tasks.generated.suite import recipe_of
from rl.tasks.kernels import KernelTask
from rl.tasks.prompts import revision_request
from rl.tasks.suites.scheduled import kind_of, solution, valid_schedules
from rl.types import Message, Verdict
from rl.workflows.kept_verdicts import KeptVerdicts
from rl.workflows.sft.bug_injection import inject_bugs

_NAMED_AT_MOST = 10


def taught_tasks(config: Config) -> dict[str, KernelTask]:
    """Not each has a worked solution. Finding out takes as long as writing it."""
    tasks = {id: x for id, x in check_tasks(config, "sft").items() if isinstance(x, KernelTask)}
    if not any(kind_of(x.problem) or worked_solution(x.problem) for x in tasks.values()):
        where = "at sft.levels" if config.sft.levels else "of [tasks]"
        where = "of sft.sources" if config.sft.sources else where
        raise UsageError(f"sft.worked_solutions is on, but no problem {where} has one.")
    return tasks


async def worked_lessons(
    config: Config, gpus: Sequence[int], kept: Kept, progress: Progress
) -> list[Lesson]:
    """`gpus` verify a sample at full size, and what the CPU refuses. Its cores verify the rest."""
    tasks = taught_tasks(config)
    generated = _solutions(tasks.values(), stepwise=False)
    solutions = dict(generated)
    for task in list(tasks.values()):
        drawn = scheduled_solutions(task, config.sft.schedules, config.run.seed)
        solutions |= drawn
        tasks |= dict.fromkeys(drawn, task)
    with (
        closing(KeptVerdicts(config, (), kept)) as cpu,
        closing(KeptVerdicts(config, gpus, kept)) as gpu,
    ):

        async def judged(by: KeptVerdicts, replies: Mapping[str, str]) -> dict[str, Verdict]:
            problems = (tasks[id].problem if by is gpu else _small(tasks[id]) for id in replies)
            work = list(zip(problems, replies.values(), strict=True))
            verdicts = await by.of(work, lambda done: progress.doing(f"verifying lessons: {done}"))
            return dict(zip(replies, verdicts, strict=True))

        async def verified(replies: Mapping[str, str], sampled: int) -> dict[str, str]:
            order = sorted(replies, key=lambda id: derive_seed(config.run.seed, "sample", id))
            sample = {id: replies[id] for id in order[: sampled if gpus else 0]}
            if real := await judged(gpu, sample):
                _report_sample(real, progress)
            verdicts = await judged(cpu, {id: replies[id] for id in replies if id not in real})
            # The interpreter cannot run all that a GPU can.
            refused = {id: replies[id] for id in verdicts if verdicts[id].status != "correct"}
            verdicts |= await judged(gpu, refused if gpus else {})
            return _accepted(replies, verdicts | real, progress)

        if not (right := await verified(solutions, config.sft.gpu_sample)):
            raise UsageError("the Scorer accepted none of the worked solutions.")
        spoilable = {id: reply for id, reply in right.items() if id in generated}
        wrong = inject_bugs(spoilable, config.sft.repairs, config.run.seed)
        verdicts = await judged(cpu, wrong)
        failed = [id for id in wrong if verdicts[id].status not in ("correct", "not_judged")]
        # Taught the same text for both turns, a small model only repeats its first reply.
        revisions = await verified(_solutions((tasks[id] for id in failed), stepwise=True), 0)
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


def _small(task: KernelTask) -> Problem:
    """Beyond the first levels, the real sizes take the interpreter long. A GPU tries a sample."""
    return task.problem if recipe_of(task.problem) else shrunk(task.problem)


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


def _report_sample(verdicts: Mapping[str, Verdict], progress: Progress) -> None:
    passed = sum(each.status == "correct" for each in verdicts.values())
    if not passed:
        id, first = next(iter(verdicts.items()))
        raise RunError(f"no lesson of the sample is right on the GPU. {id}: {first.feedback}")
    progress.say(f"On the GPU, {passed} of a sample of {len(verdicts)} lessons are right.")


def _accepted(
    solutions: Mapping[str, str], verdicts: Mapping[str, Verdict], progress: Progress
) -> dict[str, str]:
    refused = {id: each for id, each in verdicts.items() if each.status != "correct"}
    for id, verdict in list(refused.items())[:_NAMED_AT_MOST]:
        cause = " ".join(verdict.feedback.split())[:200]
        progress.warn(f"leaving out the solution of {id}, judged {verdict.status}: {cause}")
    if len(refused) > _NAMED_AT_MOST:
        counts = Counter(each.status for each in refused.values()).most_common()
        causes = ", ".join(f"{count} {status}" for status, count in counts)
        progress.warn(f"{len(refused)} of {len(solutions)} solutions are left out: {causes}.")
    return {id: reply for id, reply in solutions.items() if id not in refused}
