"""An evaluation in words."""

from typing import Any


def headline(summary: dict[str, Any]) -> str:
    if not (overall := summary["levels"].get("all")):
        return "nothing could be judged"
    rates = (f"{key} {_rate(overall[key])}" for key in ("pass@1", "fast_1") if key in overall)
    return f"{'  '.join(rates)} on {overall['problems']} problems"


def table(summary: dict[str, Any]) -> str:
    lines = []
    for level, rates in summary["levels"].items():
        name = "All levels" if level == "all" else f"Level {level}"
        lines.append(f"{name}, {rates['problems']} problems (95% intervals)")
        lines += [f"  {key:<26}{_rate(rate)}" for key, rate in rates.items() if key != "problems"]
    if "fast_1" not in summary["levels"].get("all", {}):
        lines.append("No correct kernel was timed, so there is no fast_p.")
    if summary["left_out"]:
        lines.append(f"{summary['left_out']} replies could not be judged, and are left out.")
    return "\n".join(lines)


def gain_table(comparison: dict[str, Any]) -> str:
    lines = []
    for name, run in comparison["runs"].items():
        ends = run["before"], run["after"]
        first, last = (f"step {step}" for step in run["steps"])
        lines.append(f"{name}: first turns on {run['problems']} problems")
        lines.append(f"  {'':<26}{first:>9}{last:>10}   gain in points (95% interval)")
        for key, gain in run["gain"].items():
            if not key.endswith("correct_rate"):
                old, new = (end["levels"]["all"][key][0] for end in ends)
                points = "{:+.1f} [{:+.1f}, {:+.1f}]".format(*(100 * each for each in gain))
                lines.append(f"  {key:<26}{old:>9.1%}{new:>10.1%}   {points}")
        for level in [key for key in ends[1]["levels"] if key in ends[0]["levels"]][1:]:
            old, new = (end["levels"][level]["pass@1"][0] for end in ends)
            lines.append(f"  {f'pass@1, level {level}':<26}{old:>9.1%}{new:>10.1%}")
        for step, end in zip((first, last), ends, strict=True):
            if end["repaired"]:
                lines.append(f"  At {step}, only a later turn solved {_rate(end['repaired'])}.")
            if end["left_out"]:
                lines.append(f"  At {step}, {end['left_out']} replies could not be judged.")
    return "\n".join(lines)


def _rate(rate: list[float]) -> str:
    return f"{rate[0]:.1%} [{rate[1]:.1%}, {rate[2]:.1%}]"
