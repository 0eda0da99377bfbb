"""Times every valid schedule of each problem, and has the Scorer judge the fastest.

python -m benchmarks.problems.schedules FOLDER [--sets NAME ...] [--runs RUN ...]

The same command goes on where it stopped. FOLDER gets sweep.jsonl, figures.json, and in best/ the
fastest kernel of each problem.
"""

import argparse
import json
import sys
from pathlib import Path

from benchmarks.needs import refuse, require_gpu
from benchmarks.problems.schedules.figures import figures
from benchmarks.problems.schedules.sets import named_sets
from benchmarks.problems.schedules.sweep import Sweep, fresh_process, read_rows
from rl.errors import UsageError
from rl.run_folder.durable import write_whole
from rl.run_folder.folder import EVALUATIONS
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
    return any(
        each[key] for each in found["sets"].values() for key in ("failed", "wrong", "refused")
    )


def _sweep(options: argparse.Namespace, sets: dict[str, list[str]]) -> None:
    problems = {id: find_problem(id) for ids in sets.values() for id in ids}
    for id, problem in problems.items():
        if not kind_of(problem) or len(problem.shapes) > 1:
            refuse(f"{id} is no problem of gemm or gptq with one shape.")
    device = Device()
    if options.until != "compiled":
        require_gpu("`--until compiled` needs none.")
        with fresh_process() as gpu:
            device = gpu.submit(describe_device).result()
    sweep, every = Sweep(options.folder, device, options.most), list(problems.values())
    sweep.compile_and_time(every, timed=options.until != "compiled")
    if options.until == "end":
        tails = [problems[id] for id in sets.get("tails", ())]
        sweep.judge([each for each in every if each not in tails], baseline="eager")
        sweep.judge(tails, baseline="best")
        sweep.bench_again(every)
        sweep.autotune([problems[id] for id in sets.get("held_out", ())])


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
        "--until",
        choices=("figures", "compiled", "timed", "end"),
        default="end",
        help="figures: only read FOLDER. compiled: for an H100, without a GPU",
    )
    return parser


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UsageError as error:
        refuse(str(error))
