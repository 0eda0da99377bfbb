from dataclasses import replace

from rl.run_folder.episodes import episode_record, read_episodes
from rl.types import Completion, Episode, Reply, Turn, Verdict
from tests.report.folders import write_lines

VERDICT = Verdict("correct", 0.7, "Fine.", 2.0, {"speed": 0.7}, "3", "x = 1", {"timings": []})
TURN = Turn([], Completion("relu", [], [], "length", 4), Reply("a \ud800", True, 9), VERDICT)
EPISODE = Episode("relu", 3, [TURN, replace(TURN, verdict=Verdict("timeout", -1.0))])


def read_back(folder, record):
    [(_, stored)] = read_episodes(write_lines(folder / "episodes.jsonl", [record]))
    return stored


def test_an_episode_is_read_as_it_was_written(tmp_path):
    assert read_back(tmp_path, episode_record(5, EPISODE)).restored() == EPISODE


def test_a_reply_of_several_versions_keeps_where_each_took_over(tmp_path):
    completion = replace(TURN.completion, version_changes=((32, 5), (96, 6)))
    episode = Episode("relu", 3, [replace(TURN, completion=completion), TURN])
    record = episode_record(7, episode)
    assert ["version_changes" in turn for turn in record["turns"]] == [True, False]
    assert read_back(tmp_path, record).restored() == episode


def test_keys_of_another_writer_pass_through(tmp_path):
    record = episode_record(5, EPISODE) | {"mine": [1]}
    record["turns"][0]["verdict"]["mine"] = None
    assert read_back(tmp_path, record).model_dump(exclude_unset=True) == record


def test_a_status_that_a_task_once_made_up_counts_as_incorrect(tmp_path):
    record = episode_record(5, EPISODE)
    record["turns"][0]["verdict"]["status"] = "wrong"
    assert read_back(tmp_path, record).restored().turns[0].verdict.status == "incorrect"
