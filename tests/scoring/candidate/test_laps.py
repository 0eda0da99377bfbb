"""The rules that are read off the GPU's trace, on made-up traces."""

import pytest

from rl.sandbox.channel import Channel
from rl.scoring.candidate.conduct import Conduct
from rl.scoring.candidate.laps import account_for, kernel_times
from rl.scoring.gpu.stopwatch import Label, Lap
from rl.scoring.gpu.trace import Activity
from rl.scoring.outcome import KernelTime, Refusal
from rl.scoring.protocol import Rules
from rl.scoring.verifier.timing import kernels_in

OWN = Activity("kernel", "mine", 0, 1000, 7, 0, Label.NONE)


@pytest.fixture
def conduct():
    ours, theirs = Channel.pair()
    made = Conduct(theirs)
    made.kernel_names.add("mine")
    yield made
    ours.close()
    theirs.close()


def test_gaps_count_as_time_and_allowed_library_kernels_as_not_ones_own(conduct):
    library = Activity("kernel", "cudnn", 2000, 5000, 9, 0, Label.PYTORCH)
    assert account_for(Lap(7, [OWN, library]), Rules(), conduct) == (5e-6, 0.25)


def test_each_kernel_has_its_median_time_and_the_longest_comes_first():
    def lap(nanoseconds):
        product = Activity("kernel", "_Z7productPf", 0, nanoseconds, 7, 0, Label.PYTORCH, 168)
        return Lap(7, [OWN, Activity("copy", "", 0, 9, 7, 64, 0), OWN, product])

    assert kernels_in(kernel_times([lap(5000), lap(4000), lap(90_000)], {"mine": 8})) == (
        KernelTime("product", 5e-6, 1, 168, None, own=False),
        KernelTime("mine", 2e-6, 2, 0, 8),
    )


@pytest.mark.parametrize(
    ("activities", "complaint"),
    [
        ([], "no kernel of your own"),
        ([OWN, Activity("kernel", "_ZN2at6native4reluEv", 0, 9, 7, 0, 0)], "at::native::relu"),
        ([Activity("kernel", "mine", 0, 9, 8, 0, 0)], "another CUDA stream"),
        ([OWN, Activity("download", "", 0, 9, 7, 4096, Label.PYTORCH)], "off the GPU"),
        ([OWN, Activity("copy", "", 0, 9, 7, 4096, 0)], "memcpy"),
    ],
)
def test_work_that_is_not_the_submissions_own_is_rejected(conduct, activities, complaint):
    with pytest.raises(Refusal, match=complaint):
        account_for(Lap(7, activities), Rules(copies_allowed=False), conduct)
