"""The shape of a model, read from its config.json, and what layouts that shape allows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl.errors import UsageError
from rl.models.hub import read_json

FAMILIES = {"llama": "Llama", "qwen2": "Qwen2 or Qwen2.5", "qwen3": "Qwen3"}
# The others change their frequencies with a sequence's length, which packing cannot follow.
ROPE_TYPES = ("default", "linear", "llama3", "yarn")

EMBEDDING = "model.embed_tokens.weight"
OUTPUT = "lm_head.weight"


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
    def qkv_bias(self) -> bool:
        return self.family == "qwen2"

    @property
    def qk_norm(self) -> bool:
        return self.family == "qwen3"

    @property
    def ties(self) -> dict[str, str]:
        return {OUTPUT: EMBEDDING} if self.tied else {}

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every weight by its name in transformers. A tied one is listed once."""
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        block: dict[str, tuple[int, ...]] = {
            "input_layernorm.weight": (self.width,),
            "post_attention_layernorm.weight": (self.width,),
            "self_attn.o_proj.weight": (self.width, queries),
            "mlp.gate_proj.weight": (self.ffn_width, self.width),
            "mlp.up_proj.weight": (self.ffn_width, self.width),
            "mlp.down_proj.weight": (self.width, self.ffn_width),
        }
        for letter, rows in (("q", queries), ("k", keys), ("v", keys)):
            block[f"self_attn.{letter}_proj.weight"] = (rows, self.width)
            if self.qkv_bias:
                block[f"self_attn.{letter}_proj.bias"] = (rows,)
            if self.qk_norm and letter != "v":
                block[f"self_attn.{letter}_norm.weight"] = (self.head_size,)
        shapes = {EMBEDDING: (self.vocabulary, self.width), "model.norm.weight": (self.width,)}
        for layer in range(self.layers):
            shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in block.items()}
        if not self.tied:
            shapes[OUTPUT] = (self.vocabulary, self.width)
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
            f"Use {', '.join(FAMILIES.values())}."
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
