"""A real cluster of two nodes, on loopback."""

import json
import os

import pytest

from rllib_models.experiment.cluster import guard_environment, quiet_home

SWEEP = """\
spread:
  run: TeamDQN
  env: collect_v0
  stop: {training_iteration: 4}
  max_concurrent_trials: 1
  imports: [saboteur]
  runtime_env: {env_vars: {SABOTEUR: "%s"}}
  config:
    seed: {grid_search: [0, 1]}
    callbacks: saboteur:Saboteur
    num_env_runners: 2
    num_cpus_for_main_process: 2
    placement_strategy: SPREAD
    min_sample_timesteps_per_iteration: 400
    num_steps_sampled_before_learning_starts: 200
    env_config: {view: local, max_cycles: 4}
    model: {custom_model: mlp}
"""


@pytest.fixture
def cluster(tmp_path_factory):
    guard_environment()
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        with quiet_home(tmp_path_factory.mktemp("home")):
            quick = {"health_check_initial_delay_ms": 0, "prestart_worker_first_driver": False}
            cluster.add_node(num_cpus=4, include_dashboard=False, _system_config=quick)
            # Too small for the main process, so spreading must put a runner here.
            cluster.add_node(num_cpus=1)
        yield cluster
    finally:
        cluster.shutdown()


def test_a_sweep_completes_after_losing_a_node(cluster, project):
    project.write(SWEEP % project.folder)
    project.env = dict(os.environ)
    [worker] = cluster.worker_nodes
    hold = project.order("hold", 0, 2)
    command = project.train("--ray-address", cluster.address, "--json")
    command.until(lambda: 2 in project.iterations(0))
    assert set(project.played()[0]["nodes"]) == {cluster.head_node.node_id, worker.node_id}

    cluster.remove_node(worker, allow_graceful=False)
    hold.unlink()
    outcome = json.loads(command.finish().out)["spread"]
    assert [trial["status"] for trial in outcome["trials"]] == ["finished", "finished"]
    assert all(trial["steps"] >= 1600 for trial in outcome["trials"])
    assert project.played()[-1]["nodes"] == [cluster.head_node.node_id] * 2
    assert outcome["fresh_score"]["episodes"] == 100
