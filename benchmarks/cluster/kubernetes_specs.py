"""Checks what the Kubernetes launcher sends against the operator's schema. It contacts no server.

    python -m benchmarks.cluster.kubernetes_specs monarch.pytorch.org_monarchmeshes.yaml

The file is in operator/config/crd/bases of github.com/meta-pytorch/monarch-kubernetes. It needs
jsonschema. For the example's own manifests: kubernetes-validate --strict controller.yaml
"""

import argparse
import re
from pathlib import Path
from typing import Any
from unittest import mock

import yaml
from kubernetes import client
from monarch.job.kubernetes import KubeConfig

from benchmarks.needs import require_package
from rl.config.files import load_config
from rl.runtime.cluster.kubernetes import KubernetesPods


def strict(schema: Any) -> Any:
    """The API server drops an unknown field in silence, and here it is to be an error."""
    if not isinstance(schema, dict):
        return schema
    closed = {"additionalProperties": False} if "properties" in schema else {}
    return closed | {key: strict(value) for key, value in schema.items()}


def main(definition: Path) -> None:
    import jsonschema

    [version] = yaml.safe_load(definition.read_text())["spec"]["versions"]
    schema = version["schema"]["openAPIV3Schema"]
    name_rule = re.search(r"matches\('(.+?)'\)", schema["x-kubernetes-validations"][0]["rule"])
    assert name_rule
    config = load_config("examples/clusters/kubernetes.toml")
    with (
        mock.patch.object(KubeConfig, "load"),
        mock.patch.object(client.CustomObjectsApi, "create_namespaced_custom_object") as create,
    ):
        KubernetesPods(
            config.cluster, config.kubernetes, {"a": 8, "b": 8, "c": 0}, Path("logs"), Path("key")
        ).apply()
    assert create.call_count == 2
    for call in create.call_args_list:
        mesh = call.kwargs["body"]
        jsonschema.validate(mesh, strict(schema))
        assert mesh["apiVersion"].endswith(f"/{version['name']}")
        assert re.match(name_rule[1], mesh["metadata"]["name"])
        print(f"{mesh['metadata']['name']}, of {mesh['spec']['replicas']} pod(s), is valid")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("definition", type=Path, help="the operator's CustomResourceDefinition")
    options = parser.parse_args()
    require_package("jsonschema", "uv pip install jsonschema")
    main(options.definition)
