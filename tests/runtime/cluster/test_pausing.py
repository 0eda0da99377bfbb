import signal
import time

import psutil

from tests.runs import Job
from tests.runtime.cluster.runs import wait_until


def test_a_controller_that_is_paused_past_every_deadline_loses_no_actor(tmp_path):
    settings = {"run": {"output_dir": str(tmp_path / "run"), "device": "cpu"}}
    job = Job(settings, "--pause", module="tests.runtime.cluster.idle_job").wait_for("pausing")
    try:
        wait_until(lambda: psutil.Process(job.process.pid).status() == psutil.STATUS_STOPPED)
        (job.folder / "logs/answer").touch()
        time.sleep(7)
    finally:
        job.process.send_signal(signal.SIGCONT)
    job.wait()
