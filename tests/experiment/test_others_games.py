"""Other people's games under the command, and their saved teams on the user's own instance."""

import json
import re

import gymnasium
import numpy as np
import pytest
from mpe2 import simple_spread_v4

import rllib_models
from collectgame.settings import UsageError
from rllib_models.experiment import defaults
from rllib_models.learning import lineup
from rllib_models.training.stock import StockEnv
from tests import odd_games
from tests.training.test_others_games import ADVERSARY, PPO, TAG, Q

ONCE = {"seed": 0, "min_sample_timesteps_per_iteration": 2000}
STOCK = {"seed": 0, "train_batch_size": 64, "minibatch_size": 64, "num_epochs": 1}
MLP = {"custom_model": "mlp"}
FORAGING = "lbforaging:Foraging-8x8-2p-2f-coop-v3"


@pytest.fixture
def trained(train, in_process, tmp_path):
    """The team of one iteration, and that iteration's results."""

    def trained(env, run="TeamDQN", keys=None, iterations=1, **config):
        env = env if ":" in env else f"tests.odd_games:{env}"
        base = {"TeamDQN": Q | ONCE, "TeamPPO": PPO | ONCE}.get(run, STOCK)
        status, _, err = train(iterations, base=base, config=config, run=run, env=env, **keys or {})
        assert status == 0, err
        team = rllib_models.load(tmp_path / "results/x/latest", [env.partition(":")[0]])
        return team, in_process[-1].result["env_runners"]

    return trained


def play(team, env, infos_too=False):
    observations, infos = env.reset(seed=5)
    team.reset()
    total = 0
    while env.agents:
        actions = team.act(observations, **({"infos": infos} if infos_too else {}))
        observations, rewards, _, _, infos = env.step(actions)
        total += sum(rewards.values())
    return total


@pytest.mark.parametrize("name", ["Nested", "Counted", "MaskInView", "Levers", "Huge"])
def test_a_team_takes_and_gives_the_games_own_forms_without_importing_it(trained, name):
    team, _ = trained(name)
    assert play(rllib_models.load(team.path), getattr(odd_games, name)(), infos_too=True) == 16
    assert play(team, team.make_env()) == 16


def test_masks_in_infos_cannot_be_forgotten_and_an_info_may_stop_a_run(trained):
    team, results = trained("MaskInInfo", keys={"metric": "env_runners/success_mean"})
    assert results["success_mean"] == 1 and results["episode_return_max"] <= 16
    assert rllib_models.evaluate(team, 3).summary()["success_mean"] == 1
    with pytest.raises(UsageError, match="infos=infos"):
        play(team, odd_games.MaskInInfo())


def test_an_agent_whose_mask_allows_nothing_gets_no_action(make_team):
    seen, infos = odd_games.MaskInInfo().reset()
    infos["b"]["action_mask"][:] = 0
    assert list(make_team("tests.odd_games:MaskInInfo").act(seen, infos=infos)) == ["a"]


def test_a_gymnasium_game_is_played_in_its_own_form(trained):
    (team, _), env = trained("vector"), odd_games.Solo()
    observation, info = env.reset(seed=0)
    for _ in range(8):
        observation, reward, _, cut, info = env.step(team.act(observation, infos=info))
        assert reward == 1
    assert cut


def test_foraging_trains_and_is_played_in_tuples(trained):
    (team, _), env = trained(FORAGING, mixer="vdn"), gymnasium.make(FORAGING)
    assert env.action_space.contains(team.act(env.reset(seed=0)[0]))


def test_tictactoe_trains_in_turns_against_random_play(trained):
    game = "pettingzoo.classic.tictactoe_v3:env"
    team, results = trained(
        game, policies_to_train=["player_2"], gamma=0.9, iterations=3, model=MLP
    )
    assert results["player_2_return_mean"] == -results["player_1_return_mean"]
    assert rllib_models.evaluate(team, 200).summary()["episode_return_mean"] > 0.1  # Chance: -0.3


def test_a_side_trains_against_a_saved_team_and_keeps_it(trained, tmp_path):
    prey, _ = trained("Duel", policies_to_train=["hunted"])
    (tmp_path / "prey.safetensors").write_bytes(prey.path.read_bytes())
    hunter, results = trained(
        "Duel", "TeamPPO", policies_to_train="hunters", others="prey.safetensors"
    )
    (tmp_path / "prey.safetensors").unlink()
    scores = rllib_models.evaluate(hunter, 20).summary()
    assert hunter.agents == ("hunter",) and results["hunted_return_mean"] == 8
    assert (scores["episode_return_mean"], scores["hunted_return_mean"]) == (8, 8)
    assert list(hunter.act(odd_games.Duel().reset()[0])) == ["hunter"]
    assert str(tmp_path).encode() not in hunter.path.read_bytes()


def test_a_model_need_fit_only_the_agents_that_train():
    params = {"run": "TeamPPO", "env": "tracking_v0", "policies_to_train": ["camera_0"]}
    written = defaults.written_out(params | {"model": {"custom_model": "relay"}})
    assert written["model"]["custom_model"] == "relay"


def test_a_run_that_began_with_all_on_one_side_goes_on_so(trained, monkeypatch):
    """As those of 0.1.0 did, without saying so."""
    written_out = defaults.written_out
    with monkeypatch.context() as then:
        then.setattr(lineup, "_guess", lambda *_: None)
        then.setattr(defaults, "written_out", lambda given: written_out(given) | {"sides": "one"})
        trained("Pennies", share_weights=True)
    for iterations in (2, 3):
        team, _ = trained("Pennies", share_weights=True, iterations=iterations)
        assert (team.description.steps_trained, team.description.sides) == (
            2000 * iterations,
            "one",
        )


def test_a_mixer_resumes_where_it_was(trained, in_process):
    trained("Batch", mixer="qmix")
    before = in_process[-1].algorithm.learner.mixing.state_dict()
    fresh = in_process[-1].algorithm.config.build_algo()
    fresh.restore_from_path(in_process[-1].algorithm.save_to_path())
    after = fresh.learner.mixing.state_dict()
    assert before and all((before[name] == after[name]).all() for name in before)


@pytest.mark.parametrize("run", ["TeamPPO", "PPO"])
def test_simple_tag_reports_each_side(trained, run):
    team, results = trained(TAG, run, env_config={"max_cycles": 8})
    assert results["episode_return_mean"] == results["adversary_return_mean"]
    assert results["agent_return_mean"] < 0
    assert "agent_return_mean" in rllib_models.evaluate(team, 2).summary()


@pytest.mark.parametrize("name", ["Lingering", "Nested", "Huge", "RewardInArray"])
def test_stock_ppo_plays_what_it_can_as_a_team_algorithm_does(trained, name):
    team, results = trained(name, "PPO")
    assert results["episode_len_mean"] == 8 and 4 < results["episode_return_mean"] < 12
    if name == "Huge":
        assert team.policy("a").scaler.scale.max() < 1


def test_stock_ppo_trains_on_the_actions_that_its_saved_team_plays(trained):
    team, _ = trained("HalfBounded", "PPO")
    env = StockEnv.of("tests.odd_games:HalfBounded")({})
    assert not env.action_space["a"].is_bounded("below")  # So RLlib passes them on as they are.
    env.reset()
    env.step(dict.fromkeys("ab", np.float32([0.5, 0.5])))
    played = team.blueprint.agents[0].actions.to_game(np.float32([0.5, 0.5]))
    assert odd_games.HalfBounded.received[-1].tolist() == played.tolist() == [7.5, 0.5]


@pytest.mark.parametrize(
    ("run", "env", "config", "message"),
    [
        ("PPO", "Late", {}, "arrive late.*TeamPPO"),
        ("PPO", "Turns", {}, "sit out.*TeamPPO"),
        ("PPO", "MaskInInfo", {}, "action masks.*TeamPPO"),
        ("PPO", "Switches", {}, "several parts.*TeamPPO"),
        ("PPO", FORAGING, {}, "2 players.*TeamPPO"),
        ("PPO", "Echo", {"sides": "one"}, "'sides' has no effect in PPO. Use run: TeamPPO"),
        ("TeamPPO", "Echo", {"mixer": "vdn"}, "Use run: TeamDQN"),
        ("TeamPPO", ADVERSARY, {"model": {"custom_model": "tarmac"}}, "`sides: {adversary: "),
        ("TeamPPO", "Duel", {"others": "collect-local"}, "Name those who should"),
        ("TeamPPO", "Duel", {"policies_to_train": "huntres"}, "sides are: hunters, hunted"),
        ("TeamPPO", "Duel", {"policies_to_train": "prey", "others": "collect-local"}, "agent_0"),
        ("TeamPPO", "Duel", {"sides": "two"}, "config.sides: 'two' is not allowed"),
    ],
)
def test_what_cannot_work_is_refused_before_training(train, run, env, config, message):
    env = env if ":" in env else f"tests.odd_games:{env}"
    status, _, err = train(1, "--dry-run", base=config, run=run, env=env)
    assert status == 2 and re.search(message, " ".join(err.split())), err


def test_the_spread_example_plays_mpe2s_own_game(rllib, in_process):
    status, out, err = rllib("example", "run", "spread", "--json")
    assert status == 0, err
    team, env = (
        rllib_models.load(json.loads(out)["spread"]["best"]),
        simple_spread_v4.parallel_env(),
    )
    returns = []
    for seed in range(100):
        observations, total = env.reset(seed=seed)[0], 0
        while env.agents:
            observations, rewards, *_ = env.step(team.act(observations))
            total += sum(rewards.values())
        returns.append(total)
    assert np.mean(returns) > -35  # Standing still in the middle gets about -55.
