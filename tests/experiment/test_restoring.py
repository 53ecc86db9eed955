"""What `restore` accepts."""

import pytest

from collectgame.settings import UsageError
from collectgame.yaml_file import parse_yaml
from rllib_models.experiment import plan
from rllib_models.experiment.cluster import RayOptions
from rllib_models.experiment.definition import Experiment
from rllib_models.experiment.run import create_run
from rllib_models.runs.checkpoints import Checkpoint
from rllib_models.runs.results import STEPS


def experiment(text):
    return Experiment.parse("x", parse_yaml(f"{{{text}}}", "test"))


def restoring(tmp_path, first, team=None):
    first = experiment(f"{first}, storage_path: '{tmp_path}'")
    trial = create_run(first).add(0, {}, plan.params_at(first, {}))
    with Checkpoint.writing(trial.folder, {STEPS: 500}, tmp_path) as folder:
        (folder / "state").write_text("learned")
        if team:
            (folder / "team.safetensors").write_bytes(team.path.read_bytes())
    return lambda then: plan.check(experiment(f"{then}, restore: '{folder}'"), RayOptions())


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


def test_a_damaged_checkpoint_or_a_spent_schedule_is_refused(tmp_path):
    check = restoring(tmp_path, stock := "run: PPO, env: CartPole-v1")
    check(stock + ", config: {lr: [[0, 1e-3], [400, 0], [900, 1e-3]]}")
    with pytest.raises(UsageError, match="lr is 0 from step 400 on, and 500 steps"):
        check(stock + ", config: {lr: [[0, 1e-3], [400, 0], [900, 0]]}")
    next(tmp_path.rglob("state")).write_text("learnet")
    with pytest.raises(UsageError, match=r"restore: .*/state is damaged"):
        check(stock)
