"""Lets many sessions share one Judge, with a bound on how much work may wait for it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

from rl.errors import KernelsmithError
from rl.problem import Problem
from rl.scoring.remote.messages import Refusal
from rl.scoring.remote.terms import digest
from rl.types import Reply, Verdict

if TYPE_CHECKING:
    from rl.scoring.judge import Judge

Result = TypeVar("Result")


class JudgingQueue:
    def __init__(self, judge: "Judge", max_waiting: int) -> None:
        self._judge = judge
        self._max_waiting = max_waiting
        self._threads = ThreadPoolExecutor(judge.workers, thread_name_prefix="judge")
        self._free_workers = asyncio.Semaphore(judge.workers)
        self._reasons: dict[str, list[str]] = {}
        self.workers = judge.workers
        self.waiting = 0

    async def judge(self, problem: Problem, reply: Reply) -> Verdict:
        return await self._run(lambda: self._judge.judge(problem, reply))

    async def reasons_unfit(self, problem: Problem) -> list[str]:
        # Remembered here too, so that a reset never waits behind other clients' kernels.
        if (key := digest(problem)) not in self._reasons:
            self._reasons[key] = await self._run(lambda: self._judge.check(problem))
        return self._reasons[key]

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _run(self, work: Callable[[], Result]) -> Result:
        if self._free_workers.locked() and self.waiting >= self._max_waiting:
            message = f"every worker is busy and {self.waiting} requests wait; try again shortly"
            raise Refusal("CAPACITY_REACHED", message)
        self.waiting += 1
        try:
            await self._free_workers.acquire()
        finally:
            self.waiting -= 1
        running = asyncio.get_running_loop().run_in_executor(self._threads, work)
        # A thread cannot be stopped, so it keeps its place even after its client has left.
        running.add_done_callback(lambda _: self._free_workers.release())
        try:
            return await asyncio.shield(running)
        except KernelsmithError as error:
            raise Refusal("EXECUTION_ERROR", str(error)) from error
