"""Episodes a second of the whole job, beside TRL's, one after the other on this machine.

    python -m benchmarks.beside_peers free uneven --out peers.json
    python -m benchmarks.beside_peers kernels --kernelbench CHECKOUT --prompts 3 --out peers.json

`free` has a reward that costs nothing and replies of one length; on a GPU it also gives the same
requests to bare vLLM. `uneven` has replies of any length, and `kernels` judges recorded kernels.
The weights are random. Cases are added to the JSON file, and a chart of all is written beside it.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.beside_peers.results import Results, spread
from benchmarks.beside_peers.workload import CASES, Workload, microbatch_tokens, write_model
from benchmarks.needs import kernelbench_checkout, refuse, require_gpu, require_package
from benchmarks.sync.pair import hardware
from benchmarks.sync.random_model import SHAPES


def measure(side: str, work: Workload, arguments: list[str], seconds: float) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        given, result = Path(scratch, "workload.json"), Path(scratch, "result.json")
        work.save(given)
        command = [sys.executable, "-m", f"benchmarks.beside_peers.{side}", given, result]
        subprocess.run([*command, *arguments], check=True, stdout=sys.stderr, timeout=seconds)
        found = json.loads(result.read_text())
    steps = [later - earlier for earlier, later in itertools.pairwise(found.pop("step_ends"))]
    rates = [work.prompts * work.samples / step for step in steps]
    return found | {"seconds": steps, "episodes_per_second": spread(rates)}


def main(options: argparse.Namespace, models: Path) -> None:
    results = Results(options.out, hardware())
    episodes = options.trl_microbatch or microbatch_tokens() // 2048
    theirs = ["--microbatch", str(episodes), "--settings", options.trl_settings]
    sides = {
        "kernelsmith": ("ours", ["--settings", options.settings]),
        "TRL": ("theirs", [*theirs, "--kernelbench", str(options.kernelbench)]),
        "vLLM": ("bare_vllm", []),
    }
    sizes = options.prompts, options.samples, options.tokens, options.tokens, options.steps
    failures = []
    for case in options.cases:
        work = Workload(case, str(write_model(options.shape, case, options.tokens, models)), *sizes)
        for name in options.sides:
            if name == "vLLM" and (case != "free" or hardware() == "CPU"):
                continue
            module, arguments = sides[name]
            try:
                results.add(work, name, measure(module, work, arguments, options.timeout))
            except subprocess.CalledProcessError:
                failures.append(f"{name} failed in `{case}`, for the reason above.")
            except subprocess.TimeoutExpired:
                failures.append(f"{name} did not finish `{case}` within --timeout.")
    print(results.summary())
    results.draw(options.out.with_suffix(".svg"))
    if failures:
        sys.exit("\n".join(f"error: {each}" for each in failures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add, everyone = parser.add_argument, ("kernelsmith", "TRL", "vLLM")
    add("cases", nargs="+", choices=CASES)
    add("--out", type=Path, required=True)
    add("--sides", nargs="+", choices=everyone, default=everyone)
    add("--kernelbench", type=kernelbench_checkout, help="a checkout of it, for the case `kernels`")
    add("--shape", choices=SHAPES, default="qwen2.5-1.5b")
    add("--models", type=Path, help="keeps the random model, whose path names vLLM's compile cache")
    add("--prompts", type=int, default=16)
    add("--samples", type=int, default=8)
    add("--tokens", type=int, default=1024, help="of a prompt, and at most of a reply")
    add("--steps", type=int, default=4, help="with the first, which only warms up")
    add("--settings", default="{}", help="more of our config, as JSON")
    add("--trl-microbatch", type=int, help="episodes in one of TRL's passes: 8, or 4 on 80 GB")
    add("--trl-settings", default="{}", help="more fields of GRPOConfig, as JSON")
    add("--timeout", type=float, default=3600, help="seconds for one side of one case")
    chosen = parser.parse_args()
    if chosen.steps < 2:
        refuse("this benchmark needs two steps or more.")
    if "TRL" in chosen.sides:
        require_package("trl", "./run uv sync --inexact --group bench")
    if "TRL" in chosen.sides and "kernels" in chosen.cases:
        if not chosen.kernelbench:
            refuse("this benchmark needs --kernelbench for the case `kernels`.")
        require_gpu()
    with tempfile.TemporaryDirectory() as folder:
        main(chosen, chosen.models or Path(folder))
