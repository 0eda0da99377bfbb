"""Values come from the engine's kernels, and gradients are still those of the model."""

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F

from rl.generation.bitwise.matmul import add_in_rank_order
from rl.models.families import transformers_name
from rl.training.bitwise.choice import operations_for
from rl.training.bitwise.operations import BitwiseOperations
from rl.training.operations import Operations
from rl.training.sharded_model import ShardedModel
from tests.tiny_models import (
    batch_of,
    config_of,
    load_plain,
    plain_logprobs,
    random_pairs,
    setup_of,
    write_tiny_model,
)

TEMPERATURE = 0.7


class HostKernels(Operations):
    """The engine's kernels as the Trainer calls them, on the CPU. They note that they ran."""

    add_in_rank_order = staticmethod(add_in_rank_order)

    def __init__(self):
        self.called = set()

    def __getattribute__(self, name):
        if callable(found := super().__getattribute__(name)):
            self.called.add(name)
        return found

    def attention(self, queries, keys, values, query_starts, longest_query, key_rows, key_lengths):
        outputs = []
        for index, own in enumerate(queries.tensor_split(query_starts[1:-1].long())):
            assert len(own) <= longest_query
            for place, query in enumerate(own, start=key_lengths[index] - len(own) + 1):
                k, v = (x[key_rows[index, :place]].transpose(0, 1) for x in (keys, values))
                outputs.append(
                    F.scaled_dot_product_attention(query[:, None], k, v, enable_gqa=True)
                )
        return torch.stack(outputs)[:, :, 0]

    def tempered(self, logits, temperature):
        return logits / temperature

    def token_logprobs(self, tempered, tokens):
        return tempered.log_softmax(-1).gather(1, tokens[:, None])[:, 0]


def errors(folder, operations, pairs, device="cpu", recompute=False):
    """The largest error of a logprob, and the relative error of each weight's gradient,
    against autograd on transformers' model in fp32."""
    batch, plain = batch_of(pairs), load_plain(folder).to(device)
    pull = torch.linspace(-1, 2, len(batch.tokens), device=device)
    expected = plain_logprobs(plain, pairs, TEMPERATURE)
    (expected * pull).sum().backward()

    setup = setup_of(folder, device, context_length=1024)
    model = ShardedModel(setup, config_of().trainer, operations, trainable=True)
    model.module.recompute_blocks = recompute
    (rows,) = model.microbatches(batch)
    found = model.module(rows, TEMPERATURE)
    (found * pull[rows.target_index]).sum().backward()
    gradients = {}
    for name, parameter in model.parameters.items():
        exact = plain.get_parameter(transformers_name(name)).grad
        gradients[name] = ((parameter.grad - exact).norm() / exact.norm()).item()
    return (found - expected[rows.target_index]).abs().max().item(), gradients


@pytest.mark.usefixtures("single_rank")
@pytest.mark.parametrize(("variant", "recompute"), [("qwen2", False), ("qwen3", True)])
def test_logprobs_and_gradients_match_transformers(tiny_model, variant, recompute):
    kernels = HostKernels()
    operations = BitwiseOperations(kernels, engine_tp=2)
    logprobs, gradients = errors(tiny_model(variant), operations, random_pairs(), "cpu", recompute)
    assert logprobs < 1e-4
    assert max(gradients.values()) < 1e-4
    assert kernels.called >= {"linear", "norm", "add_norm", "gated", "rotary", "attention"}
    assert kernels.called >= {"tempered", "token_logprobs"}


def test_the_value_is_the_kernels_and_the_gradient_is_pytorchs():
    kernels = HostKernels()
    kernels.gated = lambda gate, up: torch.full_like(gate, 7.0)
    gate, up = torch.randn(2, 3, 5, requires_grad=True)
    output = BitwiseOperations(kernels, engine_tp=1).gated(gate, up)
    assert (output == 7).all()
    torch.testing.assert_close(torch.autograd.grad(output.sum(), up)[0], F.silu(gate))


def test_the_fast_mode_uses_the_plain_operations():
    assert type(operations_for(config_of())) is Operations


@pytest.fixture
def gpu_rank():
    torch.cuda.set_device(0)
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.gpu
@pytest.mark.usefixtures("gpu_rank")
@pytest.mark.parametrize(("variant", "head_size"), [("qwen2", 64), ("qwen3", 128)])
def test_gradients_on_a_gpu_are_as_accurate_as_the_fast_modes(tmp_path, variant, head_size):
    sizes = {"hidden_size": 4 * head_size, "head_dim": head_size, "intermediate_size": 512}
    folder, pairs = write_tiny_model(tmp_path, variant, 0.05, **sizes), random_pairs(scale=10)
    bitwise = operations_for(config_of(run={"bitwise": True}))
    logprobs, gradients = errors(folder, bitwise, pairs, "cuda")
    fast_logprobs, fast_gradients = errors(folder, Operations(), pairs, "cuda")
    print("worst gradient error:", max(gradients.values()), "fast:", max(fast_gradients.values()))
    assert logprobs < 2 * fast_logprobs
    assert {name for name in gradients if gradients[name] > 2 * fast_gradients[name]} == set()
    assert max(gradients.values()) < 0.1
