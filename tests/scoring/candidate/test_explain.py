from types import SimpleNamespace

import pytest
import torch

from rl.scoring.candidate.explain import explain


@pytest.mark.parametrize(
    ("wanted", "free_gib", "status"),
    [
        ("6.00 GiB", 2, "not_judged"),
        ("47.00 GiB", 2, "runtime_error"),
        ("6 MiB", 2, "runtime_error"),
    ],
    ids=["others hold it", "beyond its share", "it was there"],
)
def test_memory_that_others_hold_is_not_the_submissions_fault(
    monkeypatch, wanted, free_gib, status
):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free_gib << 30, 80 << 30))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: 4 << 30)
    error = torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {wanted}.")
    found, message = explain(error, "", SimpleNamespace(refusal=None, compile_errors=[]))
    assert (found, "out of memory" in message) == (status, True)
