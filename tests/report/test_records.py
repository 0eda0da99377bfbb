import json

from hypothesis import given
from hypothesis import strategies as st

from rl.errors import UsageError
from rl.report.diagnosis import diagnose
from rl.report.run import read_run
from rl.report.shapes import shape_chart
from rl.report.summary import headline
from rl.run_folder.records import MetricsRecord
from rl.run_folder.stored_lines import read_records
from tests.report.folders import episode, timed, write_run

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


def places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@given(st.data())
def test_file_cut_anywhere_gives_its_whole_lines(tmp_path_factory, data):
    whole = b'\xef\xbb\xbf{"step": 1}\r\n\r\n{"step": 2, "\xc3\xa9": NaN}\n{"step": 3}\n'
    cut = whole[: data.draw(st.integers(3, len(whole)))]
    path = tmp_path_factory.getbasetemp() / "cut.jsonl"
    path.write_bytes(cut)
    notes = []
    steps = [line.step for _, line in read_records(path, MetricsRecord, notes.append)]
    assert steps == [1, 2, 3][: cut.count(b"}")]
    assert len(notes) == cut.count(b"{") - cut.count(b"}")


def test_any_value_in_an_episode_is_shown_or_refused_with_its_line(tmp_path):
    folder = write_run(tmp_path / "a", [episode("relu", timed(wide=2))])
    line = (folder / "episodes.jsonl").read_text()

    @given(st.data(), JSON)
    def check(data, value):
        record = json.loads(line)
        holder, key = data.draw(st.sampled_from(list(places(record))))
        holder[key] = value
        (folder / "episodes.jsonl").write_text((json.dumps(record) + "\n") * 12)
        try:
            run = read_run(folder, "a")
        except UsageError as error:
            assert "episodes.jsonl, line 1: " in str(error)
        else:
            chart = shape_chart([run])
            assert len(run.episodes.problems) == 1
            assert headline([run])["Episodes"] == ["12"] and diagnose(run).remarks
            assert not chart or all(
                chart.length(s) <= 50 for s in chart.columns[0].speedups.values()
            )

    check()
