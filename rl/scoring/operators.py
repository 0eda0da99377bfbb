"""Sorts ATen's operators by what they do, for the rules and for the roofline."""

from typing import Any

import torch
from torch._ops import OpOverload

UNINITIALISED = frozenset(
    {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
)
FILLS = frozenset(
    {"zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "zero_", "fill_"}
    | {"full", "full_like", "new_full", "scalar_tensor", "arange", "_efficientzerotensor"}
)
COPIES = frozenset(
    {"clone", "copy_", "_to_copy", "lift_fresh_copy", "cat", "stack", "constant_pad_nd"}
)
READS_SCALAR = "_local_scalar_dense"
FROM_HOST = "lift_fresh"
_ABOUT_SHAPE = frozenset(
    {"_unsafe_view", "_reshape_alias", "is_same_size", "resize_", "set_", "record_stream"}
    | {"is_pinned", "_has_compatible_shallow_copy_type", "promote_types", "result_type"}
)
# Views in name only: whatever reads them next does their arithmetic.
_LAZY_ARITHMETIC = frozenset({"_neg_view", "_conj"})
_REARRANGES = frozenset(
    {"flip", "roll", "repeat", "repeat_interleave", "im2col"}
    | {"pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "diag_embed", "slice_scatter"}
)
_SELECTS = frozenset(
    {"slice", "select", "narrow", "split", "split_with_sizes", "unbind", "diagonal", "unfold"}
    | {"as_strided", "index", "index_select", "gather", "embedding", "take", "tril", "triu"}
)
# A kernel need not read all the input of these.
_MAY_SKIP = ("where", "masked", "any", "all", "pool", "conv", "upsample", "nll", "grid_", "embed")
_PRODUCTS = frozenset({"mm", "addmm", "bmm", "baddbmm", "addbmm", "mv", "addmv", "dot"})
_REDUCTIONS = frozenset(
    {"sum", "nansum", "mean", "prod", "amax", "amin", "aminmax", "max", "min", "argmax", "argmin"}
    | {"any", "all", "logsumexp", "linalg_vector_norm", "cumsum"}
)
_JUMPS = frozenset(
    {"round", "floor", "ceil", "trunc", "frac", "sign", "sgn", "signbit", "heaviside"}
    | {"gt", "ge", "lt", "le", "threshold", "hardshrink", "bucketize", "searchsorted", "histc"}
    | {"floor_divide", "remainder", "fmod"}
)
_CHOICES = frozenset(
    {"argmax", "argmin", "max", "min", "topk", "sort", "kthvalue", "median", "cummax", "cummin"}
)


def name_of(operator: OpOverload) -> str:
    return operator.overloadpacket.__name__


def is_view(operator: OpOverload) -> bool:
    name = name_of(operator)
    if name in _LAZY_ARITHMETIC:
        return False
    return operator.is_view or torch.Tag.inplace_view in operator.tags or name in _ABOUT_SHAPE


def computes(operator: OpOverload) -> bool:
    """Whether it does more than make, view or move values."""
    name = name_of(operator)
    known = (UNINITIALISED, FILLS, COPIES, _REARRANGES, _SELECTS, {READS_SCALAR})
    return not (is_view(operator) or any(name in group for group in known))


def may_skip_input(name: str) -> bool:
    return name in _SELECTS or any(part in name for part in _MAY_SKIP)


def is_matrix_product(name: str) -> bool:
    return name in _PRODUCTS


def is_product(name: str) -> bool:
    return name in _PRODUCTS or name == "convolution"


def reduces(name: str) -> bool:
    return name in _REDUCTIONS


def jumps(operator: OpOverload, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether the least change of a floating-point operand can change its result by a step."""
    name = name_of(operator).rstrip("_")
    if not (args and isinstance(args[0], torch.Tensor) and args[0].is_floating_point()):
        return False
    if name == "_to_copy":
        to = kwargs.get("dtype") or args[0].dtype
        return not (to.is_floating_point or to.is_complex)
    return name in _JUMPS or kwargs.get("rounding_mode") is not None


def chooses(operator: OpOverload) -> bool:
    """Whether it returns indices, which a tie leaves open."""
    name, schema = name_of(operator), operator._schema
    with_indices = name.startswith("arg") or len(schema.returns) == 2
    return name in _CHOICES and with_indices and not schema.is_mutable


def uses_tensor_cores(name: str) -> bool:
    return name in _PRODUCTS or any(
        part in name for part in ("convolution", "attention", "rnn", "lstm", "gru", "trilinear")
    )
