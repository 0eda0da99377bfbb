"""What `rl parity` found."""

import math
from dataclasses import dataclass, field

from rl.workflows.parity.diagnosis import REMEDIES, Cause


@dataclass
class Mismatch:
    cause: Cause | None
    reason: str
    layer: str | None = None
    task: str | None = None
    token_index: int | None = None
    """Within the reply."""
    token: str | None = None
    where: str | None = None
    """The role or replica that differs from the Trainer."""
    remedy: str = ""
    """By default, that of the cause."""

    def __post_init__(self) -> None:
        self.remedy = self.remedy or REMEDIES[self.cause]


@dataclass(frozen=True)
class Comparison:
    name: str
    tokens: int
    mean: float
    max: float
    identical_share: float
    mismatch: Mismatch | None = None
    bound: float = 0.0
    """Of the mean."""
    prefill_gap: float | None = None
    """The mean when the engine reads the replies as prompts."""
    layer_error_share: float | None = None
    """The largest error of a layer by itself, as a share of what it may be."""

    def describe(self) -> str:
        line = (
            f"{self.name:<45} mean {self.mean:.2e}  max {self.max:.2e}  "
            f"identical {self.identical_share:>4.0%} of {self.tokens} tokens  "
            f"{'MISMATCH' if self.mismatch else 'ok'}"
        )
        if self.layer_error_share is None:
            return line
        prefill = "" if self.prefill_gap is None else f"; a prefill gives {self.prefill_gap:.2e}"
        mean = "is not judged" if self.bound == math.inf else f"may be {self.bound:.2e}"
        return (
            f"{line}\n  the mean {mean}{prefill}; "
            f"the worst layer is at {self.layer_error_share:.2g} times its tolerance"
        )


@dataclass
class ParityReport:
    comparisons: list[Comparison] = field(default_factory=list)
    transport: str | None = None
    update_moved: float | None = None
    """The mean change of the Trainer's logprobs: what a sync that did nothing would show."""
    mismatch: Mismatch | None = None

    def describe(self) -> str:
        lines = [each.describe() for each in self.comparisons]
        if self.update_moved is not None:
            lines.append(
                f"The update moved the logprobs by {self.update_moved:.2g} on average; "
                f"weights travel by {self.transport}."
            )
        if (found := self.mismatch) is None:
            return "\n".join([*lines, "The roles agree."])
        if found.where is not None:
            layer = f" First layer that differs: {found.layer}." if found.layer else ""
            lines.append(
                f"{found.where}: first token that differs: {found.token!r}, "
                f'number {found.token_index} of a reply to "{found.task}".{layer}'
            )
        unexplained = "Cause unknown" if found.where else "Failed"
        lead = f"Likely cause: {found.cause}" if found.cause else unexplained
        lines += [f"{lead}: {found.reason.rstrip('.')}.", f"What to try: {found.remedy}."]
        return "\n".join(lines)
