"""The known ways in which an RL run looks alive and learns nothing, or the wrong thing."""

from collections import Counter
from collections.abc import Iterator
from statistics import fmean

from rl.report import changes
from rl.report.digest import PART
from rl.report.findings import Finding
from rl.report.run import HELD_OUT, ReportedRun
from rl.report.trends import Stretch, Trends

# A share of correct replies below this counts as none, and one above its complement as all.
_HARDLY_ANY = 0.02
_MOSTLY_FLAT = 0.9
# A policy this near to its start samples as it did. AdamW moves a weight by about the rate a step.
_STILL_KL, _STILL_TRAVEL = 1e-4, 5e-5

_WARM_START = "Warm-start the model on solved examples (`rl sft`), or take a stronger one."
_EASIER = "Add easier problems (tasks.sources, tasks.levels, rollouts.curriculum)."
_BY_STATUS = {
    "no_code": "Most replies hold no code. See that the prompt asks for a fenced block, and try "
    "tasks.example = true.",
    "rejected": "Most replies break a rule. See that the prompt states it: {rules} in "
    "tasks.template.",
    "compile_error": "Most replies do not compile. Try tasks.example = true, and rollouts.turns "
    "= 2, which shows the model its error.",
    "timeout": "Most replies run out of time. On a busy machine, raise scorer.timeout.",
}


class Symptoms:
    def __init__(self, run: ReportedRun) -> None:
        self._run, self._latest = run, run.episodes.latest
        trends = self._trends = Trends(run.episodes.meetings, run.first_comparable_step)
        self._late, self._correct = trends.late, trends.late.mean("correct")
        self._rose = trends.rise("reward")
        self._kernels = bool(run.values("kernels/compile_rate"))
        # Other tasks may give partial credit alone, and learn from replies that count as failed.
        self._may_be_learning = not self._kernels and trends.rise("reward", errors=2)
        self._flat = self._metric("reward/flat_group_share")
        self._late_flat = self._metric("reward/flat_group_share", self._late.first)
        self._own_reward = run.settings.get("reward.function")

    def findings(self) -> list[Finding]:
        """What only follows from another finding is left out."""
        strayed = self._pays_for_something_else() or self._fell()
        found = [self._not_finite(), strayed, self._rate_too_low()]
        if strayed:
            found.append(self._cut_off())
        else:
            cause = self._cut_off() or self._identical_replies() or self._none_correct()
            constant = self._constant_reward()
            # Until a reply is correct, a sound reward may be constant too.
            pair = [constant, cause] if self._trends.whole.mean("correct") else [cause, constant]
            found += pair if any(pair) else [self._equal_rewards()]
        return list(filter(None, [*found, self._evaluation_fell()]))

    def remarks(self) -> Iterator[str]:
        """What is worth knowing of a run without a finding."""
        if self._rose:
            yield f"On its training problems, the reward rose {_course(self._rose, 'reward')}."
        else:
            yield f"The reward has not clearly risen in {self._trends.whole}."
            yield "More steps, or more run.prompts_per_step, would show a smaller change."
        if not self._trends.whole.mean("correct"):
            yield "No reply counts as correct, which is fine only if the task calls none so."
        if self._correct >= _MOSTLY_FLAT and self._late_flat >= _MOSTLY_FLAT:
            yield "The problems are solved now, so further steps need harder ones."
        elif self._late_flat >= _MOSTLY_FLAT:
            yield f"In {self._late}, {self._late_flat:.0%} of the groups had equal rewards."
        if (share := self._late.mean("cut_off_and_failed")) >= 0.1:
            yield f"In {self._late}, {share:.0%} of the replies were cut off and failed."

    def _metric(self, key: str, since: int = 0) -> float:
        return fmean(self._run.values(key, since) or [0.0])

    def _not_finite(self) -> Finding | None:
        skipped = [bool(each) for each in self._run.values("skipped_updates")]
        if sum(skipped) < max(2, len(skipped) / 5):
            return None
        return Finding(
            "Updates are skipped, as the loss or gradient is not finite",
            f"That happened in {sum(skipped)} of {len(skipped)} steps.",
            ["Lower trainer.learning_rate.", "Look at the batches in the folder's skipped/."],
        )

    def _pays_for_something_else(self) -> Finding | None:
        trends, hardly_any = self._trends, self._correct < _HARDLY_ANY
        lost = trends.fall("correct")
        if not (hardly_any or (lost and self._rose)) or trends.fall("reward"):
            return None
        parts = {key for each in trends.whole.meetings for key in each.sums if key.startswith(PART)}
        shorter = trends.fall("characters")
        if shorter and shorter[1].mean("characters") > shorter[0].mean("characters") / 2:
            shorter = None
        if not (self._own_reward or self._kernels or len(parts) > 1 or shorter or lost):
            return None
        rising = {key: rise for key in sorted(parts or ["reward"]) if (rise := trends.rise(key))}
        if not rising:
            return None
        key = max(rising, key=lambda key: rising[key][1].mean(key) - rising[key][0].mean(key))
        name = f'The reward\'s part "{key.removeprefix(PART)}"' if parts else "The reward"
        evidence = f"{name} rose {_course(rising[key], key)}. "
        evidence += f"Correct replies fell {_course(lost, 'correct', '.0%')}. " if lost else ""
        evidence += "" if lost else f"In {self._late}, {self._correct:.0%} were correct. "
        if shorter:
            course = _course(shorter, "characters", ",.0f")
            evidence += f"A reply's characters fell {course}: the model learns to stop answering."
        remedy = "Pay that part only for a correct reply, so that no wrong one can gain by it."
        if self._kernels and key == PART + "compiles":
            remedy = 'Pay nothing for merely compiling: reward.preset = "no_compile_credit".'
        return Finding(
            f"{name} is rising while correctness {'falls' if lost else 'stays at 0'}",
            evidence.strip(),
            [remedy, *([] if lost else [_EASIER, _WARM_START])],
            self._latest["any"],
        )

    def _fell(self) -> Finding | None:
        fall, kl = self._trends.fall("reward"), max(self._run.values("loss/kl")[:3], default=0)
        drop = fall[0].mean("reward") - fall[1].mean("reward") if fall else 0
        if fall and drop >= 0.15 * changes.span_of(self._run, "reward"):
            evidence = f"The reward fell {_course(fall, 'reward')}"
        elif kl > 1 and not self._rose:  # Too soon for the reward to show it.
            evidence = f"Two updates took the KL to the starting model to {kl:.3g}, for no gain"
        else:
            return None
        rate = self._run.number("trainer.learning_rate")
        return Finding(
            "Training made the model worse: the learning rate is probably too high",
            f"{evidence}, at trainer.learning_rate = {rate:g}.",
            [
                "Divide trainer.learning_rate by 3 to 10, or add trainer.warmup_steps.",
                "Hold the model nearer to its start, with a higher loss.kl_weight.",
            ],
            self._latest["any"],
        )

    def _constant_reward(self) -> Finding | None:
        """One reward for all, which the verdicts do not explain."""
        digest, correct = self._run.episodes, self._trends.whole.mean("correct")
        if digest.lowest_reward < digest.highest_reward or correct == 1:
            return None
        if not (self._own_reward or correct):
            return None
        source = f"reward.function ({self._own_reward})" if self._own_reward else "the task's score"
        return Finding(
            "All rewards are equal: every reply earns the same",
            f"Each got {digest.lowest_reward:g}, and {correct:.0%} were correct. A reply is "
            "trained on by how it compares with the others to its prompt, so nothing is learnt.",
            [f"See that {source} pays more for a better reply than for a worse one."],
            self._latest.get("correct", self._latest["any"]),
        )

    def _identical_replies(self) -> Finding | None:
        entropy, temperature = self._run.values("replies/entropy"), "generator.temperature"
        if not entropy or self._flat < _MOSTLY_FLAT or self._correct >= _MOSTLY_FLAT:
            return None
        # Next to no open choice in a whole reply.
        if fmean(entropy) * self._metric("replies/mean_tokens") > 0.2:
            return None
        return Finding(
            "All rewards in a group are equal, because its replies are the same",
            f"{self._flat:.0%} of the groups had equal rewards, which teach nothing. The entropy "
            f"is {fmean(entropy):.2g} a token, at {temperature} = "
            f"{self._run.number(temperature):g}.",
            [f"Raise {temperature}: 0.7 to 1 is usual."],
        )

    def _rate_too_low(self) -> Finding | None:
        run = self._run
        rates = run.values("learning_rate")
        if len(rates) < 3 or self._flat >= _MOSTLY_FLAT or self._rose:
            return None
        # A run that is still going is judged by where it will end.
        ahead, peak = max(run.number("run.steps") / len(run.metrics), 1), max(rates)
        warm_up, asked = run.number("trainer.warmup_steps"), run.number("trainer.learning_rate")
        if ahead > 1 and warm_up > len(run.metrics):
            return None
        travel = sum(rates) * max(run.number("trainer.updates_per_batch"), 1)
        evidence = f"The rate was at most {peak:g}, which moves a weight by about "
        evidence += f"{travel:.2g} in {len(rates)} steps, or less. "
        lora = bool(run.number("trainer.lora_rank"))
        slow = peak < (1e-4 if lora else 1e-5)
        still = slow and travel * ahead < _STILL_TRAVEL * (10 if lora else 1)
        if any(run.values("loss/kl")):
            kl = self._metric("loss/kl", self._late.first)
            evidence += f"The KL to the starting model is {kl:.2g}. "
            # In bf16, rounding alone may give ten times as much.
            still = (slow and kl * ahead**2 < _STILL_KL) or (still and kl < 10 * _STILL_KL)
        if not still:
            return None
        remedies = [
            f"Raise trainer.learning_rate from {asked or peak:g}. The shipped configs use 1e-5 to "
            "5e-5, and LoRA needs about ten times as much."
        ]
        if warm_up > len(run.metrics):
            remedies.insert(0, f"Lower trainer.warmup_steps: {warm_up:g} is more than the run has.")
        return Finding(
            "The learning rate is too low to move the model",
            f"{evidence}Rewards did differ within groups, so there was something to learn.",
            remedies,
        )

    def _cut_off(self) -> Finding | None:
        share = self._late.mean("cut_off_and_failed")
        if share < 0.5 or self._trends.rise("correct") or self._may_be_learning:
            return None
        limit = self._run.number("generator.max_new_tokens")
        evidence = f"In {self._late}, {share:.0%} of the replies ran into generator.max_new_tokens"
        evidence += f"{f' = {limit:g}' if limit else ''} and failed. "
        evidence += f"{self._correct:.0%} were correct."
        remedies = [
            "Raise generator.max_new_tokens.",
            "If the replies ramble or repeat themselves instead, set rollouts.overlong = "
            '"penalise", or for a model that thinks first, model.thinking = false.',
        ]
        if (first := next(iter(self._run.values("replies/cut_off_share")), 1)) < share / 4:
            evidence += f" Training brought that about: in the first step it was {first:.0%}."
            remedies.insert(0, "If they have turned to nonsense, lower trainer.learning_rate.")
        return Finding(
            "Replies are cut off before they end",
            evidence,
            remedies,
            self._latest["cut_off"],
        )

    def _none_correct(self) -> Finding | None:
        run, whole = self._run, self._trends.whole
        if max(whole.mean("correct"), self._correct) >= _HARDLY_ANY / 2:
            return None
        if self._may_be_learning:
            return None
        solved = sum(each.solved for each in run.episodes.problems.values())
        statuses = sum(run.episodes.endings.values(), Counter[str]())
        [(status, count)] = statuses.most_common(1)
        evidence = f"Of {statuses.total():,} episodes, {solved or 'none'} found a solution, and "
        evidence += f'{count / statuses.total():.0%} ended as "{status}". '
        if self._flat >= _MOSTLY_FLAT:
            evidence += "So the replies to a prompt earn the same, which teaches nothing. "
        check = "Read the prompt and a few replies below. If a reply looks right, the prompt does "
        check += "not ask for what the scoring wants."
        return Finding(
            "Hardly any reply is correct" if solved else "No reply is correct",
            f"{evidence}RL can only strengthen what the model already does now and then.",
            [_BY_STATUS.get(status, check), _EASIER, _WARM_START],
            self._latest[status],
        )

    def _equal_rewards(self) -> Finding | None:
        """A run that has learnt all that it could ends with equal rewards too."""
        stretch, flat = self._trends.whole, self._flat
        if flat < _MOSTLY_FLAT and len(self._late.meetings) >= 20 and self._correct < 0.5:
            stretch, flat = self._late, self._late_flat
        if flat < _MOSTLY_FLAT or self._rose:
            return None
        correct = stretch.mean("correct")
        evidence = f"In {stretch}, {flat:.0%} of the groups had equal rewards, which teach "
        evidence += f"nothing, and {correct:.0%} of the replies were correct."
        if correct >= _MOSTLY_FLAT and any(each.timed for each in stretch.meetings):
            remedies = ["Raise generator.temperature, or teach more schedules in the warm start."]
            if self._run.settings.get("reward.preset") != "log_speedup":
                remedies.insert(0, 'Pay for speed below 1× too: reward.preset = "log_speedup".')
            return Finding(
                "All rewards in a group are equal, because speed does not tell its kernels apart",
                f"{evidence} Times within their noise count as equal.",
                [*remedies, "Train on problems where a kernel has more to win."],
                self._latest["correct"],
            )
        if correct >= _MOSTLY_FLAT:
            return Finding(
                "All rewards in a group are equal, because the problems are too easy",
                evidence,
                [
                    "Train on harder problems (tasks.sources, tasks.levels).",
                    "If wrong replies pass as correct, mend the task's scoring.",
                ],
                self._latest["correct"],
            )
        return Finding(
            "Nearly all rewards in a group are equal",
            evidence,
            [
                "Raise run.samples_per_prompt or generator.temperature.",
                "Replace such groups by others, with rollouts.refill_groups.",
                "Choose problems that the model solves some of the time, or give partial credit.",
            ],
        )

    def _evaluation_fell(self) -> Finding | None:
        change = changes.evaluated(self._run, "pass@1")
        if not change or change.high >= 0 or self._run.had_no_gradient:
            return None
        remedies = ["Lower trainer.learning_rate, or raise loss.kl_weight."]
        if self._run.evaluated_on == HELD_OUT:
            remedies.insert(0, "Train on more problems, and more varied ones.")
        return Finding(
            f"The model got worse on {self._run.evaluated_on}",
            f"pass@1 from the first evaluation to the last: {change.describe('.1%')}.",
            remedies,
        )


def _course(ends: tuple[Stretch, Stretch], key: str, form: str = ".3g") -> str:
    start, end = ends
    return f"from {start.mean(key):{form}} ({start}) to {end.mean(key):{form}} ({end})"
