import functools

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.device_count():
            pytest.skip("needs a CUDA GPU")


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
