"""Searches the schedules of each problem, and has the Scorer judge the fastest.

python -m benchmarks.problems.schedules FOLDER [--sets NAME ...] [--runs RUN ...]

The same command goes on where it stopped. FOLDER gets sweep.jsonl, figures.json, and in best/ the
fastest kernel of each problem.
"""

import argparse
import json
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks.needs import refuse, require_gpu
from benchmarks.problems.schedules.figures import figures
from benchmarks.problems.schedules.runs import fastest_replies
from benchmarks.problems.schedules.sets import named_sets
from benchmarks.problems.schedules.sweep import Sweep, fresh_process, read_rows
from rl.errors import UsageError
from rl.problem import Problem
from rl.run_folder.durable import write_whole
from rl.run_folder.folder import EVALUATIONS
from rl.scoring.devices import gpus_for
from rl.scoring.gpu.stopwatch import describe_device
from rl.scoring.protocol import Device
from rl.tasks.catalog import find_problem
from rl.tasks.suites.scheduled import kind_of


def main() -> int:
    known = named_sets()
    options = _parser(list(known)).parse_args()
    sets = {"ids": options.ids} if options.ids else {name: known[name] for name in options.sets}
    for run in options.runs:
        if not (run / EVALUATIONS).is_file():
            refuse(f"{run} is no evaluated run. Name a seed-N of `kernelsmith learn`.")
    if options.until != "figures":
        _sweep(options, sets)
    if not (rows := read_rows(options.folder))["begun"]:
        refuse(f"{options.folder} holds no sweep.")
    found = figures(rows, sets, options.runs)
    write_whole(options.folder / "figures.json", text := json.dumps(found, indent=1))
    print(text)
    if options.until == "end" and not options.only_runs:
        for name, each in found["sets"].items():
            if each["judged"] < each["problems"]:
                print(f"{name} has no mean, as a problem has no time.", file=sys.stderr)
                return 1
    return any(
        each[key] for each in found["sets"].values() for key in ("failed", "wrong", "refused")
    )


def _sweep(options: argparse.Namespace, sets: dict[str, list[str]]) -> None:
    problems = {id: find_problem(id) for ids in sets.values() for id in ids}
    for id, problem in problems.items():
        if not kind_of(problem) or len(problem.shapes) > 1:
            refuse(f"{id} is no problem of gemm or gptq with one shape.")

    def of(*names: str) -> list[Problem]:
        ids = dict.fromkeys(id for name in names for id in sets.get(name, ()))
        return [] if options.only_runs else [problems[id] for id in ids]

    # In the order of their worth, should the sweep be cut off.
    held_out, first, tails = of("held_out"), of("hgemm", "ids"), of("tails")
    packed, last = of("gptq_few", "gptq_many"), of("tf32", "held_out")
    every = of("held_out", "hgemm", "ids", "tails", "gptq_few", "gptq_many", "tf32")
    if options.until != "compiled":
        require_gpu("`--until compiled` needs none.")
    with ExitStack() as opened:
        timer = opened.enter_context(fresh_process()) if gpus_for(None) else None
        device = timer.submit(describe_device).result() if timer else Device()
        sweep = Sweep(options.folder, device, options.most, gpu=bool(timer))
        opened.callback(sweep.close)
        sweep.compile_ahead(every)
        if options.until == "compiled" or not timer:
            for problem in sweep.lacking("compiled", every):
                sweep.compiled(problem)
            return sweep.precompile(held_out + tails if timer else [])
        if options.until == "timed":
            sweep.time(held_out, timer, whole=True)
            return sweep.time(every, timer, whole=False)

        def measure(some: list[Problem]) -> None:
            sweep.time(some, timer, whole=False)
            sweep.judge(some)
            sweep.bench_again(some)

        sweep.autotune_ahead(held_out, ["max_autotune"])
        sweep.autotune_ahead(tails, ["max_autotune", "compiled"])
        sweep.time(held_out, timer, whole=True)
        sweep.start_ahead(every)
        sweep.time(first + tails, timer, whole=False)
        for some in (first, tails, packed):
            measure(some)
        for run in options.runs:
            sweep.bench_replies(fastest_replies(run))
        measure(last)


def _parser(sets: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", choices=sets, default=sets)
    parser.add_argument("--ids", nargs="+", help="these problems instead of the sets")
    parser.add_argument("--most", type=int, help="try only this many schedules of a problem")
    parser.add_argument(
        "--runs", nargs="+", type=Path, default=[], help="runs to put beside the controls"
    )
    parser.add_argument(
        "--only-runs", action="store_true", help="only put the runs' kernels under do_bench"
    )
    parser.add_argument(
        "--until",
        choices=("figures", "compiled", "timed", "end"),
        default="end",
        help="figures: only read FOLDER. compiled: needs no quiet GPU, or none",
    )
    return parser


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UsageError as error:
        refuse(str(error))
