"""Every private name of Ray that we reach for. tests/experiment/test_ray_internals.py holds each
to what it is used for, so that another version of Ray fails there and not in a user's run.

The only others are the hooks that our subclasses in `training` inherit. Importing this module does
not import Ray.
"""

import subprocess
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock


def reread_guard() -> None:
    """Ray reads the variables that keep it on loopback as it is imported. Tell it again."""
    import ray
    from ray._private import auto_init_hook, ray_constants
    from ray._private.authentication_test_utils import reset_auth_token_state

    ray_constants.ENABLE_RAY_CLUSTER = False
    auto_init_hook.enable_auto_connect = False
    if not ray.is_initialized():
        reset_auth_token_state()


def private_start(folder: str) -> dict[str, Any]:
    """The arguments of `ray.init` that keep all of Ray's files in `folder`."""
    # Workers started ahead of time lack the runtime_env, so none would be used.
    return {"_temp_dir": folder, "_system_config": {"prestart_worker_first_driver": False}}


@contextmanager
def own_process_groups(on_start: Callable[[int], None]) -> Iterator[None]:
    """Each process that Ray starts in the block leads a new group, whose id `on_start` is told."""
    from ray._private import services

    def start(*arguments: Any, **options: Any) -> subprocess.Popen:
        process = popen(*arguments, process_group=0, **options)
        on_start(process.pid)
        return process

    popen = services.ConsolePopen
    with mock.patch.object(services, "ConsolePopen", start):
        yield


def num_cpus() -> int:
    """The CPUs that a local Ray offers by default."""
    from ray._private.utils import get_num_cpus

    return get_num_cpus()


def has_wandb_key() -> bool:
    """Whether Ray's W&B callback will find an API key."""
    from ray.air.integrations.wandb import _set_api_key

    try:
        _set_api_key()
    except ValueError:
        return False
    return True


def storage_of(trainable: Any) -> Any:
    """Where Tune has told a trainable to keep its files."""
    return trainable._storage


def nothing_to_keep() -> Any:
    """What a trainable's `save` returns, so that Tune neither keeps nor restores a checkpoint."""
    return SimpleNamespace(checkpoint=None)


def kill_trial(trial: Any) -> None:
    """Tune would wait a quarter of a minute for a trial that does not answer."""
    import ray

    if actor := trial.temporary_state.ray_actor:
        ray.kill(actor)


def total_priority(replay: Any) -> float:
    """The sum of a prioritized replay buffer's priorities, and 0 for any other."""
    priorities = getattr(replay, "_sum_segment", None)
    return 0.0 if priorities is None else priorities.sum()


def follow_lr_schedules(learner: Any, steps: int) -> None:
    """Give a stock learner's optimizers the rates that its own settings call for at `steps`."""
    for optimizer, schedule in learner._optimizer_lr_schedules.items():
        for group in optimizer.param_groups:
            group["lr"] = schedule.update(timestep=steps)


def target_update_steps(learner: Any) -> MutableMapping[str, int]:
    """For each module of a stock learner, the step at which its target network last moved."""
    return getattr(learner, "last_update_ts_by_mid", getattr(learner, "_last_update_ts_by_mid", {}))


def frozen_filters(runner: Any) -> list[Any]:
    """A stock runner's observation filters, which from now on keep their statistics."""
    from ray.rllib.connectors.env_to_module import MeanStdFilter

    filters = [c for c in runner._env_to_module.connectors if isinstance(c, MeanStdFilter)]
    for each in filters:
        each._update_stats = False
    return filters


def reseed(runner: Any, seed: int) -> None:
    """A stock runner resets its game with its own seed, so it would replay one episode."""
    runner._seed, runner._needs_initial_reset = seed, True
