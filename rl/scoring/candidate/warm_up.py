"""Does once, in the fork server, the slow first-time work that every child would repeat."""

import importlib
import os

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from rl.scoring.protocol import CACHE_FOLDER


@triton.jit
def _example(pointer, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    places = pointer + tl.arange(0, BLOCK)
    tl.store(places, tl.exp(tl.load(places)) / tl.sum(tl.load(places)))


def warm_up() -> None:
    # Relative, so that a cache still works after it has moved to another scratch folder.
    os.environ["TRITON_CACHE_DIR"] = CACHE_FOLDER
    os.environ["TRITON_STORE_BINARY_ONLY"] = "1"
    # The same machine code, sooner and in a quarter of the bytes.
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    # One hardware queue instead of eight makes a context much quicker to create.
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
    # Importing it replaces some of torch's functions, which must not look like tampering later.
    importlib.import_module("torch._dynamo")
    (torch.empty_like(torch.empty(2, device="meta")) + 1).sum()
    source = ASTSource(_example, {"pointer": "*fp32", "BLOCK": "constexpr"}, {"BLOCK": 32})
    triton.compile(source, target=GPUTarget("cuda", 90, 32))
