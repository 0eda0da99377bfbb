"""One rank of the Generator: an engine, and the version of the weights that it serves."""

from collections.abc import Sequence

from rl.errors import RunError
from rl.generation.engine import Engine, Sampled
from rl.models.weights import Weights
from rl.types import Completion, Request

# A call is worth this many tokens, so that its round trip is a small part of it.
STEPS_PER_ADVANCE = 32


class Generator:
    """The caller orders admissions, so all ranks of a replica stay in step without talking."""

    def __init__(self, engine: Engine, in_flight_updates: bool = False) -> None:
        self.engine, self.in_flight_updates = engine, in_flight_updates
        self._version = 0
        self._refusal: str | None = "it has not been given weights yet"
        self._in_flight: dict[str, list[int]] = {}
        """For each reply, the version of each token that it had at the last pause."""
        self._finished: list[Completion] = []
        self._cache_version: int | None = None

    def advance(self, requests: Sequence[Request], aborts: Sequence[str] = ()) -> list[Completion]:
        """Admit and abort requests, sample for a while, and return what has finished."""
        if self._refusal is not None:
            raise RunError(f"the Generator refuses to sample: {self._refusal}.")
        for request in requests:
            self.engine.submit(request)
            self._in_flight[request.id] = []
        if unwanted := [id for id in aborts if id in self._in_flight]:
            self.engine.abort(unwanted)
            for id in unwanted:
                self._in_flight.pop(id, None)
        for _ in range(STEPS_PER_ADVANCE):
            if self._in_flight:
                self._step()
        finished, self._finished = self._finished, []
        return finished

    def weights(self) -> Weights:
        return self.engine.weights()

    def pause(self) -> None:
        """Finish what is in flight, or with in-flight updates note how far it has come. That
        leaves the engine as it is, so a rank that missed the call stays in step with the rest."""
        if self.in_flight_updates:
            for id, length in self.engine.lengths().items():
                self._note_version(self._in_flight[id], length)
        else:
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
        self._finished += map(self._complete, self.engine.step())

    def _complete(self, done: Sampled) -> Completion:
        versions = self._in_flight.pop(done.id)
        # One more token is enough to show the last change.
        self._note_version(versions, len(versions) + 1)
        places = range(1, min(len(versions), len(done.tokens)))
        changes = tuple((at, versions[at]) for at in places if versions[at] != versions[at - 1])
        return Completion(
            done.id, done.tokens, done.logprobs, done.finish_reason, versions[0], changes
        )

    def _note_version(self, versions: list[int], length: int) -> None:
        versions += [self._version] * (length - len(versions))
