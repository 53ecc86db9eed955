"""A user's callback that logs each iteration, and does to its trial what the test has ordered."""

import json
import os
import time
from pathlib import Path

import ray
import torch
from ray.rllib.callbacks.callbacks import RLlibCallback


class Saboteur(RLlibCallback):
    def on_train_result(self, *, algorithm, result, **_):
        folder = Path(os.environ["SABOTEUR"])
        seed, iteration = algorithm.config.seed, result["training_iteration"]
        nodes = algorithm.env_runner_group.foreach_env_runner(
            lambda _: ray.get_runtime_context().get_node_id(), local_env_runner=False
        )
        entry = {"seed": seed, "iteration": iteration, "nodes": nodes}
        with (folder / "played").open("a") as log:
            print(json.dumps(entry | {"threads": torch.get_num_threads()}), file=log)
        while (folder / f"hold-{seed}-{iteration}").exists():
            time.sleep(0.05)
        if (order := folder / f"die-{seed}-{iteration}").exists():
            order.unlink()
            os._exit(1)
        if (folder / f"poison-{seed}-{iteration}").exists():
            algorithm.learner_group.foreach_learner(poison)


def poison(learner):
    for weight in learner.module["agent_0"].parameters():
        weight.data.fill_(float("nan"))
