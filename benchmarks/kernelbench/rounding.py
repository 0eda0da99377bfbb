"""Does PyTorch itself pass KernelBench's comparison, if its convolutions round in another way?

For each problem with a convolution: the same call again, in channels-last, and without TF32.
"""

import argparse
import contextlib
from collections import Counter
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from benchmarks.needs import kernelbench_checkout, require_gpu
from rl.graphs.graph import CONVOLUTIONS
from rl.problem import Problem
from rl.scoring.conditions import BUILD_SEED
from rl.scoring.verifier.reference import Reference
from rl.scoring.verifier.tolerance import expect_as_kernelbench
from rl.tasks.catalog import load_problems

_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class _InChannelsLast(TorchFunctionMode):
    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (op.__name__ in CONVOLUTIONS and (last := _LAST.get(args[0].dim()))):
            return op(*args, **kwargs or {})
        turned = [each.contiguous(memory_format=last) for each in args[:2]]
        return op(*turned, *args[2:], **kwargs or {}).contiguous()


@torch.no_grad()
def passes(problem: Problem) -> dict[str, bool]:
    reference = Reference(problem, problem.shapes[0], "cuda")
    model = reference.build(BUILD_SEED, random_weights=False, on_host=True)
    expected = reference.run(model, reference.inputs(0))
    ways: dict[str, AbstractContextManager[Any]] = {
        "again": contextlib.nullcontext(),
        "channels-last": _InChannelsLast(),
        "without TF32": torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
    }
    found = {}
    for name, way in ways.items():
        with way:
            pairs = zip(reference.run(model, reference.inputs(0)), expected, strict=True)
        found[name] = all(expect_as_kernelbench(right).accepts(output) for output, right in pairs)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", help="of KernelBench")
    checkout = kernelbench_checkout(parser.parse_args().checkout)
    require_gpu()
    for level in (1, 2, 3):
        problems = [x for x in load_problems(str(checkout), level) if "nn.Conv" in x.source]
        failures = Counter[str]()
        for problem in problems:
            failed = [name for name, passed in passes(problem).items() if not passed]
            failures.update(failed)
            print(f"{problem.id}: fails {', '.join(failed) or 'none'}", flush=True)
        print(f"Level {level}: of {len(problems)}, these many fail: {dict(failures)}", flush=True)


if __name__ == "__main__":
    main()
