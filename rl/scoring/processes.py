"""The fork server's program: what it loads ahead, and the roles that its children can take."""

import sys
from pathlib import Path

from rl.scoring.candidate.process import CandidateProcess
from rl.scoring.candidate.warm_up import warm_up
from rl.scoring.isolation.channel import Channel
from rl.scoring.isolation.server import Role, Server, remove_tree
from rl.scoring.referee.process import serve_as_referee


def main(descriptor: str, memory_bytes: str, device_type: str) -> None:
    root = Path.cwd()
    on_gpu = device_type == "cuda"
    warm_up()
    candidate = CandidateProcess(int(memory_bytes), on_gpu)
    roles: dict[str, Role] = {
        "referee": lambda channel: serve_as_referee(channel, device_type),
        "rehearsal": candidate.rehearse,
        "candidate": candidate.run_on_gpu if on_gpu else candidate.run_on_cpu,
    }
    try:
        Server(Channel(int(descriptor)), root, roles, int(memory_bytes)).serve()
    finally:
        remove_tree(root)


if __name__ == "__main__":
    main(*sys.argv[1:])
