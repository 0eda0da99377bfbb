import pytest

from rl.config.sync import SyncConfig
from rl.errors import UsageError
from rl.sync.calls import SyncError
from rl.sync.manifest import Location
from rl.sync.transports.choice import choose_transport


def role(gpus, host="a", peer_access=True):
    return [Location(host, gpu, frozenset(gpus if peer_access else gpu)) for gpu in gpus]


CPU = [Location("a", None)]


@pytest.mark.parametrize(
    ("trainer", "generator", "transport"),
    [
        (CPU, CPU, "gloo"),
        (role("0"), CPU, "gloo"),
        (role("0"), role("0"), "cuda_ipc"),
        (role("01"), role("01"), "cuda_ipc"),
        (role("01"), role("01", peer_access=False), "gloo"),
        (role("01"), role("0"), "gloo"),
        (role("01"), role("23"), "nccl"),
        (role("0"), role("1", host="b"), "nccl"),
    ],
)
def test_the_transport_follows_from_the_placement(trainer, generator, transport):
    assert choose_transport(trainer, generator, SyncConfig(rendezvous_dir="shared")) == transport


def test_a_transport_can_be_forced():
    assert choose_transport(role("0"), role("0"), SyncConfig(transport="nccl")) == "nccl"


@pytest.mark.parametrize(
    ("trainer", "generator", "transport", "lack"),
    [
        (CPU, CPU, "nccl", "on GPUs"),
        (role("0"), role("1"), "cuda_ipc", "visible to the Generator"),
        (role("0"), role("1", host="b"), "gloo", "sync.rendezvous_dir"),
        (role("0"), role("1", host="b"), "auto", "sync.rendezvous_dir"),
    ],
)
def test_a_transport_that_cannot_work_says_what_it_needs(trainer, generator, transport, lack):
    with pytest.raises(SyncError, match=lack):
        choose_transport(trainer, generator, SyncConfig(transport=transport))


@pytest.mark.parametrize("key", ["bucket_mib", "deadline"])
@pytest.mark.parametrize("value", [0, 1e-9, 1e15, -1, float("nan"), float("inf")])
def test_limits_must_be_positive_and_finite(key, value):
    with pytest.raises(UsageError, match=f"sync.{key}"):
        SyncConfig(**{key: value})
