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


def _rate(rate: list[float]) -> str:
    return f"{rate[0]:.1%} [{rate[1]:.1%}, {rate[2]:.1%}]"
