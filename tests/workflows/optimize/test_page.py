"""The page of `rl optimize`, as an HTML parser reads it."""

from html.parser import HTMLParser

import pytest

from rl.workflows.optimize.page import write_page
from rl.workflows.optimize.proof import Trial

MARKUP = "</pre><script>alert(1)</script>\u202e"
FRAGMENT = {
    "name": "relu_1",
    "problem": "x.relu()",
    "share": 1.0,
    "kernel": "tl.maximum(x, 0)",
    "author": "the teacher",
    "seconds": {"candidate": 5e-6, "eager": 20e-6, "compiled": 10e-6},
    "in_package": True,
    "reason": None,
}


def page_of(folder, notes=(), complaint=None, whole=5e-6, **changes):
    trials = [
        Trial("eval0", "", False, None, None, 10e-6),
        Trial("eval0", "", False, "fused", None, whole, complaint),
    ]
    report = {
        "name": "Block",
        "device": "a card",
        "notes": notes,
        "fragments": [FRAGMENT | changes],
        "trials": [each._asdict() for each in trials],
        "search": {"requests": 2, "replies": 2, "tokens_read": 1200, "tokens_written": 34},
    }
    write_page(report, folder)
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed((folder / "report.html").read_text())
    return tags, " ".join("".join(texts).split())


def test_a_fragment_has_its_times_its_author_and_its_kernel(tmp_path):
    _, text = page_of(tmp_path)
    assert "20.0 µs10.0 µs 5.0 µs2× the teacherFaster." in text and "tl.maximum(x, 0)" in text
    assert "read 1,200 tokens and wrote 34" in text and "Nothing was won" not in text


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"whole": 10e-6}, "without gradients: Nothing was won."),
        ({"seconds": {"candidate": 9.9e-6, "eager": 10e-6}}, "Nothing was won: it is level"),
        ({"kernel": None, "author": None, "seconds": {}, "in_package": False}, "won: it stays"),
        ({"in_package": False}, "Faster alone, but not in the model."),
        ({}, "withoutfusedeager PyTorch5.0 µs"),
        ({"seconds": {}}, "Verified, and not timed."),
    ],
)
def test_where_nothing_was_won_it_says_so(tmp_path, changes, words):
    assert words in page_of(tmp_path, **changes)[1]


def test_what_a_model_wrote_stays_text(tmp_path):
    fields = dict.fromkeys(("kernel", "author", "reason", "problem", "complaint"), MARKUP)
    tags, text = page_of(tmp_path, [MARKUP], **fields)
    assert "script" not in tags and "\u202e" not in text
    assert text.count("<script>alert(1)</script>\\u202e") == 7
