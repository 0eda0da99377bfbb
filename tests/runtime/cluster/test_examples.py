from pathlib import Path

import pytest

from benchmarks.sizing.models import architecture
from rl.config.files import load_config
from rl.controller.preflight import choose_placement, gpu_sizes
from rl.models.setup import ModelSetup
from rl.runtime.sizing.budget import Budget

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize(
    ("file", "model", "gpus"),
    [
        ("configs/one_gpu.toml", "1.5B", 1),
        ("configs/node_8gpu.toml", "1.5B", 8),
        ("examples/clusters/workers.toml", "1.5B", 11),
        ("examples/clusters/slurm.toml", "8B", 64),
        ("examples/clusters/kubernetes.toml", "8B", 64),
    ],
)
def test_an_example_is_valid_and_fits_its_gpus(tmp_path, file, model, gpus):
    config = load_config(ROOT / file)
    placement = choose_placement(config, hypothetical=True)
    assert model in config.model.name and placement.gpus_needed == gpus
    sizes = gpu_sizes(config, placement, hypothetical=True)
    budget = Budget.of(
        config, placement, ModelSetup(architecture(model, tmp_path), "cuda", 6144, ()), sizes
    )
    budget.enforce()
    assert len(sizes) == gpus and budget.doubts() == []
