import os
import subprocess
import sys

import pytest
from transformers import AutoTokenizer

from benchmarks.beside_peers.workload import write_model
from benchmarks.sync.random_model import SHAPES
from tests.runs import ROOT
from tests.tiny_models import STOP


@pytest.mark.parametrize(
    ("command", "lacking"),
    [
        ("bitwise.steps", "a CUDA GPU"),
        ("kernelbench unpack . {checkout}/table", "a checkout of KernelBench"),
        ("problems.schedules {checkout}/sweep", "a CUDA GPU"),
        ("problems.solutions", "a CUDA GPU"),
        ("scorer.groups {checkout}", "a CUDA GPU"),
        ("scorer.repeatability", "a CUDA GPU"),
        ("kernelbench.rounding {checkout}", "a CUDA GPU"),
        ("scorer.throughput --kernelbench {checkout}", "a CUDA GPU"),
        ("scorer.catalogue --kernelbench .", "a checkout of KernelBench"),
        ("sizing.memory", "a CUDA GPU"),
        ("sync.layouts", "a CUDA GPU"),
        ("trainer.trl_peer", "a CUDA GPU"),
        ("trainer.utilisation", "a CUDA GPU"),
        ("sync.speed", "a CUDA GPU"),
        ("cluster.outage", "ip, unshare, nsenter"),
        ("cluster.slurm", "slurmctld, slurmd, sbatch, munged"),
        ("faults.long_run --steps 20", "200 steps or more"),
    ],
)
def test_a_benchmark_says_in_one_line_what_it_lacks(command, lacking, tmp_path):
    (tmp_path / "src/kernelbench").mkdir(parents=True)
    (tmp_path / "src/kernelbench/eval.py").touch()
    result = subprocess.run(
        [sys.executable, "-m", *f"benchmarks.{command}".format(checkout=tmp_path).split()],
        cwd=ROOT,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"error: this benchmark needs {lacking}")
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("module", "package"),
    [("job.curves", "matplotlib"), ("cluster.kubernetes_specs", "jsonschema")],
)
def test_a_benchmark_says_how_to_install_a_missing_package(module, package):
    without_it = (
        f"import runpy, sys; sys.modules[{package!r}] = None; "
        f"runpy.run_module('benchmarks.{module}', run_name='__main__')"
    )
    result = subprocess.run(
        [sys.executable, "-c", without_it, "file"], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 2
    assert result.stderr.startswith(f"error: this benchmark needs {package}. Install it with")


def test_every_token_of_the_peers_random_model_decodes(tmp_path):
    folder = write_model("small-qwen2", "free", 64, tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert len(tokenizer) == SHAPES["small-qwen2"]["vocab_size"]
    assert all(tokenizer.decode([token]) for token in range(len(tokenizer)))
    assert tokenizer.eos_token_id == STOP and len(tokenizer.encode("w300 w301")) == 9
