"""How fast is the result of `rl optimize`, with the teacher alone?

    python -m benchmarks.optimize.speed --kernelbench CHECKOUT --output FOLDER

It takes the first even-numbered problems of level 2, a Llama block and a ResNet block, and needs a
GPU to itself. Each written package is then timed again in a new process, as the times that chose it
flatter it. The same command goes on after a kill, and `--table` prints the rows that there are.
A second table has every way that was tried, and where its time goes.
"""

import argparse
import copy
import functools
import itertools
import json
import pkgutil
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch

from benchmarks.needs import require_gpu
from rl.config.files import load_config
from rl.config.scoring import COMPILE_MODES
from rl.graphs.flatten import as_call
from rl.graphs.package.checking import copied
from rl.graphs.package.guard import STANDS_IN
from rl.graphs.package.writing import import_package
from rl.run_folder.best_kernels import module_name
from rl.run_folder.progress import Progress
from rl.scoring.gpu.turns import holding_gpu, load_libraries
from rl.tasks.catalog import load_problems
from rl.workflows.optimize.job import Job
from rl.workflows.optimize.machine import Machine, side_by_side
from rl.workflows.optimize.proof import NOISE, Trial, in_rounds, step_of
from rl.workflows.optimize.subjects import Subject, subjects_of
from rl.workflows.optimize.survey import seconds_of
from tests.blocks import llama_block, resnet_block

Rows = dict[str, dict[str, float]]
_HERE, _AGAIN = "benchmarks.optimize.speed", "timed_again.json"


def llama() -> Any:
    return llama_block(2048, 2048, "cuda", torch.bfloat16)


def resnet() -> Any:
    return resnet_block(64, 56, 128, "cuda")


def timed_again(subject: Subject, home: Path, training: bool | None, gradients: bool) -> Rows:
    [(model, inputs)] = subject.examples()
    load_libraries(model)
    model.requires_grad_(gradients)
    if training is not None:
        model.train(training)
    ours = import_package(home).apply(copy.deepcopy(model))
    call = copied(as_call(inputs), gradients)
    steps = {name: step_of(model, call, gradients, x) for name, x in COMPILE_MODES.items()}
    steps["ours"] = step_of(ours, call, gradients, None)
    with holding_gpu(), warnings.catch_warnings():
        warnings.filterwarnings("error", STANDS_IN)
        for step in steps.values():
            step()
        row = in_rounds({name: functools.partial(seconds_of, x) for name, x in steps.items()})
    return {("train" if model.training else "eval") + ", gradients" * gradients: row}


def print_ways(report: dict[str, Any]) -> None:
    code = "".join(each["kernel"] or "" for each in report["fragments"])
    ours, trials = re.findall(r"def (\w+)", code), [Trial(**x) for x in report["trials"]]
    compiled = {(x.case, x.gradients): x.seconds for x in trials if x[3:5] == (None, "default")}
    for x in trials:
        way = f"{x.case}{', gradients' * x.gradients}, {x.cut or 'PyTorch'}, {x.baseline}"
        spent = dict.fromkeys(("ours", "compiler", "library"), 0.0)
        for name, seconds in (x.launches or {}).items():
            theirs = "compiler" if name.startswith("triton_") else "library"
            spent["ours" if name in ours else theirs] += seconds
        cells = "".join(f"{1e6 * each:10.1f}" for each in (x.seconds or 0, *spent.values()))
        ratio = (compiled.get((x.case, x.gradients)) or 0) / (x.seconds or 1)
        print(f"  {way:<52}", x.complaint or f"{ratio:5.2f}{cells}")
    for each in report["fragments"]:
        if not each["in_package"]:
            times = ", ".join(f"{name} {1e6 * x:.1f}" for name, x in each["seconds"].items())
            print(f"  Left out: {each['name']}. {times} {each['reason'][:200]}")


def print_tables(homes: dict[Subject, Path]) -> None:
    print(f"{'Times torch.compile, then µs':<60}       all      ours  compiler   library")
    for subject, home in homes.items():
        if (home / "report.json").exists():
            print(subject.name)
            print_ways(json.loads((home / "report.json").read_text()))
    speedups, slower, checked = [], [], 0
    print(f"{'Timed again, µs':<70}" + "".join(f"{x:>13}" for x in (*COMPILE_MODES, "ours")))
    for subject, home in homes.items():
        if not (home / _AGAIN).exists():
            print(f"{subject.name[:40]:<70} not done")
            continue
        checked += 1
        for name, row in json.loads((home / _AGAIN).read_text()).items():
            cells = "".join(f"{row[each] * 1e6:13.1f}" for each in (*COMPILE_MODES, "ours"))
            print(f"{f'{subject.name[:40]}, {name}':<70}{cells}")
            slower += [f"{subject.name}, {name}"] * (row["ours"] > NOISE * min(row.values()))
            if not isinstance(subject.source, str):
                speedups.append(row["compiled"] / row["ours"])
    print(f"Of {checked} timed again, slower than a baseline: {'; '.join(slower) or 'none'}.")
    if speedups:
        print(f"{len(speedups)} problems: {geometric_mean(speedups):.3f} times torch.compile.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernelbench", required=True, help="a checkout")
    parser.add_argument("--output", required=True, type=Path, help="a folder for the packages")
    parser.add_argument("--problems", type=int, nargs="*", default=range(2, 41, 2))
    parser.add_argument("--blocks", nargs="*", default=["llama", "resnet"])
    parser.add_argument("--table", action="store_true")
    options = parser.parse_args()
    require_gpu()
    problems = {int(x.id.split("_")[1]): x for x in load_problems([options.kernelbench], [2])}
    subjects = [Subject(name, f"{_HERE}:{name}") for name in options.blocks]
    subjects += [subjects_of(problems[x], None, 0)[0] for x in options.problems]
    homes = {x: options.output / module_name(x.name) for x in subjects}
    job = Job(load_config(optimize={"samples": 0}), options.output, True, Progress())

    def measure(subject: Subject, machine: Machine) -> None:
        job.taught(subject, machine)
        is_block = isinstance(subject.source, str)
        calls = list(itertools.product((True, False), repeat=2)) if is_block else [(None, False)]
        given = pkgutil.resolve_name(f"{_HERE}:timed_again"), subject, homes[subject]
        with ThreadPoolExecutor() as threads:
            rows = threads.map(lambda x: machine.run(*given, *x, among=len(calls)), calls)
            together = {name: row for each in rows for name, row in each.items()}
        (homes[subject] / _AGAIN).write_text(json.dumps(together))

    if not options.table:
        side_by_side(measure, [x for x in subjects if not (homes[x] / _AGAIN).exists()], Progress())
    print_tables(homes)


if __name__ == "__main__":
    main()
