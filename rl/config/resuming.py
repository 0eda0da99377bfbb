"""Which settings may differ between a run and its resumption."""

import dataclasses
import json
from fnmatch import fnmatch

from rl.config.root import Config

# These say where and how fast a run goes, not what it computes.
_INCIDENTAL = (
    "run.output_dir",
    "run.device",
    "run.placement",
    "run.call_timeout",
    "run.max_restarts",
    "run.restart_pause",
    "run.stop_timeout",
    "run.max_skipped_steps",
    "run.max_logprob_gap",
    "run.verify_logprob_identity",
    "*.gpus",
    "hosts.*",
    "*.tp",
    "*.ep",
    "*.dp_shard",
    "*.dp_replicate",
    "*.microbatch_tokens",
    "trainer.activation_checkpointing",
    "trainer.compile",
    "generator.replicas",
    "generator.max_sequences",
    "generator.kv_cache_gib",
    "generator.cuda_graphs",
    "generator.vllm_arguments",
    "scorer.reference_timeout",
    "scorer.workers",
    "scorer.spares",
    "scorer.allow_unconfined",
    "cluster.*",
    "slurm.*",
    "kubernetes.*",
    "sync.*",
    "checkpoint.*",
    "logging.*",
    "sft.*",
    "learn.*",
    "table.*",
    "optimize.*",
    "eval.every",
    "eval.kernels",
    "eval.both_checks",
)
# The default rate of the first release, with LoRA too.
_FIRST_RATE = 1e-6


def with_rate(given: Config, stored: Config | None) -> Config:
    """The rate as a number, for the record. A run that began under an older default keeps it."""
    if given.trainer.learning_rate is not None:
        return given
    older = stored is not None and stored.trainer.learning_rate == _FIRST_RATE
    rate = _FIRST_RATE if older else given.trainer.peak_rate
    return dataclasses.replace(
        given, trainer=dataclasses.replace(given.trainer, learning_rate=rate)
    )


def lengthens(stored: Config, given: Config) -> bool:
    """Under any other schedule, a run's length decides the rates of the steps already done."""
    lengths = ((stored.run.steps, given.run.steps), (stored.run.epochs, given.run.epochs))
    longer = any(old and new and new > old for old, new in lengths)
    return longer and stored.trainer.schedule == "constant"


def changes_of_meaning(stored: Config, given: Config) -> list[str]:
    if lengthens(stored, given):
        run = dataclasses.replace(given.run, steps=stored.run.steps, epochs=stored.run.epochs)
        given = dataclasses.replace(given, run=run)
    before, after = dataclasses.asdict(stored), dataclasses.asdict(given)
    return [
        f"{section}.{key} was {_shown(value)}, not {_shown(after[section][key])}"
        for section, table in before.items()
        for key, value in table.items()
        if value != after[section][key]
        and not any(fnmatch(f"{section}.{key}", pattern) for pattern in _INCIDENTAL)
    ]


def _shown(value: object) -> str:
    text = "unset" if value is None else json.dumps(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
