"""Hosts from Kubernetes, through Monarch's KubernetesJob and its operator: a pod for each host."""

import hashlib
import secrets
import sys
import threading
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kubernetes import client
from monarch.config import configured
from monarch.job.kubernetes import KubernetesJob
from urllib3.exceptions import HTTPError

from rl.config.cluster import ClusterConfig, KubernetesConfig
from rl.errors import RunError, UsageError
from rl.runtime.cluster.allocation import Worker, attach, wait_for_workers, worker_command

RUN_LABEL = "kernelsmith/run"
_MESH_API = ("monarch.pytorch.org", "v1alpha1")
_REQUEST_SECONDS = 60


class KubernetesPods(KubernetesJob):
    def __init__(
        self,
        cluster: ClusterConfig,
        settings: KubernetesConfig,
        hosts: Mapping[str, int],
        logs: Path,
        key_file: Path,
    ) -> None:
        """`hosts` has the GPUs that each needs. Those that need equally many form a MonarchMesh."""
        with configured():  # Or Monarch's job makes plain TCP the default transport.
            super().__init__(settings.namespace, round(cluster.queue_timeout))
        # The label stays the same when a run resumes, and the names do not: the pods of its last
        # start may still be ready while they go.
        run, start = hashlib.sha256(bytes(logs)).hexdigest()[:16], secrets.token_hex(3)
        self._selector = f"{RUN_LABEL}={run}"
        self._members: dict[str, list[str]] = defaultdict(list)
        for name, gpus in hosts.items():
            self._members[f"kernelsmith{start}gpu{gpus}"].append(name)
        for mesh, names in self._members.items():
            self.add_mesh(
                mesh,
                len(names),
                port=cluster.port,
                pod_template=pod_template(settings, cluster.port, hosts[names[0]], key_file),
                labels={RUN_LABEL: run},
            )
        self._cluster = cluster
        self._creating, self._created = threading.Lock(), False

    def acquire(self) -> Mapping[str, Worker]:
        try:
            with self._creating:
                self._kubeconfig.load()
                self._delete_meshes()  # Those of a controller that was killed.
                self._created = True
                self.apply()
        except (RuntimeError, client.ApiException, HTTPError) as error:
            # A Job retries status 1, and gives up on status 2.
            status = getattr(error, "status", None) or 0
            may_pass = isinstance(error, HTTPError) or status == 429 or status >= 500
            kind = RunError if may_pass else UsageError
            raise kind(f"Kubernetes did not create the pods: {_reason(error)}") from None
        try:
            self._prepare_client_gateway()
            pods = self._prepared_mesh_pods
            assert pods is not None
            addresses = [pod.ip for mesh in pods.values() for pod in mesh]
            wait_for_workers(addresses, self._cluster.port, self._cluster.patience)
            return {
                name: attach(self._cluster, pod.ip, pod.port)
                for mesh, names in self._members.items()
                for name, pod in zip(names, pods[mesh], strict=True)
            }
        except (RuntimeError, HTTPError) as error:
            raise RunError(f"the pods of {', '.join(self._members)}: {_reason(error)}") from None

    def release(self) -> None:
        with self._creating:
            try:
                if self._created:
                    self._delete_meshes()
            except (client.ApiException, HTTPError) as error:
                remedy = f"kubectl delete monarchmesh -n {self._namespace} -l {self._selector}"
                print(f"warning: pods may be left ({_reason(error)}): {remedy}", file=sys.stderr)

    def _delete_meshes(self) -> None:
        client.CustomObjectsApi().delete_collection_namespaced_custom_object(
            *_MESH_API,
            self._namespace,
            "monarchmeshes",
            label_selector=self._selector,
            _request_timeout=_REQUEST_SECONDS,
        )


def pod_template(
    settings: KubernetesConfig, port: int, gpus: int, key_file: Path
) -> dict[str, Any]:
    resources = _pairs(settings.resources) | ({"nvidia.com/gpu": str(gpus)} if gpus else {})
    worker = {
        "name": "worker",
        "image": settings.image,
        "command": worker_command(port, key_file),
        "args": ["--host", "$(POD_IP)"],
        "env": [
            {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            {"name": "MONARCH_PORT", "value": str(port)},  # Where KubernetesJob looks for it.
        ],
        "resources": {"requests": resources, "limits": resources},
        "readinessProbe": {"tcpSocket": {"port": port}},
        "volumeMounts": [
            {"name": "shared", "mountPath": settings.mount_path},
            {"name": "shm", "mountPath": "/dev/shm"},
        ],
    }
    return {
        "metadata": {"labels": {"app.kubernetes.io/part-of": "kernelsmith"}},
        "spec": {
            "containers": [worker],
            "nodeSelector": _pairs(settings.node_selector),
            # Code that a model wrote runs here.
            "automountServiceAccountToken": False,
            # This gives the pod an init process, which reaps what a killed role leaves.
            "shareProcessNamespace": True,
            "volumes": [
                {"name": "shared", "persistentVolumeClaim": {"claimName": settings.volume_claim}},
                # NCCL needs more shared memory than a container's 64 MiB.
                {"name": "shm", "emptyDir": {"medium": "Memory"}},
            ],
        },
    }


def _pairs(entries: tuple[str, ...]) -> dict[str, str]:
    return dict(entry.split("=") for entry in entries)


def _reason(error: Exception) -> str:
    if not isinstance(error, client.ApiException):
        return str(error)
    hint = " Is Monarch's operator installed?" * (error.status == 404)
    return f"{error.status} {error.reason}: {str(error.body).strip()[:500]}{hint}"
