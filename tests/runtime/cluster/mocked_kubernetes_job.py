"""The idle job, with the API server in MOCK_API_SERVER in the place of a pod's own credentials."""

import os
import runpy

from kubernetes import client, config

config.load_incluster_config = lambda: client.Configuration.set_default(
    client.Configuration(host=os.environ["MOCK_API_SERVER"])
)
runpy.run_module("tests.runtime.cluster.idle_job", run_name="__main__")
