"""Why a run or a warm start is stuck or has failed, and what to try."""

from collections.abc import Iterator
from statistics import fmean

from rl.report.findings import Diagnosis, Finding
from rl.report.run import ReportedRun
from rl.report.symptoms import Symptoms

NO_FAULT = "No known fault found"
_LEAST_EPISODES = 12


def diagnose(run: ReportedRun) -> Diagnosis:
    findings = [*_failure(run), *_without_verdicts(run), *_without_times(run)]
    if run.warm_start and run.metrics:
        remark = "The loss says how well the chats are imitated. `rl eval` measures the model."
        return Diagnosis([*findings, *_warm_start(run)], NO_FAULT, [remark])
    if (judged := sum(each.episodes for each in run.episodes.meetings)) < _LEAST_EPISODES:
        return Diagnosis(findings, "Too little to diagnose", [f"Judged episodes: {judged}."])
    symptoms = Symptoms(run)
    return Diagnosis([*findings, *symptoms.findings()], NO_FAULT, list(symptoms.remarks()))


def _failure(run: ReportedRun) -> Iterator[Finding]:
    if run.failure is None:
        return
    when = f"after step {max(run.metrics)}" if run.metrics else "before its first step was done"
    again = (
        "Then start again, with an empty sft.output_dir."
        if run.warm_start
        else "The same command resumes from the last checkpoint. A change to what the run "
        "computes, such as its reward or learning rate, needs a new run.output_dir."
    )
    mend = "Put right what the error names. Each process's own output is in the folder's logs/."
    kind = "warm start" if run.warm_start else "run"
    yield Finding(f"The {kind} failed {when}", "", [mend, again], error=run.failure)


def _without_verdicts(run: ReportedRun) -> Iterator[Finding]:
    faults, replies = sum(run.values("verdicts/scorer_faults")), run.episodes.replies
    lost, total = faults + replies["not_judged"], faults + replies.total()
    if lost > total / 4:
        yield Finding(
            "Many replies got no verdict",
            f"{lost:,.0f} of {total:,.0f} were left out of training: the Scorer itself failed on "
            f"{faults:,.0f}, and {replies['not_judged']:,} could not be judged.",
            [
                "Read the Scorer's failures in logs/warnings.log, and the feedback of the replies "
                'that are "not_judged".'
            ],
            run.episodes.latest.get("not_judged"),
        )


def _without_times(run: ReportedRun) -> Iterator[Finding]:
    spoiled, correct = run.episodes.spoiled, run.episodes.replies["correct"]
    if spoiled > correct / 4:
        yield Finding(
            "Many times were spoiled",
            f"{spoiled:,} of {correct:,} correct kernels earned nothing for speed, as their time "
            "could not be trusted. The feedback on each says why.",
            ["Stop other programs on the Scorer's GPU, or give it a free one in scorer.gpus."],
            run.episodes.latest["spoiled"],
        )


def _warm_start(run: ReportedRun) -> Iterator[Finding]:
    losses, rate = run.values("loss/total"), run.number("sft.learning_rate")
    if len(losses) < 6:
        return
    # The first steps alone, as a rate that is too high does its harm at once.
    first, last = losses[0], fmean(losses[-(len(losses) // 3) :])
    evidence = f"The training loss went from {first:.3g} to {last:.3g}"
    evidence += f", at sft.learning_rate = {rate:g}."
    slow = rate < 1e-5 and 0 < sum(run.values("learning_rate")) < 5e-5 and not run.notes
    if last > 1.5 * first + 0.1:
        yield Finding("The loss rose", evidence, ["Divide sft.learning_rate by 10."])
    elif slow and last > 0.9 * fmean(losses[: len(losses) // 3]):
        remedy = "Raise sft.learning_rate: 1e-5 to 1e-4 is usual, and more with LoRA."
        yield Finding("The learning rate is too low to move the model", evidence, [remedy])
