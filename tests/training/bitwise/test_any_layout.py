"""In bf16, a Trainer of any TP size gives the bits of one that is laid out as the Generator is."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F

from rl.models.architecture import read_architecture
from rl.models.families import split_dimension, transformers_name
from rl.models.rope import rope_table
from rl.training.bitwise.operations import BitwiseOperations
from rl.training.model import PolicyModel
from rl.training.packing import pack
from rl.training.tensor_parallel import TensorGroup
from tests.tiny_models import batch_of, load_plain, random_pairs, write_tiny_model
from tests.training.bitwise.test_operations import HostKernels

HEADS = {"num_attention_heads": 12, "num_key_value_heads": 12, "head_dim": 4}


class InvariantKernels(HostKernels):
    """Rounded once from float64, so that no result depends on the shapes."""

    def linear(self, x, weight, bias=None):
        return F.linear(x.double(), weight.double()).to(x.dtype)

    def attention(self, queries, keys, values, *places):
        wide = (each.double() for each in (queries, keys, values))
        return super().attention(*wide, *places).to(queries.dtype)

    def gated(self, gate, up):
        return super().gated(gate.double(), up.double()).to(gate.dtype)

    def token_logprobs(self, tempered, tokens):
        return super().token_logprobs(tempered.float(), tokens)


class EngineRank(BitwiseOperations):
    """As in rl/generation/bitwise/worker.py, where a rank makes one product."""

    def summed_linear(self, x, weight, tp, addend=None):
        return sum(tp.join_columns(self.linear(x, weight)).chunk(tp.size, 1))


@pytest.fixture(scope="module")
def logprobs(tmp_path_factory):
    sizes = HEADS | {"hidden_size": 48, "intermediate_size": 60, "vocab_size": 264}
    folder = write_tiny_model(tmp_path_factory.mktemp("model"), "qwen3", **sizes)
    architecture, weights = read_architecture(folder), load_plain(folder).bfloat16().state_dict()
    [[rows]] = pack(batch_of(random_pairs(groups=1, samples=2)), budget=256)

    @torch.no_grad()
    def on_rank(operations, store, size, rank):
        options = dist.ProcessGroupGloo._Options()
        options._devices = [dist.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
        options._timeout = timedelta(seconds=300)
        group = dist.ProcessGroupGloo(store, rank, size, options)
        mesh = SimpleNamespace(get_group=lambda: group, get_local_rank=group.rank, size=group.size)
        model = PolicyModel(architecture, operations, TensorGroup(mesh))
        for name, parameter in model.named_parameters():
            whole, dimension = weights[transformers_name(name)], split_dimension(name)
            parameter.data = whole if dimension is None else whole.chunk(size, dimension)[rank]
        model.rope_cache = rope_table(architecture, 256).bfloat16()
        return model(rows, 0.7), group  # It must outlive the other ranks' last gather.

    def on_ranks(operations, size):
        store = dist.HashStore()
        with ThreadPoolExecutor(size) as threads:
            (found, _), *_ = threads.map(partial(on_rank, operations, store, size), range(size))
        return found

    return on_ranks


@pytest.mark.parametrize(("engine_tp", "tp"), [(2, 1), (2, 2), (1, 2), (4, 2), (2, 4), (3, 2)])
def test_a_trainer_adds_as_the_generator_does(logprobs, engine_tp, tp):
    kernels = InvariantKernels()
    engine = logprobs(EngineRank(kernels, engine_tp), engine_tp)
    assert torch.equal(logprobs(BitwiseOperations(kernels, engine_tp), tp), engine)
    # Adding in the Trainer's own order would show.
    assert torch.equal(logprobs(EngineRank(kernels, tp), tp), engine) == (tp == engine_tp)
