import pytest
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module import RLModuleSpec

from collectgame.settings import UsageError
from rllib_models.learning.settings import DQNSettings, value_at
from rllib_models.training.algorithms import TEAM_ALGORITHMS
from rllib_models.training.stock import module_spec, team_config


class OnEpisodes(RLlibCallback):
    def on_episode_end(self, **_):
        pass


def model(name, **settings):
    return {"model": {"custom_model": name, "custom_model_config": settings}}


@pytest.mark.parametrize(
    ("run", "settings", "message"),
    [
        ("TeamDQN", {"gama": 0.9}, "Did you mean 'gamma'"),
        ("TeamDQN", {"gamma": 1.5}, "gamma: 1.5"),
        ("TeamDQN", {"lr": "fast"}, r"lr: 'fast'.*\[\[step, value\]"),
        ("TeamDQN", {"lr": [[5, 0.1], [9, 0]]}, r"lr: the steps \[5, 9\] must start at 0"),
        ("TeamDQN", {"epsilon": 2}, "epsilon: 2.0 is not a probability"),
        ("TeamDQN", {"replay_buffer_config": {"capacity": 10}}, "Use at least 800"),
        ("TeamDQN", {"num_learners": 2}, "num_learners: 2"),
        ("TeamDQN", {"evaluation_config": {"epsilon": -1}}, "epsilon: -1"),
        ("TeamDQN", {"evaluation_duration_unit": "timesteps"}, "scores whole episodes"),
        ("TeamDQN", {"rl_module_spec": RLModuleSpec()}, "rllib_models.module_spec"),
        ("TeamDQN", model("eda"), "Did you mean 'eda3'"),
        ("TeamDQN", model("eda3", patch=5), "custom_model_config.*'patch_size'"),
        ("TeamDQN", model("tarmac", delay=10), "delay=10.*replay_sequence_length"),
        ("TeamIQN", {"replay_sequence_length": 20}, "no effect in a team without a channel"),
        ("TeamPPO", {"replay_sequence_length": 20}, "has no effect in TeamPPO"),
        ("TeamDQN", model("json:loads"), "not a subclass of rllib_models.Encoder"),
        ("TeamDQN", model("tests.networks.textbook:Textbook", deep=2), "'deep'"),
        ("TeamDQN", {"model": {"use_lstm": True}}, "message: none"),
        ("TeamIQN", {"env": "Pendulum-v1"}, "continuous actions.*TeamPPO"),
        ("TeamPPO", model("relay"), "one agent.*has 4"),
        ("TeamPPO", {"env": "tracking_v0", **model("cnn")}, "cnn needs.*Use mlp"),
        ("TeamPPO", {"env": "CartPole-v1", "critic": "state"}, "no global state"),
        ("TeamPPO", {"env": "CartPole-v1", **model("tarmac", range=5)}, "has no positions"),
        ("TeamPPO", model("tarmac", delay=16), "delay=16.*rollout_fragment_length"),
        ("TeamPPO", {"clip_rewards": 0.1}, "clip_rewards has no effect"),
        ("TeamPPO", {"policies": {"shared"}}, "policies has no effect.*share_weights"),
        ("TeamPPO", {"callbacks": OnEpisodes}, "on_episode_end"),
        ("TeamPPO", {"evaluation_config": model("cnn")}, "evaluation_config.*encoder"),
        ("TeamPPO", {"evaluation_config": {"clip_rewards": 1}}, "evaluation_config.clip_rewards"),
        ("TeamPPO", {"evaluation_config": {"lr": 0.1}}, "evaluation_config.lr has no effect"),
        ("TeamPPO", {"evaluation_config": {"num_env_runners": 2}}, "evaluation_num_env_runners"),
        ("TeamDQN", {"train_batch_size": 8, "train_batch_size_per_learner": 9}, "Keep one"),
        ("TeamPPO", {"env": None}, "not a game's name"),
    ],
)
def test_a_wrong_setting_is_refused_by_name_before_training(run, settings, message):
    config = TEAM_ALGORITHMS[run].get_default_config()
    with pytest.raises(UsageError, match=message):
        config.update_from_dict({"env": "collect_v0", **settings}).validate()


def test_a_config_survives_the_trip_through_a_dict_as_tune_makes_it():
    algorithm = TEAM_ALGORITHMS["TeamPPO"]
    config = algorithm.get_default_config().environment("collect_v0")
    config.training(lambda_=0.5, lr=0.1, **model("cnn", width=7))
    copy = algorithm.get_default_config().update_from_dict(config.to_dict())
    assert copy.settings == config.settings and copy.settings.lambda_ == 0.5
    assert copy.design(copy.make_games(1)).agents[0].encoder_config["width"] == 7


def test_rllibs_new_name_for_the_batch_size_can_be_assigned():
    config = TEAM_ALGORITHMS["TeamDQN"].get_default_config()
    config.train_batch_size_per_learner = 48
    assert config.settings.train_batch_size == 48


def evaluation_of(run, **settings):
    config = TEAM_ALGORITHMS[run].get_default_config()
    config.update_from_dict({"env": "collect_v0", **settings}).validate()
    return config.get_evaluation_config_object()


@pytest.mark.parametrize(
    ("given", "explores"), [({}, False), ({"epsilon": 0.05}, True), ({"explore": True}, True)]
)
def test_evaluation_explores_only_when_asked(given, explores):
    assert evaluation_of("TeamDQN", evaluation_config=given).explore == explores


@pytest.mark.parametrize(("length", "name"), [(1, "mlp"), (10, "mlp"), (20, "tarmac")])
def test_a_sequence_length_passes_if_it_takes_effect_or_asks_for_nothing(length, name):
    config = evaluation_of("TeamDQN", replay_sequence_length=length, **model(name))
    assert config.settings.replay_sequence_length == length


def test_evaluation_can_change_the_channel_alone():
    changed = {"model": {"custom_model_config": {"noise": 5, "delay": 50}}}
    config = evaluation_of("TeamPPO", evaluation_config=changed, **model("tarmac", rounds=2))
    channel = config.design(config.make_games(1)).channel
    assert (channel.conditions.noise, channel.config["rounds"]) == (5, 2)


def test_schedules_are_straight_lines_that_keep_their_last_value():
    lr = DQNSettings.parse({"lr": [[0, 1], [1e2, 0.5]]}).lr
    assert [value_at(lr, step) for step in (0, 50, 100, 999)] == [1, 0.75, 0.5, 0.5]


def test_the_stock_route_refuses_tarmac_and_names_team_ppo():
    with pytest.raises(UsageError, match="TeamPPO"):
        module_spec("tarmac", "tracking_v0", {})
    with pytest.raises(UsageError, match="TeamPPO"):
        team_config("PPO", {"env": "tracking_v0", **model("tarmac")})
