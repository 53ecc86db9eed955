"""What is published is what was recorded, and what was recorded is what the shipped files train."""

import json

import pytest

import rllib_models
from evidence import publish
from evidence.record import HERE
from rllib_models.experiment import definition, plan
from rllib_models.experiment.examples import examples
from rllib_models.runs.locate import PRETRAINED, find_trials
from rllib_models.runs.scores_file import canonical
from rllib_models.runs.summaries import read_trial
from rllib_models.training.algorithms import TEAM_ALGORITHMS

SHIPPED = {e.name: e for file in examples().values() for e in definition.read_experiments(file)}
RECORDED = sorted({path.parent.name for path in HERE.glob("*/*.json")} - {"pretrained"})
FIRST_DEFAULTS = {
    "minibatch_size": 1000,
    "num_epochs": 3,
    "vf_loss_coeff": 0.5,
    "model.custom_model_config.encoder_config.init": "uniform",
}
"""Those of 0.1.0 that have changed. Its trials did not name them, and today's files must."""


def test_the_results_page_shows_the_recorded_seeds():
    page = publish.PAGE.read_text("utf-8")
    assert publish.filled_in(page) == page, "Run `python -m evidence.publish`."


@pytest.mark.parametrize("name", RECORDED)
def test_each_recorded_seed_is_a_trial_of_a_shipped_experiment(name):
    def without_seed(params):
        return canonical({k: v for k, v in definition.flatten(params, ".").items() if k != "seed"})

    def as_today(settings):
        if settings["run"] != "TeamPPO" or formats != {1}:
            return settings
        mlp = "model.custom_model_config.encoder_config.hiddens" in settings
        return {k: v for k, v in FIRST_DEFAULTS.items() if mlp or "." not in k} | settings

    formats = {json.loads(f.read_bytes())["format"] for f in (HERE / name).glob("*.scores.json")}
    planned = set(map(without_seed, plan.planned_trials(SHIPPED[name])))
    trials = [read_trial(path) for path in find_trials([HERE / name])]
    assert {canonical(as_today(trial.settings)) for trial in trials} <= planned
    assert len({(canonical(trial.settings), trial.seed) for trial in trials}) == len(trials)


@pytest.mark.parametrize("file", sorted(PRETRAINED.iterdir()), ids=lambda file: file.stem)
def test_each_pretrained_team_was_made_by_the_experiment_of_its_name(file):
    (params,) = plan.planned_trials(SHIPPED[file.stem])
    team = rllib_models.load(file.stem).description
    config = TEAM_ALGORITHMS[params.pop("run")].get_default_config().update_from_dict(params)
    assert config.settings_class.parse(team.settings) == config.settings
    assert team.model.as_trained() == config.origin()["model"]
    assert team.game.model_dump(mode="json") == config.origin()["game"]


def test_the_pretrained_teams_are_under_8_mb_together():
    assert sum(file.stat().st_size for file in PRETRAINED.iterdir()) < 8e6
