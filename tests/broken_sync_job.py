"""`python -m rl.main`, with a Generator whose new weights land in a copy of its model."""

import copy
import sys
from functools import partial

import rl.job
from rl.__main__ import main
from rl.actors.generator import GeneratorActor
from rl.actors.team import ACTORS


class DecoyGeneratorActor(GeneratorActor):
    def build_engine(self, context, config, setup):
        engine = super().build_engine(context, config, setup)
        engine.weights = copy.deepcopy(engine).weights
        return engine


if __name__ == "__main__":
    from tests import broken_sync_job

    actors = {**ACTORS, "generator": broken_sync_job.DecoyGeneratorActor}
    rl.job.run_job = partial(rl.job.run_job, actors=actors)
    sys.exit(main(["train", *sys.argv[1:]]))
