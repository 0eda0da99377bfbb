"""The tables that compare whole runs: a row for each figure and a column for each run."""

import json
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

from rl.report import changes
from rl.report.run import ReportedRun

Table = dict[str, list[str]]


def headline(runs: Sequence[ReportedRun]) -> Table:
    figures = [_figures(run) for run in runs]
    return _side_by_side(figures, str)


def settings(runs: Sequence[ReportedRun]) -> Table:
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


def _figures(run: ReportedRun) -> dict[str, str]:
    problems = run.episodes.problems.values()
    speedups = [speedup for each in problems if (speedup := each.best.turn.verdict.speedup)]
    seconds = sum(value or 0 for _, value in run.curve("time/step"))
    gpus = run.provenance.get("hardware.gpus")
    figures = {
        "Model": run.settings.get("model.name"),
        "Hardware": (", ".join(map(str, gpus)) or "CPU") if isinstance(gpus, list) else None,
        "Steps": f"{len(run.metrics):,}" + (f", taking {seconds:,.0f} s" if seconds else ""),
        "Episodes": problems and f"{sum(each.episodes for each in problems):,}",
        "Kernels": "verified in the interpreter, not timed" if _interpreted(run) else None,
        "Training loss": _ends(run, "loss/total", ".3f") if run.warm_start else None,
        "Validation loss": _validated(run),
        "Mean reward": _change(run, "reward/mean", "reward", ".3f"),
        "Correct rate": _change(run, "kernels/correct_rate", "correct", ".0%"),
        "Reward on the same problems": _same_problems(run, "reward", ".3f"),
        "Correct on the same problems": _same_problems(run, "correct", ".0%"),
        "Problems solved at least once": problems
        and f"{sum(each.best.correct for each in problems):,} of {len(problems):,}",
        "Best kernel above 1×": speedups
        and f"{sum(speedup > 1 for speedup in speedups):,} of {len(speedups):,} timed",
    }
    return {name: text for name, text in figures.items() if text} | _evaluated(run)


def _interpreted(run: ReportedRun) -> bool:
    return bool(run.provenance.get("hardware.gpus")) and run.settings.get("scorer.device") == "cpu"


def _tenths(run: ReportedRun, metric: str) -> tuple[list[int], list[int]]:
    """The first and the last tenth of the steps, since a single step is noisy."""
    first = run.first_comparable_step
    steps = [step for step, value in run.curve(metric) if value is not None and step >= first]
    count = -(-len(steps) // 10)
    return steps[:count], steps[-count:]


def _ends(run: ReportedRun, metric: str, form: str) -> str:
    def mean(steps: Sequence[int]) -> str:
        span = f"steps {steps[0]}–{steps[-1]}" if steps[1:] else f"step {steps[0]}"
        return f"{fmean(run.metrics[step][metric] for step in steps):{form}} ({span})"

    return " → ".join(dict.fromkeys(mean(steps) for steps in _tenths(run, metric) if steps))


def _change(run: ReportedRun, metric: str, key: str, form: str) -> str:
    change = changes.between_steps(run, key, *_tenths(run, metric))
    return _ends(run, metric, form) + (f"; {change.describe(form)}" if change else "")


def _same_problems(run: ReportedRun, key: str, form: str) -> str | None:
    """Steps differ in their problems, which can move a curve as much as learning does."""
    pairs = [
        (problem.meetings[0].mean(key), problem.meetings[-1].mean(key))
        for problem in run.episodes.problems.values()
        if problem.meetings[1:]
    ]
    if not pairs:
        return "no problem was met in two steps" if run.episodes.problems else None
    first, last = map(fmean, zip(*pairs, strict=True))
    moves = [round(later - earlier, 9) for earlier, later in pairs]
    rose, fell = sum(each > 0 for each in moves), sum(each < 0 for each in moves)
    return (
        f"{first:{form}} → {last:{form}} (of {len(pairs):,}, {rose:,} rose and {fell:,} fell); "
        + changes.paired(moves, changes.span_of(run, key)).describe(form)
    )


def _validated(run: ReportedRun) -> str:
    losses = [(each.loss, each.epoch) for each in run.validation if each.loss is not None]
    shown = dict.fromkeys([losses[0], min(losses), losses[-1]] if losses else [])
    return " → ".join(
        f"{loss:.3f} (epoch {epoch}{', the best' * ((loss, epoch) == min(losses))})"
        for loss, epoch in shown
    )


def _evaluated(run: ReportedRun) -> dict[str, str]:
    turns = run.settings.get("eval.turns", 1)
    best_of = f", best of {turns} turns" if turns != 1 else ""
    figures = {}
    for name in ("pass@1", "fast_1"):
        texts = [
            "{:.1%} ({:.1%}–{:.1%}, step {})".format(*estimate, each.step)
            for each in run.evaluation_ends
            if "all" in each.levels and (estimate := each.levels["all"].estimates().get(name))
        ]
        if texts:
            change = changes.evaluated(run, name)
            text = " → ".join(texts) + (f"; {change.describe('.1%')}" if change else "")
            if change and change.value and run.had_no_gradient:
                text += ". No step had a gradient, so this is not learning"
            figures[f"Evaluation on {run.evaluated_on}, {name}{best_of}"] = text
    return figures
