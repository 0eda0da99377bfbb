"""The flags with which a command sets up its Judge."""

import argparse
from dataclasses import replace

from rl.config.scoring import ScorerConfig
from rl.errors import UsageError


def add_judge_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: every GPU, if any")
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="for one submission")
    parser.add_argument("--workers", type=int, metavar="N", help="submissions judged at once")
    add_sandbox_flag(parser)


def add_sandbox_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-unconfined",
        action="store_true",
        default=None,
        help="judge on a throwaway machine that has no sandbox (scorer.allow_unconfined)",
    )


def scorer_settings(options: argparse.Namespace, base: ScorerConfig) -> ScorerConfig:
    given = {name: getattr(options, name) for name in ("timeout", "workers", "allow_unconfined")}
    return replace(base, **{name: value for name, value in given.items() if value is not None})


def chosen_gpus(options: argparse.Namespace, configured: tuple[int, ...] = ()) -> tuple[int, ...]:
    from rl.scoring.devices import gpus_for

    if not configured or options.device == "cpu":
        return gpus_for(options.device)
    visible = gpus_for("cuda")
    if missing := [gpu for gpu in configured if gpu not in visible]:
        raise UsageError(
            f"scorer.gpus names GPU {missing[0]}, but only {len(visible)} are visible."
        )
    return configured
