import functools
import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from rl.runtime.garbage import collect_seldom

# Before torch is imported. Its idle threads would spin on the core that the other worker needs.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
collect_seldom()

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A test is slow if it lies here, asks for one of these fixtures, or itself uses one of these names.
SLOW_PATHS = (
    "actors/test_actors.py",
    "actors/test_layouts.py",
    "commands/test_rescore.py",
    "commands/test_score.py",
    "commands/test_tasks.py",
    "controller/test_faults.py",
    "controller/test_saving.py",
    "runtime/cluster/test_attaching.py",
    "runtime/cluster/test_many_hosts.py",
    "runtime/test_monarch_mesh.py",
    "scoring/candidate/test_precompile.py",
    "scoring/sandbox/",
    "scoring/test_catalogue.py",
    "scoring/test_scorer.py",
    "sync/test_resharding.py",
    "sync/test_transaction.py",
    "test_intervals.py",
    "test_manual_programs.py",
    "test_trl.py",
    "training/test_compiled.py",
    "training/test_general_model.py",
    "training/test_general_model_on_two_ranks.py",
    "training/test_trainer.py",
    "workflows/parity/",
    "workflows/test_learn.py",
    "workflows/test_train.py",
)
SLOW_FIXTURES = {"cpu_judge", "judge", "seen", "start_server", "worker"}
SLOW_NAMES = {"Job", "Judge", "subprocess"}


@pytest.hookimpl(tryfirst=True)  # Before `-m` chooses.
def pytest_collection_modifyitems(items):
    for item in items:
        if (
            str(item.path).removeprefix(f"{Path(__file__).parent}/").startswith(SLOW_PATHS)
            or SLOW_FIXTURES.intersection(item.fixturenames)
            or SLOW_NAMES.intersection(item.function.__code__.co_names)
        ):
            item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # The libraries stay to the end, so no collection need walk through them again.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.device_count():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True)
def plug_ins_forgotten(tmp_path_factory):
    """Or a test's `mine.py` would stand in for the next test's. Libraries stay loaded."""
    modules, path = set(sys.modules), set(sys.path)
    yield
    temporary = str(tmp_path_factory.getbasetemp())

    def is_plug_in(name):
        # Not getattr, which would wake a lazy module.
        found = getattr(sys.modules[name], "__dict__", {})
        places = [found.get("__file__"), found.get("__path__")]
        return name.startswith("kernelsmith_plugin:") or temporary in repr(places)

    for name in list(filter(is_plug_in, set(sys.modules) - modules)):
        del sys.modules[name]
    sys.path[:] = [each for each in sys.path if each in path or temporary not in str(each)]
    for folder in [each for each in sys.path_importer_cache if temporary in str(each)]:
        del sys.path_importer_cache[folder]


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A function from the name of a variant in tiny_models.py to its folder."""
    from tests.tiny_models import write_tiny_model

    @functools.cache
    def folder(variant="llama"):
        return write_tiny_model(tmp_path_factory.mktemp(variant), variant)

    return folder


@pytest.fixture
def single_rank(tmp_path):
    """A default process group of this process alone."""
    import torch.distributed as dist

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()
