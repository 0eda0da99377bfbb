"""The rotary tables, with whatever scaling the model's config asks for."""

import torch
from torch import Tensor

from rl.models.architecture import Architecture, transformers_config


def rope_table(architecture: Architecture, positions: int) -> Tensor:
    """[positions, 2 · head size] in fp32: the cosines, then the sines."""
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    config = transformers_config(architecture.folder)
    rope_type = config.rope_parameters.get("rope_type", "default")
    if rope_type == "default":
        exponents = torch.arange(0, architecture.head_size, 2).float() / architecture.head_size
        frequencies, amplitude = 1.0 / config.rope_parameters["rope_theta"] ** exponents, 1.0
    else:
        frequencies, amplitude = ROPE_INIT_FUNCTIONS[rope_type](config)
    angles = torch.outer(torch.arange(positions).float(), frequencies).repeat(1, 2)
    return torch.cat([angles.cos(), angles.sin()], dim=-1) * amplitude
