"""What `restore` accepts."""

import pytest

from collectgame.settings import UsageError
from collectgame.yaml_file import parse_yaml
from rllib_models.experiment import plan
from rllib_models.experiment.cluster import RayOptions
from rllib_models.experiment.definition import Experiment
from rllib_models.experiment.records import RunRecord


def experiment(text):
    return Experiment.parse("x", parse_yaml(f"{{{text}}}", "test"))


def restoring(tmp_path, first, team=None):
    first = experiment(f"{first}, storage_path: '{tmp_path}'")
    saved = RunRecord.create(first).add(0, {}, plan.params_at(first, {})).folder / "checkpoint_0"
    saved.write("class_and_ctor_args.pkl", b"")
    if team:
        saved.write("team.safetensors", team.path.read_bytes())
    return lambda then: plan.check(experiment(f"{then}, restore: '{saved.path}'"), RayOptions())


def test_restore_takes_new_seeds_and_replay_but_no_other_model(tmp_path, make_team):
    plain = "run: TeamDQN, env: collect_v0, config: {dueling: false"
    check = restoring(tmp_path, plain + "}", make_team())
    check(plain + ", seed: {grid_search: [1, 2]}, buffer_size: 5000}")
    with pytest.raises(UsageError, match="differs in its agents and encoder"):
        check(plain + ", model: {custom_model: cnn}}")
    with pytest.raises(UsageError, match="Set it to 'TeamDQN'"):
        check("run: TeamIQN, env: collect_v0")


def test_a_stock_replay_buffer_that_restore_would_overrule_is_refused(tmp_path):
    check = restoring(tmp_path, "run: DQN, env: CartPole-v1")
    with pytest.raises(UsageError, match=r"replay_buffer_config: .*Remove it"):
        check("run: DQN, env: CartPole-v1, config: {buffer_size: 5000}")
