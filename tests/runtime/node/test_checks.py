from dataclasses import replace

import pytest

from rl.errors import UsageError
from rl.runtime.node import checks
from rl.runtime.node.checks import check_node, doubts, faults
from rl.runtime.node.facts import NodeFacts, flashinfer_finds_nvcc, free_bytes, gather_facts
from rl.runtime.node.needs import NodeNeeds
from rl.runtime.placement import HERE, place
from tests.tiny_models import config_of

SOUND = NodeFacts((13, 0), (13, 0), dict.fromkeys(range(8), (9, 0)), shared_memory=16 << 30)
NO_PEERS = {"without_peer_access": frozenset((a, b) for a in range(8) for b in range(8) if a != b)}
BLACKWELL = {"capabilities": dict.fromkeys(range(8), (10, 0)), "flashinfer_lacks_nvcc": True}
APART = {"run": {"placement": "dedicated"}}
TP_2 = APART | {"generator": {"tp": 2}}
OVER_SOCKETS = {"generator": {"tp": 2, "gpus": [0, 0]}, "trainer": {"dp_shard": 2}}


def backend(name):
    return {"generator": {"vllm_arguments": [f"attention_backend={name}"]}}


def findings(sections, changes, head_size=128, roles=("generator", "trainer", "scorer")):
    config, facts = config_of(**sections), replace(SOUND, **changes)
    needs = NodeNeeds.of(config, place(config, "cuda", roles), HERE, head_size)
    return list(faults(needs, facts)), list(doubts(needs, facts))


@pytest.mark.parametrize(
    ("sections", "changes", "named"),
    [
        ({}, {"driver_cuda": (12, 8)}, "runs CUDA up to 12.8, and torch is built for 13.0"),
        (APART | {"sync": {"transport": "cuda_ipc"}}, NO_PEERS, "GPU 0 has no peer access to"),
        (TP_2, {"shared_memory": 0}, "--shm-size"),
        ({}, BLACKWELL, "attention_backend=FLASH_ATTN"),
        (backend("auto"), BLACKWELL, "nvcc"),
        (backend("flashinfer"), {"flashinfer_lacks_nvcc": True}, "nvcc"),
    ],
)
def test_what_is_sure_to_fail_is_named(sections, changes, named):
    [fault], _ = findings(sections, changes)
    assert named in fault


@pytest.mark.parametrize(
    ("sections", "changes", "named"),
    [
        (TP_2, NO_PEERS, "GPUs 0 and 1 have no peer access"),
        (APART, {"shared_memory": 64 << 20}, "64 MiB free"),
        ({"trainer": {"dp_shard": 4}}, {"shared_memory": 64 << 20}, "on 4 GPUs"),
    ],
)
def test_what_may_work_is_only_doubted(sections, changes, named):
    refused, [doubt] = findings(sections, changes)
    assert not refused and named in doubt


@pytest.mark.parametrize(
    ("sections", "changes"),
    [
        (TP_2, {}),
        ({}, {"driver_cuda": (12, 2), "torch_cuda": (12, 9)}),
        ({}, {"torch_cuda": (12, 9)}),
        (TP_2, {"driver_cuda": None, "capabilities": {}, "shared_memory": None}),
        ({"sync": {"transport": "cuda_ipc"}}, NO_PEERS | {"shared_memory": 0}),
        (APART | {"sync": {"transport": "gloo"}}, NO_PEERS),
        (OVER_SOCKETS, NO_PEERS | {"shared_memory": 64 << 20}),
        ({}, {"flashinfer_lacks_nvcc": True}),
        ({}, BLACKWELL | {"flashinfer_lacks_nvcc": False}),
        ({}, BLACKWELL | {"capabilities": {0: (12, 0)}}),
        ({}, BLACKWELL | {"capabilities": {0: (9, 0), 1: (10, 0)}}),
        (backend("FLASH_ATTN"), BLACKWELL),
        ({"generator": {"vllm_arguments": ['attention_config={"backend": "X"}']}}, BLACKWELL),
    ],
)
def test_a_machine_that_would_work_is_let_be(sections, changes):
    assert findings(sections, changes) == ([], [])


def test_flashinfer_matters_only_to_a_generator_whose_heads_it_supports():
    assert findings({}, BLACKWELL, head_size=96) == ([], [])
    assert findings(backend("FLASHINFER"), BLACKWELL, roles=["scorer"]) == ([], [])
    refused, [doubt] = findings({}, BLACKWELL, head_size=None)
    assert not refused and "nvcc" in doubt


def test_all_faults_are_told_at_once_and_doubts_stop_nothing(monkeypatch, capsys):
    config, facts = config_of(**TP_2), replace(SOUND, **NO_PEERS)
    monkeypatch.setattr(checks, "gather_facts", lambda pairs: facts)
    check_node(config, place(config, "cuda"), 128)
    assert capsys.readouterr().err.startswith("warning: GPUs 0 and 1")
    facts = replace(SOUND, driver_cuda=(12, 4), **BLACKWELL)
    with pytest.raises(UsageError, match=r"Update the driver.*Also.*nvcc"):
        check_node(config, place(config, "cuda"), 128)
    check_node(config_of(), place(config_of(), "cpu"))


def test_nvcc_is_sought_where_flashinfer_seeks_it(tmp_path):
    toolkit, empty = tmp_path / "cuda", str(tmp_path)
    (toolkit / "bin").mkdir(parents=True)
    (toolkit / "bin/nvcc").touch(0o755)
    assert flashinfer_finds_nvcc({"PATH": empty, "CUDA_HOME": str(toolkit)}, empty)
    assert flashinfer_finds_nvcc({"PATH": str(toolkit / "bin")}, empty)
    assert flashinfer_finds_nvcc({"PATH": empty}, str(toolkit))
    assert not flashinfer_finds_nvcc({"PATH": empty}, empty)
    assert not flashinfer_finds_nvcc({"PATH": str(toolkit / "bin"), "CUDA_HOME": empty}, empty)


def test_facts_are_gathered_on_any_machine(tmp_path):
    assert gather_facts([(0, 999)]).without_peer_access == frozenset()
    assert free_bytes(tmp_path) != 0 and free_bytes(tmp_path / "missing") == 0
