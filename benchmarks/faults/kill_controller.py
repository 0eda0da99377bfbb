"""Kills a run with SIGKILL at random moments, and compares its end with an unbroken run's.

    python -m benchmarks.faults.kill_controller [--kills 20] [--seed 0]

On the CPU, with a tiny model. A moment is a random delay after a call of a random kind, so that
saves and syncs, which are short, are hit as often as the rest. Exits with 1 if a bit differs.
"""

import argparse
import json
import random
import signal
import sys
import tempfile
from pathlib import Path

from tests.outcomes import outcome
from tests.runs import Job
from tests.sabotage import Blow, read_blows, write_blows
from tests.tiny_models import write_tiny_model
from tests.toy_task import toy_settings

# Each with about the seconds that it takes. Every kind comes once before any comes again.
CALLS = [
    ("generator", "advance", 0.03),
    ("scorer", "score", 0.005),
    ("trainer", "step", 0.03),
    ("trainer", "sync.quiesce", 0.002),
    ("generator", "sync.transfer", 0.002),
    ("generator", "sync.commit", 0.001),
    ("trainer", "begin_checkpoint", 0.01),
    ("trainer", "finish_checkpoint", 0.08),
    ("trainer", "finish_checkpoint", 0.02),
    ("trainer", "load_checkpoint", 0.05),
]


def newest_checkpoint(folder: Path) -> int:
    return max((int(path.name[5:]) for path in folder.glob("checkpoints/step-*")), default=0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance, steps = random.Random(options.seed), 4 * options.kills
    calls = [call for _ in range(options.kills) for call in chance.sample(CALLS, len(CALLS))]
    with tempfile.TemporaryDirectory(prefix="kill-controller-") as name:
        scratch = Path(name)
        model, plan = write_tiny_model(scratch / "model", "llama"), scratch / "blows.json"
        unbroken, broken = (
            toy_settings(
                model,
                scratch / folder,
                run={"steps": steps, "samples_per_prompt": 4},
                trainer={"learning_rate": 2e-3, "schedule": "cosine", "warmup_steps": 3},
                loss={"kl_weight": 0},
                rollouts={"turns": 2, "curriculum": True},
                eval={"every": 5, "samples": 2},
                checkpoint={"every": 2},
            )
            for folder in ("unbroken", "broken")
        )
        expected, folder = outcome(Job(unbroken).wait().folder), scratch / "broken"
        kills, survivors = [], 0
        while len(kills) < options.kills:
            (role, call, seconds), saved = calls.pop(0), newest_checkpoint(folder)
            if call == "load_checkpoint" and not saved:
                calls.insert(3, (role, call, seconds))
                continue
            step = 0 if call == "load_checkpoint" else saved + chance.randint(2, 4)
            blow = Blow(role, call, step, chance.uniform(0, seconds), "controller")
            job = Job(broken, module=write_blows(plan, [blow])).wait(-signal.SIGKILL)
            survivors += len(job.survivors())
            landed = read_blows(plan)[0].landed
            kills.append(
                {
                    "call": call,
                    "step": landed["step"],
                    "call_in_flight": landed["call_in_flight"],
                    "left_half_a_checkpoint": (folder / "checkpoints/partial").exists(),
                }
            )
            print(len(kills), kills[-1], file=sys.stderr, flush=True)
        found = outcome(Job(broken).wait().folder)
    same = {name: found.get(name) == expected[name] for name in expected}
    print(json.dumps({"steps": steps, "identical": same, "survivors": survivors, "kills": kills}))
    return 0 if all(same.values()) and not survivors else 1


if __name__ == "__main__":
    sys.exit(main())
