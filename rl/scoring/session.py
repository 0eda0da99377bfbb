"""Talks to a candidate process. Nothing that comes back is trusted, and every wait has a limit."""

import json
import time
from collections.abc import Sequence
from typing import Any

from rl.sandbox.channel import Channel, FrameTooLarge
from rl.scoring.outcome import CrowdedOut, Refusal

MAX_REPLY_BYTES = 1 << 16
_REFUSALS = ("incorrect", "rejected", "no_code", "compile_error", "runtime_error", "not_judged")


class CandidateGone(Exception):
    """Its process ended, or closed its channel. The exit status says why."""

    def __init__(self, started: bool, launched: bool) -> None:
        super().__init__(started, launched)
        self.started = started
        self.launched = launched


class CandidateSession:
    def __init__(self, channel: Channel, seconds: float, build_seconds: float = 0.0) -> None:
        self.seconds_left = seconds
        self.started = False
        """The submission's code has been let in. Any failure before that is the Scorer's."""
        self.launched = False
        self._channel = channel
        self._build_seconds = build_seconds

    def ask(
        self,
        request: Any,
        descriptors: Sequence[int] = (),
        calls: int = 0,
        call_seconds: float | None = None,
    ) -> dict[str, Any]:
        """Send a request and wait for its result, for `call_seconds` at most for each call."""
        clock = time.monotonic()
        last_progress = clock
        try:
            self._channel.send(request, descriptors, max(self.seconds_left, 1e-3))
            while True:
                now = time.monotonic()
                limit = self.seconds_left - (now - clock)
                if call_seconds is not None and call_seconds - (now - last_progress) < limit:
                    message = self._receive_within_call(call_seconds, now - last_progress)
                else:
                    message = self._receive(limit)
                match message:
                    case {"event": "started"}:
                        self.started = True
                    case {"event": "launched"}:
                        self.launched = True
                    case {"event": "called"} if calls > 0:
                        calls, last_progress = calls - 1, time.monotonic()
                    case {"event": "prepared"}:
                        # A call that loads many kernels or tunes them is no endless loop.
                        last_progress = time.monotonic()
                    case {"event": "building"}:
                        self.seconds_left += self._build_seconds
                        self._build_seconds = 0.0
                    case {"status": "not_judged", "message": str(text), "out_of_memory": True}:
                        raise CrowdedOut("not_judged", text)
                    case {"status": str(status), "message": str(text)} if status in _REFUSALS:
                        raise Refusal(status, text)  # type: ignore[arg-type]
                    case {"result": dict(result)}:
                        return result
                    case _:
                        raise forged()
        except TimeoutError:
            raise Refusal(
                "timeout", "The submission did not finish in time. Look for an endless loop."
            ) from None
        except EOFError:
            raise CandidateGone(self.started, self.launched) from None
        finally:
            self.seconds_left -= time.monotonic() - clock

    def _receive_within_call(self, call_seconds: float, spent: float) -> Any:
        try:
            return self._receive(call_seconds - spent)
        except TimeoutError:
            message = f"One call held the GPU for more than {call_seconds:g} s."
            raise Refusal("timeout", f"{message} Look for an endless loop.") from None

    def _receive(self, seconds: float) -> Any:
        try:
            return json.loads(self._channel.receive_bytes(seconds, MAX_REPLY_BYTES))
        except (FrameTooLarge, ValueError, RecursionError):
            raise forged() from None


def forged() -> Refusal:
    return Refusal("rejected", "The submission wrote to the judge's channel.")
