"""Whole runs in a process of their own, as a user starts them."""

import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import tomli_w

ROOT = Path(__file__).parents[1]


class Job:
    def __init__(self, settings, *flags, module="rl.main"):
        self.folder = Path(settings["run"]["output_dir"])
        self._mark = uuid.uuid4().hex
        config = self.folder.with_name(f"{self._mark}.toml")
        config.write_text(tomli_w.dumps(settings))
        self._output = config.with_suffix(".log")
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", *module.split(), "--config", str(config), *flags],
                cwd=ROOT,
                env=os.environ | {"TEST_JOB": self._mark},
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._output.read_text()

    def wait(self, status=0):
        try:
            assert self.process.wait(500) == status, self.output
        finally:
            self.process.kill()
        return self

    def wait_for(self, text):
        deadline = time.monotonic() + 400
        while text not in self.output:
            assert self.process.poll() is None and time.monotonic() < deadline, self.output
            time.sleep(0.02)
        return self

    def lines(self, name):
        return [json.loads(line) for line in (self.folder / name).read_text().splitlines()]

    def processes(self):
        """All that descend from the job, however they have detached themselves."""
        found = psutil.process_iter(["environ", "status"])
        alive = (each for each in found if each.info["status"] != psutil.STATUS_ZOMBIE)
        return [
            each for each in alive if (each.info["environ"] or {}).get("TEST_JOB") == self._mark
        ]

    def survivors(self, patience=10):
        deadline = time.monotonic() + patience
        while (left := self.processes()) and time.monotonic() < deadline:
            time.sleep(0.1)
        return left
