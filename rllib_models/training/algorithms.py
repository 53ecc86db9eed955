"""TeamDQN, TeamIQN and TeamPPO, and a user's own learner, as RLlib algorithms."""

from functools import cache

from collectgame.registry import import_object
from collectgame.settings import UsageError
from rllib_models.learning.dqn import DQNLearner, IQNLearner
from rllib_models.learning.learner import Learner
from rllib_models.learning.ppo import PPOLearner
from rllib_models.training.algorithm import TeamAlgorithm
from rllib_models.training.config import TeamConfig


class TeamDQNConfig(TeamConfig):
    algorithm = DQNLearner


class TeamIQNConfig(TeamConfig):
    algorithm = IQNLearner


class TeamPPOConfig(TeamConfig):
    algorithm = PPOLearner


class TeamDQN(TeamAlgorithm):
    """Independent deep Q-learning: double Q, dueling streams and n-step returns."""

    name, config_class = "TeamDQN", TeamDQNConfig


class TeamIQN(TeamAlgorithm):
    """The same with implicit quantile networks."""

    name, config_class = "TeamIQN", TeamIQNConfig


class TeamPPO(TeamAlgorithm):
    """Proximal policy optimization, with a critic for each agent."""

    name, config_class = "TeamPPO", TeamPPOConfig


TEAM_ALGORITHMS: dict[str, type[TeamAlgorithm]] = {c.name: c for c in (TeamDQN, TeamIQN, TeamPPO)}
for each in TEAM_ALGORITHMS.values():
    each.config_class.default_algo_class = each


def team_algorithm(run: str | None) -> type[TeamAlgorithm] | None:
    """The class that `run` names, unless that is one of RLlib's own."""
    if run is None or ":" not in run:
        return TEAM_ALGORITHMS.get(run or "")
    learner = import_object(run)
    if Learner not in getattr(learner, "__mro__", ()):
        raise UsageError(
            f"{run} is not a subclass of rllib_models.DQNLearner, IQNLearner, PPOLearner or "
            "Learner."
        )
    return _algorithm_of(run, learner)


@cache
def _algorithm_of(run: str, learner: type[Learner]) -> type[TeamAlgorithm]:
    own = getattr(learner, "settings_class", None)
    if own is None:
        raise UsageError(
            f"{run} must set settings_class, which decides the head and the exploration. "
            "Use that of DQNLearner, IQNLearner or PPOLearner, or a subclass of one."
        )
    ours = {*IQNLearner.settings_class.model_fields, *PPOLearner.settings_class.model_fields}
    if taken := [name for name in own.model_fields.keys() - ours if hasattr(TeamDQNConfig(), name)]:
        raise UsageError(f"{run}: RLlib has a setting {taken[0]!r} of its own. Rename yours.")
    config = type(f"{learner.__name__}Config", (TeamConfig,), {"algorithm": learner})
    algorithm = type(learner.__name__, (TeamAlgorithm,), {"name": run, "config_class": config})
    config.default_algo_class = algorithm  # type: ignore[attr-defined]
    return algorithm
