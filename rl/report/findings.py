"""What a diagnosis is made of."""

from collections.abc import Sequence
from dataclasses import dataclass

from rl.report.digest import Attempt


@dataclass(frozen=True)
class Finding:
    title: str
    evidence: str
    remedies: Sequence[str]
    example: Attempt | None = None
    error: str | None = None


@dataclass(frozen=True)
class Diagnosis:
    findings: Sequence[Finding]
    """The likeliest cause first."""
    title: str
    """With `remarks`, what is said where there is no finding."""
    remarks: Sequence[str]
