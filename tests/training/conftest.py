import pytest
import torch

from rllib_models.actor import Actor
from rllib_models.evaluation import Episodes
from rllib_models.training.algorithms import TEAM_ALGORITHMS
from rllib_models.training.runner import TeamRunner
from rllib_models.training.threads import configure_torch


class Trainer:
    """The real runner and learner, joined without Ray."""

    def __init__(self, run, env, seed=0, **settings):
        configure_torch(1)
        env = f"tests.toy_games:{env}" if env.isalpha() else env
        config = TEAM_ALGORITHMS[run].get_default_config()
        self.config = config.update_from_dict({"env": env, "seed": seed, **settings})
        self.learner = config.learner_class(
            config=config, module_spec=config.get_multi_rl_module_spec()
        )
        self.learner.build()
        self.runner = TeamRunner(config=config)
        self.runner.use_module(self.learner.module)

    def train(self, steps):
        while self.runner.steps < steps:
            fragment = self.runner.collect()
            self.runner.steps += fragment.steps
            self.learner.learn([fragment.experience], self.runner.steps)
        return self

    def score(self, episodes=200):
        game = self.config.make_games(episodes)
        game.reset(seed=123)
        actor = Actor(self.learner.blueprint, self.learner.network, episodes, seed=0)
        for _ in (played := Episodes(game, actor)):
            pass
        return played.figures["episode_return"].mean()

    def weights(self, agent):
        return torch.cat([p.detach().flatten() for p in self.learner.module[agent].parameters()])


@pytest.fixture
def trainer():
    return Trainer
