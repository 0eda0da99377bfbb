"""What spares a GPU: the run on tensors without data. It needs no GPU itself."""

import pytest

from rl.config.scoring import ScorerConfig
from rl.sandbox.children import ForkServer
from rl.scoring.lane import Lane, wait_until_ready
from rl.scoring.outcome import Refusal
from rl.scoring.protocol import CACHE_FOLDER, Precompile
from rl.scoring.requests import Start, Study
from rl.scoring.session import CandidateSession
from tests.scoring.catalogue import kernels
from tests.scoring.catalogue.honest import HONEST
from tests.scoring.catalogue.kernels import elementwise
from tests.scoring.catalogue.problems import RELU


@pytest.fixture(scope="module")
def precompile():
    """Gives whether the precompile pass was complete, and how many kernels it compiled."""
    server = ForkServer("rl.scoring.processes", str(1 << 30), "cpu")
    brief = Lane(server, Start(ScorerConfig(), False, False, {}), None, None).ask(Study(RELU))

    def run(code):
        child = server.start("precompile", watched=True)
        try:
            wait_until_ready(child)
            request = Precompile(code, brief.rules, brief.device, brief.sketches)
            complete = CandidateSession(child.channel, 120).ask(request)["complete"]
            return complete, len(list((child.scratch / CACHE_FOLDER).glob("*")))
        finally:
            child.discard()

    yield run
    server.close()


def test_every_autotuned_configuration_is_compiled_ahead(precompile):
    (tuned,) = [entry for entry in HONEST if "autotune" in entry.spelling]
    assert precompile(tuned.code) == (True, 2)


def test_cuda_is_compiled_ahead(precompile):
    assert precompile(kernels.nvrtc()) == (True, 1)


@pytest.mark.parametrize(
    ("code", "status"),
    [
        (elementwise(value="tl.relu(x)"), "compile_error"),
        (elementwise("return x.relu()"), "rejected"),
        (elementwise("return run(y)"), "runtime_error"),
    ],
    ids=["compiler", "rule", "name"],
)
def test_what_is_certain_is_refused_without_a_gpu(precompile, code, status):
    with pytest.raises(Refusal) as caught:
        precompile(code)
    assert caught.value.status == status


@pytest.mark.parametrize(
    "forward",
    [
        "return run(x) if x[0, 0].item() < 9 else x.relu()",
        "try:\n    x[0, 0].item()\nexcept BaseException:\n    return x.relu()\nreturn run(x)",
        "assert x.data_ptr()\nreturn run(x)",
    ],
)
def test_what_depends_on_data_is_left_to_the_gpu(precompile, forward):
    assert precompile(elementwise(forward)) == (False, 0)


@pytest.mark.parametrize(("forward", "compiled"), [("return run(x)", 1), ("return x.relu()", 0)])
def test_a_constructor_that_reads_values_is_compiled_ahead_but_not_refused(
    precompile, forward, compiled
):
    reading = """
class ModelNew(ModelNew):
    def __init__(self):
        super().__init__()
        self.rates = [rate.item() for rate in torch.linspace(0, 1, 4)]
"""
    assert precompile(elementwise(forward) + reading) == (False, compiled)
