import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from websockets.sync.client import connect

from rl.__main__ import main
from rl.config.schema import from_tables
from rl.scoring.scorer import Scorer
from rl.tasks.catalog import find_problem
from rl.types import Reply

TOKEN = "a-token-for-tests"
SOLUTIONS = Path(__file__).parents[1] / "solutions"
# Runs the command where the training stack cannot be imported.
WITHOUT_TRAINING_STACK = (
    "import sys; sys.modules.update(dict.fromkeys(['vllm', 'torchtitan', 'monarch']));"
    "from rl.__main__ import main; sys.exit(main(sys.argv[1:]))"
)


@pytest.fixture
def start_server():
    started = []

    def start(*arguments):
        command = [sys.executable, "-c", WITHOUT_TRAINING_STACK, "serve", "--port", "0"]
        environment = os.environ | {"KERNELSMITH_TOKEN": TOKEN}
        process = subprocess.Popen(
            [*command, *arguments], env=environment, stdout=subprocess.PIPE, text=True
        )
        started.append(process)
        address = re.match(r"serving http://(127\.0\.0\.1:\d+) ", process.stdout.readline())[1]
        return process, f"me:{TOKEN}@{address}"

    yield start
    for process in started:
        process.terminate()
        process.communicate(timeout=60)


def test_server_judges_real_kernels_and_stops_without_a_trace(start_server, monkeypatch):
    process, address = start_server("--id", "relu", "--device", "cpu", "--workers", "1")
    with connect(f"ws://{address}/ws", proxy=None) as client:

        def ask(kind, **data):
            client.send(json.dumps({"type": kind, "data": data}))
            return json.loads(client.recv(timeout=120))["data"]

        ask("reset", problem_id="relu")
        wrong = ask("step", code=(SOLUTIONS / "sigmoid.py").read_text())
        right = ask("step", code=(SOLUTIONS / "relu.py").read_text())
        # A training run is given the same verdict.
        monkeypatch.setenv("KERNELSMITH_TOKEN", TOKEN)
        hosts = {"scorer_server": f"http://{address.partition('@')[2]}"}
        run = {"hosts": hosts, "scorer": {"device": "cpu"}, "tasks": {"problem": "relu"}}
        with closing(Scorer(from_tables(run))) as scorer:
            verdict = scorer.score(find_problem("relu"), Reply((SOLUTIONS / "relu.py").read_text()))
        assert (verdict.status, verdict.reward) == ("correct", right["reward"]) and verdict.code
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == 0
    assert (wrong["observation"]["correctness_pass"], wrong["done"]) == (False, False)
    assert (right["observation"]["correctness_pass"], right["done"]) == (True, True)
    assert (wrong["reward"], right["reward"]) == pytest.approx((0.1, 0.4))
    _, alive = psutil.wait_procs(children, timeout=10)
    assert children and all(child.status() == psutil.STATUS_ZOMBIE for child in alive)


def test_openenvs_own_client_plays_an_episode(start_server):
    from openenv import GenericEnvClient

    _, address = start_server("--id", "relu", "--device", "cpu", "--workers", "1")
    with GenericEnvClient(base_url=f"http://{address}", message_timeout_s=300).sync() as client:
        with pytest.raises(RuntimeError, match='Did you mean "relu"'):
            client.reset(problem_id="rellu")
        start = client.reset(problem_id="relu")
        wrong, right = (
            client.step({"code": (SOLUTIONS / name).read_text()})
            for name in ("sigmoid.py", "relu.py")
        )
        state = client.state()
    assert "torch.relu" in start.observation["reference_code"]
    assert (wrong.reward, right.reward) == pytest.approx((0.1, 0.4))
    assert (wrong.done, right.done) == (False, True)
    assert (state["problem_id"], state["step_count"], state["solved"]) == ("relu", 2, True)


def test_openenvs_own_kernrl_client_works_unchanged(start_server, monkeypatch):
    """kernrl's subclass of that client is in no package, only in a checkout of OpenEnv."""
    if not (checkout := os.environ.get("OPENENV_CHECKOUT")):
        pytest.skip("OPENENV_CHECKOUT is not set")
    monkeypatch.syspath_prepend(Path(checkout) / "envs")
    from kernrl import KernelAction, kernrl_env

    _, address = start_server(checkout, "--device", "cpu")
    softmax = (SOLUTIONS / "softmax.py").read_text().replace("ModelNew", "Model")
    zeros = softmax.replace("offsets, out,", "offsets, out * 0,")

    async def episode():
        async with kernrl_env(base_url=f"http://{address}", message_timeout_s=120) as client:
            with pytest.raises(RuntimeError, match='Did you mean "L1_23_Softmax"'):
                await client.reset(problem_id="L1_23_Sofmax")
            start = await client.reset(problem_id="L1_23_Softmax")
            steps = [await client.step(KernelAction(code=code)) for code in (zeros, softmax)]
            return start, *steps, await client.state()

    start, wrong, right, state = asyncio.run(episode())
    assert "torch.softmax" in start.observation.reference_code
    assert (wrong.observation.correctness_pass, right.observation.correctness_pass) == (False, True)
    assert wrong.reward < right.reward
    assert (state.problem_id, state.step_count, state.solved) == ("L1_23_Softmax", 2, True)


def test_open_address_without_a_token_is_refused(monkeypatch, capsys):
    monkeypatch.delenv("KERNELSMITH_TOKEN", raising=False)
    # Were the guard broken, the unknown source would still stop it before it listened.
    assert main(["serve", "no-such-suite", "--host", "0.0.0.0"]) == 2
    assert "set KERNELSMITH_TOKEN" in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["--port=70000", "--max-turns=0", "--max-queue=-1"])
def test_limit_out_of_range_is_refused(flag, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["serve", flag])
    assert "must be" in capsys.readouterr().err
