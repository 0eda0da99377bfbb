"""Tells of a GPU's running out of memory by the settings that would help."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from rl.errors import RunError, ScorerFault

# torch's, CUDA's and NCCL's words; cuBLAS's; and vLLM's three refusals to start.
_SIGNS = re.compile(
    r"(CUDA|CUDA error:|Cuda failure[ \d]*'?|CUDA_ERROR_) ?out.of.memory|CUBLAS_STATUS_ALLOC_FAILED"
    r"|less than desired GPU memory|No available memory for the cache|KV cache is needed",
    re.IGNORECASE,
)
_ELSEWHERE = 'or give each role GPUs of its own (run.placement = "dedicated")'
_SPREAD = "Raise {0}.dp_shard or {0}.tp"
_REMEDIES = {
    ("trainer", "start"): f"{_SPREAD.format('trainer')}, set trainer.lora_rank",
    ("trainer", "work"): (
        "Lower trainer.microbatch_tokens, set trainer.activation_checkpointing, "
        "raise trainer.dp_shard"
    ),
    ("trainer", "sync"): "Lower sync.bucket_mib, raise trainer.dp_shard",
    ("reference", "start"): f"{_SPREAD.format('reference')}, set loss.kl_weight = 0",
    ("reference", "work"): "Lower reference.microbatch_tokens, raise reference.dp_shard",
    ("generator", "start"): (
        "Set generator.kv_cache_gib to fit, lower generator.max_sequences or "
        "model.context_length, raise generator.tp"
    ),
    ("generator", "work"): "Lower generator.max_sequences or generator.kv_cache_gib",
    ("generator", "sync"): "Set sync.staging = false, lower generator.kv_cache_gib",
    ("scorer", "work"): "Lower scorer.spares",
}


@contextmanager
def naming_remedies(role: str, activity: str) -> Iterator[None]:
    remedies = _REMEDIES[role, activity]
    try:
        yield
    except Exception as error:
        if not (line := _complaint(error)):
            raise
        kind = ScorerFault if isinstance(error, ScorerFault) else RunError
        raise kind(f"the {role} ran out of GPU memory. {remedies}, {_ELSEWHERE}.\n{line}") from None


def _complaint(error: BaseException | None) -> str | None:
    """Libraries wrap the error in one of their own."""
    while error is not None:
        for line in str(error).splitlines():
            if _SIGNS.search(line):
                return line.strip()[:300]
        error = error.__cause__ or error.__context__
    return None
