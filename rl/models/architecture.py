"""The shape of a model, read from its config.json, and what layouts that shape allows."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from rl.errors import UsageError
from rl.models.families import FAMILIES, HEAD, LAST_NORM, Q_NORM, TABLE, Part
from rl.models.hub import read_json

# The others change their frequencies with a sequence's length, which packing cannot follow.
ROPE_TYPES = ("default", "linear", "llama3", "yarn")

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

    @property
    def block(self) -> tuple[Part, ...]:
        return FAMILIES[self.family].block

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
        """Every weight by its name in transformers. A tied one is listed once."""
        blocks = (f"model.layers.{layer}." for layer in range(self.layers))
        parts = [("", TABLE), ("", LAST_NORM), *product(blocks, self.block)]
        shapes = {}
        for prefix, part in parts if self.tied else [*parts, ("", HEAD)]:
            shape = tuple(getattr(self, axis) for axis in part.axes)
            shapes[f"{prefix}{part.name}.weight"] = shape
            if part.bias:
                shapes[f"{prefix}{part.name}.bias"] = shape[:1]
        return shapes

    def check_tp(self, key: str, tp: int, *, replicates_kv: bool) -> None:
        """vLLM copies KV heads to spare ranks and pads the vocabulary; the Trainer does neither."""
        if (obstacle := self._tp_obstacle(tp, replicates_kv)) is None:
            return
        sizes = range(1, self.heads + 1)
        *others, last = (str(size) for size in sizes if not self._tp_obstacle(size, replicates_kv))
        choices = f"{', '.join(others)} or {last}" if others else last
        raise UsageError(f"{key} = {tp} does not divide the model's {obstacle}. Use {choices}.")

    def _tp_obstacle(self, tp: int, replicates_kv: bool) -> str | None:
        if self.heads % tp:
            return f"{self.heads} attention heads"
        if self.kv_heads % tp and not (replicates_kv and tp % self.kv_heads == 0):
            return f"{self.kv_heads} key/value heads"
        if self.ffn_width % tp:
            return f"feed-forward width of {self.ffn_width}"
        rows = -(-self.vocabulary // 64) * 64 if replicates_kv else self.vocabulary
        return f"vocabulary of {self.vocabulary}" if rows % tp else None


def read_architecture(folder: Path) -> Architecture:
    written = read_json(folder / "config.json")
    family = written.get("model_type")
    if family not in FAMILIES:
        raise UsageError(
            f'the model\'s architecture, "{family}", is not supported. '
            f"Use {', '.join(each.title for each in FAMILIES.values())}."
        )
    config = transformers_config(folder)
    if feature := _unsupported_feature(config):
        raise UsageError(f"the model uses {feature}, which is not supported.")
    heads = config.num_attention_heads
    return Architecture(
        folder=folder,
        family=family,
        layers=config.num_hidden_layers,
        width=config.hidden_size,
        ffn_width=config.intermediate_size,
        heads=heads,
        kv_heads=config.num_key_value_heads or heads,
        head_size=getattr(config, "head_dim", None) or config.hidden_size // heads,
        vocabulary=config.vocab_size,
        norm_epsilon=config.rms_norm_eps,
        max_positions=config.max_position_embeddings,
        tied=bool(config.tie_word_embeddings),
    )


def transformers_config(folder: Path) -> Any:
    """With the family's defaults filled in, as transformers and vLLM will see it."""
    from transformers import AutoConfig

    try:
        return AutoConfig.from_pretrained(folder)
    except Exception as error:  # Its validators raise many unrelated types.
        reason = " ".join(str(error).split())
        raise UsageError(f"{folder / 'config.json'} is not valid: {reason}") from None


def _unsupported_feature(config: Any) -> str | None:
    rope_type = config.rope_parameters.get("rope_type", "default")
    features = {
        "quantised weights": getattr(config, "quantization_config", None),
        "sliding-window attention": "sliding_attention"
        in (getattr(config, "layer_types", ()) or ()),
        "a bias on every attention projection": getattr(config, "attention_bias", False),
        "biases in its feed-forward layers": getattr(config, "mlp_bias", False),
        f'the activation "{config.hidden_act}"': config.hidden_act != "silu",
        f'RoPE of type "{rope_type}"': rope_type not in ROPE_TYPES,
    }
    return next((feature for feature, present in features.items() if present), None)
