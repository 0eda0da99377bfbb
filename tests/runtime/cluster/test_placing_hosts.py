"""Which rank goes to which host, and what it is told there. No process starts."""

import asyncio
import re
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl.controller.preflight import choose_placement
from rl.errors import UsageError
from rl.runtime.cluster.machine import Endpoint, Machine
from rl.runtime.cluster.settings import check_network_trusted
from rl.runtime.cluster.transport import start_monarch
from rl.runtime.launcher import open_launcher
from rl.runtime.placement import HERE, place
from rl.runtime.rank import plan_ranks
from rl.runtime.scorer_pool import ScorerPool
from rl.sync.transports.choice import ADDRESS_VARIABLE
from rl.types import Reply
from tests.runs import ROOT
from tests.tiny_models import config_of

EVERYWHERE = {role: ["a"] for role in ("generator", "trainer", "reference", "scorer")}
VALID = {
    "run": {"device": "cuda"},
    "cluster": {"launcher": "workers"},
    "sync": {"rendezvous_dir": "."},
    "hosts": EVERYWHERE,
}


def plans(role, variables=None, **sections):
    config = config_of(**sections)
    placement = place(config, "cuda")
    machines = {
        host: Machine(Endpoint(f"eth-{host}", f"ip-{host}"), 8, variables or {})
        for host in placement.hosts()
    }
    return plan_ranks(config, placement, role, Path("shared"), machines)


def test_a_range_keeps_its_zeros_and_its_tail():
    hosts = config_of(hosts={"trainer": ["n[08-10].lab", "x"]}).hosts
    assert hosts.named == {"trainer": ("n08.lab", "n09.lab", "n10.lab", "x")}


@given(*[st.integers(1, 3)] * 5, st.booleans())
def test_dedicated_ranks_each_get_a_gpu_of_their_own(nodes, shard, replicas, tp, scorers, mixed):
    sections = {
        "run": {"placement": "dedicated"},
        "trainer": {"dp_shard": nodes * shard},
        "generator": {"replicas": 2 * replicas, "tp": tp},
        "hosts": {
            "trainer": [f"a[1-{nodes}]"],
            "generator": ["a[1-2]" if mixed else "b[1-2]"],
            "scorer": [f"a[1-{scorers}]"],
        },
    }
    placement, used = place(config_of(**sections), "cuda"), []
    for role, ranks in placement.ranks.items():
        hosts = placement.hosts(role)
        for context, variables in plans(role, **sections):
            host = hosts[context.index * len(hosts) // ranks]
            gpu = int(variables["CUDA_VISIBLE_DEVICES"].split(",")[context.gpu])
            assert gpu < placement.gpus_on(host) and not context.shares_gpu
            used.append((host, gpu))
    assert len(set(used)) == len(used) == nodes * shard + 2 * replicas * tp + scorers + 1
    assert (HERE, 0) in used


def test_only_ranks_with_peers_elsewhere_leave_loopback():
    def told(role, name, **hosts):
        sections = {"hosts": EVERYWHERE | hosts, "reference": {"dp_shard": 2}}
        return [variables.get(name) for _, variables in plans(role, **sections)]

    assert told("trainer", "NCCL_SOCKET_IFNAME") == ["lo"]
    assert told("trainer", ADDRESS_VARIABLE, scorer=["b"]) == [None]
    assert told("trainer", "NCCL_SOCKET_IFNAME", generator=["b"]) == ["eth-a"]
    assert told("generator", ADDRESS_VARIABLE, generator=["b"]) == ["ip-b"]
    assert told("reference", "GLOO_SOCKET_IFNAME", generator=["b"]) == ["lo", "lo"]
    assert told("reference", "GLOO_SOCKET_IFNAME", reference=["b", "c"]) == ["eth-b", "eth-c"]


def test_indices_count_within_the_hosts_own_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    sections = {"hosts": {"trainer": ["a", "b"]}, "trainer": {"dp_shard": 4, "gpus": [1, 2]}}
    found = plans("trainer", {"CUDA_VISIBLE_DEVICES": "5,6,7"}, **sections)
    assert [(told["CUDA_VISIBLE_DEVICES"], told["LOCAL_RANK"]) for _, told in found] == [
        ("6,7", "0"),
        ("6,7", "1"),
    ] * 2


def test_gpu_0_of_two_hosts_is_not_one_gpu():
    placement = place(config_of(hosts=EVERYWHERE | {"scorer": ["b"], "generator": ["c"]}), "cuda")
    assert not placement.colocated and not placement.meets_scorer("trainer")
    assert placement.gpus_needed == 3


def test_a_scorer_that_is_a_server_takes_no_gpu():
    config = config_of(hosts={"scorer_server": "http://a:8000"}, scorer={"gpus": [3]})
    assert place(config, "cuda").gpus_needed == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cluster": {}}, "hosts.generator needs cluster.launcher"),
        ({"hosts": {}}, "needs [hosts]"),
        ({"run": {}}, "needs run.device"),
        ({"sync": {}}, "needs sync.rendezvous_dir"),
        ({"hosts": {"trainer": ["a", "b"]}}, "2 hosts of hosts.trainer cannot share its 1 rank"),
        ({"hosts": {"reference": ["a", "b"]}}, "equally. Change reference.dp_shard"),
        (
            {"hosts": {"generator": ["a", "b"]}, "generator": {"tp": 2}},
            "its 1 replica equally. Change generator.replicas",
        ),
        ({"hosts": {"trainer": ["a[1-2]", "a2"]}}, "names a host twice"),
        ({"hosts": {"trainer": ["a[2-1]"]}}, "must count upwards"),
        ({"hosts": {"trainer": ["a; reboot"]}}, "neither a name nor a range"),
        ({"hosts": EVERYWHERE | {"scorer": ["a", "b"]}}, "needs GPUs of its own"),
        ({"hosts": {"scorer": ["a"], "scorer_server": "http://b"}}, "both set"),
        ({"hosts": {"scorer_server": "b:8000"}}, "must look like"),
        ({"hosts": {"scorer_server": "http://b:port"}}, "must look like"),
        (
            {"hosts": {"trainer": ["b"]}, "sync": {"transport": "cuda_ipc"}},
            "cannot cross hosts",
        ),
        ({"cluster": {"launcher": "slurm"}, "hosts": {"trainer": ["a"]}}, "hosts.generator too"),
        ({"cluster": {"launcher": "kubernetes"}}, "needs kubernetes.image"),
        ({"slurm": {"options": ["qos=high\nreboot"]}}, "must look like"),
        ({"slurm": {"partition": "a\nb"}}, "one word"),
        ({"kubernetes": {"resources": ["cpu"]}}, "must look like"),
    ],
)
def test_settings_that_cannot_work_are_refused(changes, message):
    choose_placement(config_of(**VALID))
    with pytest.raises(UsageError, match=re.escape(message)):
        choose_placement(config_of(**VALID | changes))


@pytest.mark.parametrize(
    ("hosts", "who"),
    [
        ({"generator": ["b"]}, "the trainer and the generator"),
        ({"trainer": ["a", "b"]}, "the trainer's ranks"),
        ({"reference": ["a", "b"]}, "the reference's ranks"),
    ],
)
def test_gloo_and_nccl_leave_a_host_only_on_a_trusted_network(hosts, who):
    def placed(hosts, **cluster):
        sections = {role: {"dp_shard": 2} for role in ("trainer", "reference")}
        sections |= {"hosts": EVERYWHERE | hosts, "cluster": VALID["cluster"] | cluster}
        config = config_of(**VALID | sections)
        return config, place(config, "cuda")

    check_network_trusted(*placed({"scorer": ["b"], "reference": ["c"]}))
    check_network_trusted(*placed(hosts, trusted_network=True))
    with pytest.raises(UsageError, match=rf"^{who} are on .* cluster\.trusted_network"):
        asyncio.run(open_launcher(*placed(hosts), None, {}).__aenter__())


def test_a_machine_without_slurm_is_told_that_before_anything_about_addresses(monkeypatch):
    monkeypatch.setenv("PATH", "")
    config = config_of(**VALID | {"cluster": {"launcher": "slurm", "address": "0.0.0.0"}})
    with pytest.raises(UsageError, match="needs sbatch"):
        start_monarch(config)


def test_the_settings_that_open_the_manual_page_can_be_placed():
    sample = re.search(r"```toml\n(.*?)```", (ROOT / "docs/clusters.md").read_text(), re.DOTALL)
    placement = choose_placement(config_of(**tomllib.loads(sample[1])))
    assert len(placement.hosts()) == 5


def test_a_token_in_the_servers_url_is_refused_and_not_repeated():
    with pytest.raises(UsageError, match="KERNELSMITH_TOKEN") as raised:
        config_of(hosts={"scorer_server": "http://me:a-secret@host:8000"})
    assert "a-secret" not in str(raised.value)


def test_scorers_share_the_replies_and_pool_their_findings():
    class Scorers:
        size = 3

        async def call(self, rank, endpoint, *arguments):
            return {"start": 4, "score": rank, "unfit": {f"p{rank}": ["why"]}}[endpoint]

    def call(*arguments):
        return asyncio.run(ScorerPool(Scorers()).call(0, *arguments))

    assert call("start") == 12 and call("unfit").keys() == {"p0", "p1", "p2"}
    first, again = (
        [call("score", "task", Reply(f"reply {number}", seed=seed)) for number in range(90)]
        for seed in (1, 2)
    )
    assert first == again and min(map(first.count, range(3))) >= 20
