"""How fast is the result of `rl optimize`, with the teacher alone?

    python -m benchmarks.optimize.speed --kernelbench CHECKOUT --output FOLDER

It takes the first even-numbered problems of level 2, a Llama block and a ResNet block, and needs a
GPU to itself. Each written package is then timed again in a new process, as the times that chose it
flatter it. The same command goes on after a kill, and `--table` prints the rows that there are.
"""

import argparse
import copy
import functools
import json
import pkgutil
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch

from benchmarks.needs import require_gpu
from rl.config.files import load_config
from rl.config.scoring import COMPILE_MODES
from rl.graphs.flatten import as_call
from rl.graphs.package.checking import copied
from rl.graphs.package.writing import import_package
from rl.run_folder.best_kernels import module_name
from rl.run_folder.progress import Progress
from rl.tasks.catalog import load_problems
from rl.workflows.optimize.job import optimize
from rl.workflows.optimize.machine import Machine, side_by_side
from rl.workflows.optimize.proof import NOISE, Trial, fastest, in_rounds, step_of
from rl.workflows.optimize.subjects import Subject, modes_of, subjects_of
from rl.workflows.optimize.survey import seconds_of
from rl.workflows.optimize.turns import holding_gpu
from tests.blocks import llama_block, resnet_block

Rows = dict[str, dict[str, float]]
_HERE, _AGAIN = "benchmarks.optimize.speed", "timed_again.json"


def llama() -> Any:
    return llama_block(2048, 2048, "cuda", torch.bfloat16)


def resnet() -> Any:
    return resnet_block(64, 56, 128, "cuda")


def timed_again(subject: Subject, home: Path) -> Rows:
    [(model, inputs)] = subject.examples()
    is_block, rows = isinstance(subject.source, str), {}
    for mode in modes_of(model):
        ours = import_package(home).apply(copy.deepcopy(model))
        for gradients in (False, True)[: 1 + is_block]:
            call = copied(as_call(inputs), gradients)
            steps = {name: step_of(model, call, gradients, x) for name, x in COMPILE_MODES.items()}
            steps["ours"] = step_of(ours, call, gradients, None)
            with holding_gpu():
                for step in steps.values():
                    step()
                timers = {name: functools.partial(seconds_of, x) for name, x in steps.items()}
                rows[f"{mode}{', gradients' * gradients}"] = in_rounds(timers)
            torch._dynamo.reset()
        if not is_block:
            break
    return rows


def as_chosen(home: Path) -> Rows:
    trials = [Trial(**x) for x in json.loads((home / "report.json").read_text())["trials"]]
    rows = {}
    for case, gradients in dict.fromkeys((x.case, x.gradients) for x in trials):
        own = [x for x in trials if (x.case, x.gradients) == (case, gradients) and x.seconds]
        if best := fastest(own):
            row = {x.baseline: x.seconds or 0 for x in own if not x.cut}
            rows[f"{case}{', gradients' * gradients}, as chosen"] = row | {
                "ours": best.seconds or 0
            }
    return rows


def print_table(homes: dict[Subject, Path]) -> None:
    speedups, slower, checked = [], [], 0
    print(f"{'µs':<70}" + "".join(f"{name:>13}" for name in (*COMPILE_MODES, "ours")))
    for subject, home in homes.items():
        if not (home / "report.json").exists():
            print(f"{subject.name[:40]:<70} not done")
            continue
        checked += (again := (home / _AGAIN).exists())
        rows: Rows = json.loads((home / _AGAIN).read_text()) if again else as_chosen(home)
        for name, row in rows.items():
            cells = [row.get(each, float("nan")) * 1e6 for each in (*COMPILE_MODES, "ours")]
            print(f"{f'{subject.name[:40]}, {name}':<70}" + "".join(f"{x:13.1f}" for x in cells))
            slower += [f"{subject.name}, {name}"] * (row["ours"] > NOISE * min(row.values()))
            if not isinstance(subject.source, str) and "compiled" in row:
                speedups.append(row["compiled"] / row["ours"])
    print(f"Of {checked} timed again, slower than a baseline: {'; '.join(slower) or 'none'}.")
    if speedups:
        print(f"{len(speedups)} problems: {geometric_mean(speedups):.3f} times torch.compile.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernelbench", required=True, help="a checkout")
    parser.add_argument("--output", required=True, type=Path, help="a folder for the packages")
    parser.add_argument("--problems", type=int, nargs="*", default=range(2, 41, 2))
    parser.add_argument("--blocks", nargs="*", default=["resnet", "llama"])
    parser.add_argument("--table", action="store_true")
    options = parser.parse_args()
    require_gpu()
    problems = load_problems([options.kernelbench], [2])
    subjects = [Subject(name, f"{_HERE}:{name}") for name in options.blocks]
    subjects += [
        subjects_of(x, None, 0)[0] for x in problems if int(x.id.split("_")[1]) in options.problems
    ]
    homes = {x: options.output / module_name(x.name) for x in subjects}
    homes = homes if len(homes) > 1 else dict.fromkeys(homes, options.output)

    def time_again(subject: Subject, machine: Machine) -> None:
        rows = machine.run(pkgutil.resolve_name(f"{_HERE}:timed_again"), subject, homes[subject])
        (homes[subject] / _AGAIN).write_text(json.dumps(rows))

    if not options.table:
        config = load_config(optimize={"samples": 0})
        optimize(subjects, config, options.output, options.output, Progress())
        done = [x for x in subjects if (homes[x] / "report.json").exists()]
        side_by_side(time_again, [x for x in done if not (homes[x] / _AGAIN).exists()], Progress())
    print_table(homes)


if __name__ == "__main__":
    main()
