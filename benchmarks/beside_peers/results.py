"""The file of results: what it holds, in words and as a chart."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.beside_peers.workload import Workload
from benchmarks.charts import panels

_TITLES = {"kernels": "Kernel job", "free": "Free reward", "uneven": "Uneven replies"}
_COMPARED = (
    (("TRL", "waiting"), "episodes_per_second", ".3g"),
    (("vLLM",), "sampled_tokens_per_second", ",.0f"),
)


def ratio(amounts: Sequence[float], seconds: Sequence[float]) -> dict[str, float]:
    """Over all steps, as with overlap long and short ones alternate, and the extremes of one."""
    each = [amount / time for amount, time in zip(amounts, seconds, strict=True)]
    return {"overall": sum(amounts) / sum(seconds), "least": min(each), "most": max(each)}


class Results:
    def __init__(self, file: Path, hardware: str) -> None:
        self._file, self._stored = file, {"version": 3, "hardware": hardware, "cases": {}}
        if file.exists():
            earlier = json.loads(file.read_text())
            if earlier | {"cases": {}} != self._stored:
                raise SystemExit(
                    f"{file} is from other hardware or an older format. Choose another --out."
                )
            self._stored = earlier
        self.cases: dict[str, Any] = self._stored["cases"]

    def add(self, work: Workload, side: str, found: dict[str, Any]) -> None:
        """The other sides' results stay only if they did the same work."""
        sizes = asdict(work) | {"model": Path(work.model).name}
        episodes = [work.prompts * work.samples] * work.timed_steps
        found = found | {"episodes_per_second": ratio(episodes, found["seconds"])}
        if self.cases.get(work.case, {}).get("work") != sizes:
            self.cases[work.case] = {"work": sizes}
        self.cases[work.case][side] = found
        self._file.write_text(json.dumps(self._stored, indent=1))

    def summary(self) -> str:
        lines = []
        for case, sides in self.cases.items():
            for peers, key, style in _COMPARED:
                rates = {
                    side: sides[side][key]
                    for side in ("kernelsmith", *peers)
                    if key in sides.get(side, ())
                }
                for side, rate in rates.items():
                    line = f"{case}: {side} {_shown(rate, style)} {key.replace('_', ' ')}"
                    if side in peers and "kernelsmith" in rates:
                        line += (
                            f"; ours is {rates['kernelsmith']['overall'] / rate['overall']:.2f}×"
                        )
                    lines.append(line)
            if "kernelsmith" in sides and case in ("free", "uneven"):
                share = _shown(sides["kernelsmith"]["overhead_share"], ".1%")
                lines.append(f"{case}: {share} of our step is outside the three models' calls")
        return "\n".join(lines)

    def draw(self, target: Path) -> None:
        both = [key for key in _TITLES if {"kernelsmith", "TRL"} <= set(self.cases.get(key, ()))]
        if not both:
            return
        with panels(target, len(both), height=1.7) as all_axes:
            for axes, case in zip(all_axes, both, strict=True):
                ours, theirs = (
                    self.cases[case][side]["episodes_per_second"] for side in ("kernelsmith", "TRL")
                )
                peer = "TRL + KernelBench" if case == "kernels" else "TRL"
                for name, rate, colour in ((peer, theirs, "grey"), ("kernelsmith", ours, "C0")):
                    reach = [[rate["overall"] - rate["least"]], [rate["most"] - rate["overall"]]]
                    bar = axes.barh(name, rate["overall"], xerr=reach, color=colour)
                    axes.bar_label(bar, fmt="%.3g", padding=3)
                lead = ours["overall"] / theirs["overall"]
                axes.set_title(f"{_TITLES[case]}: {lead:.2g}×")
                axes.set_xlabel(f"episodes a second\n{self._stored['hardware']}")
                axes.margins(x=0.15)


def _shown(values: dict[str, float], style: str) -> str:
    return "{:{s}} ({:{s}} to {:{s}})".format(*values.values(), s=style)
