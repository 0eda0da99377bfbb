"""Draws a folder of `rl learn`: the warm start, RL, and the held-out problems by level.

python -m benchmarks.job.curves runs/learn docs/recipe.svg
"""

import argparse
import json
from pathlib import Path
from typing import Any

from benchmarks.charts import panels
from benchmarks.needs import refuse
from rl.data_rows import read_rows


def column(file: Path, key: str) -> tuple[list[int], list[float]]:
    rows = [row for _, row in read_rows(file)]
    return [row["step"] for row in rows], [row[key] for row in rows]


def by_level(summary: dict[str, Any]) -> dict[str, float]:
    return {name: rates["pass@1"][0] for name, rates in summary["levels"].items() if name != "all"}


def main(folder: Path, target: Path) -> None:
    gains, validation = folder / "gains.json", folder / "warm-start" / "validation.jsonl"
    for file in (gains, validation):
        if not file.is_file():
            refuse(f"there is no {file}. Name a finished `rl learn` whose warm start validated.")
    runs = json.loads(gains.read_text())["runs"]
    with panels(target, 3) as (warm, training, held_out):
        warm.semilogy(*column(validation, "loss"), "o-", c="grey")
        warm.set(title="Warm start: validation loss", xlabel="step")
        bars = {"warm start": by_level(next(iter(runs.values()))["before"])}
        for path, run in runs.items():
            name = Path(path).name
            curve = column(folder / name / "metrics.jsonl", "kernels/correct_rate")
            training.plot(*curve, "o-", markersize=3)
            bars[f"RL, {name.replace('-', ' ')}"] = by_level(run["after"])
        training.set(title="RL: correct on training problems", xlabel="step", ylim=(0, 1.02))
        training.locator_params("x", nbins=6, integer=True)
        width = 0.8 / len(bars)
        for index, (label, rates) in enumerate(bars.items()):
            places = [int(level) - 0.4 + (index + 0.5) * width for level in rates]
            colour = f"C{index - 1}" if index else "grey"
            held_out.bar(places, list(rates.values()), width, label=label, color=colour)
        levels = list(map(int, bars["warm start"]))
        held_out.set(title="Held out: pass@1", xlabel="level", xticks=levels, ylim=(0, 1.02))
        for axes in (training, held_out):
            axes.yaxis.set_major_formatter("{x:.0%}")
        training.legend(*held_out.get_legend_handles_labels(), loc="lower right")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("target", type=Path)
    options = parser.parse_args()
    main(options.folder, options.target)
