"""Has an OpenAI-compatible server write the replies, in place of the Generator."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from rl.actors.group import start_actor_group
from rl.actors.scorer import ScorerHandle
from rl.config.root import Config
from rl.controller.preflight import check_machine, choose_placement, prepare
from rl.controller.sampling import Sampling
from rl.controller.writers import Exchange, GeneratorWriter, Writer
from rl.errors import RunError, UsageError
from rl.models.chat import Prompt
from rl.scoring.remote.access import require_private_way, without_login
from rl.tasks.loading import Section
from rl.tasks.protocol import Task, prompt_of
from rl.types import WHOLE, Completion, FinishReason, Request

_HEADERS = {"host", "accept", "accept-encoding", "content-length", "content-type", "user-agent"}


class Unanswered(RunError):
    """The same request may succeed later."""


class Busy(Unanswered):
    """The server asks for patience."""


class BadRequest(RunError):
    """The server will not take this request, and may take another."""


@dataclass(frozen=True)
class Answer(Completion):
    text: str = ""
    usage: tuple[int, int] | None = None
    """The tokens that the server says it read and wrote."""


class ServerWriter:
    """For the server that `section` names. Its prompts and completions have no tokens. A key
    goes only where the user has sent it: along no redirect, through no proxy that could read it."""

    def __init__(
        self, config: Config, section: str, seconds: float, *, retries: int, at_once: int
    ) -> None:
        import openai  # It is slow to import, and most jobs have no use for it.

        settings = getattr(config, section)
        server, self._section, self._model = settings.server, section, config.model.name
        self._name = f"{without_login(server).rstrip('/')}/chat/completions"
        self._key = _key_for(server, settings.api_key_variable)
        secret = bool(self._key) or without_login(server) != server
        if secret:
            trusted = config.cluster.trusted_network
            require_private_way(server, trusted, f"the key of {section}.server")
        allowed = _HEADERS | {"authorization"} if secret else _HEADERS

        async def screen(request: Any) -> None:
            # The client adds what it finds in OPENAI_* variables, whichever server it talks to.
            for name in set(request.headers) - allowed:
                del request.headers[name]

        self._places = asyncio.Semaphore(at_once)
        self._client = openai.AsyncOpenAI(
            base_url=server,
            api_key=self._key or "none",
            default_headers={"Authorization": f"Bearer {self._key or 'none'}"},
            timeout=openai.Timeout(seconds, connect=10),
            max_retries=retries,
            http_client=openai.DefaultAsyncHttpxClient(
                follow_redirects=False,
                trust_env=_origin(server)[0] == "https" or not secret,
                event_hooks={"request": [screen]},
            ),
        )

    async def aclose(self) -> None:
        await self._client.close()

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
        assert isinstance(completion, Answer)
        return completion.text

    async def _write(self, request: Request, prompt: Prompt) -> Completion:
        import openai

        # Only where they are set, as OpenAI's own server knows no top_k.
        truncation = {k: v for k, v in vars(request.truncation).items() if v != getattr(WHOLE, k)}
        try:
            async with self._places:
                answer = await self._client.chat.completions.create(
                    model=self._model,
                    messages=prompt.chat,  # type: ignore[arg-type]
                    temperature=request.temperature,
                    max_completion_tokens=request.max_new_tokens,
                    extra_body=truncation,
                )
            choice = answer.choices[0]
            text = (choice.message.content or "") + ""
            finish: FinishReason = "length" if choice.finish_reason == "length" else "stop"
        except openai.APIStatusError as error:
            raise self._refusal(error.response) from None
        except openai.APIConnectionError as error:
            cause = type(error.__cause__ or error).__name__
            raise Unanswered(f"{self._name} cannot be reached ({cause})") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise Unanswered(f"{self._name} did not answer with a chat completion.") from None
        read, written = (getattr(answer.usage, f"{x}_tokens", 0) for x in ("prompt", "completion"))
        stated = type(read) is type(written) is int and 0 < read < 1e9 and 0 <= written < 1e9
        return Answer(request.id, [], [], finish, 0, (), text, (read, written) if stated else None)

    def _refusal(self, response: Any) -> RunError:
        status = response.status_code
        text = response.headers.get("Location", "") if response.is_redirect else response.text
        text = text.replace(self._key, "[the key]") if self._key else text
        failure = f"{self._name} answered {status}: {text[:200]}"
        if response.is_redirect:
            failure += f". Redirects are not followed; correct {self._section}.server."
        elif status in (401, 403) and not self._key:
            failure += f"\nNo key was sent: set {self._section}.api_key_variable to its variable."
        kinds = {400: BadRequest, 413: BadRequest, 408: Unanswered, 409: Unanswered, 429: Busy}
        return kinds.get(status, Unanswered if status >= 500 else RunError)(failure)


@contextlib.asynccontextmanager
async def writer_and_scorer(
    config: Config,
    server: ServerWriter | None,
    tasks: Mapping[str, Task],
    sampling: Sampling,
    logs: Path,
    section: Section = "tasks",
) -> AsyncIterator[tuple[Writer, ScorerHandle]]:
    """Starts a Scorer, and a Generator unless there is a `server`."""
    if server:
        check_machine(placement := choose_placement(config, ["scorer"]))
        async with start_actor_group(config, None, placement, logs, section=section) as roles:
            yield server, roles.scorer
        return
    plan = prepare(config, ("generator", "scorer"), tasks=tasks, sampling=sampling)
    async with start_actor_group(
        config, plan.setup, plan.placement, logs, section=section
    ) as roles:
        await roles.generator.serve_as_loaded()
        yield GeneratorWriter(roles.generator, plan.chat, plan.setup.context_length), roles.scorer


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
