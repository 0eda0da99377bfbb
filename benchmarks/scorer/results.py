"""The flags that the Scorer's benchmarks share, and the file that each writes."""

import argparse
import json
import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

from benchmarks.needs import kernelbench_checkout
from rl.scoring.judge import SCORER_VERSION

FORMAT_VERSION = 1
_STARTED = time.monotonic()


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    made.add_argument("--device", choices=("cpu", "cuda"), help="default: a GPU if there is one")
    made.add_argument(
        "--kernelbench", type=kernelbench_checkout, help="a checkout of KernelBench, the peer"
    )
    made.add_argument("--out", type=Path, help="a JSON file for the summary and every row")
    return made


def report(options: argparse.Namespace, summary: dict[str, Any], rows: list[Any]) -> None:
    summary = {"gpu": None if options.device == "cpu" else _gpu_name(), **summary}
    print(json.dumps(summary, indent=1), flush=True)
    if options.out:
        header = {"version": FORMAT_VERSION, "scorer": SCORER_VERSION, "cores": os.cpu_count()}
        options.out.write_text(json.dumps(header | {"summary": summary, "rows": rows}) + "\n")


def progress(options: argparse.Namespace, line: str) -> None:
    """Beside the results, so that a run that is cut short still leaves something."""
    if options.out:
        with options.out.with_suffix(".log").open("a") as log:
            print(f"{time.monotonic() - _STARTED:.2f}", json.dumps(line), file=log)


def ask_nvidia_smi(field: str) -> str:
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\n")[0]


def _gpu_name() -> str | None:
    return ask_nvidia_smi("name") if shutil.which("nvidia-smi") else None
