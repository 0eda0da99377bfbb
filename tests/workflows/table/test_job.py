import asyncio
import itertools
import json
import lzma
import shutil
from collections import Counter, defaultdict
from typing import get_args

import pytest

import rl
from benchmarks.kernelbench.archive import pack, unpack
from rl.__main__ import main
from rl.config.files import load_config
from rl.errors import ProblemError, RunError, ScorerFault, UsageError
from rl.forms.cards import ANY_CARD
from rl.run_folder.progress import Progress
from rl.tasks.catalog import load_problems
from rl.types import Verdict
from rl.workflows.table import job
from rl.workflows.table.job import judge_table
from rl.workflows.table.judging import Checks
from rl.workflows.table.posing import Posing, pose_all
from tests.chat_server import chat_server, says
from tests.runs import ROOT
from tests.timed import timed_verdict

RELU = (ROOT / "tests/solutions/relu.py").read_text()
PROBLEM = """
import torch

class Model(torch.nn.Module):
    def forward(self, x, y):
        return {}

def get_inputs():
    return [torch.randn(8, 16), torch.randn(16, 4)]
"""
PROBLEMS = {
    "level2/2_both": "torch.relu(torch.relu(x) @ y)",
    "level2/4_half": "torch.tanh(torch.relu(x) @ y)",
    "level2/5_odd": "torch.relu(x @ y)",
}


@pytest.fixture
def sampled(tmp_path, monkeypatch):
    """Stores the replies of a model that knows only relu. Returns the requests that it took."""
    for name, line in PROBLEMS.items():
        (file := tmp_path / f"KernelBench/{name}.py").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(PROBLEM.format(line))
    # Here, which spares a process. Torch cannot trace on a thread that ends.
    posed = pose_all(load_problems(tmp_path), Posing(False, 5, False, ANY_CARD))

    def run(machine, work, problems, posing):
        return [next(x for x in posed if x.problem == each) for each in problems]

    monkeypatch.setattr("rl.workflows.table.job.Machine.run", run)
    # The sizes below go out in the order that requests arrive.
    monkeypatch.setattr("rl.workflows.table.sampling._AT_ONCE", 1)

    def answer(request):
        if "@" in request.chat[-1]:
            return says(PROBLEM.format("x").replace("Model", "ModelNew"))
        if "relu" not in request.chat[-1]:
            return says("I cannot.")
        return says(RELU.replace("1024", str(next(blocks[request.chat[-1]]))))

    def sample(sizes=(1024,), **table):
        blocks.default_factory, before = lambda: itertools.cycle(sizes), len(seen)
        table = {"sources": [str(tmp_path)], "output_dir": str(tmp_path / "table")} | table
        settings = {"run": {"device": "cpu"}, "model": "mine", "eval": {"server": url}}
        with monkeypatch.context() as patch:
            patch.setattr("rl.workflows.kept_verdicts.Scorer", None)
            assert rl.evaluate(**settings, table={"judge": False, "samples": 3} | table) == {}
        return len(seen) - before

    blocks = defaultdict()
    with chat_server(answer) as (url, seen):
        yield sample


class StandIn:
    """For the Scorer, but for `score`."""

    workers = 1

    def __init__(self, config, gpus):
        self.checks = config.scorer.checks

    def compile_ahead(self, problems):
        pass

    def close(self):
        pass


def outcomes(table, checks, row, column, key="status"):
    return {
        id[3:]: found.get(key)
        for cell in table["cells"]
        if (cell["checks"], cell["row"], cell["column"]) == (checks, row, column)
        for id, found in cell["problems"].items()
    }


def test_stored_replies_are_judged_elsewhere_and_only_strict_checks_need_every_fragment(
    sampled, tmp_path, capsys, monkeypatch
):
    sampled()
    copy = shutil.move(tmp_path / "table", tmp_path / "copy")
    shutil.rmtree(tmp_path / "KernelBench")
    assert main(["rescore", str(copy), "--device", "cpu", "--workers", "2"]) == 0
    printed, table = capsys.readouterr().out, json.loads((copy / "results.json").read_text())
    right = {"2_both": "correct", "4_half": "correct"}
    assert outcomes(table, "strict", "mine", "fragments") == right | {"4_half": "no_code"}
    assert outcomes(table, "kernelbench", "mine", "fragments") == right
    assert outcomes(table, "strict", "teacher", "fragments") == right
    assert outcomes(table, "strict", "teacher", "flat") == right
    for column in ("raw", "flat"):
        assert set(outcomes(table, "kernelbench", "mine", column).values()) == {"no_code"}
    assert "Level 2, 2 even problems, strict checks" in printed and "reduced sizes" in printed

    monkeypatch.setattr("rl.workflows.kept_verdicts.Scorer", None)
    assert main(["rescore", str(copy), "--device", "cpu"]) == 0
    assert capsys.readouterr().out == printed


def test_a_whole_may_be_longer_than_the_longest_reply(sampled, tmp_path):
    sampled(ids=["L2_2_*"])
    for limit, status in ((len(RELU), "correct"), (len(RELU) - 1, "no_code")):
        config = load_config(scorer={"max_characters": limit, "workers": 2})
        table = asyncio.run(judge_table(tmp_path / "table", config, (), Progress()))
        assert outcomes(table, "strict", "mine", "fragments") == {"2_both": status}
    with rl.Judge({"max_characters": len(RELU) - 1}, gpus=[]) as judge:
        assert f"longer than {len(RELU) - 1:,} characters" in judge.judge("relu", RELU).feedback


def test_nothing_is_sampled_twice_and_the_odd_half_only_when_asked_for(sampled, tmp_path):
    # Two raw, two flat, and three fragments, of which the first relu is in both problems.
    assert [sampled(), sampled()] == [2 + 2 + 3 * 3, 0]
    assert "5_odd" not in (tmp_path / "table/problems.jsonl").read_text()
    assert sampled(odd=True) == 2
    with pytest.raises(UsageError, match=r"For a finished recipe, set table\.odd"):
        sampled(ids=["L2_5_*"])
    with pytest.raises(UsageError, match="holds files that are no table"):
        sampled(output_dir=str(tmp_path))
    lines = (file := tmp_path / "table/replies.jsonl").read_text()
    file.write_text(lines[:-20])
    with pytest.raises(UsageError, match=r"replies\.jsonl is incomplete"):
        asyncio.run(judge_table(file.parent, load_config(), (), Progress()))
    assert sampled(odd=True) == 1


def test_the_fastest_right_sample_is_used_and_a_fault_of_the_scorer_is_judged_again(
    sampled, tmp_path, monkeypatch
):
    asked, faulty, crowded = [], ["5_odd"], ["2_both"]

    class Scripted(StandIn):
        def __init__(self, config, gpus):
            self.settings, self.compiled = config.scorer, []

        def compile_ahead(self, problems):
            self.compiled += problems

        def score(self, problem, reply):
            asked.append((self.settings.checks, problem, reply.text))
            is_whole = problem.suite != "fragments"
            assert self.settings.time_compiled == is_whole == self.compiled.count(problem)
            assert self.settings.timeout == (360 if is_whole else 60)
            if problem.id[3:] in faulty:
                raise ScorerFault("it fell over")
            if problem.id[3:] in crowded and "BLOCK=128" in reply.text:
                return Verdict("correct", 0, details={"untimed": crowded.pop()})
            if "BLOCK=64" in reply.text and "relu_kernel" in reply.text:
                return Verdict("incorrect", 0)
            return timed_verdict(2e-5 if "BLOCK=128" in reply.text else 2e-4)

    def judged():
        asked.clear()
        return asyncio.run(judge_table(tmp_path / "table", load_config(), [0], Progress()))

    sampled((64, 256, 128), odd=True)
    monkeypatch.setattr("rl.workflows.kept_verdicts.Scorer", Scripted)
    table = judged()
    repeats = Counter((checks, problem.id, code) for checks, problem, code in asked)
    repeated = {(checks, id) for (checks, id, _), n in repeats.items() if n > 1}
    assert repeated == {("strict", "L2_2_both"), *((x, "L2_5_odd") for x in get_args(Checks))}
    assert max(repeats.values()) == 2
    speedups = outcomes(table, "strict", "mine", "fragments", "eager")
    assert speedups == {"2_both": pytest.approx(5), "4_half": None, "5_odd": None}
    even, odd = (
        next(x["rates"] for x in table["cells"] if (x["half"], x["row"], x["column"]) == place)
        for place in ((half, "mine", "fragments") for half in ("even", "odd"))
    )
    assert [even[key][0] for key in ("correct", "eager", "compiled")] == [0.5, 0.5, 0]
    assert odd["correct"] == [0, 0, 0.975]
    assert "got no verdict, and count as failed" in (tmp_path / "table/results.txt").read_text()
    listing = (tmp_path / "table/fastest.md").read_text()
    assert listing.count("## 5.00x") == listing.count("\n## ") == 2 and "teacher" not in listing

    faulty.clear()
    assert outcomes(judged(), "strict", "mine", "fragments")["5_odd"] == "correct"
    assert {problem.id for _, problem, _ in asked} == {"L2_5_odd"}


@pytest.mark.parametrize(("seconds", "used"), [(0.99e-4, "BLOCK=256"), (0.9e-4, "BLOCK=128")])
def test_a_sole_fragment_is_judged_in_its_whole_and_a_lucky_time_does_not_choose_it(
    sampled, tmp_path, monkeypatch, seconds, used
):
    asked = []

    class Scripted(StandIn):
        def score(self, problem, reply):
            asked.append((self.checks, problem.id, reply.text))
            if "BLOCK=64" in reply.text and "relu_kernel" in reply.text:
                return Verdict("incorrect", 0)
            return timed_verdict(seconds if "BLOCK=128" in reply.text else 1e-4)

    sampled((64, 256, 128), odd=True, ids=["L2_5_*"])
    monkeypatch.setattr("rl.workflows.kept_verdicts.Scorer", Scripted)
    table = asyncio.run(judge_table(tmp_path / "table", load_config(), [0], Progress()))
    assert {id for _, id, _ in asked} == {"L2_5_odd"}
    assert outcomes(table, "strict", "mine", "fragments") == {"5_odd": "correct"}
    [chosen] = [code for checks, _, code in asked if checks != "strict" and "relu_kernel" in code]
    assert used in chosen


def test_the_replies_to_an_unfit_problem_are_still_chosen_among_for_kernelbenchs_checks(
    sampled, tmp_path, monkeypatch
):
    class Scripted(StandIn):
        def score(self, problem, reply):
            if self.checks == "strict" and problem.suite != "fragments":
                raise ProblemError("zeros would pass")
            wrong = "BLOCK=64" in reply.text and "relu_kernel" in reply.text
            return Verdict("incorrect", 0) if wrong else timed_verdict(1e-4)

    sampled((64, 256, 128), odd=True, ids=["L2_5_*"])
    monkeypatch.setattr("rl.workflows.kept_verdicts.Scorer", Scripted)
    table = asyncio.run(judge_table(tmp_path / "table", load_config(), [0], Progress()))
    assert outcomes(table, "strict", "mine", "fragments") == {"5_odd": "not_judged"}
    passed = outcomes(table, "kernelbench", "mine", "fragments", "passed_though_unfit")
    assert passed == {"5_odd": True}
    assert "\n## " not in (tmp_path / "table/fastest.md").read_text()


def test_a_problem_that_breaks_only_under_kernelbenchs_checks_keeps_its_strict_verdicts(
    sampled, tmp_path, monkeypatch
):
    class Scripted(StandIn):
        def score(self, problem, reply):
            if self.checks == "kernelbench":
                raise ProblemError("the reference fails")
            return timed_verdict(1e-4)

    sampled(odd=True, ids=["L2_5_*"])
    monkeypatch.setattr("rl.workflows.kept_verdicts.Scorer", Scripted)
    table = asyncio.run(judge_table(tmp_path / "table", load_config(), [0], Progress()))
    assert outcomes(table, "strict", "mine", "fragments") == {"5_odd": "correct"}
    assert outcomes(table, "kernelbench", "mine", "fragments") == {"5_odd": "not_judged"}


SKIPS_THE_PRODUCT = """
import torch, triton, triton.language as tl

@triton.jit
def kernel(x, out):
    row = tl.program_id(0)
    peak = tl.max(tl.load(x + row * 16 + tl.arange(0, 16)))
    tl.store(out + row, peak - peak)

class ModelNew(torch.nn.Module):
    def forward(self, x, y):
        out = x.new_empty(8, 1)
        kernel[(8,)](x, out)
        return out
"""


def test_a_kernel_that_skips_the_work_of_an_unfit_problem_counts_under_neither_checks(tmp_path):
    (file := tmp_path / "KernelBench/level2/6_zero.py").parent.mkdir(parents=True)
    file.write_text(PROBLEM.format("(peak := (x @ y).amax(1, True)) - peak.mean(1, True)"))
    table = {"sources": [str(tmp_path)], "output_dir": str(tmp_path / "table"), "samples": 1}
    settings = {"run": {"device": "cpu"}, "model": "mine", "scorer": {"workers": 2}}
    with chat_server(lambda _: says(SKIPS_THE_PRODUCT)) as (url, _):
        table = rl.evaluate(**settings, eval={"server": url}, table=table)
    for checks in get_args(Checks):
        found = [
            outcomes(table, checks, "mine", "raw", key)["6_zero"]
            for key in ("status", "passed_though_unfit", "cause")
        ]
        assert found[:2] == ["not_judged", checks == "kernelbench"]
        assert "zeros would pass" in found[2]
    assert not any(cell["rates"]["correct"][0] for cell in table["cells"])
    assert "checks on an unfit problem" in (tmp_path / "table/results.txt").read_text()


def test_a_job_that_is_cut_off_leaves_whole_rows_and_whole_cells_with_the_odd_half_first(
    sampled, tmp_path, monkeypatch
):
    asked, sample, folder = [], job.sample, tmp_path / "table"

    async def only_the_last(config, row, *others):
        if row.name != "last":
            raise RunError("the machine is gone")
        await sample(config, row, *others)

    class Scripted(StandIn):
        """Fails the relu that the even problems begin with, and ends at KernelBench's checks."""

        def __init__(self, config, gpus):
            if config.scorer.checks != "strict":
                raise RunError("the machine is gone")

        def score(self, problem, reply):
            asked.append(problem.id)
            early = problem.suite == "fragments" and "[8, 16]" in problem.source
            return Verdict("incorrect", 0, "It is off.") if early else timed_verdict(2e-4)

    monkeypatch.setattr(job, "sample", only_the_last)
    with pytest.raises(RunError):
        sampled(odd=True, models=["first", "last"])
    monkeypatch.setattr("rl.workflows.kept_verdicts.Scorer", Scripted)
    with pytest.raises(RunError):
        asyncio.run(judge_table(folder, load_config(), [0], Progress()))
    table = json.loads((folder / "results.json").read_text())
    assert {(x["checks"], x["row"]) for x in table["cells"]} == {
        ("strict", "last"),
        ("strict", "teacher"),
    }
    assert outcomes(table, "strict", "last", "fragments") == dict.fromkeys(
        ("2_both", "4_half"), "no_code"
    ) | {"5_odd": "correct"}
    assert "It is off." in outcomes(table, "strict", "last", "fragments", "cause")["2_both"]
    assert next(id for id in asked if id.startswith("L2")) == "L2_5_odd"
    assert "Unfinished: the cells of 15 results" in (folder / "results.txt").read_text()


def test_a_job_that_resumes_finishes_the_table_before_it_tries_a_timeout_again(
    sampled, tmp_path, monkeypatch
):
    asked, folder, first_job = [], tmp_path / "table", True

    class Scripted(StandIn):
        def score(self, problem, reply):
            if first_job and problem.id != "L2_5_odd":
                raise RunError("the machine is gone")
            left = not first_job and json.loads((folder / "results.json").read_text())["left"]
            asked.append((self.checks, problem.id, left))
            return Verdict("timeout", 0) if first_job else timed_verdict(1e-4)

    sampled(odd=True)
    monkeypatch.setattr("rl.workflows.kept_verdicts.Scorer", Scripted)
    with pytest.raises(RunError):
        asyncio.run(judge_table(folder, load_config(), [0], Progress()))
    table = json.loads((folder / "results.json").read_text())
    assert outcomes(table, "strict", "teacher", "flat") == {"5_odd": "timeout"}
    first_job = asked.clear()
    table = asyncio.run(judge_table(folder, load_config(), [0], Progress()))
    assert {left for *what, left in asked if what == ["strict", "L2_5_odd"]} == {0}
    for checks in get_args(Checks):
        assert outcomes(table, checks, "mine", "fragments")["5_odd"] == "correct"
    assert len(table["cells"]) == 2 * 2 * 5


def test_a_retry_is_announced_and_cannot_lose_a_correct_verdict(sampled, tmp_path, monkeypatch):
    met, folder = set(), tmp_path / "table"

    class Scripted(StandIn):
        def score(self, problem, reply):
            if (self.checks, reply.text) not in met:
                met.add((self.checks, reply.text))
                return Verdict("correct", 0, details={"untimed": "belied"})
            assert "await a retry" in (folder / "results.txt").read_text()
            return Verdict("timeout", 0)

    sampled(odd=True, ids=["L2_5_*"])
    monkeypatch.setattr("rl.workflows.kept_verdicts.Scorer", Scripted)
    for _ in range(2):
        table = asyncio.run(judge_table(folder, load_config(), [0], Progress()))
        assert "Unfinished" not in (folder / "results.txt").read_text()
        for checks in get_args(Checks):
            assert outcomes(table, checks, "mine", "fragments") == {"5_odd": "correct"}


@pytest.mark.parametrize(
    "cause", ["it ran out of host memory", "it takes over 180 s (scorer.reference_timeout)."]
)
def test_a_study_that_fails_for_a_passing_reason_stops_neither_the_other_checks_nor_a_retry(
    sampled, tmp_path, monkeypatch, cause
):
    failing, folder = True, tmp_path / "table"

    class Scripted(StandIn):
        def score(self, problem, reply):
            if failing and self.checks == "strict":
                raise ProblemError(f"{tmp_path}/5_odd.py: {cause}")
            return timed_verdict(1e-4)

    def judged():
        table = asyncio.run(judge_table(folder, load_config(), [0], Progress()))
        return [outcomes(table, x, "mine", "fragments")["5_odd"] for x in get_args(Checks)]

    sampled(odd=True, ids=["L2_5_*"])
    monkeypatch.setattr("rl.workflows.kept_verdicts.Scorer", Scripted)
    assert judged() == ["not_judged", "correct"]
    pack(folder, archive := tmp_path / "table.json.xz")
    assert f'"5_odd.py: {cause}' in lzma.decompress(archive.read_bytes()).decode()
    failing = False
    assert judged() == ["correct", "correct"]


def test_a_published_table_holds_none_of_the_problems_and_gives_the_same_results(
    sampled, tmp_path, monkeypatch
):
    asked, archive = [], tmp_path / "table.json.xz"

    class Scripted(StandIn):
        def score(self, problem, reply):
            asked.append((self.checks, problem.id, reply.text))
            wrong = "BLOCK=64" in reply.text and "relu_kernel" in reply.text
            return Verdict("incorrect", 0) if wrong else timed_verdict(1e-4)

    def judged(folder):
        asked.clear()
        return asyncio.run(judge_table(folder, load_config(), [0], Progress())), sorted(asked)

    def unpacked(name, verdicts=True, **table):
        table = {
            "sources": [str(tmp_path)],
            "samples": 3,
            "output_dir": str(tmp_path / name),
        } | table
        config = load_config(run={"device": "cpu"}, table=table)
        return unpack(archive, config, verdicts=verdicts)

    monkeypatch.setitem(globals(), "PROBLEM", f"import triton\n{PROBLEM}")
    sampled((64, 256, 128))
    monkeypatch.setattr("rl.workflows.kept_verdicts.Scorer", Scripted)
    table, work = judged(tmp_path / "table")
    pack(tmp_path / "table", archive)
    own_line = "torch.randn(8, 16), torch.randn(16, 4)"
    assert own_line in (tmp_path / "table/replies.jsonl").read_text()
    assert own_line.encode() not in lzma.decompress(archive.read_bytes())
    assert judged(unpacked("with")) == (table, [])
    assert judged(unpacked("without", verdicts=False)) == (table, work)
    with pytest.raises(UsageError, match="is in use"):
        unpacked("with")
    with pytest.raises(UsageError, match="2 problems and fragments are not those"):
        unpacked("more", odd=True)
    with pytest.raises(UsageError, match="holds no model's replies"):
        pack(tmp_path / "more", archive)
    assert judged(unpacked("more")) == (table, [])
