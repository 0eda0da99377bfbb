"""`python -m rl <command>`, also installed as `kernelsmith`."""

import importlib
import os
import sys
from collections.abc import Sequence

from rl.errors import KernelsmithError, UsageError, did_you_mean
from rl.runtime.garbage import collect_seldom
from rl.terminal import printable

# Each is a module of rl.commands with `main(arguments) -> int`, imported only when it is called.
COMMANDS = {
    "train": "train a model (the same as python -m rl.main)",
    "sft": "warm-start a model on supervised data",
    "eval": "measure pass@k and fast_p of a model, or of a folder of kernels",
    "learn": "warm-start, train and measure the gain on held-out problems, in one go",
    "gains": "compare a run's last evaluation with its first",
    "optimize": "find kernels for a model or a problem, and write them as a package",
    "parity": "check that Generator, Trainer and ReferenceModel agree, also after a sync",
    "score": "judge one kernel",
    "tasks": "list problems, or check that they are fit to train on",
    "export": "write a checkpoint's weights as a model",
    "report": "write one HTML page about a run, or several side by side",
    "serve": "judge kernels for OpenEnv's kernrl client",
    "worker": "offer this machine as a host of runs that are started elsewhere",
    "rescore": "score a run's stored episodes again, into a new file",
}
INTERRUPTED = 130


def usage() -> str:
    rows = "".join(f"  {name:<9}{summary}\n" for name, summary in COMMANDS.items())
    return f"usage: kernelsmith <command> [--help]\n\ncommands:\n{rows}"


def main(arguments: Sequence[str] | None = None) -> int:
    collect_seldom()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if not arguments:
        print(usage(), end="", file=sys.stderr)
        return UsageError.exit_status
    command, *rest = arguments
    if command in ("-h", "--help"):
        print(usage(), end="")
        return 0
    try:
        if command not in COMMANDS:
            hint = did_you_mean(command, COMMANDS) or f" Use one of: {', '.join(COMMANDS)}."
            raise UsageError(f'unknown command "{command}".{hint}')
        return importlib.import_module(f"rl.commands.{command}").main(rest)
    except KernelsmithError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Python's last flush must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


if __name__ == "__main__":
    sys.exit(main())
