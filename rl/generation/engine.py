"""What the Generator needs of an inference engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from rl.models.weights import Weights
from rl.types import FinishReason, Request


@dataclass(frozen=True)
class Sampled:
    """A request that has finished."""

    id: str
    tokens: list[int]
    logprobs: list[float]
    finish_reason: FinishReason


class Engine(Protocol):
    """One rank. All ranks of a replica must get the same calls in the same order."""

    model: Any
    """Laid out as transformers' models are, with `model.embed_tokens` and `model.layers`."""

    def submit(self, request: Request) -> None: ...

    def step(self) -> list[Sampled]:
        """One more token for each running request."""

    def abort(self, ids: Sequence[str]) -> None: ...

    def lengths(self) -> dict[str, int]:
        """How many tokens each request that has begun has drawn, with those of queued work."""

    def settle(self) -> None:
        """Return once the device has done all the work that was queued on it."""

    def weights(self) -> Weights:
        """Views of the parameters that the engine computes with."""

    def drop_prefix_cache(self) -> None:
        """Only requests that have drawn a token may go on using what was computed so far."""

    def has_cached_prefixes(self) -> bool:
        """Whether a new request could reuse anything."""
