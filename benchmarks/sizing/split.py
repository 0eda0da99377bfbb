"""The table of docs/scaling.md: the split of GPUs that gives the most episodes a second.

    python -m benchmarks.sizing.split --train 26800 --sample 17000 --score 5.6

The three rates are measured with the 1.5B model on one GPU. All else is arithmetic, in which roles
overlap perfectly and communication within a role is free.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.sizing.models import MODELS, architecture
from rl.config.schema import from_tables
from rl.models.architecture import Architecture
from rl.sizing.memory import GIB, cache_per_token, generator_need, parameters, trainer_need

BATCH, NODE = 256, 8
TRAINERS = {
    "full": {},
    "full, recomputed": {"activation_checkpointing": True},
    "LoRA, recomputed": {"lora_rank": 32, "activation_checkpointing": True},
}
# Of a GPU's memory, for the allocator's waste.
SPARE = 0.05


@dataclass(frozen=True)
class Engine:
    tp: int
    cache_gib: int
    batch: int
    episodes: float
    """A second, for each GPU."""


@dataclass(frozen=True)
class Planner:
    model: Architecture
    measured: Architecture
    options: argparse.Namespace

    def trainer(self, gpus: int, kinds: list[str]) -> tuple[str, float] | None:
        """The first of `kinds` that fits, and its episodes a second."""
        given = self.options
        for kind in kinds:
            config = from_tables({"trainer": {"dp_shard": gpus, **TRAINERS[kind]}})
            if trainer_need(config, self.model, given.prompt + given.reply).peak <= self._room:
                tokens = given.train * parameters(self.measured) / parameters(self.model)
                # Recomputing adds a forward pass to three; LoRA saves the weights' gradients.
                tokens *= 3 / 4 if kind == "full, recomputed" else 1
                return kind, gpus * tokens / (given.reply + given.prompt / given.samples)
        return None

    def engine(self, tp: int) -> Engine | None:
        """A step of decoding takes the measured time, and more for each further byte it reads."""
        given = self.options
        config = from_tables({"generator": {"tp": tp, "kv_cache_gib": 1}})
        need = generator_need(config, self.model, self._room, shares_gpu=False, syncs=True)
        cache_gib = int((self._room - need.peak) / GIB) + 1
        each = cache_per_token(self.model, tp)
        own = given.reply + given.prompt / given.samples
        if (batch := min(BATCH, int(cache_gib * GIB / (each * own)))) < 1:
            return None
        read = 2 * parameters(self.model) / tp + batch * each * (given.prompt + given.reply / 2)
        then = (
            2 * parameters(self.measured) + BATCH * cache_per_token(self.measured) * given.context
        )
        seconds = BATCH / given.sample + max(read - then, 0) / (given.bandwidth * 1e9)
        return Engine(tp, cache_gib, batch, batch / seconds / given.reply / tp)

    def row(self, total: int) -> list[str]:
        """Beyond one node each role gets whole nodes. LoRA is the last resort."""
        unit = 1 if total <= NODE else NODE
        engines = [each for tp in (1, 2, 4, 8) if (each := self.engine(tp))]
        for kinds in (list(TRAINERS)[:2], list(TRAINERS)[2:]):
            splits = [
                (rates, trainers, generators, scorers, trainer[0], engine)
                for trainers in range(unit, total, unit)
                if (trainer := self.trainer(trainers, kinds))
                for generators in range(unit, total - trainers, unit)
                for engine in engines
                if generators % engine.tp == 0
                for scorers in [total - trainers - generators]
                for rates in [
                    (trainer[1], generators * engine.episodes, scorers * self.options.score)
                ]
            ]
            if splits:
                break
        else:
            return ["does not fit", *[""] * 6]
        rates, trainers, generators, scorers, kind, engine = max(splits, key=lambda s: sorted(s[0]))
        replicas, weights = generators // engine.tp, 2 * parameters(self.model)
        sync = max(weights * replicas / trainers, weights / engine.tp) / (self.options.link * 1e9)
        return [
            f"{trainers}, {kind}",
            f"{replicas} × TP {engine.tp}, {engine.cache_gib} GiB",
            str(scorers),
            " / ".join(f"{float(f'{rate:.2g}'):g}" for rate in rates),
            ("Trainer", "Generator", "Scorer")[rates.index(min(rates))],
            f"{replicas * engine.batch:,}",
            f"{sync:.1f}",
        ]

    @property
    def _room(self) -> float:
        return self.options.memory * GIB * (1 - SPARE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default, meaning in [
        ("--train", None, "measured: the Trainer's tokens a second"),
        ("--sample", None, f"measured: sampled tokens a second, at a batch of {BATCH}"),
        ("--score", None, "measured: verdicts a second"),
        ("--context", 256, "the mean tokens in a sequence while --sample was measured"),
        ("--prompt", 1024, "tokens"),
        ("--reply", 1024, "tokens"),
        ("--samples", 8, "replies to a prompt"),
        ("--memory", 79, "GiB of a GPU"),
        ("--bandwidth", 2300, "GB a second that a GPU reads of its memory"),
        ("--link", 25, "GB a second that a GPU sends or receives"),
    ]:
        parser.add_argument(flag, type=float, default=default, required=not default, help=meaning)
    options = parser.parse_args()
    print(
        "| Model | GPUs | Trainer | Generator, cache | Scorer | Episodes a second | Limit "
        f"| In flight | Sync, s |\n{'|---' * 9}|"
    )
    with tempfile.TemporaryDirectory() as folder:
        models = {name: architecture(name, Path(folder)) for name in MODELS}
    for name, model in models.items():
        for total in (8, 64, 512):
            cells = Planner(model, models["1.5B"], options).row(total)
            print(f"| {name} | {total} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
