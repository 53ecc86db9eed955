"""Other people's games reach their known best, and nothing crosses between their sides."""

import numpy as np
import pytest
import torch

from collectgame.settings import UsageError
from rllib_models import DQNLearner
from rllib_models.learning.dqn import Batch
from rllib_models.networks.heads import ILLEGAL
from rllib_models.play.others import WithOthers

SMALL = {"model": {"custom_model_config": {"hiddens": [16]}}, "hiddens": [16], "lr": 0.01}
SMALL |= {"num_envs_per_env_runner": 10, "gamma": 0.5}
Q = SMALL | {"train_batch_size": 64, "epsilon": [[0, 1], [1000, 0.2]]}
Q |= {"num_steps_sampled_before_learning_starts": 200, "target_network_update_freq": 100}
PPO = SMALL | {"rollout_fragment_length": 10, "train_batch_size": 200, "minibatch_size": 100}
ADVERSARY, TAG = (f"mpe2.simple_{name}:parallel_env" for name in ("adversary_v3", "tag_v4"))
APART = {"lone": ["adversary_*"], "pair": ["agent_*"]}
TARMAC = {"custom_model": "tarmac"}


@pytest.fixture
def on(trainer):
    def on(name, run="TeamDQN", **settings):
        env = name if ":" in name else f"tests.odd_games:{name}"
        return trainer(run, env, **(PPO if run == "TeamPPO" else Q) | settings)

    return on


@pytest.mark.parametrize("run", ["TeamDQN", "TeamPPO"])
@pytest.mark.parametrize(
    ("name", "best"),
    {
        "MaskInInfo": 16,
        "MaskInView": 16,
        "Respawning": 14,
        "Resting": 14,
        "Late": 13,
        "Lingering": 16,
        "PaidLater": 9,
        "RewardInArray": 16,
        "Huge": 16,
        "Tiny": 16,
        "Nested": 16,
        "Counted": 16,
        "Switches": 16,
        "Levers": 16,
        "NamedLevers": 16,
        "Scalar": 16,
        "Turns": 8,
        "Solo": 8,
        "vector": 8,
        "Batch": 16,
    }.items(),
)
def test_an_odd_game_reaches_its_best(on, run, name, best):
    """The masked games raise an error on any illegal action, in exploration too."""
    patient = {"gamma": 0.9} if name == "PaidLater" else {}
    assert on(name, run, **patient).train(3000).score(30) == best


@pytest.mark.parametrize("name", ["Huge", "Tiny"])
def test_it_is_the_scaling_that_lets_any_scale_learn(on, name):
    unscaled = SMALL["model"] | {"scale_observations": False}
    assert on(name, model=unscaled).train(3000).score(30) < 12


@pytest.mark.parametrize("shape", [(20, 24, 3), (3, 20, 24), (20, 24)])
def test_a_picture_gets_convolutions_on_scaled_values(on, shape):
    team = on("Picture", "TeamPPO", env_config={"shape": shape}, model={}, lr=3e-3)
    assert team.learner.blueprint.encoder == "pixels"
    assert team.learner.policies["a"].scaled(torch.full((1, *shape), 255)).max() == 1
    assert team.train(1600).score(30) == 16


def test_eda3_cuts_a_picture_of_pistonballs_size_into_few_patches(make_team):
    team = make_team("tests.odd_games:Picture", {"shape": (457, 120, 3)}, "eda3")
    assert len(team.policy("a").encoder.tokens) == 12 * 4


def test_scales_come_from_the_game_as_it_was_set_up_and_from_several_episodes(on):
    team = on("Gains", env_config={"gains": {"z": 1000, "a": 0.001}})
    assert team.learner.policies["a"].scaler.scale.tolist() == [pytest.approx([0.004, 4000])]


@pytest.mark.parametrize("flags", [False, True])
def test_a_time_limit_takes_nothing_from_an_agent_that_waits_for_its_turn(on, flags):
    team = on("Alternating", gamma=0.8, n_step=1, env_config={"flags": flags}).train(4000)
    for policy in team.learner.policies.values():
        assert policy(torch.ones(1, 1)).max().item() == pytest.approx(1 / (1 - 0.8**2), abs=0.1)


def test_a_saved_team_of_one_side_does_not_hear_those_who_now_oppose_it(make_team):
    others = make_team(ADVERSARY, {}, "tarmac", "ppo")
    game = others.make_games(1)
    game.sides = APART
    game = WithOthers(game, ["agent_0", "agent_1"], others.player())
    assert others.network.link.teammates.all() and game.player.blueprint.sides == [[0], [1, 2]]


def test_q_learning_states_how_many_combinations_it_takes(on):
    with pytest.raises(UsageError, match=r"1,024 combinations.*up to 512.*TeamPPO"):
        on("Keyboard")
    on("Keyboard", "TeamPPO").train(200)


class Soft(DQNLearner):
    def targets(self, online, target, batch: Batch):
        return batch.r_t + batch.discount_t * (100 * target(batch.o_tpn)).logsumexp(-1) / 100


@pytest.mark.parametrize(
    ("run", "settings"),
    [("TeamDQN", {}), ("TeamIQN", {"double_q": False}), ("TeamDQN", {"mixer": "vdn"}), (Soft, {})],
)
def test_no_target_bootstraps_from_a_forbidden_action(on, run, settings):
    """All that follows the first step is worth 0, where the forbidden treasure would give 2.5."""
    policy = on("Treasure", run, n_step=1, **settings).train(2000).learner.policies["a"]
    values = policy(torch.eye(2)).detach()
    assert values[:, :2].abs().max() < 0.5 and values[:, 2].min() > 4


def test_ppos_probabilities_are_those_of_the_legal_actions(on):
    team = on("MaskInInfo", "TeamPPO")
    rollout = team.sampler.collect().experience
    np.testing.assert_allclose(rollout.log_probs.exp(), 1 / 3, atol=0.02)
    preferences = team.learner.network(rollout.steps, {}).preferences[0]
    assert ((preferences == ILLEGAL).sum(-1) == 1).all()


@pytest.mark.parametrize("run", ["TeamDQN", "TeamIQN"])
@pytest.mark.parametrize(("mixer", "score"), [(None, 0), ("vdn", 16), ("qmix", 16)])
def test_a_mixer_finds_what_pays_the_side_and_not_the_agent(on, run, mixer, score):
    assert on("Lever", run, mixer=mixer, sides="one").train(2000).score(10) == score


@pytest.mark.parametrize(("mixer", "score"), [(None, 7), ("vdn", 7), ("qmix", 8)])
def test_only_qmix_solves_the_two_step_game_under_full_exploration(on, mixer, score):
    settings = {"epsilon": 1, "gamma": 0.99, "n_step": 1, "td_error_loss_fn": "mse", "lr": 3e-3}
    assert on("TwoStep", mixer=mixer, **settings).train(6000).score(10) == score


@pytest.mark.parametrize("mixer", ["vdn", "qmix"])
@pytest.mark.parametrize(("name", "best"), [("Resting", 14), ("Late", 13), ("Turns", 8)])
def test_a_mixer_follows_agents_that_come_and_go(on, mixer, name, best):
    assert on(name, mixer=mixer).train(3000).score(30) == best


def test_values_are_not_mixed_across_sides(on):
    assert on("Lever", mixer="vdn", sides={"x": "a", "y": "b"}).train(2000).score(10) == 0


def test_a_mixer_refuses_to_pass_over_a_users_targets(on):
    with pytest.raises(UsageError, match="pass over `targets` of Soft"):
        on("Echo", Soft, mixer="vdn")


@pytest.mark.parametrize(
    ("env", "run", "settings", "message"),
    [
        (ADVERSARY, "TeamPPO", {"model": TARMAC}, "adversary_0 and agent_0 would exchange"),
        (TAG, "TeamDQN", {"mixer": "vdn"}, r"`sides: {adversary: \[adversary_\*\], agent: "),
        ("Lever", "TeamDQN", {"policies_to_train": "a"}, "have their returns added up"),
        ("Pennies", "TeamDQN", {"share_weights": True}, "share weights.*one gains where another"),
    ],
)
def test_a_run_that_rests_on_undeclared_sides_is_refused(on, env, run, settings, message):
    with pytest.raises(UsageError, match=message):
        on(env, run, **settings)
    assert len(on(env, run, sides="one", **settings).learner.blueprint.sides) == 1


def test_neither_messages_nor_gradients_reach_an_opponent(on):
    team = on(ADVERSARY, "TeamPPO", model=TARMAC, sides=APART)
    rollout, network = team.sampler.collect().experience, team.learner.network
    seen = rollout.steps.observations.clone().requires_grad_()
    preferences = network(rollout.steps._replace(observations=seen), rollout.memory).preferences
    for agent, heard in enumerate([[True, False, False], [False, True, True]]):
        (slopes,) = torch.autograd.grad(preferences[agent].square().sum(), seen, retain_graph=True)
        assert (slopes.abs().sum((0, 1, 3)) > 0).tolist() == heard


def test_gated_tarmac_learns_speaker_listener_at_the_defaults(trainer):
    """A listener that does not know the goal gets about -32, and one that does about -16."""
    team = trainer("TeamPPO", "mpe2.simple_speaker_listener_v4:parallel_env", model=TARMAC)
    assert team.train(200_000).score(200) > -20


def test_each_side_shares_its_own_weights(on, monkeypatch):
    armies = ("red_0", "red_1", "blue_0", "blue_1")
    monkeypatch.setattr("tests.odd_games.Tiny.possible_agents", armies)
    model = SMALL["model"] | {"scale_observations": False}
    team = on("Tiny", share_weights=True, sides={"red": "red_*", "blue": "blue_*"}, model=model)
    assert team.learner.users == {"red_0": [0, 1], "blue_0": [2, 3]}


def test_each_side_has_a_return_even_where_none_is_declared(on):
    team = on(TAG)
    team.score(40, epsilon=1)
    each, figures = team.figures["agent_returns"], team.figures
    assert np.array_equal(figures["episode_return"], figures["adversary_return"])
    np.testing.assert_allclose(figures["adversary_return"], each[:, :3].sum(1))
    assert np.array_equal(figures["agent_return"], each[:, 3]) and each.any(0).all()


def test_one_side_trains_against_random_play(on):
    team = on("Duel", policies_to_train="hunted").train(2000)
    assert list(team.learner.policies) == ["prey"] and team.score(100) == 8
    assert 3 < team.figures["hunters_return"].mean() < 5


def test_each_agent_may_have_entities_of_its_own(on):
    def entity(name, start, stop):
        return {"name": name, "kind": name, "start": start, "stop": stop}

    entities = {"speaker_*": [entity("goal", 0, 3)], "listener_0": [entity("speed", 0, 2)]}
    model = {"custom_model": "eda3", "custom_model_config": {"entities": entities}}
    team = on("mpe2.simple_speaker_listener_v4:parallel_env", model=model).train(240)
    labels = [policy.encoder.tokens.labels for policy in team.learner.policies.values()]
    assert labels == [("goal",), ("speed", "other")]


def test_agents_whose_entities_differ_only_in_place_are_not_computed_alike(on):
    entities = {
        agent: [{"name": "x", "kind": "x", "start": start, "stop": start + 1}]
        for start, agent in enumerate("ab")
    }
    model = {"custom_model": "eda3", "custom_model_config": {"entities": entities}}
    team = on("Echo", "TeamPPO", model=model, share_weights=True)
    steps = team.sampler.collect().experience.steps
    together = team.learner.network(steps, {}).preferences[1]
    alone = team.learner.policies["b"](steps.observations[:, :, 1].flatten(0, 1))
    torch.testing.assert_close(together, alone)


@pytest.mark.parametrize("name", ["doubled_batch", "DoubledParallel"])
def test_our_game_with_other_rewards_keeps_its_model_and_its_packed_replay(on, trainer, name):
    settings = Q | {"model": {}, "env_config": {"max_cycles": 9}}
    ours, theirs = trainer("TeamDQN", "collect_v0", **settings), on(name, **settings).train(240)
    assert theirs.learner.blueprint == ours.learner.blueprint
    assert theirs.learner.replay.observations.shape == ours.learner.replay.observations.shape
    assert theirs.score(20, epsilon=1) < 0
    lost = theirs.figures["wall_collisions"] + theirs.figures["agent_collisions"]
    assert np.array_equal(
        theirs.figures["episode_return"], 2 * (theirs.figures["objects_collected"] - lost)
    )
