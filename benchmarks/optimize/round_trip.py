"""Do KernelBench's problems flatten, cut and go back together, with every fragment in PyTorch?

    python -m benchmarks.optimize.round_trip --kernelbench CHECKOUT --half even

It runs on the CPU, at the sizes that the Scorer scales each problem down to. Each is cut as
`rl optimize` cuts it, and each fragment's own problem is run too. A cut in channels-last is only
an offer, so one that would be refused is noted and is no failure. Through many batch norms,
another order of summing can move a float32 result that far.
"""

import argparse
import time
from typing import Any

import torch

from rl.graphs.cutting import cut
from rl.graphs.flatten import arguments, as_call, flatten
from rl.graphs.layouts import biases_apart, channels_last, measured
from rl.graphs.package.checking import expect, observe
from rl.graphs.spelling import as_function, drawn
from rl.problem import Problem
from rl.tasks.catalog import load_problems
from rl.teacher import covers
from rl.workflows.optimize.subjects import Subject
from rl.workflows.optimize.survey import steady, teachable


def round_trip(problem: Problem) -> str:
    """Raises unless the results are equal."""
    model, inputs = next(Subject(problem.id, problem).examples())
    graph, call = flatten(model, inputs), as_call(inputs)
    tensors = arguments(graph, model, inputs)
    apart = measured(biases_apart(graph), tensors)
    layouts = [apart, channels_last(apart, tensors)]
    cuts = [cut(each, teachable) for each in layouts[: 1 + (layouts[1] is not apart)]]
    with steady(graph):
        expected = expect(model, *call, gradients=False)
        complaints = []
        for each in cuts:
            whole = as_function(each.graph, each.fragments)

            def together(*args: Any, whole: Any = whole, **kwargs: Any) -> Any:
                return whole(*arguments(graph, model, kwargs or args))

            found = observe(model, *call, False, together)[1]
            complaints.append(expected.complaint(expected.structure, found))
    if complaints[0]:
        raise AssertionError(complaints[0])
    for name, fragment in cuts[0].fragments.items():
        if any(x.isnan().any() for x in as_function(fragment)(*drawn(fragment, "cpu"))):
            raise AssertionError(f"the problem of {name} gives NaN")
    covered = [covers(each) for each in cuts[0].fragments.values()]
    refused = f"; channels-last is refused: {complaints[-1]}" if complaints[-1] else ""
    return f"equal; the teacher covers {sum(covered)} of {len(covered)}{refused}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernelbench", required=True, help="a checkout")
    parser.add_argument("--levels", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--half", choices=["even", "odd"])
    parser.add_argument("--ids", nargs="+", default=[])
    options = parser.parse_args()
    problems = load_problems(
        [options.kernelbench], () if options.ids else options.levels, options.ids
    )
    if options.half:
        problems = [x for x in problems if int(x.id.split("_")[1]) % 2 == (options.half == "odd")]
    equal = 0
    for problem in problems:
        started = time.monotonic()
        try:
            with torch.no_grad():
                outcome = round_trip(problem)
            equal += 1
        except Exception as error:
            outcome = f"FAILED {type(error).__name__}: {str(error).strip().splitlines()[0][:200]}"
        print(f"{problem.id}: {outcome} ({time.monotonic() - started:.0f} s)", flush=True)
    print(f"{equal} of {len(problems)} are equal.")


if __name__ == "__main__":
    main()
