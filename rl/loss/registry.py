"""The built-in losses by their names in the config."""

from rl.loss.cispo import CISPO
from rl.loss.dapo import DAPO
from rl.loss.dr_grpo import DrGRPO
from rl.loss.grpo import GRPO
from rl.loss.gspo import GSPO
from rl.loss.policy_loss import PolicyLoss

LOSSES: dict[str, type[PolicyLoss]] = {
    "grpo": GRPO,
    "dapo": DAPO,
    "dr_grpo": DrGRPO,
    "gspo": GSPO,
    "cispo": CISPO,
}
