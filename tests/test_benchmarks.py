import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("command", "lacking"),
    [
        ("bitwise.steps", "a CUDA GPU"),
        ("problems.solutions", "a CUDA GPU"),
        ("scorer.repeatability", "a CUDA GPU"),
        ("scorer.throughput --kernelbench .", "a CUDA GPU"),
        ("sizing.memory", "a CUDA GPU"),
        ("sync.layouts", "a CUDA GPU"),
        ("cluster.outage", "ip, unshare, nsenter"),
        ("cluster.slurm", "slurmctld, slurmd, sbatch, munged"),
    ],
)
def test_a_benchmark_says_in_one_line_what_the_machine_lacks(command, lacking, tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", *f"benchmarks.{command}".split()],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"error: this benchmark needs {lacking}")
    assert result.stderr.count("\n") == 1
