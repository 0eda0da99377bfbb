"""A stand-in for Kubernetes with Monarch's operator. A pod is a process on a loopback address."""

import json
import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from rl.runtime.cluster.allocation import knock
from tests.runtime.cluster.runs import wait_until

MESHES = "/apis/monarch.pytorch.org/v1alpha1/namespaces/research/monarchmeshes"
PODS = "/api/v1/namespaces/research/pods"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == MESHES
        mesh = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.created.append(mesh)
        for index in range(mesh["spec"]["replicas"]):
            self.server.pods.append(Pod(mesh, index, f"127.0.77.{len(self.server.pods) + 1}"))
        self._answer(mesh, status=201)

    def do_GET(self):
        pods = self._selected(PODS, lambda pod: pod.labels)
        self._answer(*({"type": "ADDED", "object": pod.when_ready()} for pod in pods))

    def do_DELETE(self):
        for pod in self._selected(MESHES, lambda pod: pod.mesh["metadata"]["labels"]):
            pod.end()
        self._answer({"kind": "Status", "status": "Success"})

    def log_message(self, *arguments):
        pass

    def _selected(self, path, labels):
        url = urlsplit(self.path)
        assert url.path == path
        wanted = dict(
            pair.split("=") for pair in parse_qs(url.query)["labelSelector"][0].split(",")
        )
        return [pod for pod in self.server.pods if wanted.items() <= labels(pod).items()]

    def _answer(self, *documents, status=200):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write("".join(f"{json.dumps(each)}\n" for each in documents).encode())


class Pod:
    def __init__(self, mesh, index, address):
        self.mesh, self.address = mesh, address
        self.labels = {
            "app.kubernetes.io/name": "monarch-worker",
            "monarch.pytorch.org/mesh-name": mesh["metadata"]["name"],
            "apps.kubernetes.io/pod-index": str(index),
        }
        self.spec = mesh["spec"]["podTemplate"]["spec"]
        [container] = self.spec["containers"]
        variables = {each["name"]: each.get("value", address) for each in container["env"]}
        self.probed_port = container["readinessProbe"]["tcpSocket"]["port"]
        words = container["command"] + container["args"]
        self.process = subprocess.Popen(
            [variables[word[2:-1]] if word.startswith("$(") else word for word in words],
            env=os.environ | variables,
            stdout=subprocess.PIPE,
        )

    def when_ready(self):
        self.process.stdout.readline()
        wait_until(lambda: not knock((self.address, self.probed_port)))
        status = {"podIP": self.address, "conditions": [{"type": "Ready", "status": "True"}]}
        metadata = {"name": self.address, "labels": self.labels, "resourceVersion": "1"}
        return {"kind": "Pod", "metadata": metadata, "spec": self.spec, "status": status}

    def end(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def api_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.created, server.pods = [], []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            for pod in server.pods:
                pod.end()
