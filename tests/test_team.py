"""A saved team, as its users meet it."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import rllib_models
from collectgame.adapters.from_pettingzoo import AdaptedGame
from collectgame.settings import UsageError
from rllib_models import saved
from rllib_models.play import evaluation, loop
from rllib_models.play.actor import Actor
from rllib_models.runs.layout import TEAM_FILE
from rllib_models.runs.locate import find_team
from tests.toy_games import Mirror

TRACKING = {"scenario": "4v2-9", "frame_skip": 5, "max_cycles": 12}


@pytest.fixture(scope="module")
def collectors(make_team):
    return make_team(env_config={"max_cycles": 20})


@pytest.fixture(scope="module")
def talkers(make_team):
    return make_team("tracking_v0", TRACKING, "tarmac", "ppo", encoder="eda3", noise=0.5)


def play(team, explaining=False):
    env, chosen, total = team.make_env(), [], 0
    observations, _ = env.reset(seed=3)
    team.reset(seed=0)
    while env.agents:
        if explaining:
            team.explain(observations)
        chosen.append(team.act(observations))
        assert all(env.action_space(a).contains(action) for a, action in chosen[-1].items())
        observations, rewards, *_ = env.step(chosen[-1])
        total += sum(rewards.values())
    return chosen, total


def test_act_plays_the_episode_that_evaluate_scores(collectors):
    score = rllib_models.evaluate(collectors, episodes=1, seed=3).summary()
    assert play(collectors)[1] == score["episode_return_mean"] != 0


def test_act_passes_over_an_agent_that_has_ended_as_evaluate_does(make_team):
    team = make_team("tests.toy_games:Dropout", {}, "tarmac", "ppo")
    env, ended = team.make_env(), 0
    seen, _ = env.reset(seed=3)
    game = AdaptedGame([copy.deepcopy(env.unwrapped)], "", {})
    game.reset(seed=3)
    for turn in loop.Episodes(game, team.make_actor(1)):
        forward = turn.decision.forward
        for index, agent in enumerate(env.agents):  # The game's signs are random.
            seen[agent] = forward.steps.observations[0, 0, index, : 2 + index].numpy()
        ended += len(seen) - len(env.agents)
        actions = team.act(seen)
        assert list(actions) == env.agents
        assert np.array_equal(team._actor.memory["state"][0, 0], forward.next_memory["state"][0, 0])
        seen, *_ = env.step(actions)
    assert ended == 1


def test_explaining_leaves_memory_and_random_state_as_they_were(talkers):
    assert play(talkers, explaining=True) == play(talkers)


def test_continuous_actions_lie_in_their_spaces(make_team):
    both = TRACKING | {"actions": "continuous", "learners": "both"}
    assert len(play(make_team("tracking_v0", both, "tarmac", "ppo"))[0]) == 12


def test_each_heatmap_sums_to_one_with_the_saliency_tokens_share(collectors, talkers):
    for team, shape in ((collectors, (4, 5, 5)), (talkers, (4, 16))):
        maps = team.explain(team.make_env().reset(seed=0)[0])[team.agents[0]]
        for kind in ("standard", "positional", "class_"):
            weights = getattr(maps, kind)
            assert weights.shape == shape
            np.testing.assert_allclose(
                weights.reshape(4, -1).sum(1) + maps.on_saliency[kind], 1, 1e-5
            )
    assert maps.labels[:2] == ("self", "target_0")


def test_an_episode_does_not_depend_on_how_many_are_played(talkers, monkeypatch):
    quiet = talkers.under({"channel": {"noise": 0}})
    whole = rllib_models.evaluate(quiet, 5).figures["episode_return"]
    monkeypatch.setattr(evaluation, "AT_ONCE", 2)
    assert np.array_equal(rllib_models.evaluate(quiet, 5).figures["episode_return"], whole)
    assert len(set(whole)) > 1


def test_at_epsilon_one_a_team_plays_at_random(collectors):
    longer = {"env_config": {"max_cycles": 200}}
    score = rllib_models.evaluate(collectors, 100, epsilon=1, overrides=longer).summary()
    assert score["episode_return_mean"] == pytest.approx(-62.5, abs=6)


def test_the_channel_can_differ_at_evaluation(talkers):
    changed = talkers.under({"channel": {"noise": 0, "delay": 2}})
    assert play(changed)[0] != play(talkers)[0]
    assert talkers.blueprint.channel.conditions.noise == 0.5


def test_faults_can_be_set_at_evaluation(talkers):
    struck = talkers.under({"channel": {"fault_rate": 1, "fault_senders": "camera_[12]"}})
    (turn, *_) = next(evaluation.batches(struck, 1))
    assert turn.decision.forward.traces["faulty"].tolist() == [[[False, True, True, False]]]
    for channel, message in [
        ({"fault_senders": ["camera_1"]}, "Set fault_rate too"),
        ({"fault_rate": 1, "fault_senders": ["camera_9"]}, "no agent is called 'camera_9'"),
        ({"fault_rate": 2}, "fault_rate: 2 is not allowed"),
    ]:
        with pytest.raises(UsageError, match=message):
            talkers.under({"channel": channel})


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"overrides": {"env_config": {"view": "local"}}}, r"shape \(7, 7, 8\)"),
        ({"overrides": {"channel": {"noise": 1}}}, "no channel"),
        ({"overrides": {"channel": {"rounds": 2}}}, "unknown setting 'rounds'"),
        ({"episodes": 0}, "episodes: 0"),
        ({"epsilon": 5}, "epsilon: 5"),
        ({"explore": True}, "epsilon"),
    ],
)
def test_terms_that_cannot_be_met_are_refused(collectors, terms, message):
    with pytest.raises(UsageError, match=message):
        rllib_models.evaluate(collectors, **terms)


def test_under_a_range_an_agent_that_acts_needs_a_position_and_one_that_left_does_not(talkers):
    team = talkers.under({"channel": {"range": 10, "noise": 0}})
    observations, _ = team.make_env().reset(seed=0)
    at_origin = dict.fromkeys(team.agents[:3], (0, 0))
    with pytest.raises(UsageError, match="where camera_3 is"):
        team.act(observations, at_origin)

    def memory_after_leaving(last_place):
        team.reset(seed=0)
        team.act(observations, at_origin | {"camera_3": (0, 0)})
        team.act({agent: observations[agent] for agent in at_origin}, at_origin | last_place)
        return team._actor.memory["state"][0, 0].tolist()

    near, far = ({"camera_3": (x, 0)} for x in (0, 99))
    assert memory_after_leaving({}) == memory_after_leaving(far) != memory_after_leaving(near)


class HalfPlaced(Mirror):
    def positions(self):
        return {"left": (0, 0)}


def test_under_a_range_a_game_must_place_every_agent_that_acts(make_team):
    team = make_team(f"{__name__}:HalfPlaced", {}, "tarmac", "ppo")
    assert rllib_models.evaluate(team, 1).summary()["episode_len_mean"] == 4
    with pytest.raises(UsageError, match="where right is"):
        rllib_models.evaluate(team, 1, overrides={"channel": {"range": 1}})


def test_an_episode_that_never_ends_is_refused(make_team, monkeypatch):
    monkeypatch.setattr(loop, "LONGEST_EPISODE", 50)
    with pytest.raises(UsageError, match="has not ended"):
        rllib_models.evaluate(make_team("tests.toy_games:Mirror", {"length": 10**9}), 1)


def test_playing_another_version_of_the_game_is_not_silent(collectors, monkeypatch):
    monkeypatch.setattr(type(collectors.make_games(1)), "version", 1)
    with pytest.warns(UserWarning, match="version 0 of collect_v0"):
        collectors.make_games(1)


@pytest.mark.parametrize(
    ("name", "least"),
    {
        "collect-centred": 280,
        "collect-relative": 240,
        "collect-memory": 240,
        "collect-local": 140,
        "tracking-4v2": -520,
        "tracking-4v8": -4600,
    }.items(),
)
def test_the_pretrained_teams_open_and_play_well(name, least):
    team = rllib_models.load(name)
    assert rllib_models.evaluate(team, 30).summary()["episode_return_mean"] > least


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("collectors", [-0.272486, -0.428973, -0.031181, -0.215471]),
        ("cameras", [-0.001455, 0.006106, -0.001355, -0.007993]),
    ],
)
def test_a_team_saved_in_format_1_always_opens_and_decides_as_it_did(name, expected):
    """These files are never made again. The values are from the code that wrote them."""
    team = rllib_models.load(Path(__file__).with_name("formats") / f"1-{name}.safetensors")
    game, actor = team.make_games(1), Actor(team.blueprint, team.network, 1)
    observations = game.reset(seed=0)
    for _ in range(3):  # so that memory and messages count
        decision = actor.decide(actor.steps(observations, game.alive(), None))
    assert decision.preferences[1][0, :4].tolist() == pytest.approx(expected, abs=3e-6)


def test_wrong_observations_are_refused(collectors):
    with pytest.raises(UsageError, match=r"shape \(7, 7, 8\).*make_env"):
        collectors.act({"agent_0": np.zeros((7, 7, 8))})
    with pytest.raises(UsageError, match="not a tuple"):
        collectors.act(collectors.make_env().reset())
    with pytest.raises(UsageError, match="NaN"):
        collectors.act({"agent_0": np.full((25, 25, 8), np.nan)})
    with pytest.raises(UsageError, match="no agent 'camera_0'"):
        collectors.act({"camera_0": np.zeros((25, 25, 8))})


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "edited"])
def test_a_damaged_team_is_refused_by_name(collectors, tmp_path, damage):
    content = collectors.path.read_bytes()
    content = {
        "empty": b"",
        "cut": content[:-100],
        "flipped": content[:-1] + bytes([content[-1] ^ 1]),
        "edited": content.replace(b"relative", b"RELATIVE"),
    }[damage]
    (path := tmp_path / TEAM_FILE).write_bytes(content)
    with pytest.raises(UsageError, match=f"{path} is damaged"):
        rllib_models.load(tmp_path)


def test_a_newer_team_is_refused_by_name(collectors, tmp_path):
    with safe_open(collectors.path, "numpy") as file:
        newer = json.loads(file.metadata()["description"]) | {"format": saved.FORMAT + 1}
    path = tmp_path / TEAM_FILE
    save_file(load_file(collectors.path), path, {"description": json.dumps(newer)})
    with pytest.raises(UsageError, match=f"{path} is a team in format 3.*Upgrade"):
        rllib_models.load(path)


def test_users_code_is_imported_only_when_the_loader_names_it(make_team):
    own_encoder = make_team(model="tests.networks.textbook:Textbook", patch_size=5)
    with pytest.raises(UsageError, match=r"--import tests\.networks\.textbook"):
        rllib_models.load(own_encoder.path)
    maps = own_encoder.explain(own_encoder.make_env().reset(seed=0)[0])["agent_0"]
    assert maps.standard.shape == (4, 5, 5) and maps.positional is None

    own_game = rllib_models.load(make_team("tests.toy_games:Dropout").path)
    for build in (own_game.make_env, lambda: own_game.make_games(1)):
        with pytest.raises(UsageError, match=r"--import tests\.toy_games"):
            build()


def test_a_run_folder_stands_for_its_best_trials_newest_team(collectors, tmp_path):
    for folder in ("a/checkpoint_000009", "a/checkpoint_000010", "b/checkpoint_000011"):
        (tmp_path / folder).mkdir(parents=True)
        shutil.copy(collectors.path, tmp_path / folder)
    with pytest.raises(UsageError, match="several trials"):
        find_team(tmp_path)
    (tmp_path / "best.json").write_text('{"trial": "a"}')
    assert Path(find_team(tmp_path).parent) == tmp_path / "a/checkpoint_000010"
