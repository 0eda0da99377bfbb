"""From where two models' layers part, to the likely reason."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

Cause = Literal["stale weights", "temperature", "RoPE", "tied embeddings", "precision"]

# A layer that is off by more than this share has other weights; rounding does less.
_LARGEST_ROUNDING = 0.15


@dataclass(frozen=True)
class Evidence:
    errors: Tensor  # [1 + layers, positions], relative. The first position is the sequence's first.
    tolerance: float
    tied: bool
    agreed_before_update: bool
    fitting_temperature: float | None
    """Another temperature than the config's, at which the logprobs would agree."""
    mean_gap: float


@dataclass(frozen=True)
class Diagnosis:
    layer: str
    cause: Cause
    reason: str


def relative_errors(found: Tensor, expected: Tensor) -> Tensor:
    """[..., width] twice -> [...]. A NaN counts as infinitely wrong."""
    errors = (found - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=1e-20)
    return errors.nan_to_num(nan=float("inf"))


def diagnose(evidence: Evidence) -> Diagnosis:
    differs = evidence.errors > evidence.tolerance
    if not differs.any():
        return Diagnosis("output", *_output_cause(evidence))
    stage = int(differs.any(dim=1).nonzero()[0])
    layer, error = f"layer {stage - 1}" if stage else "embedding", evidence.errors[stage].max()
    if evidence.agreed_before_update:
        reason = "they agreed before the update, so it did not reach what the Generator runs"
        return Diagnosis(layer, "stale weights", reason)
    if not differs[:, 0].any():
        reason = "every layer agrees at position 0, the only one that is not rotated"
        return Diagnosis(layer, "RoPE", reason)
    if error < _LARGEST_ROUNDING:
        return Diagnosis(layer, "precision", f"the error starts at {error:.1e}, as rounding does")
    return Diagnosis(
        layer, "stale weights", f"the error starts at {error:.0%}, too much to be rounding"
    )


def _output_cause(evidence: Evidence) -> tuple[Cause, str]:
    if evidence.fitting_temperature is not None:
        return (
            "temperature",
            f"the logprobs fit a temperature of {evidence.fitting_temperature:.2f}",
        )
    if not evidence.agreed_before_update and evidence.mean_gap < _LARGEST_ROUNDING:
        return "precision", "every layer agrees, and the logits are off by as much as rounding"
    if evidence.tied:
        return "tied embeddings", "every layer agrees, so the output layer is not the embedding"
    return "stale weights", "every layer agrees, so the output layer's weights differ"
