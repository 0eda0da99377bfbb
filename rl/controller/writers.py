"""Who writes the replies of an episode."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from rl.actors.generator_handle import GeneratorHandle
from rl.controller.sampling import Sampling
from rl.models.chat import ChatFormat, Prompt
from rl.tasks.protocol import Task, prompt_of
from rl.types import Completion, Request


class Exchange(NamedTuple):
    """An earlier turn, as later ones are shown it."""

    reply: str
    feedback: str
    tokens: Sequence[int]
    """Of the reply, as it was written."""


class Writer(Protocol):
    def opening(self, task: Task, sampling: Sampling) -> Prompt: ...

    def revision(
        self, opening: Prompt, history: Sequence[Exchange], sampling: Sampling
    ) -> Prompt | None:
        """With as many of the latest exchanges as fit; None if not even one does."""

    def submit(
        self, requests: Sequence[Request], prompts: Sequence[Prompt]
    ) -> Sequence[asyncio.Future[Completion]]: ...

    def read(self, prompt: Prompt, completion: Completion) -> str: ...


class GeneratorWriter:
    """The job's own model."""

    def __init__(self, generator: GeneratorHandle, chat: ChatFormat, context_length: int) -> None:
        self._generator, self._chat, self._context = generator, chat, context_length

    def opening(self, task: Task, sampling: Sampling) -> Prompt:
        prompt = self._chat.encode(prompt_of(task))
        sampling.require_room(task.id, len(prompt), self._context)
        return prompt

    def revision(
        self, opening: Prompt, history: Sequence[Exchange], sampling: Sampling
    ) -> Prompt | None:
        for first in range(len(history)):
            prompt = opening
            for exchange in history[first:]:
                prompt = self._chat.follow(prompt, *exchange)
            if len(prompt) + sampling.max_new_tokens <= self._context:
                return prompt
        return None

    def submit(
        self, requests: Sequence[Request], prompts: Sequence[Prompt]
    ) -> Sequence[asyncio.Future[Completion]]:
        return self._generator.submit(requests)

    def read(self, prompt: Prompt, completion: Completion) -> str:
        return self._chat.read_reply(prompt, completion.tokens)
