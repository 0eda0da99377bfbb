from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from rl.report.charts import MOST_COLUMNS, MOST_POINTS, Series, line_chart, share_chart
from rl.run_folder.stored_lines import LARGEST


@given(st.dictionaries(st.integers(0, 10**9), st.floats(-LARGEST, LARGEST), min_size=1))
def test_every_point_and_tick_lies_in_the_frame(values):
    frame = line_chart("", [Series("", "", sorted(values.items()))]).frame
    assert all(frame.left <= frame.x(step) <= frame.right for step in [*values, *frame.steps.ticks])
    assert all(frame.top <= frame.y(value) <= frame.bottom for value in values.values())
    assert 2 <= len(frame.values.ticks) <= 8


def test_long_curve_is_thinned_without_losing_its_largest_value():
    points = [(step, 9.0 if step == 777 else 1.0) for step in range(5000)]
    [[stretch]] = [
        line.stretches for line in line_chart("", [Series("", "", points)], merge=max).lines
    ]
    assert len(stretch) == MOST_POINTS
    assert max(value for _, value in stretch) == 9.0


def test_merged_columns_weigh_each_episode_alike():
    counts = {step: Counter(a=3) if step % 2 else Counter(b=1) for step in range(2 * MOST_COLUMNS)}
    blocks = share_chart("", counts, {"a": "", "b": ""}).blocks
    assert {(each.label, each.low, each.high) for each in blocks} == {
        ("a", 0, 0.75),
        ("b", 0.75, 1),
    }
