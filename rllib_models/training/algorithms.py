"""TeamDQN, TeamIQN and TeamPPO: the shared loop, with each one's settings and learner."""

from rllib_models.training.algorithm import TeamAlgorithm
from rllib_models.training.config import TeamConfig
from rllib_models.training.ppo_learner import PPOLearner
from rllib_models.training.q_learner import QLearner
from rllib_models.training.settings import DQNSettings, IQNSettings, PPOSettings


class TeamDQNConfig(TeamConfig):
    settings_class = DQNSettings

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or TeamDQN)

    def get_default_learner_class(self) -> type:
        return QLearner


class TeamIQNConfig(TeamDQNConfig):
    settings_class = IQNSettings

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or TeamIQN)


class TeamPPOConfig(TeamConfig):
    settings_class = PPOSettings

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or TeamPPO)

    def get_default_learner_class(self) -> type:
        return PPOLearner


class TeamDQN(TeamAlgorithm):
    """Independent deep Q-learning: double Q, dueling streams and n-step returns."""

    name = "TeamDQN"

    @classmethod
    def get_default_config(cls) -> TeamConfig:
        return TeamDQNConfig()


class TeamIQN(TeamAlgorithm):
    """The same with implicit quantile networks."""

    name = "TeamIQN"

    @classmethod
    def get_default_config(cls) -> TeamConfig:
        return TeamIQNConfig()


class TeamPPO(TeamAlgorithm):
    """Proximal policy optimization for feed-forward, recurrent and talking teams."""

    name = "TeamPPO"

    @classmethod
    def get_default_config(cls) -> TeamConfig:
        return TeamPPOConfig()

    def steps_per_update(self) -> int:
        return self.settings.train_batch_size


TEAM_ALGORITHMS: dict[str, type[TeamAlgorithm]] = {c.name: c for c in (TeamDQN, TeamIQN, TeamPPO)}
