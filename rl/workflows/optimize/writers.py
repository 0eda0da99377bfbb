"""Where replies come from: the Generator, or an OpenAI-compatible server."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from typing import Protocol

import httpx

from rl.actors.generator_handle import GeneratorHandle
from rl.config.root import Config
from rl.controller.preflight import Plan
from rl.errors import RunError, UsageError
from rl.scoring.remote.access import without_login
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
        asked = chat.encode(prompt)
        revision = chat.follow(asked, *attempt) if attempt else asked
        if len(revision) + settings.max_new_tokens <= self._plan.setup.context_length:
            asked = revision
        self._requests += 1
        request = Request(
            str(self._requests), list(asked), seed, settings.max_new_tokens, settings.temperature
        )
        done = await self._generator.submit([request])[0]
        return Reply(chat.read_reply(asked, done.tokens), done.finish_reason == "length", seed)


class ServerWriter:
    """A key goes only where the user has sent it: not along a redirect, nor through a proxy that
    could read it."""

    def __init__(self, config: Config) -> None:
        settings = config.optimize
        assert settings.server is not None
        self._config = config
        self._url = f"{settings.server.rstrip('/')}/chat/completions"
        self._name = without_login(self._url)
        self._key = _key_for(settings.server, settings.api_key_variable)
        secret = self._key or self._name != self._url
        self._client = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else None,
            timeout=httpx.Timeout(settings.seconds, connect=10),
            follow_redirects=False,
            trust_env=self._url.startswith("https:") or not secret,
        )

    async def aclose(self) -> None:
        await self._client.aclose()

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
        except (ValueError, LookupError, TypeError, RecursionError):
            raise RunError(f"{self._name} did not answer with a chat completion.") from None

    async def _post(self, body: Mapping[str, object]) -> httpx.Response:
        """A busy or unreachable server is tried again; any other refusal is final."""
        for attempt in range(_ATTEMPTS):
            await asyncio.sleep(2**attempt / 2 if attempt else 0)
            try:
                response = await self._client.post(self._url, json=body)
            except (httpx.RequestError, httpx.InvalidURL) as error:
                failure = f"cannot be reached ({type(error).__name__})"
                continue
            if response.is_success:
                return response
            failure = self._refusal(response)
            if response.status_code in (400, 413):
                raise _BadRequest(f"{self._name} {failure}")
            if response.status_code != 429 and not response.is_server_error:
                break
        raise RunError(f"{self._name} {failure}")

    def _refusal(self, response: httpx.Response) -> str:
        text = response.headers.get("Location", "") if response.is_redirect else response.text
        text = text.replace(self._key, "[the key]") if self._key else text
        failure = f"answered {response.status_code}: {text[:200]}"
        if response.is_redirect:
            return f"{failure}. Redirects are not followed; correct optimize.server."
        if response.status_code in (401, 403) and not self._key:
            return f"{failure}\nNo key was sent: set optimize.api_key_variable to its variable."
        return failure


def _key_for(server: str, variable: str | None) -> str:
    if variable is None:
        variable = "OPENAI_API_KEY"
        own = ("https://api.openai.com", os.environ.get("OPENAI_BASE_URL", ""))
        if _origin(server) not in map(_origin, filter(None, own)):
            return ""
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"the key in {variable} is not plain ASCII text.")
    return key


def _origin(url: str) -> tuple[str, str, int | None]:
    """As the client itself reads it, so that the two cannot differ."""
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise UsageError(f"{without_login(url)} is no URL: {error}.") from None
    return parsed.scheme, parsed.host, parsed.port
