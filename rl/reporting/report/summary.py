"""The tables that compare whole runs: a row for each figure and a column for each run."""

import json
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

from rl.reporting.report.digest import Meeting
from rl.reporting.report.run import Run

Table = dict[str, list[str]]


def headline(runs: Sequence[Run]) -> Table:
    figures = [_figures(run) for run in runs]
    return _side_by_side(figures, str)


def settings(runs: Sequence[Run]) -> Table:
    tables = [run.settings | run.provenance for run in runs]
    return _side_by_side(tables, lambda value: json.dumps(value, default=str, ensure_ascii=False))


def differences(table: Table) -> Table:
    return {
        key: cells
        for key, cells in table.items()
        if len(set(cells)) > 1 and key != "run.output_dir"
    }


def _side_by_side(tables: Sequence[Mapping[str, Any]], show: Callable[[Any], str]) -> Table:
    keys = dict.fromkeys(key for table in tables for key in table)
    return {key: [show(table[key]) if key in table else "–" for table in tables] for key in keys}


def _figures(run: Run) -> dict[str, str]:
    problems = run.episodes.problems.values()
    speedups = [speedup for each in problems if (speedup := each.best.turn.verdict.speedup)]
    seconds = sum(value or 0 for _, value in run.curve("time/step"))
    gpus = run.provenance.get("hardware.gpus")
    figures = {
        "Model": run.settings.get("model.name"),
        "Hardware": (", ".join(map(str, gpus)) or "CPU") if isinstance(gpus, list) else None,
        "Steps": f"{len(run.metrics):,}, taking {seconds:,.0f} s",
        "Episodes": f"{sum(each.episodes for each in problems):,}",
        "Kernels": "verified in the interpreter, not timed" if _interpreted(run) else None,
        "Mean reward": _change(run, "reward/mean", ".3f"),
        "Correct rate": _change(run, "kernels/correct_rate", ".0%"),
        "Reward on the same problems": _same_problems(run, lambda met: met.rewards, ".3f"),
        "Correct on the same problems": _same_problems(run, lambda met: met.correct, ".0%"),
        "Problems solved at least once": problems
        and f"{sum(each.best.correct for each in problems):,} of {len(problems):,}",
        "Best kernel above 1×": speedups
        and f"{sum(speedup > 1 for speedup in speedups):,} of {len(speedups):,} timed",
    }
    return {name: text for name, text in figures.items() if text} | _evaluated(run)


def _interpreted(run: Run) -> bool:
    return bool(run.provenance.get("hardware.gpus")) and run.settings.get("scorer.device") == "cpu"


def _change(run: Run, key: str, form: str) -> str | None:
    """Over the first and the last tenth of the run, since a single step is noisy. With a
    curriculum, of the part that had its last levels: earlier steps met easier problems."""
    levels = [(step, level) for step, level in run.curve("curriculum/level") if level is not None]
    opened = next((step for step, level in levels if level == levels[-1][1]), 0)
    # Problems are drawn ahead, so those of a new level come a few steps later.
    ahead = run.settings.get("rollouts.max_staleness", 0)
    first = min(opened + 1 + ahead, levels[-1][0]) if opened and isinstance(ahead, int) else 0
    known = [(step, value) for step, value in run.curve(key) if value is not None and step >= first]
    if not known:
        return None
    count = -(-len(known) // 10)

    def mean(part: Sequence[tuple[int, float]]) -> str:
        steps = f"steps {part[0][0]}–{part[-1][0]}" if count > 1 else f"step {part[0][0]}"
        return f"{fmean(value for _, value in part):{form}} ({steps})"

    return " → ".join(dict.fromkeys([mean(known[:count]), mean(known[-count:])]))


def _same_problems(run: Run, values: Callable[[Meeting], Sequence[float]], form: str) -> str | None:
    """Steps differ in their problems, which can move a curve as much as learning does."""
    pairs = [
        [fmean(values(meeting)) for meeting in problem.meetings]
        for problem in run.episodes.problems.values()
        if len(problem.meetings) == 2
    ]
    if not pairs:
        return "no problem was met in two steps" if run.episodes.problems else None
    first, last = map(fmean, zip(*pairs, strict=True))
    changes = [round(later - earlier, 9) for earlier, later in pairs]
    rose, fell = sum(each > 0 for each in changes), sum(each < 0 for each in changes)
    return f"{first:{form}} → {last:{form}} (of {len(pairs):,}, {rose:,} rose and {fell:,} fell)"


def _evaluated(run: Run) -> dict[str, str]:
    found: dict[str, list[str]] = {}
    turns = run.settings.get("eval.turns", 1)
    best_of = f", best of {turns} turns" if turns != 1 else ""
    for step, levels in sorted(run.evaluations.items()):
        estimates = levels["all"].estimates() if "all" in levels else {}
        for name in filter(estimates.get, ("pass@1", "fast_1")):
            value, low, high = estimates[name]
            text = f"{value:.1%} ({low:.1%}–{high:.1%}, step {step})"
            found.setdefault(f"Evaluation, {name}{best_of}", []).append(text)
    return {name: " → ".join(texts[:1] + texts[1:][-1:]) for name, texts in found.items()}
