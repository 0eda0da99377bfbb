"""Builds the models of other libraries, with no weights fetched, and their inputs."""

import importlib
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from rl.errors import ProblemError, did_you_mean

# Unlike any size inside a model, so that a fragment's sizes can be told apart.
_IMAGES, _TEXTS, _TOKENS = 20, 10, 360


def without_data(build: Callable[[], nn.Module]) -> nn.Module:
    try:
        with torch.device("meta"):
            return build()
    except Exception:  # Its constructor reads values.
        return build().to("meta")


def model_and_inputs(library: str, name: str) -> tuple[nn.Module, Any]:
    package = importlib.import_module(library)
    shape: tuple[int, ...] = (3, 224, 224)
    if library == "torchvision":
        _require_among(name, package.models.list_models(package.models))
        model = without_data(lambda: package.models.get_model(name, weights=None))
    elif library == "timm":
        _require_among(name, package.list_models())
        model = without_data(lambda: package.create_model(name, pretrained=False))
        shape = package.data.resolve_model_data_config(model)["input_size"]
    else:
        _require_among(name, package.CONFIG_MAPPING.keys())
        config = package.AutoConfig.for_model(name, num_hidden_layers=2)
        config.use_cache = False
        from_config = package.AutoModel.from_config
        model = without_data(lambda: from_config(config, attn_implementation="eager"))
        if model.main_input_name == "input_ids":
            return model, {
                "input_ids": torch.zeros(_TEXTS, _TOKENS, dtype=torch.int64, device="meta")
            }
    return model, [torch.empty(_IMAGES, *shape, device="meta")]


def _require_among(name: str, names: Iterable[str]) -> None:
    if name not in (names := list(names)):
        raise ProblemError(f"the library has no such model.{did_you_mean(name, names)}")
