import subprocess
import sys


def test_progress_outlives_the_reader_of_its_pipe(tmp_path):
    script = (
        "import sys; from rl.reporting.progress import Progress; progress = Progress(); input()\n"
        "progress.say('a step'); progress.warn('a fault'); sys.exit(7)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        process.stdout.close()
        process.stdin.write(b"\n")
    assert process.returncode == 7
