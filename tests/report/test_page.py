import json
import tracemalloc

import pytest

from rl.errors import UsageError
from rl.report.page import write_report
from rl.tasks import level0
from rl.tasks.generated.examples import EXAMPLES
from rl.types import Verdict
from tests.report.folders import (
    MARKUP,
    episode,
    page_of,
    text_of,
    timed,
    write_lines,
    write_run,
)

WRONG = Verdict("incorrect", 0.1, feedback="Row 3 is off.", code="wrong = 1\n")


def figure(page, title):
    [found] = [each for each in page.iter("figure") if text_of(each[0]).startswith(title)]
    return found


def tips(element, tag):
    return [each[0].text for each in element.iter(tag) if len(each)]


def section(page, name):
    return page.find(f".//section[@id='{name}']")


@pytest.fixture
def run(tmp_path):
    return write_run(
        tmp_path / "a",
        [episode("relu", WRONG), episode("relu", timed("slow = 1\n", wide=0.5))],
        [episode("relu", WRONG, timed("def fast(): ...\n", wide=4, narrow=0.25), WRONG)],
        [episode("relu", timed("later = 1\n", wide=4)), episode("gelu", WRONG)],
    )


def test_curves_show_each_step_and_leave_a_gap_where_nothing_was_timed(run):
    page = page_of(run)
    assert tips(figure(page, "Mean reward"), "circle") == [
        "a, step 1: 0.55",
        "a, step 2: 0.1",
        "a, step 3: 0.55",
    ]
    speedup = figure(page, "Speedup")
    assert tips(speedup, "circle") == ["a, step 1: 0.5×", "a, step 3: 4×"]
    assert len(speedup.findall(".//polyline")) == 2
    assert "a, step 1: 50%" in tips(figure(page, "Correct rate"), "circle")
    assert "a, step 3: 0.03" in tips(figure(page, "KL"), "circle")
    assert "a, step 1: 0.002" in tips(figure(page, "Logprob gap, mean"), "circle")
    assert "train, step 2: 2 s" in tips(figure(page, "Time per phase"), "circle")
    assert "incorrect, step 2: 100%" in tips(figure(page, "Verdicts"), "path")


def test_best_kernel_is_the_first_of_the_fastest_in_any_turn(run):
    problems = section(page_of(run), "problems")
    [kernel] = problems.findall(".//pre[@class='code kernel']")
    assert text_of(kernel) == "def fast(): ..."
    assert kernel.find("span[@class='k']").text == "def"
    text = text_of(problems)
    assert "relu correct 4× solved in 3 of 4" in text
    assert "Best at step 2, turn 2 of 3" in text
    assert "Turn 1: incorrect reward 0.1 reply Row 3 is off. Turn 2: correct" in text
    assert "Turn 2: correct 4× reward 1" in text
    assert "gelu incorrect solved in 0 of 1" in text


def test_a_later_turn_that_repairs_is_told_from_a_first_that_solves(run):
    solved = tips(figure(page_of(run), "Episodes solved"), "circle")
    assert {"by turn 1, step 2: 0%", "by turn 2, step 2: 100%"} <= set(solved)


def test_the_gain_in_speed_leaves_out_which_problems_a_step_met(tmp_path):
    def group(task, *speedups):
        return [episode(task, timed(s=each)) for each in speedups] + [episode(task, WRONG)]

    steps = group("hard", 0.25, 1), group("easy", 8), group("hard", 0.5, 2) + group("easy", 4)
    page = page_of(write_run(tmp_path / "a", *steps, group("hard", 1.5)))
    assert tips(figure(page, "Gain"), "circle") == ["a, step 3: 1×", "a, step 4: 3×"]
    best = [tip.split()[-1] for tip in tips(figure(page, "Best speedup"), "circle")]
    assert best == ["1×", "8×", "2.83×", "1.5×"]


def test_the_map_has_the_latest_replies_and_the_best_at_each_size(tmp_path):
    def at(m, n, k, speedup):
        return episode(f"{m}x{n}x{k}", timed(**{f"batch=1, M={m}, N={n}, K={k}": speedup}))

    first = [at(64, 64, 8, 4), at(64, 256, 8, 0.5), at(1000, 64, 32, 2)]
    first += [at(1100 + n, 64, 32, 8 if n < 5 else 2) for n in range(9)]
    second = [at(64, 64, 8, 1), at(64, 64, 8, 2.25), episode("64x256x8", WRONG)]
    tables = section(page_of(write_run(tmp_path / "a", first, second)), "speed").iter("table")
    head = "M ↓ N →|64|256"
    assert [["|".join(map(text_of, row)) or row.text for row in table] for table in tables] == [
        ["K = 8", head, "64|1.50×|0.50×", "1024||"],
        ["K = 32", head, "64||", "1024|4.00×|"],
        ["K = 8", head, "64|4.00×|0.50×", "1024||"],
        ["K = 32", head, "64||", "1024|4.00×|"],
    ]


def test_a_run_whose_times_were_spoiled_says_so_and_shows_no_speed(tmp_path):
    spoiled = Verdict("correct", 0.4, details={"untimed": "crowded"})
    page = page_of(write_run(tmp_path / "a", [episode("relu", spoiled), episode("relu", WRONG)]))
    assert "Many times were spoiled 1 of 1 correct" in text_of(section(page, "diagnosis"))
    assert section(page, "speed") is section(page, "shapes") is None


def test_a_losing_shape_of_a_winning_kernel_comes_first(run):
    shapes = section(page_of(run), "shapes")
    rows = [[text_of(cell) for cell in row] for row in shapes.findall(".//table/tr")]
    assert rows == [["relu", "narrow", "0.25×"], ["relu", "wide", "4×"]]
    assert "1 slower, 0 level, 1 faster" in text_of(shapes)


def test_the_summary_starts_at_the_first_step_unless_a_curriculum_opened_a_level(tmp_path):
    run = write_run(tmp_path / "a", [episode("relu", WRONG)], *[[episode("relu", timed(s=2))]] * 3)
    assert "Correct rate0% (step 1) → 100% (step 4)" in text_of(section(page_of(run), "summary"))
    steps = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    levels = [each | {"curriculum/level": min(each["step"], 2)} for each in steps]
    write_lines(run / "metrics.jsonl", levels)
    assert "Correct rate100% (step 3) → 100% (step 4)" in text_of(section(page_of(run), "summary"))


def test_easier_problems_in_later_steps_do_not_pass_for_learning(tmp_path):
    hard, easy = [episode("hard", WRONG)] * 2, [episode("easy", timed(s=2))] * 2
    text = text_of(section(page_of(write_run(tmp_path / "a", hard, easy)), "summary"))
    assert "Correct on the same problemsno problem was met in two steps" in text
    text = text_of(section(page_of(write_run(tmp_path / "b", hard, easy, hard, easy)), "summary"))
    assert "Correct rate0% (step 1) → 100% (step 4)" in text
    assert "Correct on the same problems50% → 50% (of 2, 0 rose and 0 fell)" in text


def test_each_problem_is_compared_at_the_first_and_last_step_that_judged_it(tmp_path):
    right, unjudged = timed(s=2), Verdict("not_judged", 0.0)
    run = write_run(
        tmp_path / "a",
        [episode("relu", WRONG), episode("relu", WRONG), episode("gelu", right)],
        [episode("relu", WRONG), episode("gelu", WRONG), episode("gelu", right)],
        [episode("relu", WRONG, right, unjudged), episode("once", WRONG)],
        [episode("relu", unjudged), episode("once", unjudged)],
    )
    text = text_of(section(page_of(run), "summary"))
    assert "Reward on the same problems0.550 → 0.775 (of 2, 1 rose and 1 fell)" in text
    assert "Correct on the same problems50% → 75% (of 2, 1 rose and 1 fell)" in text


def test_runs_of_the_same_name_are_told_apart_with_the_settings_that_differ(tmp_path):
    one = write_run(tmp_path / "x/run", [episode("relu", WRONG)], config="seed = 1\n")
    two = write_run(tmp_path / "y/run", [episode("gelu", timed(s=2))], config="seed = 2\n")
    page = page_of(one, two)
    assert tips(figure(page, "Mean reward"), "circle") == ["x/run, step 1: 0.1", "y/run, step 1: 1"]
    assert "Settings that differ: 1 x/runy/run run.seed12" in text_of(section(page, "summary"))
    assert "gelu not tried correct 2×" in text_of(section(page, "problems"))


def test_task_without_code_shows_its_reply_and_no_kernel_figures(tmp_path):
    answer = Verdict("correct", 1.0, details={"timings": "its own"})
    page = page_of(write_run(tmp_path / "maths", [episode("q1", answer, text="It is 72.")]))
    assert "It is 72." in text_of(section(page, "problems"))
    assert not {"Speedup", "Kernel", "copies"} & set(text_of(page.find("body")).split())


def test_evaluations_are_drawn_with_their_intervals_by_level(run):
    def level(value):
        return {"problems": 200, "pass@1": [value, value - 0.05, value + 0.1], "fast_1": None}

    lines = [
        {"step": s, "levels": {"2": level(0.1), "all": level(v)}} for s, v in [(0, 0.2), (3, 0.6)]
    ]
    write_lines(run / "eval.jsonl", lines)
    page = page_of(run)
    everything, second = section(page, "evaluation").findall("details")
    assert tips(figure(everything, "pass@1"), "path") == [
        "a, step 0: 15% to 30%",
        "a, step 3: 55% to 70%",
    ]
    assert text_of(second[0]) == "Level 2 · 200 problems"
    assert "20.0% (15.0%–30.0%, step 0) → 60.0% (55.0%–70.0%, step 3)" in text_of(page)
    assert "problems that it trained on" in text_of(page)
    (run / "config.toml").write_text('eval.sources = ["generated/test:6"]')
    assert "problems that it trained on" not in text_of(page_of(run))


def test_the_speed_of_evaluations_is_drawn_as_a_ratio(run):
    speeds = {0: [0.5, 0.4, 0.6], 3: [0.8, 0.7, 0.9]}
    lines = [{"step": step, "levels": {}, "speed": speed} for step, speed in speeds.items()]
    write_lines(run / "eval.jsonl", lines)
    drawn = figure(section(page_of(run), "speed"), "In evaluation")
    assert tips(drawn, "path") == ["a, step 0: 0.4× to 0.6×", "a, step 3: 0.7× to 0.9×"]


def test_copies_of_prompt_examples_and_known_solutions_are_marked(tmp_path):
    def filled(expression):
        body = level0.kernel_body(expression).replace("\n", "\n    ")
        return level0.SCAFFOLD.replace("# your code here", body)

    taught = "class ModelNew:\n    def forward(self, x):\n        return launch(x)[0]\n"
    chat = {"messages": [{"role": "assistant", "content": f"Here:\n```python\n{taught}```"}]}
    run = write_run(
        tmp_path / "a",
        [
            episode("example", timed(filled("tl.cos(x) * 2.0"), s=1)),
            episode("own", timed(filled("tl.where(x > 0, x, tl.exp(x) - 1) / (1 + x * x)"), s=1)),
            episode("taught", timed(taught, s=1)),
        ],
    )
    page = page_of(run, known=[write_lines(tmp_path / "sft.jsonl", [chat])])
    example, own, copied = map(text_of, section(page, "problems").findall("details"))
    assert "near copy of the prompt example torch.cos(x) * 5.0" in example
    assert "-y = tl.cos(x) * 5.0 +y = tl.cos(x) * 2.0" in example
    assert "copy" not in own
    assert "sft.jsonl, line 1" in copied
    assert "The text is identical." in copied


def test_a_copy_of_the_example_that_opens_a_request_is_marked(tmp_path):
    copied = EXAMPLES["by tile"].solution.replace("w1", "z1")
    page = page_of(write_run(tmp_path / "a", [episode("copied", timed(copied, s=1))]))
    text = text_of(section(page, "problems"))
    assert "compared with the built-in prompt examples" in text
    assert "near copy of the by tile example of tasks.example" in text


def test_what_a_model_wrote_stays_text(tmp_path):
    hidden = "\u202e\x00\ud800"
    odd = Verdict("incorrect", 0.0, feedback=MARKUP + hidden)
    object.__setattr__(odd, "status", MARKUP)  # As an old run may have stored it.
    turns = episode(MARKUP, odd, timed(MARKUP + hidden, **{MARKUP: 2}), text=MARKUP + hidden)
    page = page_of(write_run(tmp_path / '<b x="', [turns]))
    assert not [each.tag for each in page.iter() if each.tag in ("script", "img")]
    listings = [text_of(each) for each in page.iter("pre")]
    assert len(listings) == 7
    assert set(listings) == {MARKUP + r"\u202e\x00\ud800"}
    assert all(each.get("href", "#")[0] == "#" and "src" not in each.attrib for each in page.iter())


def test_half_written_run_is_shown_with_notes(run):
    with (run / "episodes.jsonl").open("a") as file:
        file.write('{"step": 4, "ta')
    (run / "metrics.jsonl").unlink()
    (run / "run.json").write_text("{")
    notes = write_report([run], run / "report.html")
    assert notes[0].startswith("a: run.json could not be read")
    assert notes[1:] == [
        "a: metrics.jsonl is missing.",
        "a: Line 6 of episodes.jsonl is unfinished, and is left out.",
        "a: The run has done 0 of its 3 steps.",
    ]
    text = text_of(page_of(run))
    assert all(note in text for note in notes)
    assert "def fast()" in text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("metrics.jsonl", '{"step": 1}\n{"st\n{"step": 3}\n', "metrics.jsonl, line 2: not JSON"),
        ("metrics.jsonl", "[1]\n", "line 1: not a JSON object"),
        ("episodes.jsonl", '{"step": 1, "task": "a"}\n', 'line 1: "turns" is missing'),
        (
            "eval.jsonl",
            '{"step": 1, "levels": {"all": {"problems": 3, "pass@1": [0, "x", 1]}}}\n',
            'eval.jsonl, line 1: "levels.all.pass@1.1" is wrong',
        ),
        ("run.json", '{"format_version": 99}', "needs a newer kernelsmith"),
    ],
)
def test_damage_is_named_and_the_old_page_is_kept(run, name, content, message):
    (run / name).write_text(content)
    (run / "report.html").write_text("old")
    with pytest.raises(UsageError, match=message):
        write_report([run], run / "report.html")
    assert (run / "report.html").read_text() == "old"


def test_memory_does_not_grow_with_the_episodes(run):
    turn = {"completion": "x" * 10_000, "verdict": {"status": "incorrect"}}
    line = json.dumps({"step": 1, "task": "relu", "turns": [turn]}) + "\n"
    (run / "episodes.jsonl").write_text(line * 2000)  # 20 MB
    (run / "run.json").unlink()  # Its reader reserves a buffer, which is traced though untouched.
    tracemalloc.start()
    try:
        write_report([run], run / "report.html")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "2,000 of 2,000 replies" in (run / "report.html").read_text()
    assert peak < 5e6


def test_a_page_replaces_an_earlier_one_and_never_a_file_of_the_users(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"step": 1}\n')
    write_report([tmp_path], page := tmp_path / "report.html")
    first = page.read_bytes()
    (tmp_path / "metrics.jsonl").write_text('{"step": 1}\n{"step": 2}\n')
    write_report([tmp_path], page)
    assert page.read_bytes() != first
    page.write_text("<title>My notes</title>")
    with pytest.raises(UsageError, match="is not a page of kernelsmith's"):
        write_report([tmp_path], page)
    assert page.read_text() == "<title>My notes</title>"
