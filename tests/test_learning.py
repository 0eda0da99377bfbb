import asyncio
import json

import pytest

from rl.config.files import load_config
from rl.config.flags import apply_overrides
from rl.config.schema import from_tables
from rl.errors import UsageError
from rl.learning import learn, require_held_out
from rl.reporting.progress import Progress
from rl.supervised.folder import WarmStartFolder
from tests.toy_task import toy_settings


@pytest.mark.parametrize("source", ["generated/train:6", "generated/train:60:7"])
def test_training_problems_and_their_like_are_not_taken_for_held_out(source):
    config = load_config("learn")
    require_held_out(config)
    with pytest.raises(UsageError, match="not held out"):
        require_held_out(apply_overrides(config, ["--eval.sources", source]))


def test_an_old_run_is_not_passed_off_as_the_result_of_other_data(tmp_path):
    def teach(reply):
        chat = [{"role": "user", "content": "say"}, {"role": "assistant", "content": reply}]
        (tmp_path / "data.jsonl").write_text(json.dumps({"messages": chat}))

    sft = {"data": [str(tmp_path / "data.jsonl")], "output_dir": str(tmp_path / "sft")}
    config = from_tables(toy_settings("m", tmp_path, sft=sft, eval={"sources": ["unseen "]}))
    teach("this")
    folder = WarmStartFolder(config)
    folder.begin([])
    assert folder.unfinished and not folder.up_to_date
    folder.finish()
    assert folder.up_to_date
    (tmp_path / "seed-0").mkdir()
    (tmp_path / "seed-0" / "metrics.jsonl").write_text("{}\n")
    teach("that")
    with pytest.raises(UsageError, match="began from another warm start"):
        asyncio.run(learn(config, Progress()))
