"""What `rl optimize` found, as `report.json` and in words."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from rl.config.scoring import BASELINES
from rl.types import Verdict
from rl.workflows.optimize.pieces import Found, Piece
from rl.workflows.optimize.proof import NOISE, Trial
from rl.workflows.optimize.survey import Survey

REPORT_VERSION = 1


def seconds_in(verdict: Verdict | None) -> dict[str, float]:
    """At the example's sizes, of the "candidate" and of each baseline that was timed."""
    timing = (verdict and verdict.details.get("timings")) or [{}]
    if timing[0].get("spoiled"):
        return {}
    return {name: each["seconds"] for name, each in timing[0].items() if isinstance(each, dict)}


def seconds_beside(verdict: Verdict | None, survey: Survey, name: str) -> dict[str, float]:
    """The survey has times only where the teacher alone was asked."""
    seconds = survey.seconds.get(name, {})
    return seconds if seconds and (verdict or not keeps_up(seconds)) else seconds_in(verdict)


def keeps_up(seconds: Mapping[str, float]) -> bool:
    return not seconds or seconds["candidate"] <= NOISE * min(seconds.values())


def report_of(
    survey: Survey,
    pieces: Sequence[Piece],
    found: Mapping[str, Found],
    trials: Sequence[Trial],
    held: Sequence[str],
) -> dict[str, Any]:
    fragments = []
    for piece in pieces:
        best = found.get(piece.problem.id, Found(reason="The teacher has no kernel for it."))
        slower = best.verdict and piece.problem.id not in held
        fragments.append(
            {
                "name": piece.problem.id,
                "problem": piece.problem.source,
                "share": piece.share,
                "kernel": best.verdict and best.verdict.code,
                "author": best.author,
                "seconds": seconds_beside(best.verdict, survey, piece.problem.id),
                "in_package": piece.problem.id in held,
                "reason": "The model was better off without it." if slower else best.reason,
            }
        )
    return {
        "version": REPORT_VERSION,
        "name": survey.blueprint.name,
        "device": survey.blueprint.device,
        "notes": survey.notes,
        "fragments": fragments,
        "trials": [each._asdict() for each in trials],
    }


def in_words(report: Mapping[str, Any]) -> Iterator[str]:
    yield from report["notes"]
    for each in report["fragments"]:
        left = "PyTorch. " + (each["reason"] or "").partition("\n")[0][:200]
        times = ", ".join(f"{name} {_micro(x)}" for name, x in each["seconds"].items())
        outcome = f"a kernel by {each['author']}." if each["in_package"] else left
        yield f"  {each['name']}: {outcome} {times.replace('candidate', 'kernel')}".rstrip()
    trials = [Trial(**each) for each in report["trials"]]
    for (case, path, gradients), group in groupby(trials, lambda x: (x.case, x.path, x.gradients)):
        title = f"{path or report['name']}, {case}, {'with' if gradients else 'without'} gradients"
        yield f"{title}: {' '.join(_outcome(list(group)))}"


def _outcome(trials: list[Trial]) -> Iterator[str]:
    ours = [x for x in trials if x.cut and not x.complaint]
    theirs = {BASELINES[x.baseline]: x.seconds for x in trials if not x.cut and x.seconds}
    if ours and theirs:
        best = min(ours, key=lambda x: x.seconds or 0)
        ratio = min(theirs.values()) / (best.seconds or 1)
        yield (
            f"{ratio:.2f} times as fast as the best of PyTorch."
            if ratio > NOISE
            else "Nothing was won."
        )
        yield f"{_micro(best.seconds or 0)} ({best.cut}{', compiled' if best.mode else ''});"
    elif ours:
        yield "Verified. It was not timed, so whether it beats PyTorch is not known."
    else:
        yield "Nothing was won."
    if theirs:
        yield "; ".join(f"{name} {_micro(seconds)}" for name, seconds in theirs.items()) + "."
    for each in trials:
        if each.complaint:
            way = f"{each.cut or 'PyTorch'}, {BASELINES[each.baseline]}"
            yield f"Refused ({way}): {each.complaint}."


def _micro(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f} µs"
