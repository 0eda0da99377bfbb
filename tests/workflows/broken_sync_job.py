"""`python -m rl.main`, with a Generator whose new weights land in a copy of its model."""

import copy
import sys
from functools import partial

import rl.workflows.train
from rl.__main__ import main
from rl.actors.generator import GeneratorActor
from rl.actors.group import ACTORS


class DecoyGeneratorActor(GeneratorActor):
    def build_engine(self, context, config, setup):
        engine = super().build_engine(context, config, setup)
        engine.weights = copy.deepcopy(engine).weights
        return engine


if __name__ == "__main__":
    from tests.workflows import broken_sync_job

    actors = {**ACTORS, "generator": broken_sync_job.DecoyGeneratorActor}
    rl.workflows.train.run_job = partial(rl.workflows.train.run_job, actors=actors)
    sys.exit(main(["train", *sys.argv[1:]]))
