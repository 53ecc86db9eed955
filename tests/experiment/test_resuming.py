"""Resuming continues the same experiment, or says why not."""

import json
import sys
from pathlib import Path

import pytest

import rllib_models
from collectgame.collect.game import CollectGame
from collectgame.collect.map import PAPER_MAP
from collectgame.collect.settings import CollectSettings
from rllib_models import saved
from rllib_models.experiment.definition import CheckpointSettings, Experiment
from rllib_models.experiment.inputs import digests
from rllib_models.learning.settings import DQNSettings
from rllib_models.networks.baselines import MLPSettings
from rllib_models.runs.locate import find_checkpoint
from rllib_models.runs.records import RunRecord
from rllib_models.storage import Location
from tests.experiment.run_folders import LATEST, assert_began_with, files_in, runs, steps_of

pytestmark = pytest.mark.usefixtures("in_process")


def test_runs_of_the_release_open_compare_and_resume(release, rllib, in_process):
    for name, expected in (("team", -9.6), ("cameras", 6.0), ("stock", 37.4)):
        _, out, err = rllib("evaluate", f"results/{name}", "--episodes=5", "--json")
        assert json.loads(out)["episode_return_mean"] == pytest.approx(expected), err
    assert len(rllib_models.load("results/team").history()) == 3
    rows = json.loads(rllib("compare", "results", "scores", "--json")[1])["rows"]
    assert {row["group"]: row["num_seeds"] for row in rows} == {
        "cameras": 1,
        "locked": 1,
        "stock": 1,
        "team": 2,
    }
    assert not any(b"made-up" in content for content in files_in("comparison").values())

    # Its stock trial reported 7.5 as the sum over two cameras, which no table may show.
    [row] = json.loads(rllib("compare", "results/cameras", "--json")[1])["rows"]
    assert (row["terms"]["source"], row["terms"]["episodes"]) == ("evaluation", 100)

    secret = "{api_key: made-up-valid}"
    text = Path("experiments.yaml").read_text().replace(secret, "{api_key: {from_env: GAME_KEY}}")
    Path("experiments.yaml").write_text(text)
    cameras = saved.read(rllib_models.load("results/cameras").path)[1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GAME_KEY", "another-valid")
        status, _, err = rllib(
            "train", "experiments.yaml", "--resume", "--stop={training_iteration: 3}"
        )
    assert (status, err.count("Resuming")) == (0, 4), err
    kept = [line.partition(": ")[2] for line in err.splitlines() if line.startswith("Keeping")]
    assert kept == [*["init=uniform"] * 3, "init=uniform scale_observations=false sides=one"]
    first, _, stock, filming, locked = in_process
    assert first.algorithm.learner.received == locked.algorithm.learner.received == 120
    assert stock.algorithm.iteration == 3
    assert_began_with(filming, cameras)
    assert "made-up" not in Path("results/locked/latest/trial_000/params.json").read_text()


def test_another_map_is_another_run(train):
    config = {"env_config": {"map": "map.txt", "view": "local", "max_cycles": 5}}
    Path("map.txt").write_text(PAPER_MAP)
    train(1, config=config)
    Path("map.txt").write_text(PAPER_MAP.replace("?", ".", 1))
    _, _, err = train(1, config=config)
    assert "differs in the content of config.env_config.map" in err and len(runs()) == 2
    Path("map.txt").write_text(PAPER_MAP.replace("\n", "\r\n"))
    assert "Resuming" in train(2, config=config)[2]


GAME = """
from tests.toy_games import Mirror

def make(level):
    from my_rules import LENGTH
    return Mirror(LENGTH)
"""


@pytest.mark.parametrize(
    ("file", "text", "named"),
    [
        ("my_game.py", GAME.replace("(LENGTH)", "(2 * LENGTH)"), "the module my_game"),
        ("my_rules.py", "LENGTH = 5", "the module my_rules"),
        ("a/level.csv", "3,4", "the file a/level.csv"),
        ("levels/1.csv", "3,4", "the file levels/1.csv"),
    ],
)
def test_changed_code_and_files_are_named(train, rllib, monkeypatch, file, text, named):
    own = dict.fromkeys(("a/level.csv", "b/level.csv", "levels/1.csv"), "1")
    for name, content in (own | {"my_game.py": GAME, "my_rules.py": "LENGTH = 4"}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)
        monkeypatch.delitem(sys.modules, name.removesuffix(".py"), raising=False)
    keys = {
        "env": "my_game:make",
        "config": {"env_config": {"level": ["a/level.csv", "b/level.csv", "levels", "."]}},
    }
    train(1, **keys)
    Path("my_rules.py").write_text("# A comment is no change.\r\nLENGTH   = 4\r\n")
    assert train(2, **keys)[0] == 0
    Path(file).write_text(text)
    for iterations in (2, 3):
        status, _, err = train(iterations, **keys)
        assert (status, f"{named} changed" in err, steps_of(LATEST)) == (2, True, 80)
    other = keys | {"config": keys["config"] | {"seed": 1}}
    train(2, **other)
    assert (
        f"not trained alike: {named.partition(' ')[2].removeprefix('module ')}"
        in rllib("compare", "results")[1]
    )
    assert train(3, "--allow-changes", **keys)[0] == train(4, **keys)[0] == 0
    assert steps_of(LATEST) == 160


def test_the_team_file_of_the_others_is_an_input(tmp_path):
    file, found = tmp_path / "opponents.safetensors", []
    keys = {"run": "TeamPPO", "env": "tracking_v0", "config": {"others": str(file)}}
    for content in (b"one team", b"another"):
        file.write_bytes(content)
        found.append(digests(Experiment.parse("x", keys)))
    assert found[0] != found[1]


def test_a_spent_schedule_is_refused_with_a_way_on(train, rllib):
    config = {"lr": [[0, 1e-2], [80, 0]]}
    train(2, config=config)
    before = rllib_models.load(LATEST).policy("agent_0").head.advantage.out.weight
    status, _, err = train(4, config=config)
    assert (status, steps_of(LATEST)) == (2, 80) and "lr is 0 from step 80 on" in err
    assert rllib("train", "x.yaml", *err.rpartition(": ")[2].split())[0] == 0
    after = rllib_models.load(LATEST)
    assert after.description.steps_trained == 160
    assert (after.policy("agent_0").head.advantage.out.weight != before).any()


def test_a_run_keeps_the_defaults_that_it_began_with(train):
    config = {"model": {"custom_model": "mlp"}, "seed": None}
    train(1, config=config)
    then = rllib_models.load(LATEST).description
    changes = [(DQNSettings, "gamma", 0.5), (MLPSettings, "hiddens", (7,))]
    changes += [(CollectSettings, "num_objects", 3)]
    with pytest.MonkeyPatch.context() as patch:
        for settings, name, value in changes:
            patch.setattr(settings.model_fields[name], "default", value)
            settings.model_rebuild(force=True)
        status, _, err = train(2, config=config, num_samples=2)
        train(1, config=config, storage_path="new")
    for settings, *_ in changes:
        settings.model_rebuild(force=True)
    assert status == 0 and "gamma=0.9" in err
    for trial in ("trial_000", "trial_001"):
        now = rllib_models.load(LATEST / trial).description
        assert now == then.model_copy(update={"steps_trained": 80})
    new = rllib_models.load("new/x").description
    assert (new.settings["gamma"], new.game.settings["num_objects"]) == (0.5, 3)
    assert new.model.agents[0].encoder_config["hiddens"] == [7]


def test_a_new_version_of_the_game_is_not_resumed(train, monkeypatch):
    train(1)
    monkeypatch.setattr(CollectGame, "version", 1)
    status, _, err = train(2)
    assert status == 2 and "began on version 0 of collect_v0, which is now version 1" in err


def test_only_the_settings_that_began_a_run_resume_it(train):
    train(1), train(1, config={"lr": 0.2})
    (Path("results/x/29990101-000000-ffff")).mkdir()  # A start that got no further.
    assert "Resuming" in train(2)[2] and len(runs()) == 3
    assert "differs in config.lr" in train(1, config={"lr": 0.3})[2]


@pytest.mark.parametrize(
    ("status", "stop", "expected", "said"),
    [
        ("finished", 2, "finished", "reached `stop`"),
        ("diverged", 3, "diverged", "1 trial diverged"),
        ("stopped early", 3, "stopped early", "had been stopped early"),
        ("failed", 3, "finished", ""),
        # Killed between its last checkpoint and the note of its end.
        ("running", 2, "finished", "reached `stop`"),
        ("waiting", 1, "finished", "reached `stop`"),
    ],
)
def test_a_trial_that_has_ended_is_not_trained_again(
    train, in_process, status, stop, expected, said
):
    train(2)
    state = LATEST / "trial_000/trial.json"
    state.write_text(state.read_text().replace("finished", status))
    _, _, err = train(stop)
    assert said in err and json.loads(state.read_text())["status"] == expected
    assert len(in_process) == (1 if said else 2)


def test_a_finished_trial_without_a_checkpoint_keeps_its_log(train):
    keys = {"checkpoint_config": {"checkpoint_frequency": 0, "checkpoint_at_end": False}}
    train(2, **keys)
    assert "1 trial ended with no checkpoint" in train(3, **keys)[2]
    assert len((LATEST / "trial_000/result.json").read_text().splitlines()) == 2


def test_a_long_iteration_is_cut_short_after_the_time_budget(train, start_trial):
    train(1)
    trial = RunRecord.read(Location.at(LATEST)).trials[0]
    params = trial.params | {"min_sample_timesteps_per_iteration": 4000}
    late = start_trial(trial.folder, params, CheckpointSettings(), None, -60)
    assert late.train()["num_env_steps_sampled_lifetime"] == 60


def test_a_key_that_had_no_effect_may_be_taken_out_but_no_other(train):
    train(1, config={"gamma": 0.5})
    for file, under in ((LATEST / "run.json", "config"), (LATEST / "trial_000/params.json", None)):
        stored = json.loads(file.read_text())
        stored.get(under, stored)["clip_rewards"] = True  # as version 0.1.0 accepted it
        file.write_text(json.dumps(stored))
    assert "Resuming" in train(2, config={"gamma": 0.5})[2]
    assert "differs in config.gamma" in train(1)[2]


def test_restoring_a_stock_run_of_the_release_keeps_its_kl_coefficient(release, rllib, start_trial):
    start = find_checkpoint("results/stock")
    new = RunRecord.create(Location.at("new"), {}, {}).add(0, {}, {}).folder
    params = json.loads(Path(start.folder, "stock.json").read_text())
    (trial := start_trial(new, params, CheckpointSettings(), start)).build()
    [learner] = trial.algorithm.learner_group.foreach_learner(lambda own: own)
    assert learner.get().curr_kl_coeffs_per_module["default_policy"].item() == pytest.approx(0.05)
