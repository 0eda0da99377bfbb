"""The controller's view of a role: ranks that answer calls."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVar

Result = TypeVar("Result")
# Entered around work on a GPU that the Scorer might be timing on.
Turn = Callable[[], AbstractAsyncContextManager[Any]]


class Mesh(Protocol):
    size: int

    async def call(self, rank: int, endpoint: str, *arguments: Any) -> Any:
        """Raises ActorLost if the rank dies or does not answer, and another KernelsmithError
        with the cause if it fails."""


class Processes(Mesh, Protocol):
    """One start of a role."""

    async def check(self) -> None:
        """Raises ActorLost if a rank is dead or out of reach. Does not wait for a busy one."""

    async def stop(self) -> None:
        """Ends every rank, whatever it is doing. May be called again."""


async def call_all(mesh: Mesh, endpoint: str, *arguments: Any) -> list[Any]:
    return await together(mesh.call(rank, endpoint, *arguments) for rank in range(mesh.size))


async def together(work: Iterable[Awaitable[Result]]) -> list[Result]:
    """The first failure is raised at once, as the rest may be waiting for the one that failed."""
    running = [asyncio.ensure_future(item) for item in work]
    try:
        return await asyncio.gather(*running)
    finally:
        for item in running:
            item.cancel()
