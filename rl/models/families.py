"""The weights of the families that have a forward pass of our own: their shapes, and their names
in transformers and torchtitan. Loading and tensor parallelism follow from these tables."""

import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

# The attributes of an `Architecture` that give a weight's extents.
Axis = Literal["width", "ffn_width", "query_width", "kv_width", "head_size", "vocabulary"]
_SPLIT_AXES = ("ffn_width", "query_width", "kv_width", "vocabulary")
_IN_A_BLOCK = re.compile(r"^(?:model\.)?layers\.\d+\.")


@dataclass(frozen=True)
class Part:
    """A module that has a weight."""

    name: str
    """In transformers."""
    titan_name: str
    axes: tuple[Axis, ...]
    bias: bool = False

    @property
    def split_dimension(self) -> int | None:
        """Under tensor parallelism. None where every rank holds the whole weight."""
        return next((at for at, axis in enumerate(self.axes) if axis in _SPLIT_AXES), None)


TABLE = Part("model.embed_tokens", "tok_embeddings", ("vocabulary", "width"))
LAST_NORM = Part("model.norm", "norm", ("width",))
HEAD = Part("lm_head", "output", ("vocabulary", "width"))

_COMMON = (
    Part("input_layernorm", "attention_norm", ("width",)),
    Part("post_attention_layernorm", "ffn_norm", ("width",)),
    Part("self_attn.o_proj", "attention.wo", ("width", "query_width")),
    Part("mlp.gate_proj", "feed_forward.w1", ("ffn_width", "width")),
    Part("mlp.up_proj", "feed_forward.w3", ("ffn_width", "width")),
    Part("mlp.down_proj", "feed_forward.w2", ("width", "ffn_width")),
)
_Q = Part("self_attn.q_proj", "attention.wq", ("query_width", "width"))
_K = Part("self_attn.k_proj", "attention.wk", ("kv_width", "width"))
_V = Part("self_attn.v_proj", "attention.wv", ("kv_width", "width"))
Q_NORM = Part("self_attn.q_norm", "attention.q_norm", ("head_size",))
_K_NORM = Part("self_attn.k_norm", "attention.k_norm", ("head_size",))

# By the `model_type` of config.json.
FAMILIES = {
    "llama": (*_COMMON, _Q, _K, _V),
    "qwen2": (*_COMMON, *(replace(p, bias=True) for p in (_Q, _K, _V))),
    "qwen3": (*_COMMON, _Q, Q_NORM, _K, _K_NORM, _V),
}
_PARTS = (TABLE, LAST_NORM, HEAD, *(part for block in FAMILIES.values() for part in block))


def split_name(parameter_name: str) -> tuple[str, str, str]:
    """The block's prefix, if it is in one; the module; and "weight" or "bias"."""
    block = _IN_A_BLOCK.match(parameter_name)
    module, _, leaf = parameter_name[block.end() if block else 0 :].rpartition(".")
    return block[0] if block else "", module, leaf


@cache
def part_of(parameter_name: str) -> Part | None:
    """By its name in transformers or in torchtitan."""
    module = split_name(parameter_name)[1]
    return next((part for part in _PARTS if module in (part.name, part.titan_name)), None)


def split_dimension(parameter_name: str) -> int | None:
    part = part_of(parameter_name)
    return part.split_dimension if part else None


@cache
def transformers_name(name: str) -> str:
    """Of a parameter of torchtitan's model, or of transformers' own."""
    if name.startswith(("model.", "lm_head.")):
        return name
    (block, _, leaf), part = split_name(name), part_of(name)
    assert part, name
    return f"{block and 'model.'}{block}{part.name}.{leaf}"
