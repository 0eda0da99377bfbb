"""The record of one submission's conduct, which every observer in its process writes to."""

import json
from typing import Any, NoReturn

from rl.sandbox.channel import Channel
from rl.scoring.outcome import Refusal
from rl.types import Status


class NeedsGpu(BaseException):
    """A precompile pass has come to something that only real data or a real GPU can settle."""


class Conduct:
    def __init__(self, channel: Channel) -> None:
        self.refusal: Refusal | None = None
        """The first one raised. It stands even if the submission catches it."""
        self.needs_gpu = False
        self.unjudgeable: str | None = None
        """Why the results mean nothing on this machine. The rules are enforced all the same."""
        self.in_call = False
        self.launches = 0
        """Of the submission's own kernels, in the current call."""
        self.kernel_names: set[str] = set()
        self.libraries: list[bytes] = []
        """What `load_inline` built. A kernel whose name is in one is the submission's own."""
        self.compile_errors: list[BaseException] = []
        self._channel = channel
        self._announced = False

    def refuse(self, status: Status, message: str) -> NoReturn:
        refusal = Refusal(status, message)
        self.refusal = self.refusal or refusal
        raise refusal

    def reject(self, message: str) -> NoReturn:
        self.refuse("rejected", message)

    def leave_to_gpu(self) -> NoReturn:
        self.needs_gpu = True
        raise NeedsGpu

    def note_launch(self) -> None:
        if self.in_call:
            self.launches += 1
            self.announce_launch()

    def announce_launch(self) -> None:
        """Told at once, so that it is known even if the kernel then crashes or hangs."""
        if not self._announced:
            self._announced = True
            self.tell(event="launched")

    def owns_kernel(self, name: str) -> bool:
        if name not in self.kernel_names and any(name.encode() in each for each in self.libraries):
            self.kernel_names.add(name)
        return name in self.kernel_names

    def tell(self, **message: Any) -> None:
        self._channel.send_bytes(json.dumps(message).encode())
