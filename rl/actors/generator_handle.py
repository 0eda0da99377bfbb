"""The controller's handle on the Generator: it orders admissions and keeps the replicas busy."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from torch import Tensor

from rl.actors.mesh import Mesh, Turn, call_all, together
from rl.types import Completion, Request


class GeneratorHandle:
    def __init__(self, mesh: Mesh, tp: int, turn: Turn) -> None:
        self.mesh, self._turn = mesh, turn
        firsts = range(0, mesh.size, tp)
        self._replicas = [_Replica(mesh, range(first, first + tp), turn) for first in firsts]

    def submit(self, requests: Sequence[Request]) -> list[asyncio.Future[Completion]]:
        """Replies to one prompt, kept on one replica so that it reads the prompt once.
        Each future is done as its reply is; cancelling it aborts the request."""
        replica = min(self._replicas, key=lambda replica: len(replica.unanswered))
        return [replica.submit(request) for request in requests]

    async def serve_as_loaded(self) -> None:
        """For a job without a Trainer: sample from the weights in the model's folder."""
        await call_all(self.mesh, "serve_as_loaded")

    async def trace(self, tokens: list[int], positions: list[int]) -> Tensor:
        """[1 + layers, positions, width], of the first replica."""
        async with self.drained(), self._turn():
            return (await call_all(self.mesh, "trace", tokens, positions))[0]

    @asynccontextmanager
    async def drained(self) -> AsyncIterator[None]:
        """Finish the replies in flight, and keep new ones waiting until the block ends."""
        for replica in self._replicas:
            replica.admitting = False
        try:
            await together(replica.idle.wait() for replica in self._replicas)
            yield
        finally:
            for replica in self._replicas:
                replica.admitting = True
                replica.wake()


class _Replica:
    def __init__(self, mesh: Mesh, ranks: range, turn: Turn) -> None:
        self._mesh, self._ranks, self._turn = mesh, ranks, turn
        self.unanswered: dict[str, asyncio.Future[Completion]] = {}
        self.admitting = True
        self.idle = asyncio.Event()
        self.idle.set()
        self._waiting: list[Request] = []
        self._aborts: list[str] = []
        self._in_flight: set[str] = set()
        self._pump: asyncio.Task[None] | None = None

    def submit(self, request: Request) -> asyncio.Future[Completion]:
        if request.id in self.unanswered:
            raise ValueError(f'a request with the id "{request.id}" is already in flight')
        future = self.unanswered[request.id] = asyncio.get_running_loop().create_future()
        future.add_done_callback(partial(self._forget, request.id))
        self._waiting.append(request)
        self.wake()
        return future

    def wake(self) -> None:
        if self.idle.is_set() and self._has_work():
            self.idle.clear()
            self._pump = asyncio.create_task(self._run())

    def _has_work(self) -> bool:
        return bool(self._in_flight or (self._waiting and self.admitting))

    def _forget(self, id: str, future: asyncio.Future[Completion]) -> None:
        del self.unanswered[id]
        if future.cancelled():
            self._waiting = [request for request in self._waiting if request.id != id]
            if id in self._in_flight:
                self._aborts.append(id)

    async def _run(self) -> None:
        try:
            while self._has_work():
                async with self._turn():
                    await self._advance()
        except Exception as error:  # Whoever waits for a reply is the one to tell.
            self._waiting, self._aborts, self._in_flight = [], [], set()
            for future in self.unanswered.values():
                if not future.done():
                    future.set_exception(error)
                    future.exception()  # One report of it is enough.
        finally:
            self.idle.set()

    async def _advance(self) -> None:
        requests = self._waiting if self.admitting else []
        self._waiting = self._waiting[len(requests) :]
        aborts, self._aborts = self._aborts, []
        self._in_flight |= {request.id for request in requests}
        self._in_flight -= set(aborts)
        calls = (self._mesh.call(rank, "advance", requests, aborts) for rank in self._ranks)
        finished, *_ = await together(calls)
        for completion in finished:
            self._in_flight.discard(completion.id)
            future = self.unanswered.get(completion.id)
            if future is not None and not future.done():
                future.set_result(completion)
