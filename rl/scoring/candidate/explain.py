"""Tells an exception at the submission's own line, without anybody else's stack."""

import ast
import re
import textwrap
import traceback

import torch
from triton.compiler.errors import CompilationError
from triton.runtime.errors import OutOfResources

from rl.scoring.candidate.conduct import Conduct
from rl.scoring.candidate.cuda_cpp import CudaCompileError
from rl.scoring.extract import at_line
from rl.scoring.outcome import Refusal
from rl.scoring.protocol import CANDIDATE_FILE
from rl.types import Status

# Raised while Triton hashes a kernel, before it knows of any line.
_NOT_TRITON = re.compile(r"Unsupported function referenced: <[\w -]*?(?:function|method) ([\w.]+)")
# Of a GPU's memory. The rest is for the verifier's copies of the inputs and the expected outputs.
GPU_MEMORY_SHARE = 0.6
_WANTED = re.compile(r"Tried to allocate ([\d.]+) ([KMG])iB")


def explain(error: BaseException, code: str, conduct: Conduct) -> tuple[Status, str]:
    error = conduct.refusal or error
    line = _last_own_line(error)
    status: Status = "runtime_error"
    if isinstance(error, Refusal):
        status, message = error.status, error.message
        line = _last_own_line(error.__context__) or line if status != "rejected" else line
    elif isinstance(error, SystemExit):
        status, message = "rejected", "The submission tried to end its process."
    elif isinstance(error, NameError) and error.name == "Model":
        status, message = "rejected", "The reference `Model` is not there to inherit from or call."
    elif isinstance(error, CompilationError):
        status = "compile_error"
        line, message = _in_kernel(error, code, line)
    elif isinstance(error, CudaCompileError):
        status, message = "compile_error", str(error)
        lines = [each.strip() for each in code.split("\n")]
        if error.source_line and error.source_line in lines:
            line = lines.index(error.source_line) + 1
    elif isinstance(error, torch.OutOfMemoryError) and _was_crowded_out(str(error)):
        status, message = "not_judged", "The GPU ran out of memory, as others hold too much of it."
    elif isinstance(error, MemoryError) or "DefaultCPUAllocator" in _text(error):
        message = "The submission ran out of host memory."
    else:
        if isinstance(error, OutOfResources) or any(error is e for e in conduct.compile_errors):
            status = "compile_error"
        message = f"{type(error).__name__}: {_text(error)}".rstrip(": ")
        if found := _NOT_TRITON.search(message):
            line = _use_in_kernel(found[1], code) or line
            message = f"A kernel cannot call `{found[1]}`. Use `tl` or a `@triton.jit` function."
    return status, at_line(code, line, _without_accidents(message))


def _was_crowded_out(message: str) -> bool:
    """It asked for no more than its share, and that much was not there."""
    wanted = _WANTED.search(message)
    if not wanted or not torch.cuda.is_initialized():
        return False
    size = float(wanted[1]) * 1024 ** (1 + "KMG".index(wanted[2]))
    free, total = torch.cuda.mem_get_info()
    return free < size <= GPU_MEMORY_SHARE * total - torch.cuda.memory_reserved()


def _last_own_line(error: BaseException | None) -> int | None:
    frames = traceback.walk_tb(error.__traceback__ if error else None)
    lines = [line for frame, line in frames if frame.f_code.co_filename == CANDIDATE_FILE]
    return lines[-1] if lines else None


def _in_kernel(error: BaseException, code: str, line: int | None) -> tuple[int | None, str]:
    """The innermost cause, at the innermost line that the submission wrote."""
    message = ""
    cause: BaseException | None = error
    while isinstance(cause, CompilationError):
        start = _start_of(cause.src or "", code)
        if start is not None and hasattr(cause.node, "lineno"):
            line = start + cause.node.lineno
        message = cause.error_message or message
        cause = cause.__cause__
    if cause is not None:
        message = f"{type(cause).__name__}: {_text(cause)}"
    # Triton passes most errors on as their repr.
    message = re.sub(r"""^(\w+)\((['"])(.*)\2\)$""", r"\1: \3", message, flags=re.DOTALL)
    return line, message or type(error).__name__


def _use_in_kernel(name: str, code: str) -> int | None:
    lines = [
        node.lineno
        for function in ast.walk(ast.parse(code))
        if isinstance(function, ast.FunctionDef)
        and any("jit" in ast.unparse(each) for each in function.decorator_list)
        for node in ast.walk(function)
        if isinstance(node, ast.Name | ast.Attribute)
        and ast.unparse(node).rpartition(".")[2] == name
    ]
    return min(lines, default=None)


def _start_of(function: str, code: str) -> int | None:
    """How many lines of the file come before this function's `def`."""
    wanted, lines = function.rstrip().split("\n"), code.split("\n")
    for start, line in enumerate(lines):
        if line.strip() == wanted[0].strip():
            found = textwrap.dedent("\n".join(lines[start : start + len(wanted)]))
            if found.split() == function.split():
                return start
    return None


def _text(error: BaseException) -> str:
    """Its first lines, less torch's standing advice on debugging CUDA."""
    text = re.split(r"\n(?:CUDA kernel errors|Search for `|Exception raised from)", str(error))[0]
    text = text.partition(" GPU 0 has a total capacity")[0]
    return "\n".join(text.strip().split("\n")[:6])[:800]


def _without_accidents(message: str) -> str:
    """Addresses and temporary paths differ from run to run."""
    message = re.sub(r"\S*/kernelsmith-\w+(?:/\d+)?(?:/tmp\w+)?/?", "", message)
    return re.sub(r"0x[0-9a-f]{8,}", "0x…", message)
