"""Random checkpoints in the shapes of real models. Speed and bitwise identity need no more."""

import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from rl.models.architecture import read_architecture


def _shape(family: str, layers: int, width: int, ffn: int, **rest: Any) -> dict[str, Any]:
    return {
        "architectures": [f"{family}ForCausalLM"],
        "model_type": family.lower(),
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": ffn,
        "num_attention_heads": rest.pop("heads"),
        "num_key_value_heads": rest.pop("kv_heads"),
        "max_position_embeddings": 8192,
        "tie_word_embeddings": True,
        "dtype": "bfloat16",
    } | rest


SHAPES = {
    "qwen2.5-1.5b": _shape("Qwen2", 28, 1536, 8960, heads=12, kv_heads=2, vocab_size=151936),
    "smollm2-135m": _shape("Llama", 30, 576, 1536, heads=9, kv_heads=3, vocab_size=49152),
    # Untied, and with a vocabulary that vLLM pads.
    "small-qwen3": _shape(
        *("Qwen3", 2, 512, 1024),
        heads=8,
        kv_heads=2,
        head_dim=128,
        vocab_size=4002,
        tie_word_embeddings=False,
    ),
    # At TP 2 vLLM copies its one KV head to both ranks.
    "small-qwen2": _shape("Qwen2", 2, 256, 512, heads=4, kv_heads=1, vocab_size=4002),
}


def random_model(shape: str, parent: Path) -> Path:
    """The checkpoint's folder under `parent`. It is written once."""
    folder = parent / shape
    if (folder / "model.safetensors").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(SHAPES[shape]))
    shapes = read_architecture(folder).weight_shapes()

    def draw(name: str) -> torch.Tensor:
        generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
        mean, spread = (1.0, 0.1) if "norm" in name else (0.0, 0.03)
        return torch.normal(mean, spread, shapes[name], generator=generator).bfloat16()

    with ThreadPoolExecutor() as threads:
        weights = dict(zip(shapes, threads.map(draw, shapes), strict=True))
    save_file(weights, folder / "partial", metadata={"format": "pt"})
    (folder / "partial").rename(folder / "model.safetensors")
    return folder
