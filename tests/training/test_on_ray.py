"""The algorithms as RLlib runs them, on one real Ray."""

from pathlib import Path

import numpy as np
import pytest
import torch
from ray.rllib.algorithms import Algorithm, DQNConfig, PPOConfig
from ray.rllib.core.rl_module import RLModule
from ray.tune.utils import flatten_dict

import rllib_models
from collectgame import collect_v0
from collectgame.settings import UsageError
from rllib_models.training.algorithms import TEAM_ALGORITHMS

COLLECT = {
    "env": "collect_v0",
    "env_config": {"view": "local", "max_cycles": 9},
    "model": {"custom_model_config": {"width": 8, "mlp_width": 8}},
    "num_steps_sampled_before_learning_starts": 0,
    "target_network_update_freq": 150,
    "replay_buffer_config": {"capacity": 300},
    "train_batch_size": 48,
}
TALKING = {
    "env": "tracking_v0",
    "env_config": {"scenario": "2v2-0", "max_cycles": 9},
    "model": {"custom_model": "tarmac", "custom_model_config": {"noise": 0.1, "delay": 1}},
    "train_batch_size": 40,
    "minibatch_size": 20,
}
RECALLING = COLLECT | {"env": TALKING["env"], "env_config": TALKING["env_config"]}
RECALLING |= {"model": TALKING["model"]}
SMALL = {
    "seed": 1,
    "num_envs_per_env_runner": 5,
    "rollout_fragment_length": 4,
    "min_sample_timesteps_per_iteration": 200,
}
KINDS = [("TeamDQN", COLLECT), ("TeamIQN", COLLECT), ("TeamPPO", TALKING), ("TeamDQN", RECALLING)]


@pytest.fixture(scope="module", autouse=True)
def ray_running(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, rllib_models.local_ray(num_cpus=4):
        logs = str(tmp_path_factory.mktemp("ray_results"))
        patch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", logs)
        yield


@pytest.fixture
def build():
    built = []

    def make(run, *settings):
        merged = {key: value for part in (SMALL, *settings) for key, value in part.items()}
        built.append(TEAM_ALGORITHMS[run](config=merged))
        return built[-1]

    yield make
    for algorithm in built:
        algorithm.stop()


def flat(weights):
    return np.concatenate([np.ravel(x) for _, x in sorted(flatten_dict(weights).items())])


def learned(algorithm):
    return flat(algorithm.learner_group.get_weights())


@pytest.mark.parametrize(("run", "settings"), KINDS)
def test_one_seed_gives_one_result_even_across_a_checkpoint(build, tmp_path, run, settings):
    whole, halted, other = (
        build(run, settings),
        build(run, settings),
        build(run, settings, {"seed": 2}),
    )
    for _ in range(2):
        expected = whole.train()
        other.train()
    halted.train()
    resumed = Algorithm.from_checkpoint(halted.save_to_path(tmp_path / "é 1"))
    result = resumed.train()

    assert np.array_equal(learned(resumed), learned(whole))
    assert not np.array_equal(learned(other), learned(whole))
    assert resumed.team_file() == whole.team_file()
    assert result["training_iteration"] == 2 and result["num_env_steps_sampled_lifetime"] == 400
    for key in ("episode_return_mean", "num_episodes_lifetime"):
        assert result["env_runners"][key] == expected["env_runners"][key]


@pytest.mark.parametrize(("run", "settings"), KINDS)
def test_every_promised_result_is_reported_and_evaluating_changes_nothing(build, run, settings):
    evaluated = build(run, settings, {"evaluation_interval": 1, "evaluation_duration": 7})
    plain = build(run, settings)
    for _ in range(2):
        result = flatten_dict(evaluated.train())
        plain.train()
        plain.evaluate()
    assert all(np.isfinite(result[key]) for key in evaluated.config.result_keys())
    assert result["evaluation/env_runners/num_episodes"] == 7
    assert result["env_runners/episode_len_mean"] == 9
    assert np.array_equal(learned(evaluated), learned(plain))


def test_restoring_under_other_settings_takes_the_weights_and_starts_the_rest_afresh(
    build, tmp_path
):
    trained = build("TeamDQN", COLLECT)
    trained.train()
    checkpoint = trained.save_to_path(tmp_path)
    no_penalties = {"agent_collision_reward": 0, "wall_collision_reward": 0}
    changes = {"env_config": COLLECT["env_config"] | no_penalties, "optimizer": "rmsprop"}
    changes |= {"num_envs_per_env_runner": 2, "replay_buffer_config": {"capacity": 500}}
    branches = [build("TeamDQN", COLLECT, own) for own in ({"seed": 2}, {"seed": 3}, changes)]
    for branch in branches:
        branch.restore_from_path(checkpoint)
        assert np.array_equal(learned(branch), learned(trained))
        result = branch.train()
    assert not np.array_equal(learned(branches[0]), learned(branches[1]))
    assert result["num_env_steps_sampled_lifetime"] == 400
    assert result["env_runners"]["episode_return_min"] >= 0
    replay = branches[2].learner.replay
    assert replay.capacity == 500 and replay.rewards.min() == 0

    with pytest.raises(UsageError, match="encoder"):
        build("TeamDQN", COLLECT | {"model": {"custom_model": "mlp"}}).restore_from_path(checkpoint)


@pytest.mark.parametrize(("run", "settings"), KINDS[1:])
def test_without_a_seed_each_copy_of_a_checkpoint_goes_its_own_way(build, tmp_path, run, settings):
    trained, *copies = (build(run, settings, {"seed": None}) for _ in range(3))
    trained.train()
    checkpoint = trained.save_to_path(tmp_path)
    for copy in copies:
        copy.restore_from_path(checkpoint)
        assert copy.learner.trained == trained.learner.trained > 0
        copy.train()
    first, second = (copy.env_runner.sampler.play.observations for copy in copies)
    assert not np.array_equal(first, second)
    assert not np.array_equal(*map(learned, copies))


def test_evaluating_by_hand_uses_the_channel_of_evaluation_config(build):
    def score(noise):
        channel = {"model": {"custom_model_config": {"noise": noise}}}
        game = {"env_config": {"scenario": "2v2-0", "max_cycles": 60}}
        algorithm = build("TeamPPO", TALKING, game, {"evaluation_config": channel})
        return algorithm.evaluate()["env_runners"]["coverage_rate_mean"]

    assert score(0) != score(100)


def test_the_return_is_table_ones_objects_less_collisions(build):
    played = build("TeamDQN", COLLECT).train()["env_runners"]
    collisions = played["agent_collisions_mean"] + played["wall_collisions_mean"]
    assert collisions > 0
    assert played["episode_return_mean"] == pytest.approx(
        played["objects_collected_mean"] - collisions
    )


def test_a_checkpoint_holds_the_team_its_counts_and_its_history(build, tmp_path):
    algorithm = build("TeamIQN", COLLECT)
    for _ in range(2):
        algorithm.train()
    team = rllib_models.load(algorithm.save_to_path(tmp_path))
    assert [earlier.description.steps_trained for earlier in team.history()] == [0, 200, 400]
    assert team.observation_counts["agent_1"][3, 3, 1] == 400

    modules = [algorithm.get_module(agent) for agent in team.agents]
    assert all(isinstance(m, RLModule) for m in modules) and len(set(modules)) == 4
    observation = torch.from_numpy(team.make_env().reset(seed=0)[0]["agent_2"])[None]
    values = modules[2].forward_inference({"obs": observation})["qf_preds"]
    assert torch.equal(values, team.policy("agent_2")(observation))


def test_remote_runners_differ_and_act_with_restored_weights(build, tmp_path):
    trained = build("TeamIQN", COLLECT)
    trained.train()
    remote = {"num_env_runners": 2, "evaluation_num_env_runners": 1, "evaluation_interval": 1}
    restored = build("TeamIQN", COLLECT, remote, {"evaluation_duration": 3})
    restored.restore_from_path(trained.save_to_path(tmp_path))

    def ask(group, question):
        return group.foreach_env_runner(question, local_env_runner=False)

    for held in ask(restored.env_runner_group, lambda runner: runner.module.get_state()):
        assert np.array_equal(flat(held), learned(trained))
    result = restored.train()
    assert result["num_env_steps_sampled_lifetime"] == 400
    assert result["evaluation"]["env_runners"]["num_episodes"] == 3
    (held,) = ask(restored.eval_env_runner_group, lambda runner: runner.module.get_state())
    assert np.array_equal(flat(held), learned(restored))
    first, second = ask(
        restored.env_runner_group, lambda runner: runner.sampler.play.game.object_cells()
    )
    assert not np.array_equal(first, second)


def test_a_learner_that_asks_for_a_gpu_trains_alike_and_keeps_edits(build, tmp_path, monkeypatch):
    """The runner then plays with a copy of the weights. The CPU stands in for the GPU."""
    monkeypatch.setattr(
        "ray.rllib.core.learner.torch.torch_learner.get_device", lambda *_: torch.device("cpu")
    )
    plain, apart = (build("TeamDQN", COLLECT, {"num_gpus_per_learner": n}) for n in (0, 1))
    assert apart.env_runner.module is not apart.module
    plain.train(), apart.train()
    assert np.array_equal(learned(plain), learned(apart))

    for weights in apart.get_module("agent_0").parameters():
        weights.detach().zero_()
    plain.restore_from_path(apart.save_to_path(tmp_path))
    assert not any(weights.any() for weights in plain.get_module("agent_0").parameters())


def test_a_talking_team_trains_on_remote_runners(build, tmp_path):
    algorithm = build("TeamPPO", TALKING, {"num_env_runners": 1, "num_learners": 1})
    before = learned(algorithm)
    result = algorithm.train()
    assert result["learners"]["camera_1"]["gate"] != 0
    assert not np.array_equal(before, learned(algorithm))
    assert rllib_models.load(algorithm.save_to_path(tmp_path)).description.steps_trained == 200


@pytest.mark.parametrize("config", [PPOConfig, DQNConfig])
def test_eda3_trains_under_stock_rllib_and_leaves_a_team(tmp_path, config):
    rllib_models.register()
    settings = {"view": "local", "max_cycles": 10}
    env = collect_v0.parallel_env(**settings)
    config = (
        config()
        .environment("collect_v0", env_config=settings)
        .multi_agent(policies=env.possible_agents, policy_mapping_fn=lambda agent, *_, **__: agent)
        .rl_module(rl_module_spec=rllib_models.module_spec("eda3", env, width=8))
        .env_runners(num_env_runners=0)
        .training(train_batch_size_per_learner=32)
        .reporting(min_sample_timesteps_per_iteration=32, min_time_s_per_iteration=0)
    )
    if isinstance(config, DQNConfig):
        replay = {"type": "MultiAgentEpisodeReplayBuffer", "capacity": 100}
        config.training(replay_buffer_config=replay, num_steps_sampled_before_learning_starts=20)
    else:
        config.training(minibatch_size=16, num_epochs=1)
    algorithm = config.build_algo()
    observation = torch.from_numpy(env.reset(seed=0)[0]["agent_3"])[None]
    before = algorithm.get_module("agent_3").policy(observation)
    algorithm.train()
    team = rllib_models.load(Path(algorithm.save_to_path(str(tmp_path))))
    after = algorithm.get_module("agent_3").policy(observation)
    algorithm.stop()

    assert not torch.equal(before, after)
    assert torch.equal(team.policy("agent_3")(observation), after)
    assert rllib_models.evaluate(team, 2).summary()["episode_len_mean"] == 10
