import re
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl.config.files import dump_config, load_config, shipped_configs
from rl.config.root import Config
from rl.config.schema import KEYS, from_tables
from rl.errors import UsageError
from tests.runs import ROOT

TEXT = '[run]\nsteps = 3\n[tasks]\nsystem_prompt = """Zwei\nZeilen: ä"""\n'


def load(tmp_path, content):
    path = tmp_path / "mine.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    config = load(tmp_path, TEXT.replace("\n", newline).encode(encoding))
    assert (config.run.steps, config.tasks.system_prompt) == (3, "Zwei\nZeilen: ä")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "[trainer]\nlearning_rte = 1",
            'unknown key "trainer.learning_rte". Did you mean "trainer.learning_rate"?',
        ),
        ("[trainer]\nlr = 1", 'Did you mean "trainer.learning_rate"?'),
        ("[trainer]\ntemperature = 1", 'Did you mean "generator.temperature"?'),
        ("steps = 1", 'Did you mean "run.steps"?'),
        ("[traner]", 'unknown section "traner". Did you mean "trainer"?'),
        ("run = 3", '"run" must be a section'),
        ('[run]\nsteps = "3"', 'run.steps = "3" must be a whole number'),
        ("[run]\nsteps = true", "run.steps = true must be a whole number"),
        ("[run]\nsteps = 0", "run.steps = 0 must be 1 or more"),
        ("[run]\nsteps = 1\nepochs = 1", "both set"),
        ("[run]\nsamples_per_prompt = 1", "every advantage would be 0"),
        ("[trainer]\nlearning_rate = nan", "must be a number"),
        ("[trainer]\nlearning_rate = true", "must be a number"),
        (f"[trainer]\nlearning_rate = 1{'0' * 400}", "must be a number"),
        ("[trainer]\nbetas = [0.9, inf]", "must be a list of 2, each a number"),
        ("[sync]\nstaging = 1", "must be true or false"),
        ("[trainer]\nbetas = [0.9]", "must be a list of 2, each a number"),
        ('[tasks]\nsources = "core"', "must be a list, each a quoted string"),
        ('[tasks]\ntemplate = "no slot"', "has no {problem}"),
        ('[loss]\nname = "ppo"', 'must be one of "grpo", "dapo", "dr_grpo"'),
        ("[generator]\ntop_p = 0", "must be above 0 and at most 1"),
        ("[generator]\ntop_k = 1", "nothing to learn from"),
        ("[eval]\ntop_k = -1", "0 keeps every token"),
        ("[run]\nbitwise = true\n[generator]\ntop_p = 0.9", "cannot match generator.top_p"),
        ("[generator]\ntemperature = 0", "nothing to learn from"),
        ("[run]\nverify_logprob_identity = true", "needs run.bitwise"),
        ("[run\n", "not valid TOML"),
        ("", "sets nothing"),
        ("[run]\nsteps =\xa03", "no-break spaces"),
        (b"# caf\xe9", "not UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, content, message):
    with pytest.raises(UsageError, match=f"mine.toml[:,] .*{re.escape(message)}"):
        load(tmp_path, content)


def test_a_whole_number_serves_as_a_number(tmp_path):
    assert repr(load(tmp_path, "[sync]\ndeadline = 3").sync.deadline) == "3.0"


def test_a_shipped_config_is_found_by_name_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert set(shipped_configs()) >= {"quickstart", "one_gpu", "node_8gpu"}
    for name, path in shipped_configs().items():
        assert load_config(name) == load_config(f"configs/{name}.toml") == load_config(path)
    with pytest.raises(UsageError, match=r'no such config file\. Did you mean "quickstart"'):
        load_config("quickstrat.toml")
    for name in ("elsewhere/quickstart.toml", "quickstart.toml", "quickstart.yaml", "./quickstart"):
        with pytest.raises(UsageError, match="no such config file"):
            load_config(name)


@given(st.text(), st.floats(1e-12, 1e3), st.lists(st.integers(0, 99)))
def test_the_resolved_config_reads_back_as_it_was(tmp_path_factory, prompt, rate, levels):
    config = from_tables(
        {"tasks": {"system_prompt": prompt, "levels": levels}, "trainer": {"learning_rate": rate}}
    )
    assert load(tmp_path_factory.getbasetemp(), dump_config(config)) == config


values = st.recursive(st.booleans() | st.integers() | st.floats() | st.text(max_size=5), st.lists)


@given(st.sampled_from(sorted(KEYS)), values)
def test_any_value_gives_a_config_or_a_usage_error(key, value):
    section, name = key.split(".")
    try:
        assert isinstance(from_tables({section: {name: value}}), Config)
    except UsageError as error:
        assert name in str(error)


def test_every_key_is_documented():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [key for key in KEYS if f"`{key}`" not in manual] == []


def test_a_config_is_the_same_from_a_name_a_path_text_or_a_dict():
    path = shipped_configs()["quickstart"]
    text, config = path.read_text(), load_config("quickstart")
    assert all(load_config(each) == config for each in (path, text, tomllib.loads(text), config))
    assert load_config() == Config()


def test_sections_override_a_config_as_flags_do():
    given = {"run": {"epochs": 2, "output_dir": Path("a")}, "eval": {"levels": range(1, 3)}}
    config = load_config("one_gpu", model=Path("b"), tasks="c", **given)
    assert (config.run.steps, config.run.epochs, config.run.output_dir) == (None, 2, "a")
    assert (config.model.name, config.tasks.sources, config.eval.levels) == ("b", ("c",), (1, 2))
    assert (config.run.device, config.tasks.levels) == ("cuda", (1, 2))
    assert load_config(config, tasks={"levels": None}).tasks.levels == ()
    assert load_config(tasks=config.tasks, run=config.run).tasks == config.tasks


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"config": 3}, "not int"),
        ({"config": "[run\n"}, "not valid TOML"),
        ({"run": 3}, "run takes a dict of its keys"),
        ({"runs": {"steps": 3}}, 'Did you mean "run"'),
        ({"run": {"stepz": None}}, 'Did you mean "run.steps"'),
        ({"run": {"steps": "3"}}, "must be a whole number"),
        ({"lr": 1e-5}, 'Did you mean "trainer.learning_rate"'),
    ],
)
def test_a_bad_argument_of_load_config_is_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        load_config(**arguments)
