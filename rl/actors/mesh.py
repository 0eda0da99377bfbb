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
        """Raises a KernelsmithError with the cause if the rank fails, dies or does not answer."""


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
