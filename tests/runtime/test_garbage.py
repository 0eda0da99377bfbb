import gc

from rl.__main__ import main


def test_a_command_makes_full_collections_rare_and_leaves_the_young_ones_alone():
    before = gc.get_threshold()
    try:
        gc.set_threshold(700, 10, 10)
        assert main(["--help"]) == 0
        assert gc.get_threshold() == (700, 10, 100)
    finally:
        gc.set_threshold(*before)
