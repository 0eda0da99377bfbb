import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, thousands of tiny operations spend their time waiting for threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
