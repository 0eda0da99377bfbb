"""Which charts the page has, and what each is drawn from."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from statistics import fmean, geometric_mean
from typing import get_args

from rl.report.charts import PERCENT, Chart, Series, line_chart, share_chart
from rl.report.digest import PART, Meeting
from rl.report.run import ReportedRun
from rl.types import Status

COLOURS = tuple(f"colour-{number}" for number in range(8))
Curve = list[tuple[int, float | None]]


def training_charts(runs: Sequence[ReportedRun]) -> list[Chart]:
    def chart(
        title: str, key: str, form: str = "{:.3g}", merge: Callable[[list[float]], float] = fmean
    ) -> Chart | None:
        series = [Series(run.name, COLOURS[n], run.curve(key)) for n, run in enumerate(runs)]
        return line_chart(title, series, form, merge=merge)

    # Without a ReferenceModel the KL is logged as 0, and was not measured.
    anchored = any(value for run in runs for _, value in run.curve("loss/kl"))
    charts = [
        *(_loss_chart(run) for run in runs if run.warm_start),
        chart("Mean reward", "reward/mean"),
        chart("Correct rate", "kernels/correct_rate", PERCENT),
        *(_parts_chart(run) for run in runs),
        chart("Replies cut off at the token limit", "replies/cut_off_share", PERCENT),
        chart("Learning rate", "learning_rate"),
        chart("KL to the reference", "loss/kl") if anchored else None,
        chart("Highest open level", "curriculum/level"),
        chart("Logprob gap, mean", "logprob/abs_diff_mean"),
        chart("Logprob gap, largest", "logprob/abs_diff_max", merge=max),
        chart("Compile rate", "kernels/compile_rate", PERCENT),
        chart("Groups with equal rewards", "reward/flat_group_share", PERCENT),
        chart("Entropy", "replies/entropy"),
        chart("Clipped tokens", "loss/clip_share", PERCENT),
        chart("Gradient norm", "grad_norm"),
        chart("Tokens in a reply", "replies/mean_tokens", "{:.5g}"),
    ]
    return list(filter(None, charts))


def speed_charts(runs: Sequence[ReportedRun]) -> list[Chart]:
    curves: dict[str, Callable[[ReportedRun], Curve]] = {
        "Speedup, geometric mean": lambda run: run.curve("kernels/speedup_geomean"),
        "Best speedup of each group": _best_of_groups,
        "Gain on the same problems": _gains,
    }
    charts = [
        line_chart(
            title,
            [Series(run.name, COLOURS[n], curve(run)) for n, run in enumerate(runs)],
            "{:.3g}×",
            1.0,
            _mean_ratio,
        )
        for title, curve in curves.items()
    ]
    evaluated = [
        _estimated(run.name, COLOURS[n], run.evaluated_speeds) for n, run in enumerate(runs)
    ]
    charts.append(line_chart("In evaluation: first replies over eager", evaluated, "{:.3g}×", 1.0))
    return list(filter(None, charts))


def _best_of_groups(run: ReportedRun) -> Curve:
    return _by_step(
        run, [(each, each.best_speedup) for each in run.episodes.meetings if each.timed]
    )


def _gains(run: ReportedRun) -> Curve:
    """Over each problem's first timed step. A step's own mean depends on the problems it met."""
    gains = []
    for problem in run.episodes.problems.values():
        timed = [each for each in problem.meetings if each.timed]
        gains += [(each, each.speedup / timed[0].speedup) for each in timed[1:]]
    return _by_step(run, gains)


def _by_step(run: ReportedRun, ratios: Sequence[tuple[Meeting, float]]) -> Curve:
    steps = defaultdict(list)
    for meeting, ratio in ratios:
        steps[meeting.step].append(ratio)
    return [
        (step, _mean_ratio(steps[step]) if step in steps else None)
        for step in sorted(run.episodes.endings)
    ]


def time_charts(runs: Sequence[ReportedRun]) -> list[Chart]:
    keys = dict.fromkeys(key for run in runs for values in run.metrics.values() for key in values)
    phases = [key for key in keys if key.startswith("time/") and key != "time/step"]
    colours = {key: COLOURS[n % len(COLOURS)] for n, key in enumerate(phases)}
    colours["time/step"] = "neutral"
    charts = [
        line_chart(
            f"Time per phase: {run.name}",
            [Series(key.removeprefix("time/"), colours[key], run.curve(key)) for key in colours],
            "{:.4g} s",
        )
        for run in runs
    ]
    return list(filter(None, charts))


def status_colours(runs: Sequence[ReportedRun]) -> dict[str, str]:
    """Each status that occurs, in the order in which they are shown."""
    seen = {status for run in runs for status in run.episodes.replies}
    known = {status: status for status in get_args(Status) if status in seen}
    return known | dict.fromkeys(sorted(seen - set(known)), "neutral")


def verdict_charts(runs: Sequence[ReportedRun]) -> list[Chart]:
    colours = status_colours(runs)
    charts = [share_chart(f"Verdicts: {run.name}", run.episodes.endings, colours) for run in runs]
    charts += [_turn_chart(run) for run in runs if run.episodes.most_turns > 1]
    return list(filter(None, charts))


def evaluation_charts(runs: Sequence[ReportedRun]) -> dict[str, list[Chart]]:
    """For each level, "all" first, a chart of each measure."""
    measures: dict[str, dict[str, None]] = {}
    for run in runs:
        for levels in run.evaluations.values():
            for level, record in levels.items():
                measures.setdefault(level, {}).update(dict.fromkeys(record.estimates()))
    return {
        level: list(filter(None, (_estimates(runs, level, name) for name in measures[level])))
        for level in sorted(measures, key=lambda level: (level != "all", len(level), level))
    }


def _estimates(runs: Sequence[ReportedRun], level: str, measure: str) -> Chart | None:
    series = []
    for run, colour in zip(runs, COLOURS, strict=False):
        found = {
            step: estimate
            for step, levels in run.evaluations.items()
            if level in levels and (estimate := levels[level].estimates().get(measure))
        }
        series.append(_estimated(run.name, colour, found))
    shares = all(0 <= (value or 0) <= 1 for each in series for _, value in each.points)
    return line_chart(measure, series, PERCENT if shares else "{:.3g}")


def _estimated(label: str, colour: str, by_step: Mapping[int, Sequence[float]]) -> Series:
    found = sorted(by_step.items())
    points = [(step, value) for step, (value, _, _) in found]
    return Series(label, colour, points, [(step, low, high) for step, (_, low, high) in found])


def _parts_chart(run: ReportedRun) -> Chart | None:
    keys = dict.fromkeys(key for each in run.metrics.values() for key in each)
    parts = [key for key in keys if key.startswith(PART)]
    series = [
        Series(key.removeprefix(PART), colour, run.curve(key))
        for key, colour in zip(parts, cycle(COLOURS))
    ]
    return line_chart(f"Parts of the reward: {run.name}", series)


def _loss_chart(run: ReportedRun) -> Chart | None:
    series = [
        Series("training", COLOURS[0], run.curve("loss/total")),
        Series("validation", COLOURS[1], [(each.step, each.loss) for each in run.validation]),
    ]
    return line_chart(f"Loss: {run.name}", series)


def _turn_chart(run: ReportedRun) -> Chart | None:
    digest = run.episodes

    def solved(step: int, turns: int) -> float:
        count = sum(digest.first_correct[step][index] for index in range(turns))
        return count / digest.endings[step].total()

    limits = [*range(1, digest.most_turns)[: len(COLOURS) - 1], digest.most_turns]
    steps = sorted(digest.endings)
    series = [
        Series(f"by turn {turns}", colour, [(step, solved(step, turns)) for step in steps])
        for turns, colour in zip(limits, COLOURS, strict=False)
    ]
    return line_chart(f"Episodes solved: {run.name}", series, PERCENT)


def _mean_ratio(values: list[float]) -> float:
    return geometric_mean(values) if min(values) > 0 else 0.0
