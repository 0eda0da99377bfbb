"""What `rl parity` found."""

from dataclasses import dataclass, field

from rl.parity.diagnosis import Cause


@dataclass(frozen=True)
class Mismatch:
    cause: Cause | None
    reason: str
    layer: str | None = None
    task: str | None = None
    token_index: int | None = None
    """Within the reply."""
    token: str | None = None


@dataclass(frozen=True)
class Comparison:
    name: str
    tokens: int
    mean: float
    max: float
    identical_share: float
    mismatch: Mismatch | None


@dataclass
class ParityReport:
    comparisons: list[Comparison] = field(default_factory=list)
    transport: str | None = None
    update_moved: float | None = None
    """The mean change of the Trainer's logprobs: what a sync that did nothing would show."""
    mismatch: Mismatch | None = None

    def describe(self) -> str:
        lines = [
            f"{each.name:<36} mean {each.mean:.2e}  max {each.max:.2e}  "
            f"identical {each.identical_share:>4.0%} of {each.tokens} tokens  "
            f"{'MISMATCH' if each.mismatch else 'ok'}"
            for each in self.comparisons
        ]
        if self.update_moved is not None:
            lines.append(
                f"The update moved the logprobs by {self.update_moved:.2g} on average; "
                f"weights travel by {self.transport}."
            )
        if (found := self.mismatch) is None:
            return "\n".join([*lines, "The roles agree."])
        if found.layer is not None:
            lines.append(
                f"First token that differs: {found.token!r}, number {found.token_index} of a reply "
                f'to "{found.task}". First layer that differs: {found.layer}.'
            )
        lead = f"Likely cause: {found.cause}" if found.cause else "Failed"
        return "\n".join([*lines, f"{lead}: {found.reason.rstrip('.')}."])
