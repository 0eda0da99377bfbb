import subprocess
import sys
import time

from rl.run_folder import progress as module


def test_progress_outlives_the_reader_of_its_pipe(tmp_path):
    script = (
        "import sys; from rl.run_folder.progress import Progress; progress = Progress(); input()\n"
        "progress.say('a step'); progress.warn('a fault'); sys.exit(7)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        process.stdout.close()
        process.stdin.write(b"\n")
    assert process.returncode == 7


def test_a_log_is_told_what_is_under_way_after_a_long_silence(monkeypatch, capsys):
    monkeypatch.setattr(module, "LONGEST_SILENCE", 0.05)
    progress, deadline = module.Progress(), time.monotonic() + 30
    progress.doing("step 1: generate")
    with progress.live():
        while not (written := capsys.readouterr().out) and time.monotonic() < deadline:
            time.sleep(0.01)
    assert written.startswith("  (under way: step 1: generate ... ")


def test_a_quick_job_writes_only_its_own_lines(capsys):
    progress = module.Progress()
    with progress.live():
        progress.doing("step 1: generate")
        progress.say("a step")
    assert capsys.readouterr().out == "a step\n"
