"""The sweep's figures, from its lines. None needs a GPU."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.problems.schedules.sets import TARGETS
from benchmarks.problems.schedules.sweep import Rows
from rl.evaluation.speed import first_speedups
from rl.evaluation.stored import episodes_file, read_groups
from rl.run_folder.episodes import read_episodes
from rl.run_folder.folder import EPISODES, EVALUATIONS
from rl.run_folder.records import EvalRecord
from rl.run_folder.stored_lines import read_records

_AGREEMENT = 0.03


def figures(rows: Rows, sets: Mapping[str, list[str]], runs: Sequence[Path]) -> dict[str, Any]:
    held_out = [id for id in sets.get("held_out", ()) if rows["timed"].get(id, {}).get("seconds")]
    return {
        "card": rows["begun"][""]["card"],
        "most_schedules": rows["begun"][""]["most"],
        "sets": {name: _of_set(rows, ids, TARGETS.get(name)) for name, ids in sets.items()},
        "controls": controls(rows, held_out, runs) if held_out else None,
    }


def controls(rows: Rows, ids: Sequence[str], runs: Sequence[Path]) -> dict[str, Any]:
    """Geometric means of the speedup over eager PyTorch. Each control is chosen on these very
    shapes, which the model has never seen."""
    timed = {id: rows["timed"][id] for id in ids}
    tables = [
        {name: row["eager"] / seconds for name, seconds in row["seconds"].items()}
        for row in timed.values()
    ]
    everywhere = sorted(set(tables[0]).intersection(*tables))
    single = {name: geometric_mean(table[name] for table in tables) for name in everywhere}
    likely = [table.get(row["likely"]) for table, row in zip(tables, timed.values(), strict=True)]
    best = geometric_mean(max(table.values()) for table in tables)
    found: dict[str, Any] = {
        "problems": len(ids),
        "best_for_each_shape": best,
        "best_single": max(single.items(), key=lambda item: item[1], default=None),
        "rule_of_thumb": geometric_mean(filter(None, likely)) if all(likely) else None,
    }
    if all(id in rows["max_autotune"] for id in ids):
        tuned = {id: rows["max_autotune"][id] for id in ids}
        found["max_autotune"] = {
            "speedup": geometric_mean(timed[id]["eager"] / tuned[id]["seconds"] for id in ids),
            "tuning_seconds": sum(row["tuning"] for row in tuned.values()),
        }
    for run in runs:
        timings, (start, end) = _timings_in_training(run), _speedups_at_both_ends(run, ids)
        draws = max(1, math.ceil(timings / len(ids)))
        searched = (best_of_random(list(table.values()), draws) for table in tables)
        found[str(run)] = {
            "warm_start": start,
            "after_rl": end,
            "share_of_best": end and end / best,
            "timings": timings,
            "random_search": geometric_mean(searched),
        }
    return found


def best_of_random(speedups: Sequence[float], draws: int) -> float:
    """The geometric mean of the best of `draws` different ones, over every way to draw them."""
    ranked, draws = sorted(speedups), min(draws, len(speedups))
    ways = math.comb(len(ranked), draws)
    chances = (math.comb(slower, draws - 1) / ways for slower in range(len(ranked)))
    return math.exp(sum(p * math.log(each) for p, each in zip(chances, ranked, strict=True)))


def _of_set(rows: Rows, ids: Sequence[str], target: float | None) -> dict[str, Any]:
    compiled, timed, verdicts = (
        {id: rows[stage][id] for id in ids if id in rows[stage]}
        for stage in ("compiled", "timed", "judged")
    )
    judged = {id: row for id, row in verdicts.items() if "speedup" in row}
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
        "speedup": geometric_mean(row["speedup"] for row in judged.values()) if judged else None,
        "target": target,
    }
    if pairs := [(judged[id], rows["do_bench"][id]) for id in judged if id in rows["do_bench"]]:
        times = [again["seconds"] / first["seconds"] for first, again in pairs]
        eagers = [again["eager"] / first["eager"] for first, again in pairs]
        found["do_bench_over_scorer"] = {
            "time": _agreement(times),
            "speedup": _agreement([eager / own for eager, own in zip(eagers, times, strict=True)]),
        }
    return found


def _agreement(ratios: Sequence[float]) -> dict[str, Any]:
    close = sum(abs(ratio - 1) <= _AGREEMENT for ratio in ratios)
    ends = {"least": min(ratios), "most": max(ratios)}
    return {"within_3_percent": close, "of": len(ratios), "mean": geometric_mean(ratios), **ends}


def _timings_in_training(run: Path) -> int:
    episodes = (each for _, each in read_episodes(run / EPISODES))
    turns = ((each.task, turn.verdict) for each in episodes for turn in each.turns)
    return len({(task, verdict.code) for task, verdict in turns if verdict.speedup})


def _speedups_at_both_ends(run: Path, ids: Sequence[str]) -> list[float | None]:
    """None where a shape has no correct reply, as a mean over the others would not compare."""
    steps = [line.step for _, line in read_records(run / EVALUATIONS, EvalRecord)]
    ends = (first_speedups(read_groups(episodes_file(run, steps[at]))) for at in (0, -1))
    return [
        geometric_mean(geometric_mean(end[id]) for id in ids) if set(ids) <= set(end) else None
        for end in ends
    ]
