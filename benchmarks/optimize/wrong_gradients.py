"""Does the Scorer refuse a gradient's kernel with one fault in it?

    python -m benchmarks.optimize.wrong_gradients --faults 200

The kernels are the teacher's, for the gradients of a few small modules. A fault changes one sign,
operator or number in their arithmetic. Those that pass are printed, as some change no result.
"""

import argparse
import random
import re
from collections import Counter
from collections.abc import Iterator

import torch
from torch import nn

from rl.graphs.cutting import as_problem, cut
from rl.graphs.flatten import flatten
from rl.graphs.gradient import gradient_of
from rl.graphs.layouts import measured
from rl.graphs.spelling import drawn
from rl.problem import Problem
from rl.scoring.judge import Judge
from rl.teacher import solve
from rl.workflows.optimize.survey import teachable

MODULES = [
    nn.Sequential(nn.BatchNorm1d(6), nn.ReLU()),
    nn.Sequential(nn.LayerNorm(10), nn.GELU()),
    nn.Sequential(nn.RMSNorm(10, eps=1e-6), nn.SiLU()),
    nn.Sequential(nn.Tanh(), nn.Softmax(1)),
    nn.Sequential(nn.Mish(), nn.LogSoftmax(2)),
]
FAULTS = {
    r" \+ ": " - ",
    r" - ": " + ",
    r" \* ": " + ",
    r" / ": " * ",
    r"\b\d+\.\d+": r"(\g<0> + 0.02)",
}


def gradient_kernels() -> Iterator[tuple[Problem, str]]:
    for module in MODULES:
        for fragment in cut(flatten(module, torch.randn(5, 6, 10)), teachable).fragments.values():
            graph = gradient_of(fragment).graph
            for name, part in cut(
                measured(graph, drawn(graph, "cpu")), teachable
            ).fragments.items():
                if kernel := solve(part):
                    yield as_problem(name, part), kernel


def faulty(kernel: str) -> Iterator[tuple[str, str]]:
    """Each changed line, and the file with it."""
    lines = kernel.split("\n")
    for at, line in enumerate(lines[: lines.index("class ModelNew(torch.nn.Module):")]):
        if " = " in line and not re.search(r"tl\.load|arange|offsets|mask =|row|column =", line):
            for pattern, instead in FAULTS.items():
                for found in re.finditer(pattern, line):
                    new = line[: found.start()] + found.expand(instead) + line[found.end() :]
                    yield new.strip(), "\n".join([*lines[:at], new, *lines[at + 1 :]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    options, statuses = parser.parse_args(), Counter()
    with Judge() as judge:
        right = [each for each in gradient_kernels() if judge.judge(*each).status == "correct"]
        faults = [(problem, *each) for problem, kernel in right for each in faulty(kernel)]
        for problem, line, code in random.Random(0).sample(
            faults, min(options.faults, len(faults))
        ):
            statuses[status := judge.judge(problem, code).status] += 1
            if status == "correct":
                print(f"passed in {problem.id}: {line}", flush=True)
    print(f"{statuses.total()} faults in {len(right)} kernels: {dict(statuses)}")


if __name__ == "__main__":
    main()
