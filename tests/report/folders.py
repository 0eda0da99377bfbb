"""Run folders to report on, written by the code that a run writes them with."""

import json
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

from rl.report.page import write_report
from rl.run_folder.episodes import episode_record
from rl.run_folder.metrics import step_metrics
from rl.run_folder.strict_json import strict_json
from rl.scoring.outcome import Duration, ShapeTiming
from rl.types import Completion, Episode, Group, Reply, StepStats, Turn, Verdict

MARKUP = '</pre></title><script>document.title="ran"</script><img src=x> {{ 7*7 }} &amp; "\''


def timed(code="x = 1\n", **speedups):
    """A correct verdict, with the speedup over eager PyTorch at each named shape."""
    timings = [
        ShapeTiming(
            shape, Duration(1e-4, 0, 9), {"eager": Duration(1e-4 * speedup, 0, 9)}, 0.5, 1.0
        )
        for shape, speedup in speedups.items()
    ]
    details = {"timings": [timing.as_json() for timing in timings]}
    return Verdict("correct", 1.0, speedup=max(speedups.values()), code=code, details=details)


def episode(task, *verdicts, text="reply"):
    completion = Completion("id", [9], [-0.5], "stop", 0)
    return Episode(task, 0, [Turn([1], completion, Reply(text), each) for each in verdicts])


def write_lines(path, records):
    path.write_text("".join(strict_json(record) + "\n" for record in records))
    return path


def write_run(folder, *steps, config=""):
    """Each of `steps` is a list of episodes."""
    folder.mkdir(parents=True)
    (folder / "run.json").write_text(json.dumps({"format_version": 1}))
    (folder / "config.toml").write_text(f"[run]\nsteps = {len(steps)}\n{config}")
    metrics, episodes = [], []
    for step, batch in enumerate(steps, start=1):
        stats = StepStats(step, {"loss/kl": 0.01 * step, "logprob/abs_diff_mean": 0.002})
        groups = [Group(each.task, [each]) for each in batch]
        metrics.append(step_metrics(step, groups, stats, {"step": 3, "generate": 1, "train": 2}))
        episodes += [episode_record(step, each) for each in batch]
    write_lines(folder / "metrics.jsonl", metrics)
    write_lines(folder / "episodes.jsonl", episodes)
    return folder


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attributes):
        self.tree.start(tag, dict(attributes))
        if tag == "meta":
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)


def parse(html):
    parser = _Parser()
    parser.feed(html)
    return parser.tree.close()


def page_of(*runs, known=()):
    target = runs[0] / "report.html"
    write_report(runs, target, known)
    return parse(target.read_text(encoding="utf-8"))


def text_of(element):
    return " ".join("".join(element.itertext()).split())
