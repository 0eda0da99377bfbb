import asyncio
import os
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl.actors.generator import GeneratorActor
from rl.errors import UsageError
from rl.runtime.placement import place
from rl.runtime.rank import plan_ranks
from rl.sync.manifest import Location
from rl.sync.transports.choice import choose_transport
from tests.tiny_models import config_of


def variables(role, name, **sections):
    config = config_of(**sections)
    plans = plan_ranks(config, place(config, "cuda"), role, Path("scratch"))
    return [environment.get(name) for _, environment in plans]


def test_dedicated_roles_fill_the_gpus_that_are_not_listed():
    config = config_of(
        run={"placement": "dedicated"},
        generator={"tp": 2},
        trainer={"dp_shard": 2},
        scorer={"gpus": [1]},
    )
    placement = place(config, "cuda")
    assert placement.gpus == {
        "generator": (0, 2),
        "trainer": (3, 4),
        "reference": (5,),
        "scorer": (1,),
    }
    assert not any(placement.shares_gpu(role) for role in placement.ranks)


def test_only_roles_on_the_scorers_gpu_take_turns_with_it():
    placement = place(config_of(trainer={"gpus": [1]}), "cuda")
    assert [role for role in placement.ranks if placement.meets_scorer(role)] == [
        "generator",
        "reference",
    ]


@pytest.mark.parametrize(("gpus", "waits"), [([0], 1), ([1], 0)])
def test_sampling_waits_for_the_gpu_only_where_kernels_are_timed(gpus, waits, tmp_path):
    config = config_of(generator={"gpus": gpus}, scorer={"gpus": [0]})
    [(context, _)] = plan_ranks(config, place(config, "cuda"), "generator", tmp_path)
    actor = mock.Mock(context=context)
    asyncio.run(GeneratorActor.advance._method(actor, [], []))
    assert actor.generator.engine.settle.call_count == waits


def test_the_reference_model_takes_no_place_without_a_kl_term():
    assert "reference" not in place(config_of(loss={"kl_weight": 0}), "cuda").ranks


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"trainer": {"tp": 2, "gpus": [0]}}, "one GPU for each rank, and the layout has 2"),
        ({"generator": {"gpus": [-1]}}, "negative"),
        ({"scorer": {"gpus": [1, 1]}}, "twice"),
    ],
)
def test_a_list_of_gpus_must_fit_its_role(sections, message):
    with pytest.raises(UsageError, match=message):
        place(config_of(**sections), "cuda")


def test_a_replica_sees_only_its_own_of_the_gpus_that_the_run_was_given(monkeypatch):
    generator = {"tp": 2, "replicas": 2}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7,8,9,10")
    assert (
        variables(
            "generator", "CUDA_VISIBLE_DEVICES", generator=generator, run={"placement": "dedicated"}
        )
        == ["4,5"] * 2 + ["6,7"] * 2
    )
    assert variables(
        "generator", "LOCAL_RANK", generator=generator, run={"placement": "dedicated"}
    ) == ["0", "1", "0", "1"]


def test_only_ranks_that_nccl_would_meet_on_one_gpu_pose_as_other_hosts():
    assert variables("trainer", "NCCL_HOSTID", trainer={"tp": 2, "gpus": [0, 0]}) == [
        "trainer-0",
        "trainer-1",
    ]
    assert variables("trainer", "NCCL_HOSTID", sync={"transport": "nccl"}) == ["trainer-0"]
    assert variables("trainer", "NCCL_HOSTID", run={"placement": "dedicated"}) == [None]


@given(st.sampled_from(["shared", "dedicated"]), *[st.integers(1, 4)] * 3)
def test_no_ordinary_layout_slows_nccl_or_makes_it_meet_itself(policy, tp, replicas, dp_shard):
    config = config_of(
        run={"placement": policy},
        generator={"tp": tp, "replicas": replicas},
        trainer={"dp_shard": dp_shard},
    )
    sides = []
    for role in ("trainer", "generator"):
        sides.append([])
        with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""):
            plans = plan_ranks(config, place(config, "cuda"), role, Path("scratch"))
        for context, environment in plans:
            assert "NCCL_HOSTID" not in environment
            visible = environment["CUDA_VISIBLE_DEVICES"].split(",")
            sides[-1].append(Location("host", visible[context.gpu], frozenset(visible)))
    assert choose_transport(*sides, config.sync) == ("cuda_ipc" if policy == "shared" else "nccl")
