"""The command's forms, output and exit statuses, as far as they need no Ray."""

import json
import pickle
import re
import subprocess
import sys

import pytest

from collectgame.yaml_file import parse_yaml
from rllib_models.cli.printing import progress_bar
from rllib_models.experiment.examples import examples
from rllib_models.runs.locate import find_playable

TWO = """\
a: {run: TeamDQN, env: collect_v0, config: {seed: {grid_search: [0, 1]}, num_workers: 0}}
b: {run: ppo, env: CartPole-v1, stop: {timesteps_total: 1e3}}
"""


def python(code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_help_imports_nothing_heavy():
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    done = python(f"{report}; from rllib_models.cli import main; main()", "train", "--help")
    assert "--resume" in done.stdout
    assert not {"ray", "torch", "numba", "matplotlib"} & set(done.stderr.split())


def test_without_the_train_extra_one_line_says_so():
    done = python("import sys; sys.modules['ray'] = None; import rllib_models.cli as c; c.main()")
    assert done.returncode == 2
    assert done.stderr == 'rllib needs the train extra. In a clone: pip install ".[train]"\n'


@pytest.mark.parametrize("form", [["file"], ["-f"], []])
def test_a_dry_run_prints_the_trials_and_writes_nothing(rllib, tmp_path, form):
    (tmp_path / "two.yaml").write_text(TWO)
    status, out, _ = rllib("train", *form, "two.yaml", "--set", "config.lr=3e-4", "--dry-run")
    plans = parse_yaml(out, "the output")
    assert status == 0
    assert plans["a"]["trials"] == [
        {"run": "TeamDQN", "env": "collect_v0", "seed": seed, "num_env_runners": 0, "lr": 3e-4}
        for seed in (0, 1)
    ]
    assert plans["b"]["stop"] == {"num_env_steps_sampled_lifetime": 1000}
    assert [entry.name for entry in tmp_path.iterdir()] == ["two.yaml"]


def test_rays_own_flags_make_an_experiment(rllib):
    flags = """--run PPO --env CartPole-v1 --config {"lr":1e-3} --stop {"training_iteration":2}
        --experiment-name mine --num-samples 2 --checkpoint-freq 3 --no-checkpoint-at-end
        --keep-checkpoints-num 4 --checkpoint-score-attr episode_reward_mean --framework torch
        --scheduler AsyncHyperBand --scheduler-config {"max_t":9} --storage-path out -v
        --ray-num-cpus 4 --ray-num-gpus 0 --ray-object-store-memory 100000000"""
    _, out, _ = rllib("train", *flags.split(), "--dry-run", "--json")
    planned = json.loads(out)["mine"]
    assert planned.pop("memory")["total"] > 0
    assert planned == {
        "trials": [{"run": "PPO", "env": "CartPole-v1", "lr": 1e-3}] * 2,
        "stop": {"training_iteration": 2},
        "num_samples": 2,
        "scheduler": "asha",
        "scheduler_config": {"max_t": 9},
        "storage_path": "out",
        "checkpoint_config": {
            "checkpoint_frequency": 3,
            "checkpoint_at_end": False,
            "num_to_keep": 4,
            "checkpoint_score_attribute": "env_runners/episode_return_mean",
        },
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train", "Give a file"),
        ("train file missing.yaml", "missing.yaml cannot be read"),
        ("train file my file.yaml", "quotes around a path"),
        ("train file two.yaml --experiment-name c", "no experiment 'c'"),
        ("train file two.yaml --set config.lr", "Write KEY=VALUE"),
        ("train file two.yaml --set lr=1", "config.lr"),
        (
            "train file two.yaml --set config.n_step=2",
            "two.yaml: b: config: 'n_step' has no effect",
        ),
        ("train file \x1b[2J.yaml", "\\x1b"),
        ("train file two.yaml --config [1]", "Give JSON"),
        ("train file two.yaml --framework tf2", "Use torch"),
        ("train file two.yaml --ray-address auto --ray-num-cpus 2", "Leave them out"),
        ("train file two.yaml --storage-path two.yaml", "cannot be written"),
        ("train file two.yaml --ray-num-gpus 400", "--ray-num-gpus is 400, but this machine has"),
        ("example run quickstrat", "Did you mean 'quickstart'"),
        ("evaluate nowhere", "no team at nowhere"),
    ],
)
def test_a_mistake_exits_2_with_a_few_lines(rllib, tmp_path, arguments, message):
    (tmp_path / "two.yaml").write_text(TWO)
    status, out, err = rllib(*arguments.split())
    assert (status, out) == (2, "")
    assert message in err
    assert "\x1b" not in err and len(err.splitlines()) <= 4
    assert not (tmp_path / "results").exists()


def test_examples_are_listed_and_printed_as_they_are(rllib):
    listed = rllib("example", "list")[1]
    assert [line.split()[0] for line in listed.splitlines()[1:]] == list(examples())
    assert rllib("example", "get", "QuickStart")[1] == examples()["quickstart"].read_text()


@pytest.mark.parametrize("name", examples())
def test_every_example_builds(rllib, name):
    status, out, err = rllib("example", "run", name, "--dry-run", "--json", "--ray-num-cpus", 64)
    assert status == 0, err
    assert all(planned["trials"] for planned in json.loads(out).values())


def test_a_damaged_team_is_refused_and_nothing_beside_it_is_unpickled(rllib, tmp_path, monkeypatch):
    for name in ("team.safetensors", "stock.json", "class_and_ctor_args.pkl"):
        (tmp_path / name).write_text("{}")
    monkeypatch.delattr(pickle, "load")
    status, _, err = rllib("evaluate", tmp_path)
    assert status == 2
    assert "team.safetensors is damaged" in err


def test_a_run_of_teams_and_stock_models_stands_for_its_best_trial_or_for_none(rllib, tmp_path):
    for file in (
        "a/checkpoint_0/team.safetensors",
        *(f"b/checkpoint_{n}/stock.json" for n in "01"),
    ):
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).touch()
    assert "several trials" in rllib("evaluate", tmp_path)[2]
    for best, file in (
        ("a", "a/checkpoint_0/team.safetensors"),
        ("b", "b/checkpoint_1/stock.json"),
    ):
        (tmp_path / "best.json").write_text(json.dumps({"trial": best}))
        assert find_playable(tmp_path).path == str(tmp_path / file)
    (tmp_path / "best.json").write_text("{")
    assert "best.json is damaged" in rllib("evaluate", tmp_path)[2]


def test_evaluate_lays_set_over_config(rllib, make_team):
    config = '{"env_config": {"max_cycles": 3}}'
    command = (
        "evaluate",
        make_team(model="mlp").path,
        "--episodes=1",
        "--json",
        "--config",
        config,
    )
    assert json.loads(rllib(*command)[1])["episode_len_mean"] == 3
    assert json.loads(rllib(*command, "--set=env_config.max_cycles=2")[1])["episode_len_mean"] == 2


def test_evaluate_says_once_that_the_game_has_changed(rllib, make_team, monkeypatch):
    team = make_team(model="mlp", env_config={"max_cycles": 2})
    monkeypatch.setattr(type(team.make_games(1)), "version", 1)
    status, _, err = rllib("evaluate", team.path, "--episodes=1", "--grid=epsilon=0,1")
    assert (status, err.count("trained on version 0 of collect_v0")) == (0, 1)


@pytest.mark.parametrize("terminal", [True, False])
def test_a_progress_bar_shows_on_a_terminal_only(capsys, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    with progress_bar("Loading") as advance:
        advance("Scoring", 0.5)
    printed = capsys.readouterr()
    assert ("Scoring" in printed.err and "50%" in printed.err) == terminal
    assert "Scoring" not in printed.out


@pytest.mark.parametrize(
    ("run", "change", "named"),
    [
        ("TeamDQN", "replay_buffer_config.capacity=1e9", "replay_buffer_config.capacity"),
        ("TeamPPO", "train_batch_size=1e9", "train_batch_size"),
        ("TeamDQN", "hiddens=[1e6, 1e6]", "hiddens"),
        ("TeamIQN", "model.custom_model_config.depth=1e6", "depth"),
        ("PPO", "model.fcnet_hiddens=[1e6, 1e6]", "fcnet_hiddens"),
    ],
)
def test_a_trial_too_large_is_refused_with_the_memory_needed(rllib, run, change, named):
    env = "CartPole-v1" if run == "PPO" else "collect_v0"
    status, _, err = rllib(
        "train", "--run", run, "--env", env, f"--set=config.{change}", "--dry-run"
    )
    assert status == 2 and named in err and re.search(r"\d [GTP]B", err)


def test_a_dry_run_says_the_memory_and_a_second_gpu_is_refused_on_a_cluster_too(rllib):
    flags = ("train", "--run=TeamDQN", "--env=collect_v0", "--dry-run", "--ray-address=auto")
    _, _, err = rllib(*flags, "--set=config.buffer_size=1e9")
    assert re.search(r"memory that a trial needs is about [\d.]+ TB \(replay", err)
    status, _, err = rllib(*flags, "--set=config.num_gpus=2")
    assert status == 2 and "config.num_gpus: a process uses one GPU" in err
