"""The controller's handle on the Generator: it orders admissions and keeps the replicas busy."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from torch import Tensor

from rl.runtime.mesh import Mesh, Turn, call_all, together
from rl.runtime.supervision import Supervised, Work, supervised
from rl.types import Completion, Request


class GeneratorHandle:
    def __init__(
        self, mesh: Mesh | Supervised, tp: int, turn: Turn, *, repeatable: bool = False
    ) -> None:
        """`repeatable` is for an engine that answers the same calls with the same bits. New
        processes are then taken through all calls since the last sync, so that a loss changes no
        result. Otherwise they are given only the unfinished requests."""
        self.role, self._tp, self._turn, self._repeatable = supervised(mesh), tp, turn, repeatable
        self._replicas: list[_Replica] = []
        self._restore: Work[object] | None = None
        self.reset()

    @property
    def mesh(self) -> Mesh:
        return self.role.mesh

    def submit(self, requests: Sequence[Request]) -> list[asyncio.Future[Completion]]:
        """Replies to one prompt, kept on one replica so that it reads the prompt once.
        Each future is done as its reply is; cancelling it aborts the request."""
        replica = min(self._replicas, key=lambda replica: len(replica.unanswered))
        return [replica.submit(request) for request in requests]

    async def serve_as_loaded(self) -> None:
        """For a job without a Trainer: sample from the weights in the model's folder."""
        serve = partial(call_all, endpoint="serve_as_loaded")
        await self.role.redo(serve)
        self.weights_changed(restore=serve)

    async def trace(self, tokens: list[int], positions: list[int]) -> Tensor:
        """[1 + layers, positions, width], of the first replica."""
        async with self.drained(), self._turn():
            return (await call_all(self.mesh, "trace", tokens, positions))[0]

    async def forget_prompts(self) -> None:
        """Where results repeat to the bit: a cached prompt changes how the next one is rounded."""
        if self._repeatable:
            await self.role.redo(partial(call_all, endpoint="forget_prompts"))
            self._forget_calls()

    def weights_changed(self, restore: Work[object]) -> None:
        """`restore` gives new processes their weights."""
        self._restore = restore
        self._forget_calls()

    async def restore_weights(self, mesh: Mesh) -> None:
        if self._restore:
            await self._restore(mesh)

    def reset(self) -> None:
        """Drop every request, and take the Generator to have no weights."""
        for replica in self._replicas:
            replica.abandon()
        self._restore = None
        self._replicas = [
            _Replica(self.role, range(first, first + self._tp), self._turn, self._repeatable)
            for first in range(0, self.mesh.size, self._tp)
        ]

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
                replica.admitting = replica.decoding = True
                replica.wake()

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """As `drained`, but the replies in flight stop where they are, and go on afterwards."""
        for replica in self._replicas:
            replica.decoding = False
        async with self.drained():
            yield

    def _forget_calls(self) -> None:
        for replica in self._replicas:
            replica.calls.clear()


class _Replica:
    def __init__(self, role: Supervised, ranks: range, turn: Turn, repeatable: bool) -> None:
        self._role, self._ranks, self._turn, self._repeatable = role, ranks, turn, repeatable
        self._mesh = role.mesh
        """The processes that know of the requests in flight."""
        self.calls: list[tuple[list[Request], list[str]]] = []
        """Since the last sync, where they are repeatable."""
        self.unanswered: dict[str, asyncio.Future[Completion]] = {}
        self.admitting = self.decoding = True
        self.idle = asyncio.Event()
        self.idle.set()
        self._waiting: list[Request] = []
        self._aborts: list[str] = []
        self._in_flight: dict[str, Request] = {}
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

    def abandon(self) -> None:
        for work in (self._pump, *self.unanswered.values()):
            if work:
                work.cancel()

    def _has_work(self) -> bool:
        return self.decoding and bool(self._in_flight or (self._waiting and self.admitting))

    def _forget(self, id: str, future: asyncio.Future[Completion]) -> None:
        del self.unanswered[id]
        if future.cancelled():
            self._waiting = [request for request in self._waiting if request.id != id]
            if id in self._in_flight:
                self._aborts.append(id)

    async def _run(self) -> None:
        try:
            while self._has_work():
                await self._role.redo(self._advance)
        except Exception as error:  # Whoever waits for a reply is the one to tell.
            self._waiting, self._aborts, self._in_flight = [], [], {}
            for future in self.unanswered.values():
                if not future.done():
                    future.set_exception(error)
                    future.exception()  # One report of it is enough.
        finally:
            self.idle.set()

    async def _advance(self, mesh: Mesh) -> None:
        async with self._turn():
            if mesh is not self._mesh:
                await self._catch_up(mesh)
                return
            requests = self._waiting if self.admitting else []
            self._waiting = self._waiting[len(requests) :]
            aborts, self._aborts = self._aborts, []
            self._in_flight |= {request.id: request for request in requests}
            for id in aborts:
                self._in_flight.pop(id, None)
            if self._repeatable:
                self.calls.append((requests, aborts))
            await self._call(mesh, requests, aborts)

    async def _catch_up(self, mesh: Mesh) -> None:
        unfinished: list[Request] = list(self._in_flight.values())
        for requests, aborts in self.calls if self._repeatable else [(unfinished, [])]:
            await self._call(mesh, requests, aborts)
        self._mesh = mesh

    async def _call(self, mesh: Mesh, requests: list[Request], aborts: list[str]) -> None:
        calls = (mesh.call(rank, "advance", requests, aborts) for rank in self._ranks)
        finished, *_ = await together(calls)
        for completion in finished:
            future = self.unanswered.get(completion.id)
            if self._in_flight.pop(completion.id, None) and future and not future.done():
                future.set_result(completion)
