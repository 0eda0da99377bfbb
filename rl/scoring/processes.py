"""The fork server's program: what it loads ahead, and the roles that its children can take."""

import sys

from rl.sandbox.channel import Channel
from rl.sandbox.server import ForkLoop, Role
from rl.scoring.candidate.process import CandidateProcess
from rl.scoring.candidate.warm_up import warm_up
from rl.scoring.verifier.process import serve_as_verifier


def main(descriptor: str, memory_bytes: str, device_type: str) -> None:
    on_gpu = device_type == "cuda"
    warm_up()
    candidate = CandidateProcess(int(memory_bytes), on_gpu)
    roles: dict[str, Role] = {
        "verifier": lambda channel: serve_as_verifier(channel, device_type),
        "precompile": candidate.precompile,
        "candidate": candidate.run_on_gpu if on_gpu else candidate.run_on_cpu,
    }
    ForkLoop(Channel(int(descriptor)), roles, int(memory_bytes)).serve()


if __name__ == "__main__":
    main(*sys.argv[1:])
