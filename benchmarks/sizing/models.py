"""The shapes of Qwen2.5-1.5B, Qwen3-8B and Qwen3-32B, to estimate memory for."""

import json
from pathlib import Path

from benchmarks.sync.random_model import SHAPES
from rl.models.architecture import Architecture, read_architecture

_QWEN3 = SHAPES["small-qwen3"] | {"num_key_value_heads": 8, "vocab_size": 151936}
_SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads")
MODELS = {
    "1.5B": SHAPES["qwen2.5-1.5b"],
    "8B": _QWEN3 | dict(zip(_SIZES, (36, 4096, 12288, 32), strict=True)),
    "32B": _QWEN3 | dict(zip(_SIZES, (64, 5120, 25600, 64), strict=True)),
}


def architecture(name: str, parent: Path) -> Architecture:
    """Its folder, under `parent`, has no weights."""
    (parent / name).mkdir(exist_ok=True)
    (parent / name / "config.json").write_text(json.dumps(MODELS[name]))
    return read_architecture(parent / name)
