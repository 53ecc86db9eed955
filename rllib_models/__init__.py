"""Teams of agents that train under RLlib and can be explained.

Each name is imported when first used, so `load` never pays for Ray, nor `rllib --help` for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rllib_models.experiment.cluster import local_ray as local_ray
    from rllib_models.learning.dqn import DQNLearner as DQNLearner
    from rllib_models.learning.dqn import IQNLearner as IQNLearner
    from rllib_models.learning.learner import Learner as Learner
    from rllib_models.learning.ppo import PPOLearner as PPOLearner
    from rllib_models.networks.baselines import CNN as CNN
    from rllib_models.networks.baselines import MLP as MLP
    from rllib_models.networks.channel import Channel as Channel
    from rllib_models.networks.eda3 import EDA3 as EDA3
    from rllib_models.networks.encoder import Encoder as Encoder
    from rllib_models.networks.encoder import Encoding as Encoding
    from rllib_models.networks.tarmac import TarMAC as TarMAC
    from rllib_models.play.evaluation import evaluate as evaluate
    from rllib_models.play.team import Team as Team
    from rllib_models.play.team import load as load
    from rllib_models.scripting import train as train
    from rllib_models.training.algorithms import TeamDQNConfig as TeamDQNConfig
    from rllib_models.training.algorithms import TeamIQNConfig as TeamIQNConfig
    from rllib_models.training.algorithms import TeamPPOConfig as TeamPPOConfig
    from rllib_models.training.stock import module_spec as module_spec
    from rllib_models.training.stock import register as register

_HOMES = {
    "CNN": "networks.baselines",
    "Channel": "networks.channel",
    "DQNLearner": "learning.dqn",
    "EDA3": "networks.eda3",
    "Encoder": "networks.encoder",
    "Encoding": "networks.encoder",
    "IQNLearner": "learning.dqn",
    "Learner": "learning.learner",
    "MLP": "networks.baselines",
    "PPOLearner": "learning.ppo",
    "TarMAC": "networks.tarmac",
    "Team": "play.team",
    "TeamDQNConfig": "training.algorithms",
    "TeamIQNConfig": "training.algorithms",
    "TeamPPOConfig": "training.algorithms",
    "evaluate": "play.evaluation",
    "load": "play.team",
    "local_ray": "experiment.cluster",
    "module_spec": "training.stock",
    "register": "training.stock",
    "train": "scripting",
}
__all__ = list(_HOMES)


class VersionWarning(UserWarning):
    """A team is playing another version of the game than it was trained on."""


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
