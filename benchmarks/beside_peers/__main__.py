"""Episodes a second of the whole job, beside TRL's. The sides take turns, a step at a time.

    python -m benchmarks.beside_peers free uneven in_flight --out peers.json
    python -m benchmarks.beside_peers kernels --kernelbench CHECKOUT --prompts 3 --out peers.json

`free` has a reward that costs nothing and replies of one length; on a GPU it also gives the same
requests to bare vLLM. `uneven` has replies of any length, and `kernels` judges recorded kernels.
`in_flight` compares our job at rollouts.max_staleness = 1 with and without in-flight updates.
The weights are random. Cases are added to the JSON file, and a chart of all is written beside it.
At 1.5B all sides together need a GPU of 141 GB. On a smaller one, run one of --sides at a time.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.beside_peers.results import Results
from benchmarks.beside_peers.turns import take_turns
from benchmarks.beside_peers.workload import CASES, SIDES, Workload, write_model
from benchmarks.needs import kernelbench_checkout, refuse, require_gpu, require_package
from benchmarks.sync.pair import hardware
from benchmarks.sync.random_model import SHAPES


def program(side: str, work: Workload, options: argparse.Namespace) -> list[str]:
    """Its module, and the arguments after the two files."""
    if side == "vLLM":
        return ["bare_vllm"]
    if side == "TRL":
        episodes = options.trl_microbatch or max(4096 // options.tokens, 1)
        own = ["--microbatch", str(episodes), "--settings", options.trl_settings]
        return ["theirs", *own, "--kernelbench", str(options.kernelbench)]
    settings = json.loads(options.settings)
    if work.case == "in_flight":
        overlap = {"max_staleness": 1, "in_flight_updates": side == "kernelsmith"}
        settings["rollouts"] = settings.get("rollouts", {}) | overlap
    return ["ours", "--settings", json.dumps(settings)]


def measure(work: Workload, options: argparse.Namespace, results: Results) -> list[str]:
    """Returns the failures."""
    with tempfile.TemporaryDirectory() as scratch:
        work.save(given := Path(scratch, "workload.json"))
        commands, found = {}, {}
        for side in sides_of(work.case, options):
            found[side] = Path(tempfile.mkdtemp(dir=scratch), "result.json")
            module, *arguments = program(side, work, options)
            python = [sys.executable, "-m", f"benchmarks.beside_peers.{module}"]
            commands[side] = [*python, str(given), str(found[side]), *arguments]
        failures = take_turns(commands, options.timeout)
        finished = [side for side in commands if side not in failures]
        for side in finished:
            results.add(work, side, json.loads(found[side].read_text()) | {"in_turn": finished})
    return [f"in `{work.case}`, {side} {what}." for side, what in failures.items()]


def sides_of(case: str, options: argparse.Namespace) -> list[str]:
    chosen = [side for side in CASES[case] if side in options.sides]
    return [side for side in chosen if side != "vLLM" or hardware() != "CPU"]


def main(options: argparse.Namespace, models: Path) -> None:
    results, failures = Results(options.out, hardware()), []
    sizes = options.prompts, options.samples, options.tokens, options.tokens, options.cache_gib
    for case in options.cases:
        model = write_model(options.shape, case, options.tokens, models)
        failures += measure(Workload(case, str(model), *sizes, options.steps), options, results)
    print(results.summary())
    results.draw(options.out.with_suffix(".svg"))
    if failures:
        sys.exit("\n".join(f"error: {each}" for each in failures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="+", choices=CASES)
    add("--out", type=Path, required=True)
    add("--sides", nargs="+", choices=SIDES, default=SIDES)
    add("--kernelbench", type=kernelbench_checkout, help="a checkout of it, for the case `kernels`")
    add("--shape", choices=SHAPES, default="qwen2.5-1.5b")
    add("--models", type=Path, help="keeps the random model, whose path names vLLM's compile cache")
    add("--prompts", type=int, default=16)
    add("--samples", type=int, default=8)
    add("--tokens", type=int, default=1024, help="of a prompt, and at most of a reply")
    add("--cache-gib", type=float, default=6.0, help="each side's KV cache")
    add("--steps", type=int, default=10, help="that are timed")
    add("--settings", default="{}", help="more of our config, as JSON")
    add("--trl-microbatch", type=int, help="episodes in one of TRL's passes: 8,192 tokens' worth")
    add("--trl-settings", default="{}", help="more fields of GRPOConfig, as JSON")
    add("--timeout", type=float, default=900, help="seconds for a side's start, or for one step")
    chosen = parser.parse_args()
    if chosen.steps < 1:
        refuse("this benchmark needs one step or more.")
    with_trl = [case for case in chosen.cases if "TRL" in sides_of(case, chosen)]
    if with_trl:
        require_package("trl", "./run uv sync --inexact --group bench")
    if "kernels" in with_trl:
        if not chosen.kernelbench:
            refuse("this benchmark needs --kernelbench for the case `kernels`.")
        require_gpu()
    with tempfile.TemporaryDirectory() as folder:
        main(chosen, chosen.models or Path(folder))
