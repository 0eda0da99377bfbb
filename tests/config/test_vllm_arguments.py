import re
import tomllib
from dataclasses import dataclass

import pytest

from rl.config.files import dump_config
from rl.config.flags import apply_overrides
from rl.config.generation import GeneratorConfig
from rl.config.root import Config
from rl.config.schema import from_tables
from rl.config.vllm_arguments import parse_arguments, with_users_arguments
from rl.errors import UsageError


@dataclass
class EngineArgs:
    block_size: int = 16
    async_scheduling: bool | None = None
    disable_custom_all_reduce: bool = False


def test_values_keep_their_types_from_a_flag_through_the_stored_config():
    words = ["attention-backend=FLASH_ATTN", "a=False", "b=true", "c = 32", 'd={"e": "f=g"}']
    config = apply_overrides(Config(), ["--generator.vllm-arguments", *words])
    stored = from_tables(tomllib.loads(dump_config(config)))
    expected = {"attention_backend": "FLASH_ATTN", "a": False, "b": True, "c": 32}
    assert stored.generator.engine_arguments == expected | {"d": {"e": "f=g"}}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["async_scheduling"], 'Write each as "name=value"'),
        (["=3"], 'Write each as "name=value"'),
        (["block_size=16", "block-size=32"], "sets block_size twice"),
        (["attention_config={backend: X}"], "not valid JSON"),
        (["--tensor-parallel-size=2"], "cannot set tensor_parallel_size. Use generator.tp"),
        (["logprobs_mode=raw_logprobs"], "cannot set logprobs_mode. The Trainer could not"),
        (["quantization=fp8"], "cannot set quantization. A sync"),
        (["kv_offloading_size=4"], "cannot set kv_offloading_size. A sync"),
        (["hf_token=secret"], "cannot set hf_token"),
    ],
)
def test_a_bad_argument_is_refused_by_name(settings, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        GeneratorConfig(vllm_arguments=tuple(settings))


def test_only_bitwise_mode_keeps_the_choice_of_a_back_end_to_itself():
    tables = {"generator": {"vllm_arguments": ["attention_backend=TRITON_ATTN"]}}
    assert from_tables(tables).generator.engine_arguments
    with pytest.raises(UsageError, match=r"cannot set attention_backend\. run\.bitwise"):
        from_tables(tables | {"run": {"bitwise": True}})


def test_the_users_arguments_come_over_ours_and_are_held_to_vllms():
    def merged(*settings):
        ours = {"block_size": 16, "disable_custom_all_reduce": False}
        return with_users_arguments(ours, parse_arguments(settings), EngineArgs)

    found = merged("disable_custom_all_reduce=True")
    assert found == {"block_size": 16, "disable_custom_all_reduce": True}
    with pytest.raises(UsageError, match='Did you mean "block_size"'):
        merged("blocksize=32")
    with pytest.raises(UsageError, match="async_scheduling must be true or false"):
        merged("async_scheduling=no")
