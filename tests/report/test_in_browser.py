import html
import json
import os
import shutil
import subprocess

import pytest

from rl.report.page import write_report
from tests.report.folders import MARKUP, episode, timed, write_run

NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
BROWSER = next(filter(None, map(shutil.which, NAMES)), None)
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium on PATH")

# The report may run no script, so a page around it does the measuring.
MEASURE = """
const page = this.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
all("details").forEach((details) => details.open = true);
const bar = (element) => {
  const box = element.getBoundingClientRect(), track = element.parentNode.getBoundingClientRect();
  return [box.left, box.right].map((x) => (x - track.left) / track.width);
};
document.body.textContent = JSON.stringify({
  injected: all("script, img").length,
  listings: all("pre").map((pre) => pre.textContent.trimEnd()),
  bars: all(".track i").map(bar),
  strokes: all("polyline").map((line) => getComputedStyle(line).stroke),
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
});
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    verdict = timed(MARKUP, tall=0.5, wide=2, square=4)
    run = write_run(folder / "a", *[[episode("long_" * 30, verdict, text=MARKUP)]] * 2)
    write_report([run], run / "report.html")
    report = html.escape((run / "report.html").read_text(encoding="utf-8"))
    frame = f'<iframe width=400 srcdoc="{report}" onload="{html.escape(MEASURE)}"></iframe>'
    (folder / "frame.html").write_text(f"<meta charset=utf-8>{frame}", encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [BROWSER, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={folder}/user"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", (folder / "frame.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, timeout=120, check=True).stdout.decode()
    return json.loads(html.unescape(dom.partition("<body>")[2].partition("</body>")[0]))


def test_browser_shows_markup_from_a_model_as_text(seen):
    assert seen["injected"] == 0
    assert set(seen["listings"]) == {MARKUP}


def test_a_loss_is_drawn_as_long_as_the_same_win_from_the_middle(seen):
    expected = [[0.25, 0.5], [0.5, 0.75], [0.5, 1.0]]
    assert seen["bars"] == [pytest.approx(bar, abs=0.01) for bar in expected]


def test_curves_are_coloured_and_the_page_fits_a_phone(seen):
    assert seen["strokes"]
    assert all(stroke.startswith("rgb") for stroke in seen["strokes"])
    assert seen["overflow"] == 0
