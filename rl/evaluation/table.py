"""An evaluation in words."""

from collections.abc import Iterator
from typing import Any

from rl.evaluation.speed import speed_lines

_SHOWN = {"taught": "in the lessons", "untaught": "in RL only", "unseen": "in neither"}


def headline(summary: dict[str, Any]) -> str:
    overall = summary["levels"]["all"]
    rates = [
        f"{key} {rate_in_words(overall[key])}" for key in ("pass@1", "fast_1") if key in overall
    ]
    if speed := summary.get("speed"):
        rates.append("speed {:.2f}x [{:.2f}, {:.2f}]".format(*speed))
    words = f"{'  '.join(rates)} on {overall['problems']} problems{_manner(summary)}"
    return "; ".join([words, *_gaps(summary)])


def table(summary: dict[str, Any]) -> str:
    """With a column for the other checks, if the replies were judged by both."""
    other = summary.get("other_checks")
    sides = [summary, other] if other else [summary]
    lines = []
    for level in dict.fromkeys(level for side in sides for level in side["levels"]):
        name = "All levels" if level == "all" else f"Level {level}"
        count = "" if other else f", {summary['levels'][level]['problems']} problems"
        lines.append(f"{name}{count}{_manner(summary)} (95% intervals)")
        columns = [_column(side, level, headed=bool(other)) for side in sides]
        for key in dict.fromkeys(key for column in columns for key in column):
            cells = "".join(f"{column.get(key, '-'):<26}" for column in columns)
            lines.append(f"  {key:<26}{cells}".rstrip())
    if seen := summary.get("trained_on"):
        lines.append(f"This is not held out: the model was trained on {seen} of these problems.")
    if spent := summary.get("spent"):
        lines.append(
            f"The model at {summary['server']} read {spent['tokens_read']:,} tokens and wrote "
            f"{spent['tokens_written']:,}{', in part estimated' * bool(spent['estimated'])}. "
            "What it was trained on is not known."
        )
    if repairs := summary.get("repair_rates"):
        lines.append(f"After a failed first turn. {_repairs(repairs)}")
    if not any("fast_1" in side["levels"]["all"] for side in sides):
        lines.append("No correct kernel was timed, so there is no fast_p.")
    for side in sides:
        checks = f"By the {side['checks']} checks, " if other else ""
        lines += [f"{checks}{gap}." for gap in _gaps(side)]
    return "\n".join(lines)


def _column(summary: dict[str, Any], level: str, headed: bool) -> dict[str, str]:
    rates = dict(summary["levels"].get(level, {}))
    problems = str(rates.pop("problems", 0))
    cells = {"checks": summary["checks"], "problems": problems} if headed else {}
    cells |= {key: rate_in_words(rate) for key, rate in rates.items()}
    if (share := summary.get("kernel_share", {}).get(level)) is not None:
        cells["GPU time in own kernels"] = f"{share:.1%}"
    return cells


def gain_lines(name: str, run: dict[str, Any]) -> Iterator[str]:
    if run["standstill"]:
        yield f"{name}: no gain, as {run['standstill']}. Its report.html says why."
        return
    ends = run["before"], run["after"]
    steps = [f"step {step}" for step in run["steps"]]
    yield f"{name}: first turns on {run['problems']} problems of {run['families']} families"
    yield f"  {'':<22}{steps[0]:>9}{steps[1]:>10}   gain in points, 95% by problem and by family"
    for key, gain in run["gain"].items():
        if not key.endswith("correct_rate"):
            old, new = (end["levels"]["all"][key][0] for end in ends)
            yield _gain_line(key, old, new, gain, run["gain_by_family"][key])
    for group, own in run.get("groups", {}).items():
        (old, *_), (new, *_) = own["before"], own["after"]
        line = _gain_line(f"pass@1, {_SHOWN[group]}", old, new, own["gain"], own["gain_by_family"])
        yield f"{line} on {own['problems']} problems"
    yield from speed_lines(run["speed"])
    for level in [key for key in ends[1]["levels"] if key in ends[0]["levels"]][1:]:
        old, new = (end["levels"][level]["pass@1"][0] for end in ends)
        yield f"  {f'pass@1, level {level}':<22}{old:>9.1%}{new:>10.1%}"
    if 0 < run["trained_on"] < run["problems"]:
        yield f"  This is not held out: it trained on {run['trained_on']} of them."
    elif run["own_problems"]:
        yield "  These are the problems that it trained on. For others, set eval.sources."
    if "fast_1" in run["gain"] and not run["speed_was_rewarded"]:
        yield "  Training paid nothing for speed, so expect fast_p only to follow pass@1."
    for step, end in zip(steps, ends, strict=True):
        if end["revised"]:
            yield f"  At {step}, a later turn put right {end['repaired']} of {end['revised']}."
        if rates := end.get("repair_rates"):
            yield f"    {_repairs(rates)}"
        yield from (f"  At {step}, {gap}." for gap in _gaps(end))
    if not run["problems_recorded"]:
        yield "  The release that began this run kept no record of its problems."


def _gain_line(name: str, old: float, new: float, *gains: list[float]) -> str:
    shown = " ".join(f"[{100 * low:+.1f}, {100 * high:+.1f}]" for _, low, high in gains)
    return f"  {name:<22}{old:>9.1%}{new:>10.1%}   {100 * gains[0][0]:+.1f} {shown}"


def _gaps(summary: dict[str, Any]) -> Iterator[str]:
    if summary["not_judged"]:
        yield f"{summary['not_judged']} replies were not judged, and count as failed"
    if untimed := summary.get("untimed"):
        yield f"{untimed} correct replies got no time that could be trusted, and count as not fast"


def _manner(summary: dict[str, Any]) -> str:
    return f", best of {summary['turns']} turns" if summary.get("turns", 1) > 1 else ""


def _repairs(rates: dict[str, list[float]]) -> str:
    return (
        f"Second turns: {rate_in_words(rates['second_turn'])}. Fresh samples: "
        f"{rate_in_words(rates['fresh_sample'])}. Difference: {rate_in_words(rates['difference'])}."
    )


def rate_in_words(rate: list[float]) -> str:
    return f"{rate[0]:.1%} [{rate[1]:.1%}, {rate[2]:.1%}]"
