"""Puts timings into a verdict's details, and reads them back, wherever that has been."""

from collections.abc import Mapping
from statistics import fmean
from typing import Annotated, Any

from pydantic import BeforeValidator, TypeAdapter, ValidationError

from rl.config.scoring import BASELINES
from rl.scoring.outcome import Outcome, ShapeTiming

_LARGEST = 1e15


def timing_details(outcome: Outcome, baseline: str) -> dict[str, Any]:
    if outcome.spoiled:
        return {"untimed": outcome.spoiled}
    if not outcome.timings:
        return {}
    ends = outcome.speedup_range(baseline)
    return {
        "timings": [timing.as_json() for timing in outcome.timings],
        "kernel_share": fmean(timing.own_share for timing in outcome.timings),
        **({"speedup_range": list(ends)} if ends else {}),
    }


def _gathered(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    return {**stored, "baselines": {name: stored[name] for name in BASELINES if stored.get(name)}}


_TIMINGS = TypeAdapter(list[Annotated[ShapeTiming, BeforeValidator(_gathered)]])


def timings_in(details: Mapping[str, Any]) -> list[ShapeTiming]:
    """Empty unless they are the kernel Scorer's: another task may use the key as it likes."""
    try:
        timings = _TIMINGS.validate_python(details.get("timings", []))
    except ValidationError:
        return []
    sound = all(
        1 / _LARGEST < each.seconds < _LARGEST
        and 0 < each.samples < _LARGEST
        and 0 <= each.spread < _LARGEST
        for timing in timings
        for each in (timing.candidate, *timing.baselines.values())
    )
    return timings if sound and all("eager" in each.baselines for each in timings) else []
