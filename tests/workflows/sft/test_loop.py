import asyncio
import hashlib
import json

import pytest
import torch

from rl.config.files import load_config
from rl.errors import RunError, UsageError
from rl.run_folder.progress import Progress
from rl.run_folder.warm_start import WarmStartFolder
from rl.workflows.sft.loop import Imitation

PAIRS = [([1], [number]) for number in range(7)]


class Remembering:
    """A Trainer whose weights are all that it was taught. It is at its best after two epochs."""

    def __init__(self, after_step):
        self.taught, self._after_step = [], after_step

    async def imitate(self, batch, rate):
        self.taught.append([batch.tokens.tolist(), rate])
        self._after_step(len(self.taught))
        await asyncio.sleep(0.001)
        return {"loss/total": 1 / len(self.taught)}

    async def logprobs(self, batch, temperature):
        return -torch.tensor([abs(len(self.taught) - 6.0)])

    async def save_model(self, target, unrounded):
        target.mkdir()
        (target / "unrounded").write_text(str(unrounded))
        (target / "weights").write_text(json.dumps(self.taught))

    async def checkpoint_size(self):
        return 1

    async def begin_checkpoint(self, folder):
        (folder / "weights").write_text(json.dumps(self.taught))

    async def finish_checkpoint(self):
        return {}

    async def load_checkpoint(self, folder, version, checksums):
        self.taught = json.loads((folder / "weights").read_text())


def settings(folder, **sft):
    sft = {"output_dir": str(folder), "batch_size": 3, "epochs": 4, "schedule": "linear"} | sft
    return load_config(sft=sft)


def train(config, stop_at=None, killed=False):
    """Returns the steps that this start took."""
    folder, steps = WarmStartFolder(config), []

    async def run():
        task = asyncio.current_task()

        def after_step(step):
            steps.append(step)
            if step == stop_at:
                if killed:
                    raise RunError("killed")
                task.cancel()

        loop = Imitation(config, Remembering(after_step), folder, Progress(), lambda _: None)
        await loop.run(list(PAIRS), PAIRS[:1])

    with folder.claim():
        if not folder.resumable:
            folder.begin([])
        asyncio.run(run())
        folder.finish()
    return steps


def results(folder):
    names = "model/weights", "metrics.jsonl", "validation.jsonl"
    return [(folder / name).read_text() for name in names]


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("stop_at", [2, 3, 4, 7, 9])
def test_a_resumed_warm_start_ends_as_an_unbroken_one(tmp_path, stop_at, killed):
    assert train(settings(tmp_path / "whole")) == list(range(1, 10))
    config = settings(tmp_path / "broken", checkpoint_minutes=0 if killed else 60)
    with pytest.raises(RunError if killed else asyncio.CancelledError):
        train(config, stop_at, killed)
    assert train(config) == list(range(stop_at + (not killed), 10))
    assert results(tmp_path / "broken") == results(tmp_path / "whole")
    assert not (tmp_path / "broken/checkpoints").exists()


@pytest.mark.parametrize("given", [{}, {"unrounded": True}])
def test_the_model_is_left_unrounded_only_where_that_is_asked(tmp_path, given):
    train(settings(tmp_path, **given))
    assert (tmp_path / "model/unrounded").read_text() == str(bool(given))


def test_a_checkpoint_is_not_resumed_with_other_settings_or_when_damaged(tmp_path):
    with pytest.raises(asyncio.CancelledError):
        train(settings(tmp_path), 2)
    with pytest.raises(UsageError, match=r"a change in its settings \(sft.batch_size\)"):
        train(settings(tmp_path, batch_size=2))
    (tmp_path / "checkpoints/step-00000002/state.json").write_text("{")
    with pytest.raises(RunError, match=r"step-00000002 is damaged .* Remove it"):
        train(settings(tmp_path))


def test_a_start_without_a_checkpoint_begins_again_and_its_model_is_kept(tmp_path):
    with pytest.raises(RunError):
        train(settings(tmp_path), 5, killed=True)
    first = results(tmp_path)
    assert train(settings(tmp_path, batch_size=4))[0] == 1
    assert results(tmp_path / "logs/unfinished-1") == first != results(tmp_path)


def test_two_warm_starts_do_not_share_a_folder(tmp_path):
    with WarmStartFolder(settings(tmp_path)).claim(), pytest.raises(UsageError, match="is using"):
        train(settings(tmp_path))


@pytest.mark.parametrize("finished", [True, False])
def test_a_folder_of_the_first_release_is_kept_or_begun_again(tmp_path, finished):
    config, data = settings(tmp_path), hashlib.sha256(b"[]").hexdigest()
    record = {"format_version": 1, "finished": finished, "data": data}
    (tmp_path / "sft.json").write_text(json.dumps(record))
    (tmp_path / "config.toml").write_text('[sft]\nbatch_size = 3\nepochs = 4\nschedule = "linear"')
    (tmp_path / "model").mkdir()
    assert WarmStartFolder(config).up_to_date == finished
    if not finished:
        assert train(config)[0] == 1 and (tmp_path / "logs/unfinished-1/model").is_dir()
