"""The Scorers of several hosts, which answer as one."""

import zlib
from typing import Any

from rl.runtime.mesh import Processes, call_all
from rl.tasks.kernels import id_of


class ScorerPool:
    size = 1

    def __init__(self, scorers: Processes) -> None:
        self._scorers = scorers

    async def call(self, rank: int, endpoint: str, *arguments: Any) -> Any:
        if endpoint == "score":
            # Equal replies meet on one host, which judges them once, so that they are paid alike.
            subject, reply = arguments
            key = zlib.crc32(f"{id_of(subject)}\0{reply.text}".encode(errors="replace"))
            return await self._scorers.call(key % self._scorers.size, endpoint, *arguments)
        answers = await call_all(self._scorers, endpoint, *arguments)
        if endpoint == "start":
            return sum(answers)
        if endpoint == "unfit":
            return {id: reasons for answer in answers for id, reasons in answer.items()}
        return answers[0]

    async def check(self) -> None:
        await self._scorers.check()

    async def stop(self) -> None:
        await self._scorers.stop()
