"""Monarch's own KubernetesJob and the official client, against a stand-in for the API server."""

import json
import re
from pathlib import Path

import pytest
from kubernetes import client

from rl.runtime.cluster.kubernetes import pod_template
from tests.runs import Job
from tests.runtime.cluster.api_server import api_server
from tests.runtime.cluster.ports import free_port
from tests.runtime.cluster.runs import ranks_of
from tests.tiny_models import config_of

PODS = {"namespace": "research", "image": "example/kernelsmith", "volume_claim": "team"}


def test_pods_are_made_joined_and_deleted(tmp_path, monkeypatch):
    port = free_port("127.0.77.1")
    settings = {
        "run": {"output_dir": str(tmp_path / "run"), "device": "cpu"},
        "trainer": {"dp_shard": 2},
        "hosts": {"trainer": ["train[0-1]"]},
        "sync": {"rendezvous_dir": str(tmp_path)},
        "cluster": {
            "launcher": "kubernetes",
            "address": "127.0.0.1",
            "port": port,
        },
        "kubernetes": PODS,
    }
    with api_server() as server:
        monkeypatch.setenv("MOCK_API_SERVER", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        module = "tests.runtime.cluster.mocked_kubernetes_job"
        job = Job(settings, "--cluster.trusted-network", module=module).wait()
        assert [pod.process.poll() is not None for pod in server.pods] == [True, True]
    assert [rank for _, rank, _ in ranks_of(job)["trainer"]] == ["0", "1"]
    hosts = json.loads((job.folder / "logs/hosts.json").read_text())["hosts"]
    assert [host["address"] for host in hosts.values()] == ["127.0.77.1", "127.0.77.2"]
    [mesh] = server.created
    assert re.fullmatch("[a-z][a-z0-9]{,50}", mesh["metadata"]["name"])


@pytest.mark.parametrize("gpus", [0, 8])
def test_the_official_models_keep_every_field_of_a_pod(gpus):
    wishes = {"resources": ["cpu=32"], "node_selector": ["example.com/pool=fast"]}
    config = config_of(kubernetes=PODS | wishes)
    template = pod_template(config.kubernetes, config.cluster.port, gpus, Path("key"))
    parsed = client.V1PodTemplateSpec.from_dict(template)
    assert json.loads(parsed.to_json()) == template
    limits = parsed.spec.containers[0].resources.limits
    assert limits == {"cpu": "32"} | ({"nvidia.com/gpu": "8"} if gpus else {})
    assert parsed.spec.automount_service_account_token is False
