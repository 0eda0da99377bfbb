"""How fast is the result of `rl optimize`, with the teacher alone, on KernelBench's level 2?

    python -m benchmarks.optimize.speed --kernelbench CHECKOUT --output FOLDER

It takes the first even-numbered problems, and needs a GPU to itself.
"""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean

import rl
from benchmarks.needs import require_gpu
from rl.tasks.catalog import load_problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernelbench", required=True, help="a checkout")
    parser.add_argument("--output", required=True, type=Path, help="a folder for the packages")
    parser.add_argument("--problems", type=int, default=20)
    parser.add_argument("--max-autotune", action="store_true")
    options = parser.parse_args()
    require_gpu()
    options.output.mkdir(exist_ok=True)
    even = [
        x for x in load_problems([options.kernelbench], [2]) if int(x.id.split("_")[1]) % 2 == 0
    ]
    speedups = []
    for problem in even[: options.problems]:
        folder = options.output / problem.id
        if not (folder / "report.json").exists():
            rl.optimize(problem, output=folder, optimize={"max_autotune": options.max_autotune})
        trials = [
            x for x in json.loads((folder / "report.json").read_text())["trials"] if x["seconds"]
        ]
        [compiled] = [x["seconds"] for x in trials if (x["cut"], x["mode"]) == (None, "default")]
        speedups.append(compiled / min(x["seconds"] for x in trials))
        print(f"{problem.id}: {speedups[-1]:.2f} times torch.compile", flush=True)
    print(f"The geometric mean of {len(speedups)} is {geometric_mean(speedups):.2f}.")


if __name__ == "__main__":
    main()
