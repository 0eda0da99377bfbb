"""Any family's model as transformers defines it, and what keeps one from being trained here.

Packing and the CPU's cache replace a model's attention function. So a model is general enough if
nothing else in it mixes tokens, and if its parts have the usual names.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from rl.models.experts import EXPERT_FAMILIES

_ENDS = ("model.embed_tokens.weight", "lm_head.weight")
_ATTENTION_LAYERS = {"full_attention", "sliding_attention"}
# They say that their attention function can be replaced, but call it twice, with a mask of their
# own, or without the forward pass's arguments.
_UNUSUAL_ATTENTION = ("diffllama", "doge", "moshi", "nemotron")


def skeleton(config: Any, attention: str = "eager") -> Any:
    """The model in fp32, with real buffers but with its weights on the meta device."""
    from transformers import AutoModelForCausalLM

    def on_meta(module: nn.Module, name: str, weight: nn.Parameter) -> Any:
        return weight if weight.is_meta else nn.Parameter(weight.data.to("meta"))

    with nn.modules.module.register_module_parameter_registration_hook(on_meta):
        return AutoModelForCausalLM.from_config(
            config, dtype=torch.float32, attn_implementation=attention, trust_remote_code=False
        ).eval()


def obstacle(model: Any) -> str | None:
    """Completes "it ..."."""
    config, weights = model.config, dict(model.named_parameters(remove_duplicate=False))
    blocks = getattr(getattr(model, "model", None), "layers", None)
    if blocks is None or not all(name in weights for name in _ENDS):
        return "does not name its parts model.embed_tokens, model.layers and lm_head"
    if other := set(getattr(config, "layer_types", None) or ()) - _ATTENTION_LAYERS:
        return f'has layers of the type "{min(other)}"'
    if not model._supports_attention_backend or config.model_type in _UNUSUAL_ATTENTION:
        return "does not let its attention function be replaced"
    if getattr(config, "use_bidirectional_attention", False) or not all(
        getattr(module, "is_causal", True) for module in model.modules()
    ):
        return "lets tokens attend to later ones"
    if getattr(config, "kv_lora_rank", None):
        return "has latent attention"
    if getattr(config, "hidden_size_per_layer_input", None):
        return "has embeddings for each layer"
    for name, weight in weights.items():
        if ".experts." in name and config.model_type not in EXPERT_FAMILIES:
            return "is a mixture of experts other than Qwen3-MoE"
        if name.endswith(".sinks"):
            return "has attention sinks"
        if not (weight.ndim in (1, 2) or ".experts." in name):
            return f"has a weight of {weight.ndim} dimensions, {name}"
        if not name.startswith(("model.", "lm_head.")):
            return f"has a weight outside its decoder, {name}"
    if stored := model.state_dict().keys() - weights.keys():
        return f"stores a tensor that is no weight, {min(stored)}"
    return None


def last_norm(body: nn.Module) -> nn.Module:
    """Of the decoder, in transformers or in vLLM."""
    return [module for name, module in body.named_children() if "norm" in name][-1]


def logits_of(model: Any, hidden: Tensor) -> Tensor:  # [rows, width] -> [rows, vocabulary]
    """The model's own forward pass without its decoder, so with any cap or scale on the logits."""
    head = copy.copy(model)
    head._modules = model._modules | {"model": _Decoded()}
    return type(model).forward(head, inputs_embeds=hidden[None]).logits[0]


class _Decoded(nn.Module):
    def forward(self, inputs_embeds: Any, **unused: Any) -> Any:
        from transformers.modeling_outputs import MoeModelOutputWithPast

        return MoeModelOutputWithPast(last_hidden_state=inputs_embeds)
