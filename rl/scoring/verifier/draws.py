"""The weights and trials of an exam, kept for the rest of its group while there is room."""

from collections.abc import Callable

from rl.scoring.verifier.survey import Survey, usable_trial
from rl.scoring.verifier.trials import Trial, TrialMaker
from rl.scoring.verifier.variations import USUAL, Variation


class Draws:
    def __init__(
        self, survey: Survey, seed: int, has_room: Callable[[], bool] = lambda: False
    ) -> None:
        self.survey = survey
        self.seed = seed
        self._keeps = lambda: not survey.terms.unchecked_state and has_room()
        self._makers: dict[int, TrialMaker] = {}
        self._trials: dict[tuple[int, Variation, int], Trial] = {}

    def maker(self, renewals: int, as_built: bool = False) -> TrialMaker:
        """Of the weights after so many renewals."""
        if renewals in self._makers and not as_built:
            return self._makers[renewals]
        survey = self.survey
        maker = TrialMaker(survey.reference, survey.terms, self.seed + renewals, as_built=as_built)
        if not as_built and self._keeps():
            self._makers[renewals] = maker
        return maker

    def trial(self, maker: TrialMaker, renewals: int, variation: Variation, count: int) -> Trial:
        """`count` is how many of this kind the exam has had, so that it meets none twice."""
        key = renewals, variation, count
        if key in self._trials:
            return self._trials[key]
        trial = self._make(maker, variation)
        # A maker that is made again repeats its inputs, which an exam could then meet twice.
        if self._makers.get(renewals) is maker and self._keeps():
            self._trials[key] = trial
        return trial

    def _make(self, maker: TrialMaker, variation: Variation) -> Trial:
        """This draw may be unusable where the survey's was not; a milder one then stands in."""
        if variation is USUAL:
            return maker.make()
        choices = [variation, variation.finite_only] if variation.extreme else [variation]
        for family in self.survey.planted:
            choices = family[family.index(variation) :] if variation in family else choices
        for choice in choices:
            if trial := usable_trial(maker, choice, self.survey.finite):
                return trial
        return maker.make()
