"""Episodes a second of the whole job, beside TRL's, one after the other on this machine.

    python -m benchmarks.beside_trl free uneven --out beside_trl.json
    python -m benchmarks.beside_trl kernels --kernelbench CHECKOUT --prompts 3 --out kernels.json

`free` has a reward that costs nothing and replies of one length; `uneven` has them of any length;
`kernels` judges recorded kernels. The weights are random. A chart is written beside the JSON.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean, median
from typing import Any

from benchmarks.beside_trl.workload import CASES, Workload, write_model
from benchmarks.charts import panels
from benchmarks.sync.pair import hardware
from benchmarks.sync.random_model import SHAPES


def measure(side: str, work: Workload, arguments: list[str], seconds: float) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        given, result = Path(scratch, "workload.json"), Path(scratch, "result.json")
        work.save(given)
        command = [sys.executable, "-m", f"benchmarks.beside_trl.{side}", given, result, *arguments]
        subprocess.run(command, check=True, stdout=sys.stderr, timeout=seconds)
        found = json.loads(result.read_text())
    steps = [later - earlier for earlier, later in itertools.pairwise(found.pop("step_ends"))]
    rates = sorted(work.prompts * work.samples / step for step in steps)
    spread = {"median": median(rates), "least": rates[0], "most": rates[-1]}
    return found | {"reply_tokens": fmean(found["reply_tokens"][1:]), "episodes_per_second": spread}


def draw(cases: dict[str, Any], target: Path) -> None:
    with panels(target, len(cases)) as all_axes:
        for axes, (case, sides) in zip(all_axes, cases.items(), strict=True):
            for name, colour in (("kernelsmith", "C0"), ("TRL", "grey")):
                rate = sides[name]["episodes_per_second"]
                spread = [[rate["median"] - rate["least"]], [rate["most"] - rate["median"]]]
                axes.bar_label(
                    axes.bar(name, rate["median"], yerr=spread, color=colour), fmt="%.3g"
                )
            axes.set(title=f"{case}: {sides['ratio']:.2f} times", ylabel="episodes a second")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="+", choices=CASES)
    add("--out", type=Path, required=True)
    add("--kernelbench", type=Path, help="a checkout of it, for the case `kernels`")
    add("--shape", choices=SHAPES, default="qwen2.5-1.5b")
    add("--prompts", type=int, default=16)
    add("--samples", type=int, default=8)
    add("--tokens", type=int, default=1024, help="of a prompt, and at most of a reply")
    add("--steps", type=int, default=4, help="with the first, which only warms up")
    add("--trl-microbatch", default="4", help="episodes in one of TRL's passes")
    add("--trl-settings", default="{}", help="more fields of GRPOConfig, as JSON")
    add("--timeout", type=float, default=3600, help="seconds for one side of one case")
    options = parser.parse_args()
    if options.steps < 2 or ("kernels" in options.cases and not options.kernelbench):
        parser.error("it takes two steps or more, and `kernels` takes --kernelbench")
    theirs = ["--microbatch", options.trl_microbatch, "--settings", options.trl_settings]
    theirs += ["--kernelbench", str(options.kernelbench)]
    cases: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for case in options.cases:
            model = write_model(options.shape, case, options.tokens, Path(scratch))
            sizes = options.prompts, options.samples, options.tokens, options.tokens, options.steps
            work = Workload(case, str(model), *sizes)
            ours = measure("ours", work, [], options.timeout)
            trl = measure("theirs", work, theirs, options.timeout)
            ratio = ours["episodes_per_second"]["median"] / trl["episodes_per_second"]["median"]
            cases[case] = {"ratio": ratio, "kernelsmith": ours, "TRL": trl}
            print(json.dumps({case: cases[case]}), flush=True)
            header = {"version": 1, "hardware": hardware(), "arguments": sys.argv[1:]}
            options.out.write_text(json.dumps(header | {"cases": cases}, indent=1))
    draw(cases, options.out.with_suffix(".svg"))


if __name__ == "__main__":
    main()
