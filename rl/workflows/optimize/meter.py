"""Counts the tokens that a writer reads and writes, and keeps them under a cap."""

import asyncio
from collections.abc import Callable, Sequence

from rl.controller.writers import Writer
from rl.models.chat import Prompt
from rl.types import Completion, Request
from rl.workflows.optimize.journal import Spent
from rl.workflows.optimize.writers import Answer

_BYTES_A_TOKEN = 3


class OutOfTokens(Exception):
    """This request might pass the cap."""


class Meter:
    """A writer itself. A request waits until the cap has room for it and for all those under way
    at their longest, so that the cap is never passed."""

    def __init__(
        self,
        writer: Writer,
        spent: Spent,
        cap: int | None = None,
        on_reply: Callable[[], None] = lambda: None,
    ) -> None:
        self._writer, self._spent, self._cap, self._on_reply = writer, spent, cap, on_reply
        self._reserved, self._freed, self._stopped = 0, asyncio.Event(), False
        self.unanswered: dict[asyncio.Task[Completion], float] = {}
        """With the time of each request."""
        self.opening, self.revision, self.read = writer.opening, writer.revision, writer.read

    def submit(
        self, requests: Sequence[Request], prompts: Sequence[Prompt]
    ) -> list[asyncio.Task[Completion]]:
        tasks = [asyncio.create_task(each) for each in map(self._write, requests, prompts)]
        for task in tasks:
            self.unanswered[task] = task.get_loop().time()
            task.add_done_callback(self.unanswered.pop)
            if self._stopped:
                task.cancel()
        return tasks

    def stop(self) -> None:
        """Cancels the requests that have no reply yet, and all later ones."""
        self._stopped = True
        for task in self.unanswered:
            task.cancel()

    async def _write(self, request: Request, prompt: Prompt) -> Completion:
        # A server's tokens are not known beforehand, but none is shorter than a byte.
        size = len(prompt) or len(repr(prompt.chat).encode())
        longest, spent = size + request.max_new_tokens, self._spent
        while self._cap and spent.tokens + self._reserved + longest > self._cap:
            if spent.tokens + longest > self._cap:
                raise OutOfTokens
            self._freed.clear()
            await self._freed.wait()
        self._reserved += longest
        spent.requests += 1
        try:
            completion = await self._writer.submit([request], [prompt])[0]
        finally:
            self._reserved -= longest
            self._freed.set()
        read, written = size, len(completion.tokens)
        if isinstance(completion, Answer):
            guess = min(len(completion.text) // _BYTES_A_TOKEN, request.max_new_tokens)
            read, written = completion.usage or (size // _BYTES_A_TOKEN, guess)
            spent.estimated += completion.usage is None
        spent.tokens_read += read
        spent.tokens_written += written
        spent.replies += 1
        self._on_reply()
        return completion
