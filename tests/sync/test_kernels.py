"""The table-driven kernels against torch and NumPy: on a GPU, and in Triton's interpreter."""

import os
import subprocess
import sys

import pytest
import torch

from rl.sync.checksum import checksummer, position_keys
from rl.sync.manifest import Block

ALIGNED = [(1, 8), (0, 16), (70, 264), (33, 512)]
RAGGED = [(1, 5), (35, 259), (3, 0), (2, 1)]


def check_against_the_host(shapes, dtype, device):
    from rl.sync.kernels import TableChecksum, TableCopy

    torch.manual_seed(0)
    sources = [torch.randn(rows, width + 16, device=device)[:, 8:-8] for rows, width in shapes]
    frames = [torch.ones(rows + 2, width + 8, dtype=dtype, device=device) for rows, width in shapes]
    targets = [frame[1:-1, 8:] for frame in frames]
    expected = [frame.clone() for frame in frames]
    for frame, source in zip(expected, sources, strict=True):
        frame[1:-1, 8:] = source
    TableCopy(sources, targets)()
    assert all(map(torch.equal, frames, expected))

    blocks = [Block("w", 3 * index, 5 * index, *shape) for index, shape in enumerate(shapes)]
    on_host = checksummer([source.cpu() for source in sources], blocks, dtype)()
    for matrices in (sources, targets):
        assert (TableChecksum(matrices, blocks, dtype, *position_keys(blocks))() == on_host).all()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("shapes", [ALIGNED, RAGGED])
def test_kernels_agree_with_the_host_on_a_gpu(shapes, dtype):
    check_against_the_host(shapes, dtype, "cuda")


def test_kernels_agree_with_the_host_in_the_interpreter():
    # Triton chooses its interpreter at import, so this takes a process of its own.
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-m", "tests.sync.test_kernels"], env=environment)
    assert done.returncode == 0


if __name__ == "__main__":
    for shapes in (ALIGNED, RAGGED):
        for dtype in (torch.float16, torch.float32):  # the interpreter rounds bf16 differently
            check_against_the_host(shapes, dtype, "cpu")
