"""Plays groups of episodes: generate, score as each reply finishes, revise."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from rl.actors.group import ActorGroup
from rl.actors.scorer import ScorerHandle
from rl.controller.preflight import Plan
from rl.controller.sampling import Sampling
from rl.controller.writers import Exchange, GeneratorWriter, Writer
from rl.errors import ScorerFault
from rl.models.chat import Prompt
from rl.reasoning import without_reasoning
from rl.runtime.mesh import together
from rl.seeds import derive_seed
from rl.tasks.kernels import subject_of
from rl.tasks.prompts import revision_request
from rl.tasks.protocol import Task
from rl.types import Completion, Episode, Group, Reply, Request, Turn

# Hears of a turn's prompts and replies once all are written, before all have been scored.
OnWritten = Callable[[list[tuple[Prompt, Completion]]], None]


@dataclass(frozen=True)
class Assignment:
    """What one group is to play. A kernel's task may have been made at any time."""

    name: str
    """Seeds derive from it and from `id`."""
    id: str
    """The task's id in the job, where a held-out one has a prefix."""
    task: Task
    earlier: Sequence[Turn] = ()
    """Turns to go on from, if they fit."""


@dataclass
class _Unfinished:
    assignment: Assignment
    sample: int
    opening: Prompt
    prompt: Prompt | None
    """For the next turn. None once the episode is over."""
    turns: list[Turn] = field(default_factory=list)
    fault: str | None = None


class EpisodePlayer:
    def __init__(self, writer: Writer, scorer: ScorerHandle, sampling: Sampling) -> None:
        self._writer, self._scorer, self.sampling = writer, scorer, sampling

    @classmethod
    def of(cls, plan: Plan, roles: ActorGroup, sampling: Sampling) -> "EpisodePlayer":
        writer = GeneratorWriter(roles.generator, plan.chat, plan.setup.context_length)
        return cls(writer, roles.scorer, sampling)

    async def play(
        self,
        assignments: Sequence[Assignment],
        on_writing: Callable[[int], None] = lambda _: None,
        on_written: OnWritten | None = None,
    ) -> list[Group]:
        """The groups take their turns together, so the engine's batches do not depend on how long
        scoring takes. `on_writing` hears of each change in the number of replies being written."""
        groups = [self._begin(assignment) for assignment in assignments]
        for _ in range(self.sampling.turns):
            turns, replies = [], []
            for group in groups:
                playing = [(each, each.prompt) for each in group if each.prompt is not None]
                requests = [self._request(episode, prompt) for episode, prompt in playing]
                written = self._writer.submit(requests, [prompt for _, prompt in playing])
                on_writing(len(written))
                for (episode, prompt), reply in zip(playing, written, strict=True):
                    reply.add_done_callback(lambda _: on_writing(-1))
                    turns.append(self._finish_turn(episode, prompt, reply))
                    replies.append((prompt, reply))
            await together([_tell(on_written, replies), *turns] if on_written else turns)
        return [
            Group(
                asked.id,
                [Episode(asked.id, each.sample, each.turns) for each in group if each.turns],
                [each.fault for each in group if each.fault is not None],
            )
            for asked, group in zip(assignments, groups, strict=True)
        ]

    def _begin(self, assignment: Assignment) -> list[_Unfinished]:
        opening = self._writer.opening(assignment.task, self.sampling)
        revision = self._revision(opening, assignment.earlier) if assignment.earlier else None
        prompt = opening if revision is None else revision
        return [_Unfinished(assignment, n, opening, prompt) for n in range(self.sampling.samples)]

    def _request(self, episode: _Unfinished, prompt: Prompt) -> Request:
        asked, sampling = episode.assignment, self.sampling
        id = f"{asked.name}/{asked.id}/{episode.sample}/{len(episode.turns)}"
        seed = derive_seed(sampling.seed, "sample", id)
        return Request(
            id,
            list(prompt),
            seed,
            sampling.max_new_tokens,
            sampling.temperature,
            sampling.truncation,
        )

    async def _finish_turn(
        self, episode: _Unfinished, prompt: Prompt, written: Awaitable[Completion]
    ) -> None:
        completion, asked, sampling = await written, episode.assignment, self.sampling
        episode.prompt = None
        reply = Reply(
            self._writer.read(prompt, completion),
            cut_off=completion.finish_reason == "length",
            seed=derive_seed(sampling.seed, "score", completion.id),
        )
        try:
            verdict = await self._scorer.score(subject_of(asked.id, asked.task), reply)
        except ScorerFault as fault:
            episode.fault = str(fault)
            return
        episode.turns.append(Turn(list(prompt), completion, reply, verdict))
        done = verdict.status == "correct" and sampling.stop_when_correct
        if not done and verdict.status != "not_judged" and len(episode.turns) < sampling.turns:
            episode.prompt = self._revision(episode.opening, [*asked.earlier, *episode.turns])

    def _revision(self, opening: Prompt, turns: Sequence[Turn]) -> Prompt | None:
        return self._writer.revision(opening, list(map(self._exchange, turns)), self.sampling)

    def _exchange(self, turn: Turn) -> Exchange:
        text, feedback = turn.reply.text, revision_request(turn.verdict)
        if not self.sampling.keep_reasoning:
            answer, _ = without_reasoning(text, turn.reply.cut_off)
            if answer != text:
                return Exchange(answer.lstrip("\n"), feedback, ())
        return Exchange(text, feedback, turn.completion.tokens)


async def _tell(
    listener: OnWritten, replies: Sequence[tuple[Prompt, Awaitable[Completion]]]
) -> None:
    listener([(prompt, await reply) for prompt, reply in replies])
