"""Where replies come from: the Generator, or an OpenAI-compatible server."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from typing import Protocol

import httpx

from rl.actors.generator_handle import GeneratorHandle
from rl.config.root import Config
from rl.errors import RunError
from rl.preflight import Plan
from rl.types import Message, Reply, Request

_ATTEMPTS = 4


class _BadRequest(RunError):
    """The server will not take this request, and may take another."""


class Writer(Protocol):
    async def write(
        self, prompt: Sequence[Message], attempt: tuple[str, str] | None, seed: int
    ) -> Reply:
        """`attempt` is an earlier reply and the feedback on it, to be revised."""


class LocalWriter:
    def __init__(self, plan: Plan, generator: GeneratorHandle) -> None:
        self._plan, self._generator = plan, generator
        self._requests = 0

    async def write(
        self, prompt: Sequence[Message], attempt: tuple[str, str] | None, seed: int
    ) -> Reply:
        chat, settings = self._plan.chat, self._plan.config.generator
        tokens = chat.encode(prompt)
        history = chat.exchange(chat.encode_reply(attempt[0]), attempt[1]) if attempt else []
        if len(tokens + history) + settings.max_new_tokens <= self._plan.setup.context_length:
            tokens += history
        self._requests += 1
        request = Request(
            str(self._requests), tokens, seed, settings.max_new_tokens, settings.temperature
        )
        done = await self._generator.submit([request])[0]
        return Reply(chat.decode(done.tokens), done.finish_reason == "length", seed)


class ServerWriter:
    def __init__(self, config: Config, client: httpx.AsyncClient) -> None:
        assert config.optimize.server is not None
        self._config, self._client = config, client
        self._url = f"{config.optimize.server.rstrip('/')}/chat/completions"
        key = os.environ.get(config.optimize.api_key_variable, "").strip()
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}

    async def write(
        self, prompt: Sequence[Message], attempt: tuple[str, str] | None, seed: int
    ) -> Reply:
        messages = list(prompt)
        if attempt:
            messages += [
                {"role": "assistant", "content": attempt[0]},
                {"role": "user", "content": attempt[1]},
            ]
        settings = self._config.generator
        body = {
            "model": self._config.model.name,
            "messages": messages,
            "temperature": settings.temperature,
            "max_completion_tokens": settings.max_new_tokens,
        }
        try:
            response = await self._post(body)
        except _BadRequest:
            if attempt is None:
                raise
            return await self.write(prompt, None, seed)  # The history may not fit its context.
        try:
            choice = response.json()["choices"][0]
            text = choice["message"]["content"] or ""
            return Reply(text + "", choice.get("finish_reason") == "length", seed)
        except (ValueError, LookupError, TypeError):
            raise RunError(f"{self._url} did not answer with a chat completion.") from None

    async def _post(self, body: Mapping[str, object]) -> httpx.Response:
        """A busy or unreachable server is tried again; any other refusal is final."""
        for attempt in range(_ATTEMPTS):
            await asyncio.sleep(2**attempt / 2 if attempt else 0)
            try:
                response = await self._client.post(self._url, json=body, headers=self._headers)
            except (httpx.RequestError, httpx.InvalidURL) as error:
                failure = f"cannot be reached ({type(error).__name__})"
                continue
            if response.is_success:
                return response
            failure = f"answered {response.status_code}: {response.text[:200]}"
            if response.status_code in (400, 413):
                raise _BadRequest(f"{self._url} {failure}")
            if response.status_code != 429 and not response.is_server_error:
                break
        raise RunError(f"{self._url} {failure}")
