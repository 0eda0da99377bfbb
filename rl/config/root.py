"""All the sections together."""

from dataclasses import dataclass, field

from rl.config.cluster import ClusterConfig, HostsConfig, KubernetesConfig, SlurmConfig
from rl.config.evaluation import EvalConfig
from rl.config.generation import GeneratorConfig
from rl.config.learning import LearnConfig
from rl.config.rollouts import RolloutsConfig
from rl.config.run import CheckpointConfig, LoggingConfig, ModelConfig, RunConfig
from rl.config.scoring import RewardConfig, ScorerConfig
from rl.config.search import OptimizeConfig
from rl.config.supervised import SftConfig
from rl.config.sync import SyncConfig
from rl.config.table import TableConfig
from rl.config.tasks import TasksConfig
from rl.config.training import LossConfig, ReferenceConfig, TrainerConfig
from rl.errors import UsageError


@dataclass(frozen=True)
class Config:
    """All the sections together. `rl.load_config` makes one."""

    run: RunConfig = field(default_factory=RunConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    tasks: TasksConfig = field(default_factory=TasksConfig)
    generator: GeneratorConfig = field(default_factory=GeneratorConfig)
    rollouts: RolloutsConfig = field(default_factory=RolloutsConfig)
    scorer: ScorerConfig = field(default_factory=ScorerConfig)
    reward: RewardConfig = field(default_factory=RewardConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    reference: ReferenceConfig = field(default_factory=ReferenceConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    sync: SyncConfig = field(default_factory=SyncConfig)
    hosts: HostsConfig = field(default_factory=HostsConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    slurm: SlurmConfig = field(default_factory=SlurmConfig)
    kubernetes: KubernetesConfig = field(default_factory=KubernetesConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    logging: LoggingConfig = field(default_factory=LoggingConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    sft: SftConfig = field(default_factory=SftConfig)
    learn: LearnConfig = field(default_factory=LearnConfig)
    table: TableConfig = field(default_factory=TableConfig)
    optimize: OptimizeConfig = field(default_factory=OptimizeConfig)

    def __post_init__(self) -> None:
        if self.run.bitwise:
            self.generator.check_for_bitwise_mode()
        if self.run.bitwise and self.trainer.compile:
            raise UsageError("run.bitwise has kernels of its own. Turn trainer.compile off.")
        if self.run.bitwise and self.trainer.lora_rank:
            raise UsageError("run.bitwise cannot match LoRA, whose merged weights round otherwise.")
        if self.rollouts.max_staleness and self.run.verify_logprob_identity:
            raise UsageError("run.verify_logprob_identity needs rollouts.max_staleness = 0.")
        if self.rollouts.max_staleness and not self.loss.importance_cap:
            raise UsageError(
                "rollouts.max_staleness needs importance weights, which loss.importance_cap = 0 "
                "turns off."
            )

    def logprob_gap_bound(self, device: str) -> float:
        if self.run.max_logprob_gap is not None:
            return self.run.max_logprob_gap
        if device == "cpu" and not self.rollouts.max_staleness:
            # With top_p, rounding now and then moves one token over the edge of a nucleus.
            return 1e-4 if self.generator.top_p == 1 else 1e-2
        # bf16 alone gives up to 0.055 over the temperature, and stale replies add to that.
        return 0.1 / min(self.generator.temperature, 1.0)

    @property
    def needs_reference(self) -> bool:
        return self.loss.kl > 0
