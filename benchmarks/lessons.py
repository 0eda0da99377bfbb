"""How long are the lessons, and what in them could a small model not copy?

python -m benchmarks.lessons generated/wide-train:3200 fragments/transformers
"""

import argparse
import re
import statistics
import time
from collections import defaultdict
from pathlib import Path

import rl
from rl.config.tasks import TasksConfig
from rl.tasks.prompts import kernel_prompt
from rl.teacher import table

_NUMBER = re.compile(r"(?<![\w.])\d+\.?\d*(?:e[+-]?\d+)?")
# The places of dimensions, and the sizes of blocks, which are the same in every lesson.
_FIXED = re.compile(
    r"shape\[-?\d\]|stride\(\d\)|permute\([\d, ]+\)|\((?:\d, ){2,}\d\)|num_warps=\d+|BLOCK=\d+"
    r"|ROWS=(?:32|64), BLOCK=64|max\(2048 // BLOCK, 16\)|, (?:32|64|256|512|1024|2048|4096|8192)\)"
)
_FORMULAS = re.sub(r"#.*|2 ?\*\* ?\d+", "", Path(table.__file__).read_text())
# Of the operators' formulas, and PyTorch's defaults, which a prompt leaves unsaid.
_KNOWN = {*map(float, _NUMBER.findall(_FORMULAS)), 0.01, 1e-5, 100} - {4, 5}


def worked_out(problem: str, reply: str) -> set[float]:
    """The numbers of a reply that are neither its problem's nor the same in every reply."""
    given = {*map(float, _NUMBER.findall(problem)), *_KNOWN}
    return {*map(float, _NUMBER.findall(_FIXED.sub("", reply)))} - given


def main() -> None:
    from transformers import AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    options = parser.parse_args()
    encode = AutoTokenizer.from_pretrained(options.tokenizer).encode
    for source in options.sources:
        started = time.process_time()
        problems = rl.load_problems([source])
        solved = [(each, reply) for each in problems if (reply := rl.worked_solution(each))]
        each_ms = (time.process_time() - started) / len(problems) * 1e3
        print(f"{source}: {len(solved)} of {len(problems)} solved, {each_ms:.1f} ms of CPU each")
        rows = defaultdict(list)
        for problem, reply in solved:
            prompt = kernel_prompt(problem, TasksConfig())[-1]["content"]
            row = len(encode(prompt)), len(encode(reply)), bool(worked_out(prompt, reply))
            for key in (problem.level, "all"):
                rows[f"{key:>3}"].append(row)
        for key, own in sorted(rows.items()):
            prompts, replies, hard = zip(*own, strict=True)
            print(
                f"{key}: prompt {statistics.mean(prompts):.0f} (most {max(prompts)}), "
                f"reply {statistics.mean(replies):.0f} (median {statistics.median(replies):.0f}, "
                f"most {max(replies)}), with a number to work out {statistics.mean(hard):.1%}"
            )


if __name__ == "__main__":
    main()
