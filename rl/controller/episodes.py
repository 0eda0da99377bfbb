"""Plays groups of episodes: generate, score as each reply finishes, revise."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from rl.actors.generator_handle import GeneratorHandle
from rl.actors.scorer import ScorerHandle
from rl.controller.preflight import Plan
from rl.errors import ScorerFault
from rl.models.chat import ChatFormat, Prompt
from rl.runtime.mesh import together
from rl.seeds import derive_seed
from rl.tasks.prompts import revision_request
from rl.types import Completion, Episode, Group, Reply, Request, Turn


@dataclass(frozen=True)
class Sampling:
    samples: int
    temperature: float
    max_new_tokens: int
    turns: int = 1
    stop_when_correct: bool = True


@dataclass
class _Unfinished:
    name: str
    task: str
    sample: int
    prompt: Prompt | None
    """For the next turn. None once the episode is over."""
    turns: list[Turn] = field(default_factory=list)
    fault: str | None = None


class EpisodePlayer:
    def __init__(
        self, plan: Plan, sampling: Sampling, generator: GeneratorHandle, scorer: ScorerHandle
    ) -> None:
        self._plan, self._sampling = plan, sampling
        self._generator, self._scorer = generator, scorer

    async def play(
        self, tasks: Sequence[tuple[str, str]], on_writing: Callable[[int], None] = lambda _: None
    ) -> list[Group]:
        """A group for each (name, task id); seeds derive from the name. The groups take their
        turns together, so the engine's batches do not depend on how long scoring takes.
        `on_writing` hears of each change in the number of replies being written."""
        samples, prompts = range(self._sampling.samples), self._plan.prompts
        groups = [
            [_Unfinished(name, task, sample, prompts[task]) for sample in samples]
            for name, task in tasks
        ]
        for _ in range(self._sampling.turns):
            turns = []
            for group in groups:
                playing = [episode for episode in group if episode.prompt is not None]
                written = self._generator.submit([self._request(each) for each in playing])
                on_writing(len(written))
                for episode, reply in zip(playing, written, strict=True):
                    reply.add_done_callback(lambda _: on_writing(-1))
                    turns.append(self._finish_turn(episode, reply))
            await together(turns)
        return [
            Group(
                task,
                [Episode(task, each.sample, each.turns) for each in group if each.turns],
                [each.fault for each in group if each.fault is not None],
            )
            for (_, task), group in zip(tasks, groups, strict=True)
        ]

    def _request(self, episode: _Unfinished) -> Request:
        assert episode.prompt is not None
        id = f"{episode.name}/{episode.task}/{episode.sample}/{len(episode.turns)}"
        seed, sampling = derive_seed(self._plan.config.run.seed, "sample", id), self._sampling
        return Request(
            id, list(episode.prompt), seed, sampling.max_new_tokens, sampling.temperature
        )

    async def _finish_turn(self, episode: _Unfinished, written: Awaitable[Completion]) -> None:
        completion, prompt, chat = await written, episode.prompt, self._plan.chat
        assert prompt is not None
        episode.prompt = None
        reply = Reply(
            chat.read_reply(prompt, completion.tokens),
            cut_off=completion.finish_reason == "length",
            seed=derive_seed(self._plan.config.run.seed, "score", completion.id),
        )
        try:
            verdict = await self._scorer.score(episode.task, reply)
        except ScorerFault as fault:
            episode.fault = str(fault)
            return
        episode.turns.append(Turn(list(prompt), completion, reply, verdict))
        done = verdict.status == "correct" and self._sampling.stop_when_correct
        if (
            not done
            and verdict.status != "not_judged"
            and len(episode.turns) < self._sampling.turns
        ):
            room = self._plan.setup.context_length - self._sampling.max_new_tokens
            episode.prompt = next_prompt(
                chat, self._plan.prompts[episode.task], episode.turns, room
            )


def next_prompt(chat: ChatFormat, task: Prompt, turns: Sequence[Turn], room: int) -> Prompt | None:
    """The task's prompt and as many of the latest exchanges as fit; None if not even one does."""
    for first in range(len(turns)):
        prompt = task
        for turn in turns[first:]:
            feedback = revision_request(turn.verdict)
            prompt = chat.follow(prompt, turn.reply.text, feedback, turn.completion.tokens)
        if len(prompt) <= room:
            return prompt
    return None
