"""Games that hang, under a time budget."""

import json

from rllib_models.experiment import interruption

GAMES = """\
import time

import gymnasium


class Slow(gymnasium.Wrapper):
    def __init__(self, building=0, stepping=0):
        time.sleep(building)
        super().__init__(gymnasium.make("CartPole-v1"))
        self.stepping = stepping

    def step(self, action):
        time.sleep(self.stepping)
        return super().step(action)
"""
FILE = """\
x:
  run: TeamDQN
  env: slow_games:Slow
  time_budget_s: 1
  config: {num_envs_per_env_runner: 2, env_config: %s}
"""


def test_a_hung_game_fails_after_the_budget_and_is_not_tried_again(project):
    (project.own / "slow_games.py").write_text(GAMES)
    project.write(FILE % "{stepping: 1e6}")
    command = project.train("--json")
    [hung] = json.loads(command.finish(1).out)["x"]["trials"]
    assert hung["status"] == "failed" and "slow_games.py, line 13" in hung["error"]
    assert "Traceback" not in command.err and "trying again" not in command.err


def test_a_game_that_hangs_as_it_is_built_is_refused(project, rllib, monkeypatch):
    (project.own / "slow_games.py").write_text(GAMES)
    project.write(FILE % "{building: 1e6}")
    monkeypatch.setattr(interruption, "HUNG_SECONDS", 1)
    status, _, err = rllib("train", project.own / "x.yaml")
    assert status == 2 and "slow_games.py, line 8" in err
