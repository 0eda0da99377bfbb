"""The traced functions, without Inductor's minute of C++. test_trainer_on_gpu.py has Inductor."""

import torch
from torch._dynamo.testing import CompileCounterWithBackend

from rl.training.compiled import CompiledOperations
from rl.training.operations import Operations
from rl.training.trainer import Trainer
from tests.tiny_models import batch_of, config_of, random_pairs, setup_of


def test_the_gradients_are_the_plain_ones_and_a_new_length_compiles_nothing(
    tiny_model, single_rank
):
    config = config_of(
        loss={"name": "dapo", "importance_cap": 0},
        generator={"temperature": 0.7},
        trainer={"microbatch_tokens": 40},
    )
    backend = CompileCounterWithBackend("aot_eager")
    plain, compiled = (
        Trainer(config, setup_of(tiny_model("qwen3")), operations)
        for operations in (Operations(), CompiledOperations(backend))
    )
    batch = batch_of(random_pairs())
    torch.testing.assert_close(
        compiled.accumulate_gradients(batch), plain.accumulate_gradients(batch)
    )
    for name, weight in plain.model.parameters.items():
        found = compiled.model.parameters[name].grad
        torch.testing.assert_close(found, weight.grad)
    graphs = backend.frame_count
    compiled.accumulate_gradients(batch_of(random_pairs(seed=1, scale=2)))
    assert 4 <= graphs == backend.frame_count
