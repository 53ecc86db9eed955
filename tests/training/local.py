"""The real learner, sampler and training loop, in one process and without Ray."""

import copy
from functools import partial

import torch

import rllib_models
from rllib_models.learning import lineup
from rllib_models.learning.sampler import Sampler
from rllib_models.learning.threads import configure_torch
from rllib_models.learning.training import Training
from rllib_models.networks.design import design_team
from rllib_models.play.actor import Actor
from rllib_models.play.loop import Episodes


class LocalTraining:
    def __init__(self, run, env, env_config=None, model=None, device="cpu", cpus=1, **settings):
        configure_torch(cpus)
        cls = getattr(rllib_models, f"{run[4:]}Learner") if isinstance(run, str) else run
        env = f"tests.toy_games:{env}" if env.isalpha() else env
        settings = cls.settings_class.parse({"seed": 0} | settings)
        given = env, env_config or {}, settings
        guessed = lineup.likely_sides(*given[:2], settings.sides)
        self.make_games = partial(lineup.training_games, *given, guessed=guessed)
        game = self.make_games(1)
        blueprint = design_team(game, model or {}, settings.head(game), settings.share_weights)
        lineup.check_sides(*given, blueprint)
        cls.check(settings)
        torch.manual_seed(settings.seed)
        torch.backends.cudnn.deterministic = True  # RLlib sets it along with the seed.
        policies = {agent.name: blueprint.build_policy(agent) for agent in blueprint.owners}
        # Runners play on the CPU, wherever the learner is.
        acting = None if device == "cpu" else blueprint.connect(copy.deepcopy(policies))
        self.learner = cls(
            settings, blueprint, {k: v.to(device) for k, v in policies.items()}, game
        )
        self.acting = acting or self.learner.network
        self.sampler = Sampler(cls, settings, self.make_games, blueprint, self.acting)
        self.loop = Training(self.learner, lambda: [self.sampler.collect()], self.hand_out)

    def hand_out(self):
        self.sampler.steps = self.loop.steps
        if self.learner.device.type == "cuda":
            self.acting.load_state_dict(self.learner.network.state_dict())

    def train(self, steps):
        self.loop.run(steps - self.loop.steps)
        return self

    def score(self, episodes=200, epsilon=0):
        game = self.make_games(episodes)
        game.reset(seed=123)
        actor = Actor(self.learner.blueprint, self.acting, episodes, seed=0)
        for _ in (played := Episodes(game, actor, epsilon)):
            pass
        self.figures = played.figures
        return played.figures["episode_return"].mean()

    def weights(self, agent=None):
        held = self.learner.policies[agent] if agent else self.learner.network
        return torch.cat([p.detach().flatten() for p in held.parameters()])
