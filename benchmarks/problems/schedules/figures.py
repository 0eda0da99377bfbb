"""The sweep's figures, from its lines. None needs a GPU."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from benchmarks.problems.schedules.runs import speedups_at_both_ends, timings_in_training
from benchmarks.problems.schedules.sets import TARGETS
from benchmarks.problems.schedules.sweep import Rows
from rl.evaluation.speed import ratio_interval

_AGREEMENT, _FEWEST = 0.03, 5
_SIZES = {"under 10 us": 1e-5, "to 100 us": 1e-4, "to 1 ms": 1e-3, "longer": math.inf}


def figures(rows: Rows, sets: Mapping[str, list[str]], runs: Sequence[Path]) -> dict[str, Any]:
    """A mean is [geometric mean, low, high], at 95% over problems, or alone for under five."""
    held_out = [id for id in sets.get("held_out", ()) if rows["timed"].get(id, {}).get("seconds")]
    return {
        "card": rows["begun"][""]["card"],
        "most_schedules": rows["begun"][""]["most"],
        "do_bench_floor": _floor(rows),
        "sets": {name: _of_set(rows, name, ids) for name, ids in sets.items()},
        "controls": controls(rows, held_out, runs) if held_out else None,
    }


def controls(rows: Rows, ids: Sequence[str], runs: Sequence[Path]) -> dict[str, Any]:
    """Means of the speedup over eager PyTorch. Each control is chosen on these very shapes, which
    the model has never seen."""
    timed = [rows["timed"][id] for id in ids]
    tables = [{name: row["eager"] / time for name, time in row["seconds"].items()} for row in timed]
    everywhere = sorted(set(tables[0]).intersection(*tables))
    single = max(everywhere, key=lambda name: _mean([t[name] for t in tables]), default="")
    speedups = {
        "best_for_each_shape": [max(table.values()) for table in tables],
        "best_single": [table.get(single) for table in tables],
        "rule_of_thumb": [t.get(row["likely"]) for t, row in zip(tables, timed, strict=True)],
    }
    found: dict[str, Any] = {"problems": len(ids), "single_schedule": single}
    if all(id in rows["autotuned"] for id in ids):
        tuned = [rows["autotuned"][id] for id in ids]
        pairs = zip(timed, tuned, strict=True)
        speedups["max_autotune"] = [row["eager"] / own["max_autotune"] for row, own in pairs]
        first = rows["autotuned"] | rows["precompiled"]  # A second tuning compiles nothing.
        found["max_autotune_core_seconds"] = sum(first[id]["tuning"] for id in ids)
    found |= {name: _mean(each) for name, each in speedups.items()}
    for run in runs:
        timings, (start, end) = timings_in_training(run), speedups_at_both_ends(run, ids)
        draws = max(1, math.ceil(timings / len(ids)))
        searched = [best_of_random(list(table.values()), draws) for table in tables]
        found[str(run)] = {
            "warm_start": _mean(start),
            "after_rl": _mean(end),
            "timings": timings,
            "random_search": _mean(searched),
            "after_rl_over": {
                name: _mean([a and b and a / b for a, b in zip(end, other, strict=True)])
                for name, other in (speedups | {"random_search": searched}).items()
            },
            "do_bench_over_scorer": _under_do_bench(rows, [f"{run}/{id}" for id in ids]),
        }
    return found


def best_of_random(speedups: Sequence[float], draws: int) -> float:
    """The geometric mean of the best of `draws` different ones, over every way to draw them."""
    ranked, draws = sorted(speedups), min(draws, len(speedups))
    ways = math.comb(len(ranked), draws)
    chances = (math.comb(slower, draws - 1) / ways for slower in range(len(ranked)))
    return math.exp(sum(p * math.log(each) for p, each in zip(chances, ranked, strict=True)))


def _of_set(rows: Rows, name: str, ids: Sequence[str]) -> dict[str, Any]:
    compiled, timed, verdicts = (
        {id: rows[stage][id] for id in ids if id in rows[stage]}
        for stage in ("compiled", "timed", "judged")
    )
    judged = {id: row for id, row in verdicts.items() if "speedup" in row}
    # A verdict's own speedup is 1 wherever the difference is within the noise.
    speedups = {id: row["eager"] / row["seconds"] for id, row in judged.items()}
    found: dict[str, Any] = {
        "problems": len(ids),
        **{
            key: sum(row[key] for row in compiled.values()) for key in ("schedules", "wgmma", "tma")
        },
        **{key: sum(len(row[key]) for row in compiled.values()) for key in ("spills", "failed")},
        "timed": sum(len(row["seconds"]) for row in timed.values()),
        "wrong": sum(len(row["wrong"]) for row in timed.values()),
        "refused": [id for id in verdicts if id not in judged],
        "judged": len(judged),
        "speedup": _mean([speedups.get(id) for id in ids]),
        "speedup_by_time": {
            size: [len(some), _mean([speedups[id] for id in some])]
            for size, some in _by_size({id: row["seconds"] for id, row in judged.items()}).items()
        },
        "eager_gain_from_fp16_sums": _mean(
            [row["eager"] / row["eager_with_fp16_sums"] for row in timed.values()]
        ),
        "target": TARGETS.get(name),
        "do_bench_over_scorer": _under_do_bench(rows, ids),
    }
    if name == "tails":
        found["speedup_over_eager"] = found["speedup"]
        tuned = [(judged.get(id), rows["autotuned"].get(id)) for id in ids]
        found["speedup"] = _mean(
            [
                row
                and own
                and min(row["eager"], own["compiled"], own["max_autotune"]) / row["seconds"]
                for row, own in tuned
            ]
        )
    return found


def _floor(rows: Rows) -> float | None:
    """What do_bench's events add to a kernel that does nothing."""
    ends = rows["do_bench"].get(""), rows["idle"].get("")
    return ends[0]["seconds"] - ends[1]["seconds"] if ends[0] and ends[1] else None


def _under_do_bench(rows: Rows, ids: Sequence[str]) -> dict[str, Any] | None:
    benched = {id: rows["do_bench"][id] for id in ids if id in rows["do_bench"]}
    if not benched or (floor := _floor(rows)) is None:
        return None

    def compared(some: Sequence[str], way: str) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for suffix, less in (("", 0.0), ("_less_floor", floor)):
            times = [
                (*(max(each - less, 1e-9) for each in benched[id][way]), *benched[id]["scorer"])
                for id in some
            ]
            kept = [eager / own / (base / first) for own, eager, first, base in times]
            found |= {
                f"time{suffix}": _agreement([own / first for own, _, first, _ in times]),
                f"eager_time{suffix}": _agreement([eager / base for _, eager, _, base in times]),
                f"speedup{suffix}": _agreement(kept),
                f"speedup_by_do_bench{suffix}": _mean([eager / own for own, eager, _, _ in times]),
            }
        return found

    sizes = {"all": list(benched)} | _by_size({id: row["scorer"][0] for id, row in benched.items()})
    hosts = zip(*(row["host"] for row in benched.values() if "host" in row), strict=True)
    return {
        "host_seconds": dict(zip(("kernel", "eager"), map(median, hosts), strict=False)),
        "most_busy_cores": max(row["busy_cores"] for row in benched.values()),
        **{
            way: {size: compared(some, way) for size, some in sizes.items()}
            for way in ("as_it_is", "queued")
        },
    }


def _by_size(seconds: Mapping[str, float]) -> dict[str, list[str]]:
    sizes = {
        id: next(name for name in _SIZES if time < _SIZES[name]) for id, time in seconds.items()
    }
    return {name: ids for name in _SIZES if (ids := [id for id in sizes if sizes[id] == name])}


def _agreement(ratios: Sequence[float]) -> dict[str, Any]:
    close = sum(abs(ratio - 1) <= _AGREEMENT for ratio in ratios)
    ends = {"least": min(ratios), "most": max(ratios)}
    return {"within_3_percent": close, "of": len(ratios), "mean": _mean(ratios), **ends}


def _mean(ratios: Sequence[Any]) -> list[float]:
    """Empty where one is missing, as a mean over the others would not compare."""
    if not ratios or not all(ratios):
        return []
    return ratio_interval(ratios) if len(ratios) >= _FEWEST else [geometric_mean(ratios)]
