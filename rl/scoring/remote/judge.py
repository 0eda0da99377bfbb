"""A `kernelsmith serve` elsewhere, in the place of a run's own Judge."""

import contextlib
import json
import logging
import os
import queue
import sys
import threading
import time
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.protocol import State
from websockets.sync.client import ClientConnection, connect

from rl.config.root import Config
from rl.errors import KernelsmithError, RunError, ScorerFault, UsageError
from rl.problem import Problem
from rl.scoring.remote.access import (
    TOKEN_VARIABLE,
    require_private_way,
    require_valid_token,
    without_login,
)
from rl.scoring.remote.messages import MAX_CODE_BYTES, Refusal
from rl.scoring.remote.terms import digest, disagreements, terms
from rl.types import Reply, Verdict

_START_SECONDS = 20.0
_PAUSE_SECONDS = 0.5
# The library would print a traceback for each connection that a dead link ends.
_SILENT = logging.Logger(__name__, logging.CRITICAL)


class RemoteJudge:
    """Thread-safe. A request is sent again until the server answers, or `cluster.patience` ends."""

    def __init__(self, config: Config) -> None:
        assert config.hosts.scorer_server
        self._url = f"ws{config.hosts.scorer_server.rstrip('/')[len('http') :]}/ws"
        self._name = f"hosts.scorer_server ({without_login(config.hosts.scorer_server)})"
        self._token = os.environ.get(TOKEN_VARIABLE)
        require_valid_token(self._token)
        if self._token:
            require_private_way(config.hosts.scorer_server, config.cluster.trusted_network)
        self._terms = terms(config.scorer, config.reward, timed=config.scorer.device != "cpu")
        self._patience = config.cluster.patience
        self._idle: queue.SimpleQueue[ClientConnection] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._warned = False
        offered = self._ask("terms", {}, min(self._patience, _START_SECONDS))
        self.workers: int = offered["workers"]

    def judge(self, problem: Problem, reply: Reply) -> Verdict:
        if len(reply.text.encode(errors="surrogatepass")) > MAX_CODE_BYTES:
            raise ScorerFault(f"the reply is longer than the server's {MAX_CODE_BYTES} bytes")
        fields = {"code": reply.text, "cut_off": reply.cut_off, "seed": reply.seed}
        return Verdict(**self._about(problem, "score", fields))

    def check(self, problem: Problem) -> list[str]:
        return self._about(problem, "check", {})["reasons"]

    def compile_ahead(self, problems: Sequence[Problem]) -> None:
        """A server compiles for itself."""

    def close(self) -> None:
        self._closed.set()
        while connection := self._take_idle():
            connection.close()

    def _about(self, problem: Problem, kind: str, fields: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._ask(kind, {"problem": digest(problem), **fields}, self._patience)
        except Refusal as refusal:
            if refusal.code == "EXECUTION_ERROR":
                raise ScorerFault(str(refusal)) from None
            raise UsageError(
                f'{self._name} refuses "{problem.id}": {refusal}. Start it with this run\'s '
                "--config."
            ) from None

    def _ask(self, kind: str, data: dict[str, Any], patience: float) -> dict[str, Any]:
        until = None
        while True:
            try:
                answer = self._ask_once(kind, data)
                self._warned = False
                return answer
            except (OSError, WebSocketException, Refusal) as error:
                if isinstance(error, Refusal) and error.code != "CAPACITY_REACHED":
                    raise
                until = until or time.monotonic() + patience
                # Not a ScorerFault, which would leave out every episode and go on.
                if time.monotonic() > until or self._closed.wait(_PAUSE_SECONDS):
                    raise RunError(
                        f"{self._name} has not answered for {patience:g} seconds: {error}."
                    ) from None
                if not self._warned:
                    self._warned = True
                    print(f"warning: waiting for {self._name}: {error}", file=sys.stderr)

    def _ask_once(self, kind: str, data: dict[str, Any]) -> dict[str, Any]:
        connection = self._take_idle() or self._connect()
        try:
            return _exchange(connection, kind, data)
        finally:
            if connection.state is State.OPEN:
                self._idle.put(connection)

    def _connect(self) -> ClientConnection:
        """The terms are compared each time, as the server may have been started anew."""
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        try:
            # Its pings find a dead link, so that a wait for a verdict needs no limit of its own.
            connection = connect(
                self._url,
                additional_headers=headers,
                proxy=None,
                max_size=None,
                close_timeout=1,
                logger=_SILENT,
            ).__enter__()
        except InvalidStatus as error:
            if error.response.status_code == HTTPStatus.UNAUTHORIZED:
                raise UsageError(f"{self._name} needs its token in {TOKEN_VARIABLE}.") from None
            if error.response.status_code == HTTPStatus.FORBIDDEN:
                raise UsageError(
                    f"{self._name} refuses this user. Give both sides a {TOKEN_VARIABLE}."
                ) from None
            raise
        try:
            if found := disagreements(self._terms, _exchange(connection, "terms", {})):
                raise UsageError(f"{self._name} judges otherwise: {'; '.join(found)}.")
        except (Refusal, ValueError, KeyError, TypeError, RecursionError):
            connection.close()
            raise UsageError(f"{self._name} is not this version's `kernelsmith serve`.") from None
        except KernelsmithError:
            connection.close()
            raise
        return connection

    def _take_idle(self) -> ClientConnection | None:
        with contextlib.suppress(queue.Empty):
            while (connection := self._idle.get_nowait()).state is not State.OPEN:
                pass
            return connection
        return None


def _exchange(connection: ClientConnection, kind: str, data: dict[str, Any]) -> dict[str, Any]:
    connection.send(json.dumps({"type": kind, "data": data}))
    answer = json.loads(connection.recv())
    if answer["type"] == "error":
        raise Refusal(answer["data"]["code"], answer["data"]["message"])
    return answer["data"]
