"""What the contracts of import-linter, in pyproject.toml, do not see."""

import graphlib
import re

import grimp
import pytest

from tests.runs import ROOT


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("rl", cache_dir=None)


def test_there_is_no_import_circle_between_modules(graph):
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # Raises, naming the circle.
    assert order.index("rl.loss.credit") < order.index("rl.controller.loop")


def test_every_module_that_is_started_by_its_name_exists(graph):
    sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "rl").rglob("*.py"))
    named = set(re.findall(r'(?:"-m", |ForkServer\(\s*)"(rl[\w.]*)"', sources))
    assert {"rl.main", "rl.scoring.processes"} <= named <= graph.modules
