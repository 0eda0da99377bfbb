"""Has an OpenAI-compatible server write the replies."""

import asyncio
import os
from collections.abc import Mapping, Sequence

import httpx

from rl.config.search import OptimizeConfig
from rl.controller.sampling import Sampling
from rl.controller.writers import Exchange
from rl.errors import RunError, UsageError
from rl.models.chat import Prompt
from rl.scoring.remote.access import without_login
from rl.tasks.protocol import Task, prompt_of
from rl.types import WHOLE, Completion, Request

_ATTEMPTS = 4


class BadRequest(RunError):
    """The server will not take this request, and may take another."""


class ServerWriter:
    """Its prompts and completions have no tokens. A key goes only where the user has sent it: not
    along a redirect, nor through a proxy that could read it."""

    def __init__(self, settings: OptimizeConfig, model: str) -> None:
        assert settings.server is not None
        self._model = model
        self._texts: dict[str, str] = {}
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

    def opening(self, task: Task, sampling: Sampling) -> Prompt:
        return Prompt.of([], prompt_of(task), "", {})

    def revision(self, opening: Prompt, history: Sequence[Exchange], sampling: Sampling) -> Prompt:
        said = [
            {"role": role, "content": text}
            for each in history
            for role, text in (("assistant", each.reply), ("user", each.feedback))
        ]
        return Prompt.of([], [*opening.chat, *said], "", {})

    def submit(
        self, requests: Sequence[Request], prompts: Sequence[Prompt]
    ) -> list[asyncio.Task[Completion]]:
        return [asyncio.create_task(each) for each in map(self._write, requests, prompts)]

    def read(self, prompt: Prompt, completion: Completion) -> str:
        return self._texts.pop(completion.id)

    async def _write(self, request: Request, prompt: Prompt) -> Completion:
        body = {
            "model": self._model,
            "messages": prompt.chat,
            "temperature": request.temperature,
            "max_completion_tokens": request.max_new_tokens,
        }
        # Only where they are set, as OpenAI's own server knows no top_k.
        for name in ("top_p", "top_k"):
            if (value := getattr(request.truncation, name)) != getattr(WHOLE, name):
                body[name] = value
        response = await self._post(body)
        try:
            choice = response.json()["choices"][0]
            self._texts[request.id] = (choice["message"]["content"] or "") + ""
            cut_off = choice.get("finish_reason") == "length"
        except (ValueError, LookupError, TypeError, RecursionError):
            raise RunError(f"{self._name} did not answer with a chat completion.") from None
        return Completion(request.id, [], [], "length" if cut_off else "stop", 0)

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
                raise BadRequest(f"{self._name} {failure}")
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
