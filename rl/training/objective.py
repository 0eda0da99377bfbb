"""The loss and the advantages that a config names: ours, or the user's own."""

import inspect
from collections.abc import Callable
from functools import partial

from rl.config.root import Config
from rl.errors import RunError, UsageError
from rl.loss.credit import credit_group, with_advantages
from rl.loss.policy_loss import PolicyLoss
from rl.loss.registry import LOSSES
from rl.loss.trial import try_out
from rl.tasks.plugins import explain, import_function
from rl.types import Group


def build_loss(config: Config) -> PolicyLoss:
    settings, limit = config.loss, config.generator.max_new_tokens
    if settings.name in LOSSES:
        return LOSSES[settings.name](settings, limit)
    found = import_function("loss.name", settings.name, ("settings", "max_new_tokens"))
    named = f'loss.name = "{settings.name}"'
    if not (inspect.isclass(found) and issubclass(found, PolicyLoss)):
        raise UsageError(f"{named} must be a subclass of rl.loss.policy_loss.PolicyLoss.")
    try:
        # On an instance of its own, in case the loss keeps a state.
        fault = try_out(found(settings, limit), with_idle_ranks=config.trainer.ranks > 1)
    except (Exception, SystemExit) as error:  # The user's class may raise anything.
        fault = explain(error).rstrip(".")
    if fault:
        raise UsageError(f"{named} fails on a trial batch: {fault}.")
    return found(settings, limit)


def build_credit(config: Config) -> Callable[[Group], Group]:
    """What gives each turn of a scored group its credit."""
    limit, path = config.generator.max_new_tokens, config.loss.advantages
    credit = partial(credit_group, settings=config.rollouts, max_new_tokens=limit)
    if path is None:
        return credit
    function = import_function("loss.advantages", path, ("episodes",))

    def own(group: Group) -> Group:
        group = credit(group)
        try:
            return with_advantages(group, function(group.judged)) if group.judged else group
        except (Exception, SystemExit) as error:  # The user's function may raise anything.
            raise RunError(f'loss.advantages failed on "{group.task}": {explain(error)}') from None

    return own


def check_objective(config: Config) -> None:
    build_loss(config)
    build_credit(config)
