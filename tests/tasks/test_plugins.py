"""In a notebook, one process outlives many edits to a plug-in."""

import importlib
import sys
from pathlib import Path

import pytest

from rl.tasks.plugins import import_function

MINE = "from parts import size\ndef pay():\n    return 10 + size.SIZE\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    Path("parts").mkdir()
    Path("parts/size.py").write_text("SIZE = 1")
    Path("mine.py").write_text(MINE)


def function(place):
    return import_function("reward.function", f"{place}:pay", ())


@pytest.mark.parametrize("place", ["mine", "mine.py"])
def test_an_edit_to_a_plug_in_or_to_what_it_imports_takes_effect(place):
    assert function(place)() == 11
    Path("mine.py").write_text(MINE.replace("10", "20"))
    assert function(place)() == 21
    Path("parts/size.py").write_text("SIZE = 2")
    assert function(place)() == 22


def test_so_does_an_edit_since_the_user_imported_it():
    importlib.import_module("mine")
    Path("parts/size.py").write_text("SIZE = 2")
    assert function("mine")() == 12


def test_unedited_plug_ins_are_imported_once_and_share_their_modules():
    first = function("mine")
    assert function("mine.py").__globals__["size"] is first.__globals__["size"]
    assert function("mine") is first
