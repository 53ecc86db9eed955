import sys

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def with_denormals():
    """Training flushes them to zero, and Hypothesis then refuses to draw floats."""
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)


@pytest.fixture(scope="session")
def make_team(tmp_path_factory):
    """Save an untrained team and open it again, without Ray."""
    import torch

    import rllib_models
    from collectgame.registry import make_games
    from rllib_models import saved
    from rllib_models.networks.blueprint import Head
    from rllib_models.networks.design import design_team
    from rllib_models.runs.layout import TEAM_FILE
    from rllib_models.storage import Location

    def make(env="collect_v0", env_config=None, model=None, head="dqn", seed=0, **model_config):
        game = make_games(env, env_config or {}, 1)
        sizes = {"cosines": 4, "quantiles": 4} if head == "iqn" else {}
        given = {"custom_model": model, "custom_model_config": model_config}
        blueprint = design_team(game, given, Head(kind=head, **sizes))
        torch.manual_seed(seed)
        weights = {
            agent.name: {
                k: v.numpy() for k, v in blueprint.build_policy(agent).state_dict().items()
            }
            for agent in blueprint.owners
        }
        game.reset(0)
        description = saved.Description(
            forms=game.forms,
            game=saved.Game.of(game),
            model=blueprint,
            algorithm="none",
            seed=seed,
            steps_trained=0,
        )
        path = tmp_path_factory.mktemp("team") / TEAM_FILE
        Location.at(path).write_bytes(saved.encode(description, weights, {}))
        names = (env, *blueprint.imported)
        return rllib_models.load(path, [name.partition(":")[0] for name in names if ":" in name])

    return make


@pytest.fixture
def rllib(capsys, tmp_path, monkeypatch):
    """Run the command in this process. Returns its status, standard output and standard error."""
    from rllib_models.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def rllib(*arguments):
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        return exit.value.code, *capsys.readouterr()

    return rllib
