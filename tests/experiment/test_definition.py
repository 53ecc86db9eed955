import pytest

from collectgame.settings import UsageError
from rllib_models.experiment.definition import parse_change, read_experiments
from rllib_models.runs.results import RETURN, STEPS

CLEAN = """\
first:
  run: TeamDQN
  env: collect_v0
  stop: {num_env_steps_sampled_lifetime: 1000000}
  config: {lr: 0.0001, gamma: 0.9}
"""
HEAD = "x:\n  run: PPO\n  env: CartPole-v1\n"


@pytest.fixture
def read(tmp_path):
    def read(text, *changes, name="my experiment é.yml"):
        (tmp_path / name).write_bytes(text.encode())
        return read_experiments(tmp_path / name, [parse_change(change) for change in changes])

    return read


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("0.0001", "1e-4").replace("1000000", "1e6"),
        CLEAN.replace("1000000", "1_000_000"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("num_env_steps_sampled_lifetime", "timesteps_total"),
        CLEAN + "  checkpoint_config:\n",
        CLEAN.replace("  env: collect_v0\n", "").replace("{lr", "{env: collect_v0, lr"),
        ".base: &base {lr: 0.0001, gamma: 0.5}\n" + CLEAN.replace("lr: 0.0001", "<<: *base"),
    ],
)
def test_a_file_as_people_type_it_reads_as_the_clean_one(read, typed):
    [clean], [found] = read(CLEAN), read(typed)
    assert (found.name, found.settings.model_dump()) == ("first", clean.settings.model_dump())
    assert found.settings.stop == {STEPS: 1_000_000}


def test_a_path_may_begin_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "x.yaml").write_text(CLEAN)
    assert read_experiments("~/x.yaml")[0].folder == tmp_path


def test_a_file_without_a_name_is_named_after_itself(read):
    assert read("run: PPO\nenv: CartPole-v1", name="bare.yaml")[0].name == "bare"


def test_a_change_reaches_every_experiment_and_leaves_the_rest(read):
    both = read(CLEAN + CLEAN.replace("first", "second"), "config.lr=3e-4", "config.model.a=[1]")
    assert [experiment.name for experiment in both] == ["first", "second"]
    for experiment in both:
        assert experiment.settings.config == {"lr": 3e-4, "gamma": 0.9, "model": {"a": [1]}}


def test_a_change_replaces_a_setting_under_its_other_name(read):
    old = HEAD + "  checkpoint_freq: 2\n  stop: {timesteps_total: 9, episode_reward_mean: 5}\n"
    [experiment] = read(
        old + "  config: {num_workers: 4}",
        "config.num_env_runners=1",
        f"stop.{STEPS}=3",
        "checkpoint_config.checkpoint_frequency=7",
    )
    assert experiment.settings.config == {"num_env_runners": 1}
    assert experiment.settings.stop == {STEPS: 3, RETURN: 5}
    assert experiment.settings.checkpoint_config.checkpoint_frequency == 7


def test_a_change_is_not_overruled_by_an_old_schedule(read):
    old = HEAD + "  config: {lr_schedule: [[0, 1], [9, 0]], exploration_config: {}}"
    [experiment] = read(old, "config.lr=3e-4", "config.epsilon=0.1")
    assert experiment.settings.config == {"lr": 3e-4, "epsilon": 0.1}


def test_rays_old_checkpoint_keys_take_effect(read):
    [experiment] = read(
        HEAD + "  keep_checkpoints_num: 3\n  checkpoint_score_attr: min-episode_len_mean"
    )
    kept = experiment.settings.checkpoint_config
    assert (kept.num_to_keep, kept.checkpoint_score_order) == (3, "min")
    assert kept.checkpoint_score_attribute == "env_runners/episode_len_mean"


def test_any_criterion_stops_a_trial_and_a_missing_one_does_not(read):
    [experiment] = read(HEAD + "  stop: {env_runners: {episode_return_mean: 5}, time_total_s: 9}")
    assert experiment.reached_stop({"env_runners": {"episode_return_mean": 5}})
    assert experiment.reached_stop({"time_total_s": 10})
    assert not experiment.reached_stop({"env_runners": {"episode_return_mean": float("nan")}})


TEN = "{grid_search: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "  stpo: {}", "x: unknown setting 'stpo'. Did you mean 'stop'"),
        (HEAD + "  config: {stop: {}}", "Put `stop` beside `config`"),
        (HEAD + "  env_config: {}", "`env_config` belongs inside `config`"),
        (HEAD + "  config: {lr: {choice: [1, 2]}, lr_schedule: []}", "overrules the sweep"),
        (HEAD + "  run: DQN", "'run' is repeated"),
        (HEAD + "  config: {lr: {eval: 'exit()'}}", "lr: expressions are never evaluated"),
        (HEAD + "  config: {lr: {gridsearch: [1]}}", "Did you mean 'grid_search'"),
        (HEAD + "  config: {lr: {grid_search: []}}", "Give a list"),
        (HEAD + "  config: {lr: {loguniform: [0, 1]}}", "above 0"),
        (HEAD + "  config: {lr: {uniform: [2, 1]}}", "the lower first"),
        (HEAD + "  config: {model: {choice: [{a: {uniform: [0, 1]}}]}}", "cannot hold another"),
        (HEAD + f"  config: {{a: &t {TEN}, b: [{'*t, ' * 11}]}}", "1,000,000,000,000 trials"),
        (HEAD + "  search_alg: Optuna", "nothing to search"),
        (HEAD + "  scheduler: pbt", "'fifo' or 'asha'"),
        (HEAD + "  scheduler_config: {max_t: 5}", "no effect without"),
        (HEAD + "  local_dir: a\n  storage_path: b", "old name of storage_path"),
        (HEAD + "  config: {day: 2024-01-02}", "quotes around dates"),
        (HEAD.replace("x:", "a/../x:"), "must do as a folder's"),
        ("x: {run: PPO}", "env: this setting is required"),
        ("# nothing", "holds no experiment"),
    ],
)
def test_a_mistake_names_the_file_and_the_remedy(read, text, message):
    with pytest.raises(UsageError, match=f"my experiment é.yml.*{message}"):
        read(text)
