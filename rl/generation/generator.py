"""One rank of the Generator: an engine, and the version of the weights that it serves."""

from collections.abc import Sequence

from rl.errors import RunError
from rl.generation.engine import Engine
from rl.models.weights import Weights
from rl.types import Completion, Request

# A call is worth this many tokens, so that its round trip is a small part of it.
STEPS_PER_ADVANCE = 32


class Generator:
    """The caller orders admissions, so all ranks of a replica stay in step without talking."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._version = 0
        self._refusal: str | None = "it has not been given weights yet"
        self._in_flight: set[str] = set()
        self._finished: list[Completion] = []
        self._cache_version: int | None = None

    def advance(self, requests: Sequence[Request], aborts: Sequence[str] = ()) -> list[Completion]:
        """Admit and abort requests, sample for a while, and return what has finished."""
        if self._refusal is not None:
            raise RunError(f"the Generator refuses to sample: {self._refusal}.")
        for request in requests:
            self.engine.submit(request)
            self._in_flight.add(request.id)
        if unwanted := [id for id in aborts if id in self._in_flight]:
            self.engine.abort(unwanted)
            self._in_flight.difference_update(unwanted)
        for _ in range(STEPS_PER_ADVANCE):
            if self._in_flight:
                self._step()
        finished, self._finished = self._finished, []
        return finished

    def weights(self) -> Weights:
        return self.engine.weights()

    def pause(self) -> None:
        """Finish what is in flight, so that no reply is written by two versions."""
        while self._in_flight:
            self._step()
        self.engine.settle()
        self._refusal = self._refusal or "it is being given new weights"

    def resume(self, version: int) -> None:
        self._version, self._refusal = version, None

    def refuse(self, reason: str) -> None:
        self._refusal = reason.rstrip(".")

    def drop_prefix_cache(self) -> None:
        self.engine.drop_prefix_cache()

    def cached_prefix_version(self) -> int | None:
        """Asks the engine, so a drop that did nothing shows."""
        if not self.engine.has_cached_prefixes():
            self._cache_version = None
        return self._cache_version

    def _step(self) -> None:
        if self.cached_prefix_version() is None:
            self._cache_version = self._version
        for done in self.engine.step():
            self._in_flight.remove(done.id)
            self._finished.append(
                Completion(done.id, done.tokens, done.logprobs, done.finish_reason, self._version)
            )
