"""How much of what a table asks of a model, and of the right reply, do prepared lessons show?

python -m benchmarks.coverage runs/learn-kernelbench/warm-start/data.jsonl CHECKOUT --levels 1 2

Only the even-numbered problems are looked at.
"""

import argparse
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import torch
from transformers import AutoTokenizer

import rl
from rl.config.table import TableConfig
from rl.evaluation.benchmark import half_of
from rl.graphs.spelling import problem_source
from rl.problem import Problem
from rl.tasks.chats import read_chats
from rl.tasks.flat import inputs_in, shape_of, steps_in
from rl.tasks.fragments.cuts import cut_for_model
from rl.teacher import lesson
from rl.workflows.table.posing import trace

# Names and constants, which a model copies from its prompt.
_COPIED = re.compile(r"(?<![A-Za-z])[xt]\d+|(?<![\w.])-?(\d+\.\d*(e-?\d+)?|\d+e-\d+|\d\d+)")
_SPANNING = re.compile(r"pool|norm|softmax|sum|mean|^a?max$|^a?min$|conv|matmul")
_OFTEN = 3


def features(problem: str, reply: str) -> dict[str, list[object]]:
    ops = [step.op for step in steps_in(problem)]
    forward = problem.partition("def forward")[2].partition("def get_inputs")[0]
    rank = len(shape_of(inputs_in(problem)[0]))
    return {
        "lines of the prompt": _lines(forward)[1:],
        "pairs of operators": list(itertools.pairwise(ops)),
        "runs of reductions and windows, by rank": [(*filter(_SPANNING.search, ops), rank)],
        # A signature and its call only list the other lines' names.
        "lines of the reply": [x for x in _lines(reply) if not re.match(r"def |kernel\d*\[", x)],
    }


def _lines(text: str) -> list:
    return [_COPIED.sub("_", line.strip()) for line in text.splitlines() if line.strip()]


@torch.no_grad()
def fragments(problem: Problem, last: bool) -> Iterator[tuple[str, str]]:
    traced = trace(problem, problem.shapes[0])
    found = cut_for_model(*traced, TableConfig.fragment_size, problem.library_ops, last)
    return ((problem_source(x), lesson(x) or "no solution") for x in found.fragments.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lessons", type=Path)
    parser.add_argument("benchmark")
    parser.add_argument("--levels", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    options = parser.parse_args()
    encode = AutoTokenizer.from_pretrained(options.tokenizer).encode
    shown: Counter[object] = Counter()
    for each in read_chats(options.lessons):
        if steps_in(asked_for := each.prompt[-1]["content"]):
            found = features(asked_for, each.reply)
            shown.update({(kind, x) for kind in found for x in found[kind]})
    for level in options.levels:
        problems = [x for x in rl.load_problems([options.benchmark], level) if half_of(x) == "even"]
        asked = [list(fragments(each, options.channels_last)) for each in problems]
        longest = max(len(encode(reply)) for own in asked for _, reply in own)
        print(f"Level {level}: {sum(map(len, asked))} fragments, of up to {longest} tokens a reply")
        described = [[features(*each) for each in own] for own in asked]
        for kind in described[0][0]:
            counts = [[shown[kind, x] for each in own for x in each[kind]] for own in described]
            every = list(itertools.chain(*counts))
            often = sum(min(own, default=_OFTEN) >= _OFTEN for own in counts)
            print(
                f"  {kind}: {sum(map(bool, every))} of {len(every)} are in a lesson; "
                f"all are in {_OFTEN} lessons for {often} of {len(problems)} problems"
            )


if __name__ == "__main__":
    main()
