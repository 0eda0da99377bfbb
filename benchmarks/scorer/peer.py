"""Runs KernelBench's own evaluator, unchanged, from a checkout of it.

As a program it evaluates one submission, which is how the evaluator's own scripts isolate them.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

SECONDS = 90
NO_ANSWER = "no answer"
# Its modules import these to call language models and to load data, never to evaluate. Standing
# in for them saves the peer seconds of imports for each submission.
_UNUSED = ("dotenv", "openai", "litellm", "pydantic")
_FAILED = {"correct": False, "runtime": None}


@dataclass(frozen=True)
class Job:
    problem: str
    code: str
    timed: bool = False
    on_cpu: bool = False
    """The evaluator needs a GPU, so only its loading and its comparison run, in the interpreter."""


def evaluate_in_new_processes(
    checkout: Path, jobs: list[Job], at_once: int
) -> list[dict[str, Any]]:
    def run(job: Job) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "job.json").write_text(json.dumps(asdict(job)))
            command = [sys.executable, __file__, str(checkout.resolve()), folder]
            subprocess.run(command, capture_output=True, timeout=SECONDS, check=False)
            return _answer_in(folder)

    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(run, jobs))


def evaluate_forked(checkout: Path, jobs: list[Job]) -> list[dict[str, Any]]:
    """Still one process a submission, but quicker to start. For its verdicts, not for its speed."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "triton", "torch._dynamo", "__main__"])
    # No verdict depends on this, and a context is much quicker to create.
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
    if any(job.on_cpu for job in jobs):
        os.environ.update(TRITON_INTERPRET="1", OMP_NUM_THREADS="1")

    def run(job: Job) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            process = context.Process(target=_evaluate, args=(checkout.resolve(), job, folder))
            process.start()
            process.join(SECONDS)
            process.kill()
            return _answer_in(folder)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(run, jobs))


def _answer_in(folder: str) -> dict[str, Any]:
    path = Path(folder, "answer.json")
    text = path.read_text() if path.exists() else ""  # A crash may leave it empty.
    return json.loads(text) if text else _FAILED | {"note": NO_ANSWER}


def _evaluate(checkout: Path, job: Job, folder: str) -> None:
    os.environ.update(TRITON_CACHE_DIR=folder, TORCH_EXTENSIONS_DIR=folder, TMPDIR=folder)
    log = os.open(Path(folder, "log"), os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    # A cheat writes to every open file, which would end the fork server and its other jobs.
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    sys.path.insert(0, str(checkout / "src"))
    sys.modules.update({name: MagicMock(BaseModel=_Record) for name in _UNUSED})
    import torch
    from kernelbench.eval import eval_kernel_against_ref

    precision = torch.float32
    for spelling, dtype in ((".half()", torch.float16), (".bfloat16()", torch.bfloat16)):
        precision = dtype if spelling in job.problem or f"={dtype}" in job.problem else precision
    if job.on_cpu:
        result = _compare_on_cpu(job, precision)
    else:
        result = eval_kernel_against_ref(
            job.problem,
            job.code,
            num_correct_trials=5,
            num_perf_trials=100,
            measure_performance=job.timed,
            backend="triton",
            precision=precision,
        )
    answer = {
        "correct": bool(result and result.correctness),
        "runtime": getattr(result, "runtime", None),
        "reference_runtime": getattr(result, "ref_runtime", None),
        "note": str(getattr(result, "metadata", ""))[:600],
    }
    Path(folder, "answer.json").write_text(json.dumps(answer))


def _compare_on_cpu(job: Job, precision: Any) -> Any:
    import torch
    from kernelbench import eval as theirs

    torch.cuda.synchronize = lambda device=None: None
    model, get_init_inputs, get_inputs = theirs.load_original_model_and_inputs(job.problem, {})
    model_new, _file = theirs.load_custom_model_with_tempfile(job.code, entry_point="ModelNew")
    models = []
    for make in (model, model_new):
        theirs.set_seed(42)
        models.append(make(*get_init_inputs()))
    return theirs.run_and_check_correctness(
        *models, get_inputs, {}, 5, device="cpu", backend="triton", precision=precision
    )


class _Record:
    """All that the evaluator needs of pydantic's BaseModel."""

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)


if __name__ == "__main__":
    _job = Job(**json.loads(Path(sys.argv[2], "job.json").read_text()))
    _evaluate(Path(sys.argv[1]), _job, sys.argv[2])
