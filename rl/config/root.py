"""All the sections together."""

from dataclasses import dataclass, field

from rl.config.generation import GeneratorConfig
from rl.config.run import CheckpointConfig, LoggingConfig, ModelConfig, RunConfig
from rl.config.scoring import RewardConfig, ScorerConfig
from rl.config.sync import SyncConfig
from rl.config.tasks import TasksConfig
from rl.config.training import LossConfig, ReferenceConfig, TrainerConfig
from rl.errors import UsageError


@dataclass(frozen=True)
class Config:
    run: RunConfig = field(default_factory=RunConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    tasks: TasksConfig = field(default_factory=TasksConfig)
    generator: GeneratorConfig = field(default_factory=GeneratorConfig)
    scorer: ScorerConfig = field(default_factory=ScorerConfig)
    reward: RewardConfig = field(default_factory=RewardConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    reference: ReferenceConfig = field(default_factory=ReferenceConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    sync: SyncConfig = field(default_factory=SyncConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    logging: LoggingConfig = field(default_factory=LoggingConfig)

    def __post_init__(self) -> None:
        if self.run.bitwise and self.trainer.tp != self.generator.tp:
            raise UsageError(
                f"run.bitwise needs the same TP size on both sides, but trainer.tp = "
                f"{self.trainer.tp} and generator.tp = {self.generator.tp}."
            )

    @property
    def needs_reference(self) -> bool:
        return self.loss.kl > 0
