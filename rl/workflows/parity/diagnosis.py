"""From what was measured, to the likely reason."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

Cause = Literal["stale weights", "temperature", "RoPE", "tied embeddings", "precision", "decoding"]

_REPORT = "report it as a bug, with this output and the model's config.json"
_VERSIONS = "Install the versions of vLLM, torch and transformers that kernelsmith pins"
REMEDIES: dict[Cause | None, str] = {
    "stale weights": "Set generator.cuda_graphs = false, as a graph may hold old weights. If that "
    f"does not help, choose another sync.transport. Either way, {_REPORT}",
    "temperature": "Set generator.temperature = 1, at which neither side scales its logits. "
    f"{_VERSIONS}, as others may return logprobs from before the scaling",
    "RoPE": "In a copy of the model, keep only one spelling of RoPE in config.json: "
    f"rope_parameters, or rope_theta with rope_scaling. {_VERSIONS}",
    "tied embeddings": "In a copy of the model, set tie_word_embeddings in config.json to false "
    "if its weights hold an lm_head.weight of their own, and to true if they do not",
    "precision": "Unset what changes number formats, such as VLLM_* variables and "
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE, and try trainer.compile = false. On a GPU, "
    "run.bitwise = true makes both sides round alike",
    "decoding": "Set generator.cuda_graphs = false. If that does not help, the KV cache is at "
    f"fault. {_VERSIONS}",
    None: f"{_VERSIONS}. Then try trainer.compile = false, generator.cuda_graphs = false and a "
    f"tp of 1, one at a time. If the mismatch stays, do not train with this setup, and {_REPORT}",
}


@dataclass(frozen=True)
class Evidence:
    errors: Tensor  # [embedding + layers + output], each run by itself
    differs: Tensor  # the same shape
    differs_unrotated: Tensor  # the same shape
    coarsest_rounding: float
    tie_is_broken: bool
    agreed_before_update: bool
    fitting_temperature: float | None
    """Another temperature than the config's, at which the logprobs would agree."""
    prefill_agrees: bool
    """Both a reply's first token, and the whole reply when it is read as a prompt."""


@dataclass(frozen=True)
class Diagnosis:
    layer: str | None
    cause: Cause | None
    reason: str


def diagnose(evidence: Evidence) -> Diagnosis:
    if (fit := evidence.fitting_temperature) is not None:
        return Diagnosis("output", "temperature", f"the logprobs fit a temperature of {fit:.2f}")
    if evidence.differs.any():
        return _blame_layer(evidence, int(evidence.differs.nonzero()[0]))
    if evidence.prefill_agrees:
        reason = "the engine agrees when it reads the same tokens as a prompt"
        return Diagnosis(None, "decoding", reason)
    return Diagnosis(None, None, "the logprobs differ, though each layer agrees by itself")


def _blame_layer(evidence: Evidence, stage: int) -> Diagnosis:
    layer = {0: "embedding", len(evidence.errors) - 1: "output"}.get(stage, f"layer {stage - 1}")
    error = float(evidence.errors[stage])
    like_rounding = not evidence.agreed_before_update and error < evidence.coarsest_rounding
    if layer == "output" and evidence.tie_is_broken and not like_rounding:
        return Diagnosis(layer, "tied embeddings", "the output layer is not the embedding")
    if evidence.agreed_before_update:
        reason = "the layer agreed before the update, which did not reach what the Generator runs"
        return Diagnosis(layer, "stale weights", reason)
    if not evidence.differs_unrotated.any():
        return Diagnosis(layer, "RoPE", "every layer agrees once nothing is rotated")
    if like_rounding:
        reason = f"the layer is off by {error:.1e}, as with a coarser number format"
        return Diagnosis(layer, "precision", reason)
    reason = f"the layer is off by {error:.0%}, too much to be rounding, before any update"
    return Diagnosis(layer, None, reason)
