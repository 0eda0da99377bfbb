"""The network side: a WebSocket at /ws for each session, and two pages of JSON."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Any

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response

from rl.errors import UsageError
from rl.runtime.same_user import own_loopback_peer
from rl.scoring.remote import messages
from rl.scoring.remote.access import carries_token, require_safe_binding
from rl.serving.judging_queue import JudgingQueue
from rl.serving.session import Environment, Session

LISTING_VERSION = 1
_CLOSE_SECONDS = 2


class Server:
    def __init__(
        self, environment: Environment, queue: JudgingQueue, token: str | None, max_sessions: int
    ) -> None:
        self._environment = environment
        self._queue = queue
        self._token = token
        self._max_sessions = max_sessions
        self._sessions = 0

    @asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[int]:
        """Serves until the block ends. It gives the port, which the system picks for port 0."""
        require_safe_binding(host, self._token)
        try:
            server = await serve(
                self._converse,
                host,
                port,
                process_request=self._route,
                # Any web page may open a WebSocket to localhost. Only browsers send an Origin.
                origins=[None],
                max_size=messages.MAX_MESSAGE_BYTES,
                max_queue=1,
                close_timeout=_CLOSE_SECONDS,
                # A client that blocks its event loop while its model generates answers no pings.
                ping_timeout=None,
            )
        except (OSError, UnicodeError) as error:
            raise UsageError(f"cannot listen on {host}, port {port}: {error}.") from error
        async with server:
            yield next(iter(server.sockets)).getsockname()[1]

    def _route(self, connection: ServerConnection, request: Request) -> Response | None:
        path = request.path.partition("?")[0]
        if path == "/health":
            return _json_page(connection, {"status": "healthy"})
        if self._token is None and not own_loopback_peer(
            connection.transport.get_extra_info("socket")
        ):
            reason = "This server has no token, so it serves only the user who started it.\n"
            return connection.respond(HTTPStatus.FORBIDDEN, reason)
        if not self._is_authorized(request):
            refusal = connection.respond(HTTPStatus.UNAUTHORIZED, "This server needs its token.\n")
            refusal.headers["WWW-Authenticate"] = 'Basic realm="kernelsmith"'
            return refusal
        if path == "/problems":
            return _json_page(connection, self._listing())
        if path != "/ws":
            return connection.respond(HTTPStatus.NOT_FOUND, "Try /ws, /problems or /health.\n")
        return None

    def _is_authorized(self, request: Request) -> bool:
        offers = request.headers.get_all("Authorization")
        return self._token is None or any(carries_token(each, self._token) for each in offers)

    def _listing(self) -> dict[str, Any]:
        problems = [
            {key: getattr(problem, key) for key in ("id", "suite", "level", "mode", "dtype")}
            for problem in self._environment.problems.values()
        ]
        return {"version": LISTING_VERSION, "problems": problems}

    async def _converse(self, connection: ServerConnection) -> None:
        if self._sessions >= self._max_sessions:
            reason = f"the server already has its {self._max_sessions} sessions"
            await connection.close(CloseCode.TRY_AGAIN_LATER, reason)
            return
        self._sessions += 1
        answering = asyncio.create_task(self._answer_all(connection))
        closed = asyncio.create_task(connection.wait_closed())
        try:
            # A client that leaves gives up its place in the queue at once.
            await asyncio.wait([answering, closed], return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                answering.result()
        finally:
            answering.cancel()
            closed.cancel()
            self._sessions -= 1

    async def _answer_all(self, connection: ServerConnection) -> None:
        session = Session(self._environment, self._queue)
        with suppress(ConnectionClosed):
            while (answer := await _answer(session, await connection.recv())) is not None:
                await connection.send(answer)


async def _answer(session: Session, message: str | bytes) -> str | None:
    """None once the client has said goodbye."""
    try:
        match messages.parse_request(message):
            case messages.Reset() as reset:
                return messages.response("observation", await session.reset(reset))
            case messages.Step() as step:
                return messages.response("observation", await session.step(step))
            case messages.State():
                return messages.response("state", session.state())
            case messages.Terms():
                return messages.response("terms", session.terms())
            case messages.Check() as check:
                return messages.response("check", await session.check(check))
            case messages.Score() as score:
                return messages.response("verdict", await session.score(score))
            case messages.Close():
                return None
    except messages.Refusal as refusal:
        return messages.error_response(refusal)


def _json_page(connection: ServerConnection, content: dict[str, Any]) -> Response:
    page = connection.respond(HTTPStatus.OK, json.dumps(content) + "\n")
    del page.headers["Content-Type"]
    page.headers["Content-Type"] = "application/json"
    return page
