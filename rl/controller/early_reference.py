"""The ReferenceModel needs no rewards, so it can work while the replies are being scored."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from rl.actors.reference_model import ReferenceHandle
from rl.loss.batching import lay_out
from rl.models.chat import Prompt
from rl.types import Batch, Completion


class EarlyReference:
    def __init__(self, reference: ReferenceHandle) -> None:
        self._reference = reference
        self._work: asyncio.Task[Batch] | None = None

    def begin(self, replies: Sequence[tuple[Prompt, Completion]]) -> None:
        if self._reference.mesh is not None:
            examples = ((list(prompt), each.tokens, each.logprobs, 0.0) for prompt, each in replies)
            self._work = asyncio.create_task(self._reference.annotate(lay_out(examples)))

    async def annotate(self, batch: Batch) -> Batch:
        """The batch may lack replies that were begun with, such as those left without a verdict."""
        work, self._work = self._work, None
        if work is not None:
            early = await work
            assert early.reference_logprobs is not None
            logprobs, places = early.reference_logprobs.numpy(), dict(_sequences(early))
            found = [logprobs[places[key]] for key, _ in _sequences(batch)]
            joined = np.concatenate([logprobs[:0], *found])
            return replace(batch, reference_logprobs=torch.from_numpy(joined))
        return await self._reference.annotate(batch)

    async def aclose(self) -> None:
        if self._work is not None:
            self._work.cancel()
            await asyncio.gather(self._work, return_exceptions=True)


def _sequences(batch: Batch) -> list[tuple[tuple[bytes, bytes], slice]]:
    """What each sequence holds, and where it lies."""
    tokens, mask = batch.tokens.numpy(), batch.loss_mask.numpy()
    ends = np.cumsum(np.bincount(batch.sequence_ids.numpy())).tolist()
    return [((tokens[at].tobytes(), mask[at].tobytes()), at) for at in map(slice, [0, *ends], ends)]
