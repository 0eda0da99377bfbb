from collections import Counter
from dataclasses import replace

import pytest

from rl.config.root import Config
from rl.config.tasks import TasksConfig
from rl.errors import UsageError
from rl.graphs.cutting import as_problem, cut
from rl.run_folder.kept import key_of
from rl.tasks.catalog import find_problem
from rl.tasks.families import families_of, group_of
from rl.tasks.flat import flat_mark, shrunk
from rl.tasks.loading import load_tasks
from tests.teacher.cases import drawn, graph_of


def fragment(expression, shapes):
    graph = graph_of(expression, drawn(shapes, "meta"))
    [(name, whole)] = cut(graph, lambda _: True, frozenset()).fragments.items()
    return as_problem(name, whole)


@pytest.mark.parametrize(
    ("expression", "shapes", "families"),
    [
        ("(x + y) / 2", "4x6 6", ""),
        ("F.max_pool2d(x.relu(), 2)", "2x3x6x6c", "relu max_pool channels_last"),
        ("x.log_softmax(1) ** 2", "2x3x4x5x6h", "log_softmax power five_dimensions half_precision"),
        ("(x @ y).min(1)[0]", "4x6t 6x8s", "product extreme transposed strided"),
        (
            "F.conv_transpose1d(x, y).exp()[:, 1:] * 2",
            "2x3x7 3x4x3",
            "transposed_convolution power move",
        ),
    ],
)
def test_a_fragment_says_which_families_it_uses(expression, shapes, families):
    assert families_of(fragment(expression, shapes)) == set(families.split())


def test_families_are_kept_out_of_the_lessons_and_some_out_of_rl_too():
    settings = TasksConfig(("generated/train:120",), untaught=("gelu",), unseen=("softmax",))
    config = Config(tasks=settings)
    shown = {
        section: {
            word
            for task in load_tasks(config, section).values()
            for word in (".gelu(", ".softmax(", ".relu(")
            if word in task.problem.source
        }
        for section in ("sft", "tasks", "eval")
    }
    assert shown["sft"] == {".relu("}
    assert shown["tasks"] == {".relu(", ".gelu("}
    assert shown["eval"] == {".relu(", ".gelu(", ".softmax("}
    plain, gelu, softmax = (fragment(x, "4x6") for x in ("x * 2", "F.gelu(x)", "x.softmax(1)"))
    groups = [group_of(each, settings) for each in ([plain], [plain, gelu], [gelu, softmax])]
    assert groups == ["taught", "untaught", "unseen"]
    assert not families_of(find_problem("gelu"))
    with pytest.raises(UsageError, match=r'tasks.unseen: there is no family "sofmax".*softmax'):
        load_tasks(Config(tasks=replace(settings, unseen=("sofmax",))))
    with pytest.raises(UsageError, match="leaves nothing to train on"):
        load_tasks(Config(tasks=replace(settings, levels=(6,), unseen=("product",))))


def test_even_groups_keep_every_untaught_problem_and_as_many_taught_ones_but_all_lessons():
    settings = TasksConfig(("generated/train:120",), untaught=("gelu",), unseen=("softmax",))

    def groups(section, **changes):
        tasks = load_tasks(Config(tasks=replace(settings, **changes)), section)
        return Counter(group_of([task.problem], settings) for task in tasks.values())

    for section in ("tasks", "eval"):
        before = groups(section)
        assert before["taught"] > before["untaught"] > 0
        assert groups(section, even_groups=True) == {**before, "taught": before["untaught"]}
    evened = load_tasks(Config(tasks=replace(settings, even_groups=True))).values()
    assert len({x.level for x in evened if group_of([x.problem], settings) == "taught"}) > 3
    assert groups("sft", even_groups=True) == groups("sft")
    with pytest.raises(UsageError, match=r"needs problems with a family of tasks\.untaught"):
        groups("tasks", even_groups=True, untaught=())


def test_fragments_are_equal_whatever_their_sizes_dtypes_and_order_in_memory():
    def mark(expression, shapes):
        return flat_mark(fragment(expression, shapes).source)

    steps = "F.layer_norm(x + y, x.shape[-1:]) * 2"
    first = mark(steps, "2x3x4x5 3x1x1")
    assert first == mark(f"{steps}.0", "8x6x7x9hc 6x1x1h")
    assert first == mark(f"({steps}).contiguous()", "8x6x7x9c 6x1x1")
    assert first == mark(f"({steps}).clone()", "2x3x4x5 3x1x1")
    others = [(steps, "2x3x4x5 5"), (steps, "2x3x4x5x6 3x1x1x1"), (f"{steps}.5", "2x3x4x5 3x1x1")]
    assert first not in {mark(*each) for each in others}


def test_problems_are_one_at_small_sizes_only_if_nothing_but_their_real_sizes_differs():
    problem = find_problem("gen2_train_L24_s0_0")
    larger = replace(problem, id="other", source=problem.source.replace("\nn0 = ", "\nn0 = 1"))
    wider = replace(problem, cpu_shapes=(problem.cpu_shapes[0] | {"n0": 17},))
    drawn_otherwise = replace(problem, source=problem.source.replace("randn", "rand"))
    same, *others = (key_of(shrunk(each)) for each in (larger, wider, drawn_otherwise))
    assert larger.source != problem.source and key_of(shrunk(problem)) == same not in others
