"""The shape of a model, read from its config.json, and what layouts that shape allows."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import torch

from rl.errors import UsageError
from rl.models.experts import unstacked
from rl.models.families import FAMILIES, HEAD, LAST_NORM, Q_NORM, TABLE, Part
from rl.models.general import obstacle, skeleton
from rl.models.hub import read_json

# The others change their frequencies with a sequence's length, which packing cannot follow.
ROPE_TYPES = ("default", "linear", "llama3", "yarn")
# It has one set of frequencies up to its original length, which is then the model's limit.
_LONG_ROPE = "longrope"
_OWN_FAMILIES = "Llama, Qwen2 and Qwen3 with SiLU, full attention and their usual biases"

EMBEDDING = f"{TABLE.name}.weight"
OUTPUT = f"{HEAD.name}.weight"


@dataclass(frozen=True)
class Architecture:
    folder: Path
    family: str
    layers: int
    width: int
    ffn_width: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    norm_epsilon: float
    max_positions: int
    tied: bool
    expert_width: int = 0
    experts_per_token: int = 0
    general_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict, hash=False, repr=False)
    """The parameters of transformers' model, where that is what the Trainer runs."""
    general_projections: tuple[str, ...] = field(default=(), repr=False)

    @property
    def general(self) -> bool:
        """Whether the Trainer runs transformers' model, and not the forward pass of its own."""
        return bool(self.general_shapes)

    @property
    def block(self) -> tuple[Part, ...]:
        return () if self.general else FAMILIES[self.family]

    @property
    def adapted(self) -> tuple[str, ...]:
        """LoRA adapts every projection of every block, but no expert and no router."""
        if self.general:
            return self.general_projections
        shapes = self.parameter_shapes().items()
        return tuple(name for name, shape in shapes if ".layers." in name and len(shape) == 2)

    @property
    def expert_shapes(self) -> list[tuple[int, ...]]:
        """Of the parameters that stack a layer's experts. A dense model has none."""
        return [shape for shape in self.general_shapes.values() if len(shape) == 3]

    @property
    def query_width(self) -> int:
        return self.heads * self.head_size

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_size

    @property
    def qk_norm(self) -> bool:
        return Q_NORM in self.block

    @property
    def ties(self) -> dict[str, str]:
        return {OUTPUT: EMBEDDING} if self.tied else {}

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every weight by its name in a checkpoint. A tied one is listed once."""
        return {
            stored: tuple(weight.shape)
            for name, shape in self.parameter_shapes().items()
            for stored, weight in unstacked(name, torch.empty(shape, device="meta"))
        }

    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        """The same as transformers holds them, with a layer's experts stacked."""
        if self.general:
            return dict(self.general_shapes)
        blocks = (f"model.layers.{layer}." for layer in range(self.layers))
        parts = [("", TABLE), ("", LAST_NORM), *product(blocks, self.block)]
        shapes = {}
        for prefix, part in parts if self.tied else [*parts, ("", HEAD)]:
            shape = tuple(getattr(self, axis) for axis in part.axes)
            shapes[f"{prefix}{part.name}.weight"] = shape
            if part.bias:
                shapes[f"{prefix}{part.name}.bias"] = shape[:1]
        return shapes

    def check_arithmetic(self, *, bitwise: bool, compiled: bool) -> None:
        """Both swap the operations of the Trainer's own forward pass."""
        if self.general and (bitwise or compiled):
            key = "run.bitwise" if bitwise else "trainer.compile"
            raise self._needs_own_forward_pass(f"{key} = true", "Set it to false")

    def _needs_own_forward_pass(self, setting: str, remedy: str) -> UsageError:
        return UsageError(
            f'{setting} is not possible with this "{self.family}" model, only with '
            f"{_OWN_FAMILIES}. {remedy}."
        )

    def check_tp(self, key: str, tp: int, *, replicates_kv: bool) -> None:
        """vLLM copies KV heads to spare ranks and pads the vocabulary; the Trainer does neither."""
        if self.general and tp > 1 and not replicates_kv:
            remedy = f"Use {key.removesuffix('tp')}dp_shard instead"
            raise self._needs_own_forward_pass(f"{key} = {tp}", remedy)
        if (uneven := self._tp_obstacle(tp, replicates_kv)) is None:
            return
        sizes = (n for n in range(1, self.heads + 1) if not self._tp_obstacle(n, replicates_kv))
        raise _does_not_divide(f"{key} = {tp}", uneven, sizes)

    def check_ep(self, key: str, ep: int) -> None:
        if ep == 1:
            return
        if not self.expert_shapes:
            raise UsageError(
                f'{key} = {ep} needs experts, and this "{self.family}" model has none. Set it to 1.'
            )
        if (experts := self.expert_shapes[0][0]) % ep:
            sizes = (n for n in range(1, experts + 1) if experts % n == 0)
            raise _does_not_divide(f"{key} = {ep}", f"{experts} experts", sizes)

    def _tp_obstacle(self, tp: int, replicates_kv: bool) -> str | None:
        if self.heads % tp:
            return f"{self.heads} attention heads"
        if self.kv_heads % tp and not (replicates_kv and tp % self.kv_heads == 0):
            return f"{self.kv_heads} key/value heads"
        if self.ffn_width % tp:
            return f"feed-forward width of {self.ffn_width}"
        if self.expert_width % tp:
            return f"experts' width of {self.expert_width}"
        rows = -(-self.vocabulary // 64) * 64 if replicates_kv else self.vocabulary
        return f"vocabulary of {self.vocabulary}" if rows % tp else None


def read_architecture(folder: Path) -> Architecture:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    family = read_json(folder / "config.json").get("model_type")
    if not isinstance(family, str) or family not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise _unsupported(family, "is no causal language model that transformers knows")
    config = transformers_config(folder)
    if config.get_text_config() is not config:
        raise _unsupported(family, "holds more than a language model")
    if feature := _unsupported_feature(config):
        raise UsageError(f"the model uses {feature}, which is not supported.")
    if _fits_own_forward_pass(config):
        return _sizes(folder, config)
    try:
        model = skeleton(config)
    except Exception as error:  # Each family checks its config in its own way.
        raise _invalid(folder, error) from None
    if reason := obstacle(model):
        raise _unsupported(family, reason)
    blocks = model.model.layers.named_modules(prefix="model.layers")
    return replace(
        _sizes(folder, config),
        tied=model.lm_head.weight is model.model.embed_tokens.weight,
        general_shapes={name: tuple(weight.shape) for name, weight in model.named_parameters()},
        general_projections=tuple(
            f"{name}.weight" for name, module in blocks if isinstance(module, torch.nn.Linear)
        ),
    )


def _sizes(folder: Path, config: Any) -> Architecture:
    heads = config.num_attention_heads
    limits = [
        rope["original_max_position_embeddings"]
        for rope in _ropes(config)
        if rope.get("rope_type") == _LONG_ROPE
    ]
    return Architecture(
        folder=folder,
        family=config.model_type,
        layers=config.num_hidden_layers,
        width=config.hidden_size,
        ffn_width=getattr(config, "intermediate_size", None) or 4 * config.hidden_size,
        heads=heads,
        kv_heads=getattr(config, "num_key_value_heads", None) or heads,
        head_size=getattr(config, "head_dim", None) or config.hidden_size // heads,
        vocabulary=config.vocab_size,
        norm_epsilon=getattr(config, "rms_norm_eps", 0.0),
        max_positions=min([config.max_position_embeddings, *limits]),
        tied=bool(getattr(config, "tie_word_embeddings", False)),
        expert_width=getattr(config, "moe_intermediate_size", None) or 0,
        experts_per_token=getattr(config, "num_experts_per_tok", None) or 0,
    )


def transformers_config(folder: Path) -> Any:
    """With the family's defaults filled in, as transformers and vLLM will see it."""
    from transformers import AutoConfig

    try:
        return AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # Its validators raise many unrelated types.
        raise _invalid(folder, error) from None


def _does_not_divide(setting: str, extent: str, sizes: Iterable[int]) -> UsageError:
    *others, last = map(str, sizes)
    choices = f"{', '.join(others)} or {last}" if others else last
    return UsageError(f"{setting} does not divide the model's {extent}. Use {choices}.")


def _invalid(folder: Path, error: Exception) -> UsageError:
    return UsageError(f"{folder / 'config.json'} is not valid: {' '.join(str(error).split())}")


def _unsupported(family: object, reason: str) -> UsageError:
    return UsageError(
        f'the model\'s architecture, "{family}", is not supported: it {reason}. '
        "Use a text model such as Llama, Qwen3, Gemma, Mistral, Phi or SmolLM3."
    )


def _ropes(config: Any) -> list[dict[str, Any]]:
    """A model may have one for each type of layer."""
    given = getattr(config, "rope_parameters", None) or {}
    return [each for each in given.values() if isinstance(each, dict)] or [given]


def _unsupported_feature(config: Any) -> str | None:
    if getattr(config, "quantization_config", None):
        return "quantised weights"
    types = {rope.get("rope_type", "default") for rope in _ropes(config)}
    return next((f'RoPE of type "{each}"' for each in types - {*ROPE_TYPES, _LONG_ROPE}), None)


def _fits_own_forward_pass(config: Any) -> bool:
    return (
        config.model_type in FAMILIES
        and config.hidden_act == "silu"
        and config.rope_parameters.get("rope_type") != _LONG_ROPE
        and "sliding_attention" not in (getattr(config, "layer_types", None) or ())
        and not getattr(config, "attention_bias", False)
        and not getattr(config, "mlp_bias", False)
    )
