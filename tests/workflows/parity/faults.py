"""Ways to break a transformers engine that raise nothing."""

import copy
from dataclasses import replace

import torch


def no_weight_arrives(engine):
    engine.weights = copy.deepcopy(engine).weights


def one_layer_keeps_its_weights(engine):
    layer = engine.model.model.layers[1]
    layer.mlp.forward = copy.deepcopy(layer.mlp).forward


def temperature_is_ignored(engine):
    submit = engine.submit
    engine.submit = lambda request: submit(replace(request, temperature=1.0))


def rope_has_another_base(engine):
    engine.model.model.rotary_emb.inv_freq **= 1.3


def output_layer_is_a_weight_of_its_own(engine):
    engine.model.lm_head.weight = copy.deepcopy(engine.model.lm_head.weight)


def output_layer_runs_on_a_copy(engine):
    engine.model.lm_head.forward = copy.deepcopy(engine.model.lm_head).forward


def final_norm_keeps_its_weights(engine):
    engine.model.model.norm.forward = copy.deepcopy(engine.model.model.norm).forward


def _round_coarsely(module):
    def rounded(module, inputs, output):
        coarser = torch.bfloat16 if output.dtype == torch.float32 else torch.float8_e5m2
        return output.to(coarser).to(output.dtype)

    module.register_forward_hook(rounded)


def one_layer_rounds_coarsely(engine):
    _round_coarsely(engine.model.model.layers[1].mlp)


def queries_round_coarsely(engine):
    """Like a fault of RoPE, this leaves position 0 alone."""
    _round_coarsely(engine.model.model.layers[1].self_attn.q_proj)


def logits_round_coarsely(engine):
    _round_coarsely(engine.model.lm_head)


def decoding_is_one_position_ahead(engine):
    forward = engine._forward
    engine._forward = lambda tokens, positions, caches, decoding: forward(
        tokens, [[at + decoding for at in row] for row in positions], caches, decoding
    )


def decoding_keeps_its_weights(engine):
    old, forward = copy.deepcopy(engine), engine._forward
    engine._forward = lambda *inputs, decoding: (old._forward if decoding else forward)(
        *inputs, decoding
    )


def another_activation(engine):
    engine.model.model.layers[1].mlp.act_fn = torch.nn.Tanh()


def logprobs_are_misreported(engine):
    step = engine.step
    engine.step = lambda: [
        replace(done, logprobs=[value + 1 for value in done.logprobs]) for done in step()
    ]
